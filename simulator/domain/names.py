"""Loose matching of typed names against a catalogue."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

from simulator.errors import InputError

Entry = TypeVar("Entry")

_BRAND_WORDS = frozenset(
    {"nvidia", "geforce", "amd", "radeon", "intel", "apple", "gpu", "cpu", "graphics", "processor"}
    | {"with", "w", "edition"}
)
_DECORATION = re.compile(r"\((?:r|tm)\)|[\u00ae\u2122]|@.*|\b\d+-cores? processor|\d+th gen\b")


@lru_cache(maxsize=8192)
def words(name: str) -> tuple[str, ...]:
    """Runs of letters and of digits, without brands: 'GeForce RTX-3090Ti' gives rtx, 3090, ti."""
    found = re.findall(r"\bw\d{4}|[a-z]+|\d+|\+", _DECORATION.sub(" ", name.lower()))
    return tuple(word for word in found if word not in _BRAND_WORDS)


def suggestion(typed: str, choices: Iterable[str], most: int = 3, cutoff: float = 0.4) -> str:
    """A sentence that names the nearest choices, or nothing when none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(typed.lower()[:100], by_lower, most, cutoff)
    return f" Did you mean {' or '.join(by_lower[name] for name in near)}?" if near else ""


class Index(Generic[Entry]):
    """Entries by name and alias. A match is exact, or the only name that ends in the words."""

    def __init__(self, kind: str, entries: Mapping[str, Entry], aliases: Mapping[str, str]):
        self.kind = kind
        self.entries = dict(entries)
        self._spellings = {**aliases, **{name: name for name in entries}}
        self.candidates = lru_cache(maxsize=1024)(self._candidates)

    def _candidates(self, typed: str) -> list[str]:
        wanted = words(typed)
        if not wanted:
            return []
        # Any match holds the typed digits, which rules out nearly every name at little cost.
        digits = max(filter(str.isdecimal, wanted), key=len, default="")
        near = {words(text): name for text, name in self._spellings.items() if digits in text}
        if exact := [name for key, name in near.items() if "".join(key) == "".join(wanted)]:
            return exact[-1:]
        size = len(wanted)
        ending = [name for key, name in near.items() if key[-size:] == wanted]
        holding = [name for key, name in near.items() if set(wanted) <= set(key)]
        return list(dict.fromkeys(ending or holding))

    def get(self, typed: str) -> Entry | None:
        found = self.candidates(typed)
        return self.entries[found[0]] if len(found) == 1 else None

    def find(self, typed: str, advice: str = "") -> Entry:
        found = self.candidates(typed)
        if len(found) == 1:
            return self.entries[found[0]]
        if found:
            more = f" and {len(found) - 8} more" if len(found) > 8 else ""
            raise InputError(f"{self.kind} {typed!r} is ambiguous: {', '.join(found[:8])}{more}")
        hint = suggestion(typed, self._spellings)
        raise InputError(f"unknown {self.kind} {typed!r}.{hint} {advice}".strip())
