"""The shipped models, by name or alias."""

import re
import tomllib
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from simulator.domain.model import Model
from simulator.domain.names import Index, Omissible, words
from simulator.domain.sandbox import current_sandbox
from simulator.readers.files import data_folder
from simulator.readers.model.from_release import MTP_VARIANT, build_release
from simulator.readers.model.labels import label_in
from simulator.readers.model.releases import Release, release_named
from simulator.readers.model.spec import UNCHANGED, ModelSpec, PublishedFile

# Endings that name a release or a fine-tune with the same shapes.
_SAME_SHAPE = re.compile(
    r"([-_. ](instruct|it|thinking|chat|gguf|mtp|2[4-9]\d\d))+$", re.IGNORECASE
)
_OTHER_SHAPE = re.compile(r"\b(distill\w*|reap|eagle|dflash|dspark|draft|mmproj|assistant)\b")
# Words that make another model of the name before them, as 'Air' does of GLM-4.5.
_OTHER_SIZE = re.compile(
    r"(v(?! \d)|air|flash|lite|mini|nano|small|large|pro|max|ultra|turbo|omni)\b"
)
_TAG_LABEL = r"i?q\d\w*|fp16|bf16|(?:mx|nv)?fp[48]|int[48]"
_TAG = re.compile(rf"([\w.-]+):(latest|\d[\w.]*b(?:-(?!{_TAG_LABEL})\w+)*)(?:-({_TAG_LABEL}))?")
_HUB_TAG = re.compile(r".*gguf:([\w.-]+)", re.IGNORECASE)
# In the file's own name, or in that of its repository.
_WITH_MTP = re.compile(r"(?<!no)(?<!non)[-_.]mtp([-_]gguf|[-_.:][^/\\]*$|$)", re.IGNORECASE)
_NOT_A_KIND = r"(?!(lite|air|flash|mini|nano|super|coder|next|vl|linear|distill|safeguard)$).*"
_OMISSIBLE = Omissible(".*", rf"coder|next|nano|super|{_NOT_A_KIND}", _NOT_A_KIND)


@cache
def _aliases() -> dict[str, str]:
    """Every spelling with its model. Only one line of each file is parsed, to start quickly."""
    spellings = {}
    for path in sorted(data_folder("model_specs").glob("*.toml")):
        listed = re.search(
            r"^aliases = \[(.*?)\]", path.read_text("utf-8"), re.MULTILINE | re.DOTALL
        )
        for spelling in (path.stem, *re.findall(r'"(.*?)"', listed[1] if listed else "")):
            spellings[spelling] = path.stem
    return spellings


@cache
def _index() -> Index[str]:
    return Index("model", {name: name for name in _aliases().values()}, _aliases(), _OMISSIBLE)


def model_names() -> list[str]:
    return list(_index().entries)


def known_name(name: str) -> str | None:
    return _index().get(name) or _index().get(_SAME_SHAPE.sub("", name))


def catalogue_spec(name: str) -> ModelSpec:
    advice = "`moesim list models` shows them all; a GGUF path or hf://owner/repo:QUANT works too"
    return _spec(known_name(name) or _index().find(name, advice))


def _name_asked_for(typed: str, entry: str) -> str:
    """In the catalogue's spelling, with any ending that was typed. Tags name no file."""
    ending = "" if _index().get(typed) else typed[len(_SAME_SHAPE.sub("", typed)) :]
    spelling = min(
        _index().spellings_of(typed.removesuffix(ending)), key=lambda s: (s != entry, len(s))
    )
    ending = re.sub(r"[-_. ]+(gguf)?", "-", ending.lower()).replace("--", "-").rstrip("-")
    return (entry if re.search("[:/]", spelling) else spelling) + ending


@cache
def _spec(name: str) -> ModelSpec:
    """The tests validate the shipped specs, which spares every start the cost."""
    data = tomllib.loads((data_folder("model_specs") / f"{name}.toml").read_text("utf-8"))
    data["variants"] = {
        k: UNCHANGED.model_copy(update=v) for k, v in data.get("variants", {}).items()
    }
    untyped: dict[str, Any] = {"type_counts": {}, "types": {}}  # pydantic is slow to make these
    data["files"] = [PublishedFile.model_construct(**untyped | f) for f in data.get("files", [])]
    return ModelSpec.model_construct(**data)


def catalogue_model(name: str, quant: str | None = None, file_gib: float | None = None) -> Model:
    model = _built(name, quant, file_gib)
    return _working_copy(model) if current_sandbox() else model


