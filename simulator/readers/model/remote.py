"""Models that are not downloaded yet: only their headers are fetched, and then cached."""

import contextlib
import hashlib
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

import platformdirs
from huggingface_hub import HfApi, constants, errors, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.engines.secrets import address_to_fetch, without_secrets
from simulator.errors import InputError
from simulator.readers.files import write_atomically
from simulator.readers.model.catalogue import catalogue_entry_for
from simulator.readers.model.from_spec import build_model
from simulator.readers.model.gguf_model import model_from_shards, shard_names
from simulator.readers.model.http_ranges import (
    ATTEMPTS,
    Unreachable,
    check_reachable,
    read_remote_shard,
    remote_size,
    wait_as_told,
)
from simulator.readers.model.labels import canonical, label_in
from simulator.readers.model.spec import read_spec, spec_text
from simulator.units import MIB

_FRESH_SECONDS = 7 * 24 * 3600  # publishers do replace their files
_PARALLEL_SHARDS = 8
_NOT_MODELS = ("mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-")


def read_remote(reference: str) -> Model:
    """`hf://owner/repo[:QUANT]`, `hf://owner/repo/file.gguf`, or the URL of a file."""
    reference = without_secrets(reference)
    for host in ("hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"):
        if reference.startswith(host) and reference.removeprefix(host).strip("/").count("/") == 1:
            reference = "hf://" + reference.removeprefix(host).strip("/")
    cached = _cache_path(reference)
    if cached.exists() and time.time() - cached.stat().st_mtime < _FRESH_SECONDS:
        with contextlib.suppress(InputError):
            return _from_cache(cached, reference)
    try:
        if _is_offline() and (
            reference.startswith(("hf", "hugging")) or reference.startswith(_endpoint())
        ):
            raise Unreachable("HF_HUB_OFFLINE is set")
        model = _from_hub(reference) if reference.startswith("hf://") else _from_url(reference)
    except Unreachable as error:
        if cached.exists():
            return _from_cache(cached, reference)
        entry = catalogue_entry_for(reference.partition("?")[0])
        offer = f". The catalogue has {entry}, which works offline" if entry else ""
        raise InputError(f"cannot reach {reference} ({error}){offer}") from None
    with contextlib.suppress(OSError, InputError):  # a cache that cannot be written is no fault
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, spec_text(model))
    return model


def _is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true")


def _endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", constants.ENDPOINT).rstrip("/")


def _cache_path(reference: str) -> Path:
    folder = os.environ.get("MOESIM_CACHE") or platformdirs.user_cache_dir("moesim")
    key = hashlib.sha256(f"{_endpoint()} {reference}".encode(errors="replace")).hexdigest()
    return Path(folder) / f"{key[:32]}.toml"


def _from_cache(path: Path, reference: str) -> Model:
    return replace(build_model(read_spec(path)), location=reference)


def _from_url(url: str) -> Model:
    try:
        parts = urlsplit(address_to_fetch(url) if "://" in url else f"https://{url}")
    except ValueError:
        raise InputError(f"{url} is not a URL") from None
    is_hub = parts[:2] == urlsplit(_endpoint())[:2]  # the token goes to the Hub alone
    path = parts.path.replace("/blob/", "/resolve/", 1) if is_hub else parts.path
    urls = [urlunsplit(parts._replace(path=name)) for name in shard_names(path)]
    return _read(
        urls,
        unquote(shard_names(path)[0].rpartition("/")[2]),
        url,
        build_hf_headers() if is_hub else {},
    )


def _read(urls: list[str], file_name: str, location: str, headers: dict[str, str]) -> Model:
    pool = ThreadPoolExecutor(_PARALLEL_SHARDS)
    try:
        shards = list(pool.map(lambda url: read_remote_shard(url, headers), urls))
    finally:
        pool.shutdown(cancel_futures=True)
    return model_from_shards(shards, file_name, location)


def _from_hub(reference: str) -> Model:
    path, _, quant = reference.removeprefix("hf://").partition(":")
    owner, _, rest = path.partition("/")
    name, _, file = rest.partition("/")
    name, _, stated = name.partition("@")
    revision = unquote(stated) or None
    if not owner or not name:
        raise InputError(f"{reference} is not hf://owner/repo:QUANT")
    repository = f"{owner}/{name}"
    files = [file] if file else _listing(repository, revision)
    chosen = file or _file_for(repository, files, quant)
    try:
        urls = [
            hf_hub_url(repository, shard, revision=revision, endpoint=_endpoint())
            for shard in shard_names(chosen)
        ]
    except errors.HFValidationError as error:
        raise InputError(f"{repository} is not a repository's name: {error}") from None
    model = _read(urls, shard_names(chosen)[0].rpartition("/")[2], reference, build_hf_headers())
    if projector := _projector_among(files):
        url = hf_hub_url(repository, projector, revision=revision, endpoint=_endpoint())
        mib = round(remote_size(url, build_hf_headers()) / MIB)
        model = replace(model, metadata=Metadata(model.metadata | {"projector_mib": mib}))
    return model


def _projector_among(files: list[str]) -> str | None:
    """-hf loads a vision projector too. Of several, one of 16 bits stands for the others."""
    projectors = [file for file in sorted(files) if re.search(r"(?i)mmproj[^/]*\.gguf$", file)]
    return min(projectors, key=lambda file: "f16" not in file.lower(), default=None)


def _listing(repository: str, revision: str | None, attempts: int = ATTEMPTS) -> list[str]:
    if attempts == ATTEMPTS:
        check_reachable(_endpoint())  # the Hub's client would try for half a minute
    try:
        return HfApi(endpoint=_endpoint()).list_repo_files(repository, revision=revision)
    except errors.GatedRepoError:
        raise InputError(
            f"{repository} is gated: accept its terms on the Hub, and set HF_TOKEN"
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"the Hub has no repository {repository}; if it is private, set HF_TOKEN"
        ) from None
    except errors.HFValidationError as error:
        raise InputError(f"{repository} is not a repository's name: {error}") from None
    except Exception as error:  # its HTTP client, and so these types, change between releases
        response = getattr(error, "response", None)
        status = getattr(response, "status_code", None)
        if response is not None and status in (429, 503) and attempts > 1:
            wait_as_told(response.headers)
            return _listing(repository, revision, attempts - 1)
        raise Unreachable(
            f"the Hub answered HTTP {status}" if status else "offline, or the Hub is down"
        ) from None


def _file_for(repository: str, files: list[str], quant: str) -> str:
    """As llama.cpp chooses: a tag is a whole word of the path; without one, Q4_K_M or Q8_0."""
    models = [
        file
        for file in sorted(files)
        if file.lower().endswith(".gguf")
        and not any(word in file.rpartition("/")[2] for word in _NOT_MODELS)
    ]
    if not models:
        raise InputError(
            f"{repository} holds no GGUF file; look for a repository whose name ends in -GGUF"
        )
    for tag in [quant] if quant else ["Q4_K_M", "Q8_0"]:
        word = re.compile(rf"(^|[-./]){re.escape(tag)}[-.]", re.IGNORECASE)
        if found := [file for file in models if word.search(file)]:
            return found[0]
    if not quant:
        return models[0]
    if found := [f for f in models if label_in(f) in (canonical(quant), f"UD-{canonical(quant)}")]:
        return found[0]  # another spelling of its label, such as MXFP4 for MXFP4_MOE
    labels = ", ".join(dict.fromkeys(label_in(file) or file for file in models))
    raise InputError(f"{repository} has no {quant} file; it has {labels}")
