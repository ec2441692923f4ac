"""One way in for every kind of model reference."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from simulator.domain.model import Model, label_in_placeholder, size_in_placeholder
from simulator.domain.model_notes import AbsentFile
from simulator.domain.sandbox import current_sandbox
from simulator.domain.store import cached
from simulator.domain.validation import plain_number
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.files import PathLike, parse_toml
from simulator.readers.model.catalogue import (
    catalogue_entry_for,
    catalogue_model,
    entry_of_tag,
    known_name,
    label_named,
    stem_of,
    unknown_model,
)
from simulator.readers.model.consistency import check_consistent
from simulator.readers.model.from_spec import build_model, requantised
from simulator.readers.model.gguf_files import read_gguf
from simulator.readers.model.hypothetical import Shape, hypothetical
from simulator.readers.model.releases import hub_file_at
from simulator.readers.model.spec import ModelSpec, read_spec
from simulator.readers.model.unlisted import unlisted_model

_ON_THE_HUB = re.compile(r"hf://\w[\w.-]*(/\w[\w.-]*)+(:[\w.-]+)?", re.ASCII)
_HUB_PREFIX = re.compile(r"hf://|(https://)?(hf|huggingface)\.co/")
_MOST_VISITORS_TENSORS = 10_000
_ADDRESS_PREFIXES = ("hf://", "http://", "https://", "hf.co/", "huggingface.co/")
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+gguf(:[\w.-]+|/[^:]+\.gguf)?", re.IGNORECASE)
_PATH = re.compile(r"^[/.~]|\\|/.*(/|\.gguf$)", re.IGNORECASE)  # and so no 'owner/name'
_OLLAMAS_LIBRARY = re.compile(r"^(registry\.)?ollama\.(com|ai)/")
_REST_OF_TAG = re.compile(r"latest|[\d.x]+b\b", re.IGNORECASE)
_UNITS = {"B": 1e9, "T": 1e12}
_SIZE = r"(\d{1,5}(?:\.\d+)?)([bt])"
_SIZES = re.compile(rf"{_SIZE}(?:-a{_SIZE}|-dense)?", re.IGNORECASE)


def load_model(
    source: PathLike | Model,
    quant: str | None = None,
    *,
    file_gib: float | None = None,
    like: str | None = None,
    blocks: int | None = None,
    experts: int | None = None,
    experts_used: int | None = None,
    attention: str | None = None,
) -> Model:
    """Load a model without reading its weights.

    Args:
        source: "name[:quant]" from the catalogue; a GGUF file, shard or folder; a model spec;
            a config.json or its folder, with an optional ":quant"; "hf://owner/repo:QUANT"; a URL;
            or a hypothetical model's sizes, as in "200B-A8B" or, for a dense one, "32B".
            A name may be spelled as a repository, a file or a tag, and be a fine-tune or pruning.
        quant: Another quantisation, such as "Q4_K_M", "UD-Q3_K_XL" or "3.5bpw".
        file_gib: The size of a catalogue model's file in GiB, which tells apart publishers' mixes
            of one label.
        like: The catalogue model that a hypothetical one is shaped like; the nearest by default.
        blocks: A hypothetical model's, in place of what its size suggests.
        experts: The same, for the experts in a block.
        experts_used: The same, for those that a token uses.
        attention: "full", "sliding", "latent" or "hybrid": it is shaped like a model with that.

    Returns:
        A `Model`.
    """
    file_gib = plain_number(file_gib)
    if file_gib is not None and not 0 < file_gib < 1e6:
        raise InputError(f"the file size must be a positive number of GiB, not {file_gib}")
    if isinstance(source, Model):
        return requantised(source, quant)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a name or a path, not {source!r}")
    text = os.fspath(source).strip()
    if "://" in text:
        text = without_secrets(text)
    if label_in_placeholder(text):
        return _from_placeholder(text, quant, file_gib)
    sandbox = current_sandbox()
    if sandbox and file_name_in(text) in sandbox.models:
        return requantised(sandbox.models[file_name_in(text)], quant)
    if text.startswith(_ADDRESS_PREFIXES):
        return requantised(_from_address(text, file_gib), quant)
    if _is_on_disk(text):
        return _from_disk(text, quant, file_gib)
    path, _, label = text.rpartition(":")
    if holds_config(path) and _is_on_disk(path):
        return _from_disk(path, quant or label, file_gib)
    stated = {"like": like, "blocks": blocks, "experts": experts}
    stated |= {"experts_used": experts_used, "attention": attention}
    shape = {key: value for key, value in stated.items() if value is not None}
    return _from_name(text, quant, file_gib, shape)


def file_name_in(path: str) -> str:
    """A path may come from another system, so both kinds of slash divide it."""
    return re.split(r"[/\\]", path)[-1]


def _from_name(
    text: str, quant: str | None, file_gib: float | None, shape: Mapping[str, object]
) -> Model:
    text = re.sub(r"@(?=[\w.-]+$)(?!.*\.gguf$)", ":", text)  # LM Studio puts this before a label.
    name, _, label = text.rpartition(":") if ":" in text else (text, "", "")
    sizes = _SIZES.fullmatch(name.upper())
    if sizes and (shape or not known_name(name)):
        if file_gib:
            raise InputError(f"{name} is hypothetical and has no file; give its bits, as in 4.5bpw")
        total = float(sizes[1]) * _UNITS[sizes[2]]
        active = float(sizes[3]) * _UNITS[sizes[4]] if sizes[3] else total
        return hypothetical(name.upper(), total, active, quant or label or None, Shape.parse(shape))
    if misplaced := shape.keys() - {"like"}:
        raise InputError(f"{min(misplaced)} goes with a hypothetical model, such as 200B-A8B")
    if label and name.lower().endswith((".toml", ".gguf", ".json")):
        return load_model(name, quant or label, file_gib=file_gib)
    if known_name(text):  # also Ollama's tags, such as gpt-oss:20b
        name, label = text, ""
    elif tagged := entry_of_tag(text):
        name, _, label = tagged.partition(":")
    if known_name(name) and not _REST_OF_TAG.match(label) and not _is_file_name(text):
        return catalogue_model(name, quant or label or None, file_gib)
    return _from_other_spelling(text, quant, file_gib, str(shape.get("like", "")))


def _is_file_name(text: str) -> bool:
    return text.lower().endswith((".gguf", ".toml"))


def _from_other_spelling(text: str, quant: str | None, file_gib: float | None, like: str) -> Model:
    """Read a repository, a file's name, a tag with its owner, or the words of one of those."""
    text = _OLLAMAS_LIBRARY.sub("", text)
    is_repository = bool(_REPOSITORY.fullmatch(text))
    if is_repository and (listed := listed_on_hub(f"hf://{text}", file_gib)):
        return requantised(listed, quant)
    if not is_repository and (_PATH.search(text) or text.lower().endswith((".toml", ".json"))):
        raise _no_such_file(text)
    if re.search(r"\s(or|and|vs\.?)\s", text, re.IGNORECASE):
        raise InputError(f"{text!r} names several; give one model, or use `moesim compare`")
    if re.search(r"[ (]\d+(\.\d+)? ?gi?b\b", text, re.IGNORECASE):
        raise InputError(f"leave the size out of {text!r}, and give it in GiB with --file-gib")
    model = _recognised(text, quant, file_gib, like)
    if model is None:
        raise _not_recognised(text)
    if _is_file_name(text):
        check_quant_is_known(model, text)
    if quant or not (is_repository or _is_file_name(text)):
        return model
    model = replace(model, location=f"hf://{text}" if is_repository else text)
    return model.assuming(AbsentFile(text, model.label)) if model.entry else model


