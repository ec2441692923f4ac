"""Slow studies report their progress through this, without knowing who is watching."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Progress(Protocol):
    def __call__(self, items: Sequence[Item], description: str, /) -> Iterable[Item]: ...


def silently(items: Sequence[Item], description: str, /) -> Iterable[Item]:
    return items
