"""Matching typed names against a catalogue. Words may be left out, but none may disagree."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from simulator.domain.store import cached
from simulator.errors import InputError

Entry = TypeVar("Entry")
Words = tuple[str, ...]

_VENDORS = {
    "nvidia": "NVIDIA",
    "geforce": "NVIDIA",
    "amd": "AMD",
    "radeon": "AMD",
    "intel": "Intel",
    "apple": "Apple",
}
_BRAND_WORDS = frozenset({*_VENDORS, "gpu", "cpu", "graphics", "processor", "with", "w", "edition"})
_DECORATION = re.compile(r"\((?:r|tm)\)|[\u00ae\u2122]|@.*|\b\d+-cores? processor|\d+th gen\b")


@cached
def words(name: str) -> Words:
    """Split off letters and numbers, and drop brands: 'GeForce RTX-3090Ti' is rtx, 3090, ti."""
    found = re.findall(r"\bw\d{4}|[a-z]+|\d+(?:\.\d+)?|\+", _DECORATION.sub(" ", name.lower()))
    return tuple(word.removesuffix(".0") for word in found if word not in _BRAND_WORDS)


def vendors_in(name: str) -> set[str]:
    return {_VENDORS[word] for word in re.findall("[a-z]+", name.lower()) if word in _VENDORS}


def suggestion(typed: str, choices: Iterable[str], most: int = 3, cutoff: float = 0.4) -> str:
    """Name the nearest choices for an error's message, or nothing when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(typed.lower()[:100], by_lower, most, cutoff)
    return f" Did you mean {' or '.join(by_lower[name] for name in near)}?" if near else ""


class Omissible(NamedTuple):
    """The parts of a name that match these patterns need not be typed, by where they stand.

    A part, such as 'A770' or '16GB', is typed whole or not at all.
    """

    before: str = ".*"
    between: str = ".*"
    after: str = ".*"


class Index(Generic[Entry]):
    """It finds entries by name and alias. `tidy` brings typed and listed names to one spelling."""

    def __init__(
        self,
        kind: str,
        entries: Mapping[str, Entry],
        aliases: Mapping[str, str],
        omissible: Omissible,
        tidy: Callable[[str], str] = str,
        vendor_of: Callable[[Entry], str] = lambda _: "",
    ):
        self.kind = kind
        self.entries = dict(entries)
        self.spellings = {**aliases, **{name: name for name in entries}}
        self._omissible, self._tidy, self._vendor_of = omissible, tidy, vendor_of

    @cached
    def spellings_of(self, typed: str) -> tuple[str, ...]:
        """Find the exact one; or else those that end in the typed words; or else all with them."""
        text = self._tidy(typed)
        wanted, vendors, digits = words(text), vendors_in(text), _digits_in_any_match(text)
        if not wanted:
            return ()
        near = {
            spelling: self._tidy(spelling)
            for spelling, name in self.spellings.items()
            if digits in spelling
            and (not vendors or self._vendor_of(self.entries[name]) in (*vendors, ""))
        }
        exact = [one for one, tidy in near.items() if _is_same(wanted, words(tidy), text)]
        if exact:
            return (exact[-1],)
        gaps = {one: self._gaps(wanted, tidy) for one, tidy in near.items()}
        ending = tuple(one for one, count in gaps.items() if count == 0)
        return ending or tuple(one for one, count in gaps.items() if count is not None)

    def _gaps(self, wanted: Words, name: str) -> int | None:
        """Count the name's parts that are left out after the first typed one, if it matches."""
        if not all(word in name.lower() for word in wanted):  # This quickly rules out most.
            return None
        position = gaps = 0
        for text in re.split(r"[\s_:/()-]+", name.lower()):
            part = words(text)
            if wanted[position : position + len(part)] == part:
                position += len(part)
                continue
            omissible = self._omissible.before
            if position > 0:
                gaps += 1
                is_at_end = position == len(wanted)
                omissible = self._omissible.after if is_at_end else self._omissible.between
            if not re.fullmatch(omissible, text):
                return None
        return gaps if position == len(wanted) else None

    def candidates(self, typed: str) -> list[str]:
        return list(dict.fromkeys(self.spellings[one] for one in self.spellings_of(typed)))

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
        hint = suggestion(typed, self.spellings)
        raise InputError(f"unknown {self.kind} {typed!r}.{hint} {advice}".strip())


def _numbers(name: Words) -> list[str]:
    return [word for word in name if word[0].isdecimal()]


def _digits_in_any_match(text: str) -> str:
    """A match holds the first number typed, or its first digit. That rules out most names."""
    number = next(iter(_numbers(words(text))), "")
    is_whole_model_number = len(number) in (3, 4) and number.isdecimal() and " " in text
    return number if is_whole_model_number else number[:1]


def _is_same(typed: Words, listed: Words, text: str) -> bool:
    """Letters and numbers must agree. 4.5 may be typed 45 or 4-5, but '3-8' is not '38'."""
    if "".join(typed).replace(".", "") != "".join(listed).replace(".", ""):
        return False
    own, theirs = _numbers(typed), _numbers(listed)
    spelled = (
        theirs,
        [number.replace(".", "") for number in theirs],
        [piece for number in theirs for piece in number.split(".")],
    )
    return own in spelled or (text.isalnum() and len("".join(own)) > 4)  # such as i714700k