@lru_cache(maxsize=8)
def _working_copy(model: Model) -> Model:
    """A model gathers megabytes of results in its memo, so a server keeps those of only a few."""
    return replace(model)


@lru_cache(maxsize=256)
def _built(name: str, quant: str | None, file_gib: float | None) -> Model:
    spec = catalogue_spec(name)
    own = _name_asked_for(name, spec.name)
    release = _release(own)
    model = build_release(spec, release, quant, file_gib)
    notes = []
    if release.name != spec.name:
        borrowed = "shapes" if model.is_context_known else "shapes and the context length"
        notes.append(f"{own} is given the {borrowed} of {spec.name}.")
    return replace(
        model,
        name=own,
        entry=spec.name,
        assumptions=(*notes, *model.assumptions),
        requantise=partial(catalogue_model, own),
    )


def _release(name: str) -> Release:
    """An unlisted ending, such as -thinking, keeps the figures but names other files."""
    if listed := release_named(name):
        return listed
    shorter = name
    while _SAME_SHAPE.search(shorter) and not release_named(shorter):
        shorter = shorter.rpartition("-")[0]
    related = release_named(shorter) or Release(name)
    release = related._replace(name=name, checkpoint_repository="")
    return release._replace(keeps_mtp_head=True) if name.endswith("-mtp") else release


def _with_mtp_head(name: str) -> str:
    """The name of the same model's files that keep the head, where only some do."""
    is_optional = MTP_VARIANT in catalogue_spec(name).variants
    return f"{name}-mtp" if is_optional and not _release(name).keeps_mtp_head else name


def entry_of_tag(tag: str) -> str | None:
    """'name[:quant]' for one of Ollama's tags, such as qwen3:30b-a3b-q8_0."""
    match = _TAG.fullmatch(tag.lower())
    if not match:
        return None
    family, size, label = match[1], match[2] or "", (match[3] or "").replace("fp16", "f16")
    has_mtp = "-mtp" in size
    size = _SAME_SHAPE.sub("", size.replace("latest", ""))
    sized = f"{family}-{size}".rstrip("-")
    known = (spelling for spelling in (tag, f"{family}:{size}", sized) if known_name(spelling))
    name = next(known, None)
    if name is None and known_name(family) and re.fullmatch(r"\d{1,4}b", size):  # deepseek-r1:671b
        is_near = abs(int(size[:-1]) * 1e9 / catalogue_model(family).params - 1) < 0.05
        name = family if is_near else None
    own = name and _name_asked_for(name, known_name(name) or "")
    if own and has_mtp:
        own = _with_mtp_head(own)
    return own and own + f":{label.upper()}" * bool(label)


def catalogue_entry_for(file_or_repository: str) -> str | None:
    """'name:quant' for a file or repository whose name holds a catalogue model's name."""
    last = Path(file_or_repository.replace("\\", "/")).name
    if last.lower().startswith("mtp-"):  # the head alone
        return None
    if tagged := entry_of_tag(last):
        return tagged
    letters = _spaced(re.sub(r"(?<=[a-z-]\d)_(?=\d-)", ".", last, flags=re.IGNORECASE))
    held = [spelling for spelling in _aliases() if _spaced(spelling) in letters]
    if not held:
        return None
    spelling = max(held, key=lambda one: (len(words(one)), ":" not in one, len(one)))
    before, _, after = letters.partition(_spaced(spelling))
    if _OTHER_SHAPE.search(f"{before} {after}") or _OTHER_SIZE.match(after):
        return None
    # 'Qwen3-30B-A3B-pruned-15B' holds the name, but its size gives it away.
    for size in re.findall(r"(?<![b-z\d.])(\d{1,4}(?:\.\d)?)b(?![a-z])", last.lower()):
        model = catalogue_model(spelling)
        is_near = [
            abs(float(size) * 1e9 / n - 1) < 0.15 for n in (model.params, model.active_params)
        ]
        if f"{size}b" not in f"{spelling} {model.entry}" and not any(is_near):
            return None
    name = _name_asked_for(spelling, _aliases()[spelling])
    if _WITH_MTP.search(file_or_repository):
        name = _with_mtp_head(name)
    hub_tag = _HUB_TAG.fullmatch(last)
    label = hub_tag[1] if hub_tag and hub_tag[1] != "latest" else label_in(last)
    return f"{name}:{label}" if label else name


def _spaced(name: str) -> str:
    return f" {' '.join(words(name))} "
