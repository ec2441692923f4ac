"""The shipped models, by name or alias."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from simulator.domain.model import Model
from simulator.domain.names import Index, words
from simulator.readers.files import data_folder, read_toml
from simulator.readers.model.from_spec import build_model
from simulator.readers.model.labels import label_in
from simulator.readers.model.spec import UNCHANGED, ModelSpec, PublishedFile

# Endings that name a release or a fine-tune with the same shapes.
_SAME_SHAPE = re.compile(
    r"([-_. ](instruct|it|thinking|chat|gguf|mtp|2[4-9]\d\d))+$", re.IGNORECASE
)
_OTHER_SHAPE = re.compile(r"distill|reap|eagle|dflash|draft|mmproj|\dv(?![a-z\d])", re.IGNORECASE)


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
    return Index("model", {name: name for name in _aliases().values()}, _aliases())


def model_names() -> list[str]:
    return list(_index().entries)


def known_name(name: str) -> str | None:
    return _index().get(name) or _index().get(_SAME_SHAPE.sub("", name))


def catalogue_spec(name: str) -> ModelSpec:
    advice = "`moesim list models` shows them all; a GGUF path or hf://owner/repo:QUANT works too"
    return _spec(known_name(name) or _index().find(name, advice))


@cache
def _spec(name: str) -> ModelSpec:
    """The tests validate the shipped specs, which spares every start the cost."""
    data = read_toml(data_folder("model_specs") / f"{name}.toml")
    data["variants"] = {
        k: UNCHANGED.model_copy(update=v) for k, v in data.get("variants", {}).items()
    }
    untyped: dict[str, Any] = {"type_counts": {}, "types": {}}  # pydantic is slow to make these
    data["files"] = [PublishedFile.model_construct(**untyped | f) for f in data.get("files", [])]
    return ModelSpec.model_construct(**data)


@lru_cache(maxsize=256)
def catalogue_model(name: str, quant: str | None = None, file_gib: float | None = None) -> Model:
    return build_model(catalogue_spec(name), quant, file_gib)


def catalogue_entry_for(file_or_repository: str) -> str | None:
    """'name:quant' for a file or repository whose name holds a catalogue model's name."""
    last = Path(file_or_repository.replace("\\", "/")).name
    letters = f" {' '.join(words(last))} "
    held = [spelling for spelling in _aliases() if f" {' '.join(words(spelling))} " in letters]
    if not held or _OTHER_SHAPE.search(last):
        return None
    spelling = max(held, key=len)
    name, label = _aliases()[spelling], label_in(last)
    # 'DeepSeek-R1-0528-Qwen3-8B' holds the name, but its size gives it away.
    for size in re.findall(r"(?<![a-z\d.])(\d{1,4}(?:\.\d)?)b(?![a-z])", last.lower()):
        model = catalogue_model(name)
        is_near = [
            abs(float(size) * 1e9 / n - 1) < 0.15 for n in (model.params, model.active_params)
        ]
        if f"{size}b" not in spelling and not any(is_near):
            return None
    return f"{name}:{label}" if label else name
