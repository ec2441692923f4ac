"""Models that are not downloaded yet: only headers or a config are fetched, and then cached."""

import contextlib
import hashlib
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit, urlunsplit

import platformdirs
from huggingface_hub import HfApi, RepoFile, constants, errors, hf_hub_url
from huggingface_hub.utils import get_session  # type: ignore[attr-defined]

from simulator.domain.derived import with_metadata
from simulator.domain.model import Model
from simulator.engines.secrets import address_to_fetch, without_secrets
from simulator.errors import InputError
from simulator.readers.files import read_text, write_atomically
from simulator.readers.model.catalogue import catalogue_entry_for
from simulator.readers.model.configs.checkpoint import CONFIG_FILE, name_in, parse_config
from simulator.readers.model.from_spec import build_model
from simulator.readers.model.gguf_model import model_from_shards, shard_names
from simulator.readers.model.http_ranges import (
    CLIENT,
    TIMEOUT,
    Unreachable,
    reaching,
    read_remote_shard,
    read_remote_text,
)
from simulator.readers.model.labels import canonical, label_in
from simulator.readers.model.spec import read_spec, spec_text
from simulator.units import MIB

_FRESH_SECONDS = 7 * 24 * 3600  # publishers do replace their files
_PARALLEL_SHARDS = 8
_REPOSITORY_PAGE = re.compile(
    r"(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/+(?P<repository>[^/?]+/[^/?]+)"
    r"(?:/tree/(?P<revision>[^/?]+))?/*"
)
_ON_THE_HUB = re.compile(
    r"hf://(?P<repository>[^/:]+/[^/:@]+)(?:@(?P<revision>refs/pr/\d+|[^/:]*))?"
    r"(?:/(?P<file>[^:]*))?(?::(?P<quant>.*))?"
)
_NOT_MODELS = ("mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-")


def read_remote(reference: str) -> Model:
    """Read `hf://owner/repo[@revision]`, with `:QUANT` or `/file.gguf`, or the URL of a file."""
    reference = without_secrets(reference)
    if page := _REPOSITORY_PAGE.fullmatch(reference):
        revision = "" if page["revision"] in (None, "main") else f"@{page['revision']}"
        reference = f"hf://{page['repository']}{revision}"
    cached = _cache_path(reference)
    if cached.exists() and time.time() - cached.stat().st_mtime < _FRESH_SECONDS:
        with contextlib.suppress(InputError):
            return _from_cache(cached, reference)
    try:
        found = _from_hub(reference) if reference.startswith("hf://") else _from_url(reference)
    except Unreachable as error:
        if cached.exists():
            return _from_cache(cached, reference)
        entry = catalogue_entry_for(reference.partition("?")[0])
        offer = f". The catalogue has {entry}, which works offline" if entry else ""
        raise InputError(f"cannot reach {reference} ({error}){offer}") from None
    model = _from_config(found, reference) if isinstance(found, str) else found
    with contextlib.suppress(OSError, InputError):  # a cache that cannot be written is no fault
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, found if isinstance(found, str) else spec_text(model))
    return model


def _endpoint() -> str:
    """The library reads the variable only once, and a notebook may set it later."""
    return os.environ.get("HF_ENDPOINT", constants.ENDPOINT).rstrip("/")


def _cache_path(reference: str) -> Path:
    folder = os.environ.get("MOESIM_CACHE") or platformdirs.user_cache_dir("moesim")
    key = hashlib.sha256(f"{_endpoint()} {reference}".encode(errors="replace")).hexdigest()
    return Path(folder) / key[:32]


def _from_cache(path: Path, reference: str) -> Model:
    """The file holds a config, or the spec of a GGUF."""
    if (text := read_text(path)).lstrip().startswith("{"):
        return _from_config(text, reference)
    return replace(build_model(read_spec(path)), location=reference)


def _from_config(text: str, reference: str) -> Model:
    """It has no location, since a command needs a GGUF file or else the bare repository."""
    match = _ON_THE_HUB.fullmatch(reference)
    if not match:
        path = re.sub(r"/(resolve|blob|raw)/[^/]+/", "/", unquote(urlsplit(reference).path))
        return parse_config(text, name_in(PurePosixPath(path)), reference).model()
    name = name_in(PurePosixPath(match["repository"], match["file"] or CONFIG_FILE))
    checkpoint = parse_config(text, name, reference)
    if not match["revision"] and match["file"] in (None, "", CONFIG_FILE):
        checkpoint = replace(checkpoint, repository=match["repository"])
    return checkpoint.model(None if match["quant"] == "latest" else match["quant"])