def _recognised(text: str, quant: str | None, file_gib: float | None, like: str) -> Model | None:
    last = file_name_in(text)
    name, _, tag = last.rpartition(":")
    # After a colon comes a label, or the rest of the name, as in llama4:scout or qwen3:30b.
    ends_the_name = known_name(stem_of(last)) and not known_name(stem_of(name))
    is_label = name and not ends_the_name and not _REST_OF_TAG.match(tag)
    stem = stem_of(name if is_label else last)
    label = quant or (tag.strip() if is_label else label_named(last))
    if entry := entry_of_tag(last):
        stem = entry.partition(":")[0]
    without_size = re.sub(r"-(a?[\d.]+b|1t)\b", "", stem)
    if not known_name(stem) and known_name(without_size) and catalogue_entry_for(stem):
        stem = without_size  # The size only confirms the name, as in 'GLM-4.5-Air 106B'.
    is_of_a_file = last != text or _is_file_name(text)  # So a word such as 'scout' is no hint.
    if known_name(stem) and (not is_of_a_file or catalogue_entry_for(stem)):
        return catalogue_model(stem, label, file_gib)
    return unlisted_model(stem, label, file_gib, like)


def _not_recognised(text: str) -> InputError:
    if _is_file_name(text):
        return _no_such_file(text)
    if "/" in text:
        return InputError(
            f"{text} is neither on this disk nor in the catalogue; "
            f"if it is a repository on the Hub, write hf://{text}"
        )
    return unknown_model(stem_of(text) or text)


