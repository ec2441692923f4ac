"""What a flag is."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Flag(NamedTuple):
    """`spellings` start with the one to print. A flag with `sets` takes no value."""

    spellings: str
    setting: str
    variable: str = ""  # after its engine's prefix
    sets: bool | str | None = None
    bare: str = ""  # its value where it is given without one
    takes_words: bool = False  # a list is several words, not one with commas
    read: Callable[[str], dict[str, Any]] | None = None  # its own way from a value to settings

    @property
    def name(self) -> str:
        return self.spellings.partition(" ")[0]


def spellings(text: str) -> frozenset[str]:
    return frozenset(text.split())
