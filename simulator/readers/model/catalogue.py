"""The shipped models: by name, by one of Ollama's tags, or by the name of a file."""

import re
import tomllib
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from simulator.domain.model import Model
from simulator.domain.model_notes import BorrowedShapes
from simulator.domain.names import Index, Omissible, suggestion, words
from simulator.domain.store import cached
from simulator.errors import InputError
from simulator.readers.files import data_folder
from simulator.readers.model.labels import label_in, without_labels
from simulator.readers.model.releases import Release, build_release, release_named
from simulator.readers.model.spec import MTP_VARIANT, ModelSpec

# Endings that name a release or a fine-tune with the same shapes.
_SAME_SHAPE = re.compile(
    r"([-_. ](instruct|it|thinking|chat|gguf|mtp|2[4-9]\d\d))+$", re.IGNORECASE
)
PRUNED = re.compile(r"\b(rea[pm]|prun(?:e|ed|ing))(?![a-z])")
NOT_THE_MODEL = re.compile(r"^mtp\b|\b(eagle\d?|dflash|dspark|draft|mmproj|assistant|lora)\b")
_OTHER_SHAPE = re.compile(rf"\bdistill|{PRUNED.pattern}|{NOT_THE_MODEL.pattern}")
# These say how a model is packed, or join its name to its quantisation.
_PACKING = re.compile(
    r"-\d{5}-of-\d{5}|\b(gguf|i1|imat(rix)?|mlx|dwq|hf|latest|quant|dynamic|at|in)\b"
    r"|-(by|from)-(unsloth|bartowski|ubergarm|mradermacher)\b"
)
_OWNER = re.compile(r"^(?:[a-z][a-z-]+_(?=[a-z])|(?:meta|nvidia|openai|google|unsloth|bartowski)-)")
# A version whose dot was typed as another sign, as in GLM-4_5 or kimi-k2-5.
_DOT = re.compile(r"(?<=[a-z -]\d)[-_ ](?=\d(?![\dbx]|[._]\d|[- ]bit))")
# Words that make another model of the name before them, as 'Air' does of GLM-4.5.
_OTHER_SIZE = re.compile(
    r"(v(?! \d)|air|flash|lite|mini|nano|small|large|pro|max|ultra|turbo|omni)\b"
)
_TAG_LABEL = r"i?q\d\w*|fp16|bf16|(?:mx|nv)?fp[48]|int[48]"
_TAG = re.compile(rf"([\w.-]+):(latest|\d[\w.]*b(?:-(?!{_TAG_LABEL})\w+)*)(?:-({_TAG_LABEL}))?")
_HUB_TAG = re.compile(r".*gguf:([\w.-]+)", re.IGNORECASE)
# In the file's own name, or in that of its repository.
_WITH_MTP = re.compile(r"(?<!no)(?<!non)[-_.]mtp([-_]gguf|[-_.:][^/\\]*$|$)", re.IGNORECASE)
_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(a?)(\d{1,4}(?:\.\d)?)b(?![a-z])")
_MOST_PARTS = 24
_NOT_A_KIND = r"(?!(lite|air|flash|mini|nano|super|coder|next|vl|linear|distill|safeguard)$).*"
_OMISSIBLE = Omissible(".*", rf"coder|next|nano|super|{_NOT_A_KIND}", _NOT_A_KIND)


@cache
def _files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(data_folder("model_specs").glob("*.toml"))}


@cache
def _spec(name: str) -> ModelSpec:
    return ModelSpec.parse(tomllib.loads(_files()[name].read_text("utf-8")))


@cache
def _index() -> Index[str]:
    """This reads every spec, so it is used only for a name that is not a spec's file name."""
    aliases = {alias: name for name in _files() for alias in (name, *_spec(name).aliases)}
    return Index("model", {name: name for name in _files()}, aliases, _OMISSIBLE)


def model_names() -> list[str]:
    return list(_files())