def _no_such_file(text: str) -> InputError:
    entry = catalogue_entry_for(text)
    problem = "this server opens no file by its path" if current_sandbox() else "no such file"
    offer = f". The catalogue has {entry}" if entry else ""
    return InputError(f"{problem}: {text}{offer}")


def check_quant_is_known(model: Model, path: str) -> None:
    """A file can be in any quantisation, so none is guessed. But gpt-oss has one size in all."""
    is_file = path.lower().endswith(".gguf")
    if is_file and model.has_default_quant and model.architecture != "gpt-oss":
        raise InputError(
            f"{path} is not on this disk, and its name gives no quantisation; give the "
            f"file's size with --file-gib, or name the model as {model.name}:QUANT"
        )


def _from_placeholder(text: str, quant: str | None, file_gib: float | None) -> Model:
    meant = label_in_placeholder(text) or ""
    if "://" in meant:  # a download, for an engine that takes only local files
        return load_model(listed_on_hub(meant, file_gib) or meant, quant, file_gib=file_gib)
    name, _, label = meant.rpartition(":")
    file_gib = file_gib or size_in_placeholder(text)
    if _SIZES.fullmatch(name):
        return load_model(name, quant or label)
    if model := _recognised(name, label, file_gib, like=""):
        return requantised(model, quant)
    raise InputError(f"put the path of the model's file in place of {text}")


def listed_on_hub(text: str, file_gib: float | None) -> Model | None:
    """Return the catalogue's entry for a Hub file that it lists, which needs no network."""
    prefix = _HUB_PREFIX.match(text)
    file = hub_file_at(text[prefix.end() :]) if prefix else None
    if file is None:
        return None
    model = catalogue_model(file.release, file.label, file_gib)
    return replace(model, location=f"hf://{_HUB_PREFIX.sub('', text, count=1)}")


def _from_address(text: str, file_gib: float | None) -> Model:
    """A visitor gets only what the host allows."""
    if sandbox := current_sandbox():
        if listed := listed_on_hub(text, file_gib):
            return listed
        if not sandbox.allows_hub:
            raise InputError("this server fetches nothing; with --allow-hub it reads hf:// models")
        if not _ON_THE_HUB.fullmatch(text):
            raise InputError("this server fetches only models named hf://owner/repo:QUANT")
    from simulator.readers.model.remote import read_remote  # the Hub's library is slow to import

    return read_remote(text)


def _is_on_disk(text: str) -> bool:
    """A folder that is named like a catalogue model and holds no model does not count."""
    path = os.path.expanduser(text)  # noqa: PTH111 (Path's version raises on '~nobody')
    if current_sandbox() or not os.path.exists(path):  # noqa: PTH110 (and on a long name)
        return False
    if not Path(path).is_dir() or not known_name(text):
        return True
    return holds_config(text) or any(Path(path).rglob("*.gguf"))


def holds_config(text: str) -> bool:
    """Say whether this is a config, or a folder with one and with no GGUF file, which is exact."""
    path = os.path.expanduser(text)  # noqa: PTH111
    if not text or current_sandbox():
        return False
    if os.path.isfile(os.path.join(path, "config.json")):  # noqa: PTH113, PTH118
        return all("mmproj" in file.name.lower() for file in Path(path).glob("*.gguf"))
    return path.lower().endswith(".json") and os.path.isfile(path)  # noqa: PTH113


def _from_disk(text: str, quant: str | None, file_gib: float | None) -> Model:
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    if holds_config(text):
        from simulator.readers.model.configs.checkpoint import read_config  # seldom needed

        return read_config(path).model(quant, file_gib)
    if path.suffix.lower() != ".toml":
        return requantised(read_gguf(path), quant)
    model = build_model(read_spec(path), quant, file_gib)
    check_consistent(str(path), model.metadata, model.vocab_size, model.tensors)
    return model


@cached
def model_from_spec_text(text: str) -> Model:
    spec = ModelSpec.parse(parse_toml(text, "model.spec"), "model.spec")
    if current_sandbox() and len(spec.layout("")[1]) > _MOST_VISITORS_TENSORS:
        raise InputError(f"this server takes models of up to {_MOST_VISITORS_TENSORS:,} tensors")
    return build_model(spec)
