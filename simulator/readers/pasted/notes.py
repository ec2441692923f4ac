"""What the reader of pasted text warns of."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from simulator.domain.notes import Note

LISTED_ENTRIES = 12  # the most that a message names
MODELS_MAX = 4  # the router's default, which no preset can change
Limit: TypeAlias = Literal["cpus", "memory", "variables", "cards"]


class WrapperNotModelled(Note):
    """A container or a wrapper decides what the engine gets."""

    option: str
    sets: Limit


class ModelfileLineDropped(Note):
    keyword: str


class CommandEndsEarly(Note):
    last_words: str


class UnreadableWord(Note):
    word: str


class SeveralCommands(Note):
    entries: tuple[str, ...]
    used: str


class UnknownValue(Note):
    """The text does not give a value that matters little, or a variable that may hold flags."""

    flag: str  # empty for such a variable
    source: str


@dataclass(frozen=True, eq=False)
class Together:
    """Entries that llama-swap or llama-server's router keeps loaded at once."""

    name: str
    members: tuple["Together | str", ...]
    most: int | None = None  # of its members at once, if not all
    is_router: bool = False  # whose limit was not stated
    at_start: tuple[str, ...] = ()  # those that a router loads unasked


class LoadedWithOthers(Note):
    sets: tuple[Together, ...]


class Beside(Note):
    """The answer takes these entries as loaded already."""

    entries: tuple[str, ...]
    vram_mib: float
    ram_mib: float
    alone_tok_s: float | None  # if it loads alone


class NotCounted(Note):
    entries: tuple[str, ...]


class RouterOverflows(Note):
    entries: tuple[str, ...]
    device: str


class SetOverflows(Note):
    name: str
    entries: tuple[str, ...]
    device: str
    short_mib: float
