"""What the reader of pasted text warns of."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from simulator.domain.notes import Note

LISTED_ENTRIES = 12  # the most that a message names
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
    """Entries that llama-swap keeps loaded at once, or of which it loads any one."""

    name: str
    members: tuple["Together | str", ...]
    is_choice: bool = False


class LoadedWithOthers(Note):
    sets: tuple[Together, ...]


class SetOverflows(Note):
    name: str
    entries: tuple[str, ...]
    device: str
    short_mib: float
