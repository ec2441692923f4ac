"""What the reader of pasted text warns of."""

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


class UnreadableWord(Note):
    word: str


class SeveralCommands(Note):
    entries: tuple[str, ...]
    used: str