def known_name(name: str) -> str | None:
    """Return the name of the spec that has this model's shapes, if there is one."""
    if name in _files():
        return name
    if len(_starting_with(name)) > 1:
        return None
    return _index().get(name) or _index().get(_SAME_SHAPE.sub("", name))


@cached
def _starting_with(name: str) -> list[str]:
    """List a spelling for each model that a mere start, such as qwen3.8, may mean."""
    typed, spellings = words(name), _index().spellings
    found = [one for one in spellings if typed and words(one)[: len(typed)] == typed]
    if any(words(one) == typed for one in found):
        return []
    return sorted({spellings[one]: one for one in sorted(found, key=len, reverse=True)}.values())


def catalogue_spec(name: str) -> ModelSpec:
    if known := known_name(name):
        return _spec(known)
    raise unknown_model(name)


def unknown_model(name: str) -> InputError:
    meant = max(_starting_with(name), _index().candidates(name), key=len)
    if len(meant) > 1:
        return InputError(f"model {name!r} is ambiguous: {', '.join(meant)}")
    return InputError(
        f"unknown model {name!r}.{suggestion(name, _index().spellings)} `moesim list models` "
        "shows them all; a GGUF path or hf://owner/repo:QUANT works too"
    )


def catalogue_model(name: str, quant: str | None = None, file_gib: float | None = None) -> Model:
    return _built(_own_name(name), quant, file_gib)


@cached
def _built(name: str, quant: str | None, file_gib: float | None) -> Model:
    spec, release = catalogue_spec(name), release_of(name)
    model = build_release(spec, release, quant, file_gib)
    if release.name != spec.name:
        model = model.assuming(BorrowedShapes(name, spec.name, model.is_context_known))
    return replace(model, name=name, requantise=partial(catalogue_model, name))


def _own_name(typed: str) -> str:
    """Spell the name as the catalogue does, and keep any ending that was typed."""
    entry = catalogue_spec(typed).name
    if typed == entry:
        return entry
    stem = typed if _index().get(typed) else _SAME_SHAPE.sub("", typed)
    spelling = min(_index().spellings_of(stem), key=lambda one: (one != entry, len(one)))
    if re.search("[:/]", spelling):  # a tag names no file
        spelling = entry
    ending = re.sub(r"[-_. ]+(gguf)?", "-", typed[len(stem) :].lower())
    return spelling + ending.replace("--", "-").rstrip("-")


def release_of(name: str) -> Release:
    """An unlisted ending, such as -thinking, keeps the figures but names other files."""
    if listed := release_named(name):
        return listed
    shorter = name
    while _SAME_SHAPE.search(shorter) and not release_named(shorter):
        shorter = shorter.rpartition("-")[0]
    related = release_named(shorter) or Release(name)
    release = related._replace(name=name, checkpoint_repository="")
    return release._replace(keeps_mtp_head=True) if name.endswith("-mtp") else release


def entry_of_tag(tag: str) -> str | None:
    """Return 'name[:quant]' for one of Ollama's tags, such as qwen3:30b-a3b-q8_0."""
    match = _TAG.fullmatch(tag.lower())
    if not match:
        return None
    family, written_size, label = match.groups("")
    size = _SAME_SHAPE.sub("", written_size.replace("latest", ""))
    spellings = [tag, f"{family}:{size}", f"{family}-{size}".rstrip("-")]
    name = next((spelling for spelling in spellings if known_name(spelling)), None)
    if name is None and known_name(family) and re.fullmatch(r"\d{1,4}b", size):  # deepseek-r1:671b
        is_near = abs(int(size[:-1]) * 1e9 / catalogue_model(family).params - 1) < 0.05
        name = family if is_near else None
    if name is None:
        return None
    return _entry(name, label.replace("fp16", "f16").upper(), has_mtp="-mtp" in written_size)


