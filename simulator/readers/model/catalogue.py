"""The shipped models: by name, by one of Ollama's tags, or by the name of a file."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from simulator.domain.model import Model
from simulator.domain.model_notes import BorrowedShapes
from simulator.domain.names import Index, Omissible, suggestion, words
from simulator.domain.store import cached
from simulator.errors import InputError
from simulator.readers.model.labels import label_in, without_labels
from simulator.readers.model.releases import Release, build_release, releases
from simulator.readers.model.shapes import shapes_named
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
_NEAR_PARAMS = 0.08  # wider than what an MTP head and rounding make
_NOT_A_KIND = r"(?!(lite|air|flash|mini|nano|super|coder|next|vl|linear|distill|safeguard)$).*"
_OMISSIBLE = Omissible(".*", rf"coder|next|nano|super|{_NOT_A_KIND}", _NOT_A_KIND)


@cache
def _index() -> Index[Release]:
    others = {other: name for name, one in releases().items() for other in one.other_names}
    return Index("model", releases(), others, _OMISSIBLE)


def _release_spelled(spelling: str) -> Release:
    return releases()[_index().spellings[spelling]]


def model_names() -> list[str]:
    """Name every release."""
    return list(releases())


def shapes_like(params: float = 0, architecture: str = "") -> list[str]:
    """Name one release for each set of shapes that may be such a model, without building any."""
    return [
        one.name
        for one in releases().values()
        if one.name == one.shapes
        and (not params or abs(params / 1e9 / one.params_b - 1) < _NEAR_PARAMS)
        and letters(architecture) in ("", letters(one.architecture))
    ]


def letters(text: str) -> str:
    return re.sub(r"[^a-z\d]", "", text.lower())


def known_name(name: str) -> str | None:
    """Return the name of the release that gives this model its shapes, if there is one."""
    spelling = _spelling_of(name)
    return _release_spelled(spelling).shapes if spelling else None


def _spelling_of(name: str) -> str | None:
    """An unlisted ending is left off only if the name means nothing with it."""
    meant = _meant(name) or _meant(_SAME_SHAPE.sub("", name))
    return meant[0] if len(meant) == 1 else None


@cached
def _meant(name: str) -> list[str]:
    """List a spelling for each release that the name may mean."""
    if name in _index().spellings:
        return [name]
    started = _plainest(_starting_with(name))
    matched = _plainest(_index().spellings_of(name))
    if len(started) > 1:
        return max(started, matched, key=len)
    are_siblings = len({_release_spelled(one).shapes for one in matched}) == 1
    return started if started and are_siblings and started[0] in matched else matched


def _starting_with(name: str) -> list[str]:
    """List the spellings of which this is a mere start, as qwen3.8 is."""
    typed = words(name)
    found = [one for one in _index().spellings if typed and words(one)[: len(typed)] == typed]
    return [] if any(words(one) == typed for one in found) else found


def _plainest(spellings: Iterable[str]) -> list[str]:
    """Spell each release once. 'qwen3-30b' does not mean a sibling whose name only adds words."""
    shortest: dict[Release, str] = {}
    for spelling in sorted(spellings, key=lambda one: (one not in releases(), len(one))):
        shortest.setdefault(_release_spelled(spelling), spelling)

    def adds_words(release: Release, other: Release) -> bool:
        own, theirs = (set(one.name.split("-")) for one in (release, other))
        return release.shapes == other.shapes and own > theirs

    return sorted(
        spelling
        for release, spelling in shortest.items()
        if not any(adds_words(release, other) for other in shortest)
    )


def catalogue_spec(name: str) -> ModelSpec:
    if known := known_name(name):
        return shapes_named(known)
    raise unknown_model(name)


def unknown_model(name: str) -> InputError:
    meant = _meant(name) or _meant(_SAME_SHAPE.sub("", name))
    if len(meant) > 1:
        names = ", ".join(_release_spelled(spelling).name for spelling in meant)
        return InputError(f"model {name!r} is ambiguous: {names}")
    return InputError(
        f"unknown model {name!r}.{suggestion(name, _index().spellings)} `moesim list models` "
        "shows them all; a config.json, a GGUF path or hf://owner/repo:QUANT works too"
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
    spelling = _spelling_of(typed)
    if spelling is None:
        raise unknown_model(typed)
    stem = typed if _meant(typed) else _SAME_SHAPE.sub("", typed)
    if re.search("[:/]", spelling):  # a tag names no file
        spelling = _release_spelled(spelling).name
    ending = re.sub(r"[-_. ]+(gguf)?", "-", typed[len(stem) :].lower())
    return spelling + ending.replace("--", "-").rstrip("-")


def release_of(name: str) -> Release:
    """An unlisted ending, such as -thinking, keeps the figures but names other files."""
    name = shorter = _own_name(name)
    while shorter not in _index().spellings:
        shorter = shorter.rpartition("-")[0]
    release = _release_spelled(shorter)
    if name in (shorter, release.repository.partition("/")[2].lower()):
        return release
    release = release.renamed(name)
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
    siblings = [one for one in releases().values() if one.shapes == known_name(name)]
    spellings = [spelling for one in siblings for spelling in (one.name, *one.other_names)]
    if (is_active, billions) in _SIZE_IN_NAME.findall(" ".join(spellings)):
        return True
    model = catalogue_model(name)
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
