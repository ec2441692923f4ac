"""The keys of a config.json, under any of their spellings. It remembers which ones were read."""

import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from simulator.domain.model import MAX_BLOCKS
from simulator.errors import InputError
from simulator.readers.files import STRAIGHT_QUOTES
from simulator.readers.model.configs.keys import SPELLINGS

_TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
_OF_THE_WHOLE = ("tie_word_embeddings", "vocab_size", "quantization_config", "dtype", "torch_dtype")
_LONGEST_KEY = 60
_LARGEST = 2**27
_LONGEST = 2 * MAX_BLOCKS


def parse_json(text: str, origin: str) -> dict[str, Any]:
    try:
        try:
            document = json.loads(text)
        except json.JSONDecodeError:
            document = json.loads(text.translate(STRAIGHT_QUOTES))
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("<"):
            raise InputError(f"{origin} is a web page; download the raw config.json") from None
        raise InputError(f"{origin} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{origin} is not a model's config.json, which is one JSON object")
    return document


class Config:
    """These are the keys of the language model. Those of a section are 'section.key'."""

    def __init__(self, document: Mapping[str, Any]):
        levels = [document]
        for name in _TEXT_SECTIONS:
            if isinstance(levels[-1].get(name), dict):
                levels.append(levels[-1][name])
        named = [level.get("model_type") for level in levels]
        self.model_types = [name for name in named if name and isinstance(name, str)]
        self.stated = {key: document[key] for key in _OF_THE_WHOLE if key in document}
        self.stated |= _flattened(levels[-1], depth=2)
        self.defaults: Mapping[str, Any] = {}
        self.read: set[str] = set()

    def get(self, key: str) -> Any:
        """Return None if it is missing. A stated null means that, whatever the default."""
        spellings = SPELLINGS.get(key, (key,))
        self.read.update(spellings)
        if not any(spelling in self.stated for spelling in spellings):
            return self.defaults.get(key)
        return self.stated.get(self._spelling(key))

    def has(self, key: str) -> bool:
        return bool(self.get(key))

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key)
        if value not in (None, True, False):
            self.refuse(key, "true or false")
        return default if value is None else bool(value)

    def size(self, key: str, default: int | None = None, block: int = 0) -> int:
        """Return a whole number, or the block's if there is one for each. 0 counts as missing."""
        value = self.get(key)
        if isinstance(value, list) and value:
            if block >= len(value):
                self.refuse(key, "one number, or one for each layer")
            value = value[block]
        if value is not None and not _is_count(value):
            self.refuse(key, f"a whole number up to {_LARGEST}")
        if not value and default is None:
            raise InputError(f"it gives no {key}")
        return int(value or default or 0)

    def number(self, key: str, default: float) -> float:
        value = self.get(key)
        if value is not None and not (isinstance(value, int | float) and abs(value) < 1e12):
            self.refuse(key, "a number")
        return float(default if value is None else value)

    def indices(self, key: str) -> list[int]:
        value = self.get(key) or []
        if isinstance(value, str):
            value = [int(number) for number in re.findall(r"\d{1,9}", value)]
        if not isinstance(value, list) or len(value) > _LONGEST or not all(map(_is_count, value)):
            self.refuse(key, "a list of whole numbers, with at most one for each layer")
        return [int(number) for number in value]

    def each(self, key: str, blocks: int, meanings: Mapping[Any, Any]) -> list[Any]:
        """Translate a list or a string that has an item for each block, and perhaps MTP's too."""
        value = self.get(key)
        if not isinstance(value, list | str) or not blocks <= len(value) <= _LONGEST:
            self.refuse(key, f"a list with an item for each of the {blocks} layers")
        for item in value:
            if not isinstance(item, str | int) or item not in meanings:
                raise InputError(f"{self._spelling(key)} has {item!r:.40}, which is not understood")
        return [meanings[item] for item in value]

    def refuse(self, key: str, wanted: str) -> NoReturn:
        found = json.dumps(self.get(key))
        raise InputError(f"{self._spelling(key)} is {found:.40}; it must be {wanted}")

    def unread(self) -> dict[str, Any]:
        """A section is judged by its keys, so it is left out itself."""
        sections = {key.rpartition(".")[0] for key in self.stated}
        return {k: v for k, v in self.stated.items() if k not in self.read and k not in sections}

    def _spelling(self, key: str) -> str:
        stated = [one for one in SPELLINGS.get(key, ()) if self.stated.get(one) is not None]
        return stated[0] if stated else key


def _flattened(section: Mapping[str, Any], depth: int) -> dict[str, Any]:
    flat = {key[:_LONGEST_KEY]: value for key, value in section.items()}
    for key, value in list(flat.items()):
        if depth and isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in _flattened(value, depth - 1).items()}
    return flat


def _is_count(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 <= value <= _LARGEST and value == int(value)