def _from_url(url: str) -> Model | str:
    """Return the model, or the text of its config."""
    try:
        parts = urlsplit(address_to_fetch(url) if "://" in url else f"https://{url}")
    except ValueError:
        raise InputError(f"{url} is not a URL") from None
    is_hub = parts[:2] == urlsplit(_endpoint())[:2]
    path = parts.path.replace("/blob/", "/resolve/", 1) if is_hub else parts.path
    if path.lower().endswith(".json"):
        return read_remote_text(urlunsplit(parts._replace(path=path)), is_hub)
    return _read([urlunsplit(parts._replace(path=name)) for name in shard_names(path)], url, is_hub)


def _read(urls: list[str], location: str, is_hub: bool) -> Model:
    pool = ThreadPoolExecutor(_PARALLEL_SHARDS)
    try:
        shards = list(pool.map(lambda url: read_remote_shard(url, is_hub), urls))
    finally:
        pool.shutdown(cancel_futures=True)
    file_name = unquote(urlsplit(urls[0]).path.rpartition("/")[2])
    return model_from_shards(shards, file_name, location)


def _from_hub(reference: str) -> Model | str:
    """Return the model, or the text of its config."""
    match = _ON_THE_HUB.fullmatch(reference)
    if not match:
        raise InputError(f"{reference} is not hf://owner/repo:QUANT")
    repository, revision = match["repository"], unquote(match["revision"] or "") or None
    tag = match["quant"] or ""
    file = match["file"] or (tag if tag.lower().endswith(".gguf") else "")  # Ollama allows either.
    try:
        sizes = {} if file else _listing(repository, revision)
        file = file or _file_for(repository, list(sizes), "" if tag == "latest" else tag)
        urls = [
            hf_hub_url(repository, shard, revision=revision, endpoint=_endpoint())
            for shard in shard_names(file)
        ]
    except errors.HFValidationError as error:
        raise InputError(f"{repository} is not a repository's name: {error}") from None
    if file.lower().endswith(".json"):
        return read_remote_text(urls[0], is_hub=True)
    model = _read(urls, reference, is_hub=True)
    # -hf loads a vision projector too. Of several, one of 16 bits stands for the others.
    projectors = [file for file in sorted(sizes) if re.search(r"(?i)mmproj[^/]*\.gguf$", file)]
    if projectors:
        projector = min(projectors, key=lambda file: "f16" not in file.lower())
        return with_metadata(model, projector_mib=round(sizes[projector] / MIB))
    return model


def _listing(repository: str, revision: str | None) -> dict[str, int]:
    """Return the repository's files, with their sizes in bytes."""
    hub = HfApi(endpoint=_endpoint(), library_name=CLIENT)
    with reaching(repository):
        get_session().head(hub.endpoint, timeout=TIMEOUT)  # offline, a listing tries for 23 seconds
        try:
            tree = list(hub.list_repo_tree(repository, revision=revision, recursive=True))
        except errors.GatedRepoError:
            raise InputError(
                f"{repository} is gated: accept its terms on the Hub, and set HF_TOKEN"
            ) from None
        except errors.RevisionNotFoundError:
            raise InputError(f"{repository} has no revision {revision}") from None
        except errors.RepositoryNotFoundError:
            raise InputError(
                f"the Hub has no repository {repository}; if it is private, set HF_TOKEN"
            ) from None
        except (json.JSONDecodeError, TypeError, KeyError):  # such as a hotel's login page
            raise Unreachable("the answer is not a list of files") from None
    return {item.path: item.size for item in tree if isinstance(item, RepoFile)}


def _file_for(repository: str, files: list[str], quant: str) -> str:
    """Choose as llama.cpp does: a tag is a whole word of the path, by default Q4_K_M or Q8_0."""
    models = [
        file
        for file in sorted(files)
        if file.lower().endswith(".gguf")
        and not any(word in file.rpartition("/")[2] for word in _NOT_MODELS)
    ]
    if not models and CONFIG_FILE in files:
        return CONFIG_FILE
    if not models:
        raise InputError(
            f"{repository} holds no GGUF file and no {CONFIG_FILE}; "
            "look for a repository whose name ends in -GGUF"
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