def catalogue_entry_for(file_or_repository: str) -> str | None:
    """Return 'name[:quant]' for a file or repository whose name holds a catalogue model's."""
    last = Path(file_or_repository.replace("\\", "/")).name
    if NOT_THE_MODEL.match(last.lower()):
        return None
    if tagged := entry_of_tag(last):
        return tagged
    name = _name_held(_DOT.sub(".", last.lower())) or _name_shortened(stem_of(last))
    if name is None:
        return None
    return _entry(name, label_named(last), has_mtp=bool(_WITH_MTP.search(file_or_repository)))


def label_named(name: str) -> str | None:
    hub_tag = _HUB_TAG.fullmatch(name)
    return hub_tag[1] if hub_tag and hub_tag[1] != "latest" else label_in(name)


def stem_of(file_or_repository: str) -> str:
    """Keep what names the model: 'o/Qwen_Qwen3 8B-GGUF:Q8_0' is qwen3-8b."""
    last = re.split(r"[/\\]", file_or_repository)[-1][:300]
    text = without_labels(re.sub(r"(?i)(?<=gguf)[:@].*|'s\b", "", last)).lower().replace("@", "-")
    if not known_name(text):
        text = _OWNER.sub("", text.replace(" ", "-"))
    text = _PACKING.sub("", re.sub(r"[^a-z\d.]+", "-", _DOT.sub(".", text)))
    return re.sub(r"[.-]{2,}", "-", text).strip(".-")


def names_in(stem: str) -> list[str]:
    """List the models that the longest run of a name's parts may mean, from their first word on."""
    parts = stem.split("-")[:_MOST_PARTS]
    for length in range(len(parts), 0, -1):
        for start in range(len(parts) - length + 1):
            run = "-".join(parts[start : start + length])
            found = [one for one in _index().spellings_of(run) if words(one)[0] == words(run)[0]]
            if found:
                return found
    return []


def _name_shortened(stem: str) -> str | None:
    """A file may leave out part of a name, as 'qwen3-coder-30b' does, but not family or size."""
    shorter = _SAME_SHAPE.sub("", stem)
    if not known_name(shorter):
        return None
    own = _own_name(shorter)
    is_whole = re.sub(r"\W", "", own) == re.sub(r"\W", "", shorter)
    has_size = _SIZE_IN_NAME.search(shorter) and words(own)[0] == words(shorter)[0]
    return stem if is_whole or has_size else None


def _name_held(last: str) -> str | None:
    letters = _spaced(last)
    held = [spelling for spelling in _index().spellings if _spaced(spelling) in letters]
    if not held:
        return None
    name = max(held, key=lambda one: (len(words(one)), ":" not in one, len(one)))
    before, _, after = letters.partition(_spaced(name))
    if _OTHER_SHAPE.search(f"{before} {after}") or _OTHER_SIZE.match(after):
        return None
    # 'Qwen3-30B-A3B-pruned-15B' holds the name, but its size gives it away.
    if not all(_is_size_of(name, *size) for size in _SIZE_IN_NAME.findall(last)):
        return None
    return name


def _is_size_of(name: str, is_active: str, billions: str) -> bool:
    """Only an 'A' marks an active size: DeepSeek-R1-32B is another, dense model."""
    spec, model = catalogue_spec(name), catalogue_model(name)
    if (is_active, billions) in _SIZE_IN_NAME.findall(" ".join((spec.name, *spec.aliases))):
        return True
    params = model.active_params if is_active else model.params
    return abs(float(billions) * 1e9 / params - 1) < (0.15 if is_active else 0.06)


def _entry(typed: str, label: str | None, has_mtp: bool) -> str:
    """Where only some of a model's files keep the MTP head, their name ends in -mtp."""
    name = _own_name(typed)
    is_head_optional = MTP_VARIANT in catalogue_spec(name).variants
    if has_mtp and is_head_optional and not release_of(name).keeps_mtp_head:
        name += "-mtp"
    return f"{name}:{label}" if label else name


def _spaced(name: str) -> str:
    return f" {' '.join(words(name))} "
