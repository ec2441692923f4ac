"""The one store for results that are worth computing only once. It is bounded in bytes.

It counts everything that it keeps alive, arguments included, and each object once. When it is full
it is emptied, which is simpler than choosing what to drop and costs one slower answer.
"""

import gc
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from threading import Lock
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from simulator.units import MIB

Function = TypeVar("Function", bound=Callable[..., Any])

# These are small, or belong to the program. Each counts as one number and is not looked into.
_LEAVES = {int, float, bool, type(None), type, FunctionType, ModuleType}
_LEAF_BYTES = 24
_BOOKKEEPING_BYTES = 80  # to remember that an object was counted
_SAMPLE = 8  # items that stand for the whole of a long list


class Store:
    def __init__(self, limit_bytes: float):
        self.limit_bytes = limit_bytes
        self.n_bytes = 0.0
        self.entries: dict[Hashable, tuple[Any, Any]] = {}
        self._counted: set[int] = set()
        self._lock = Lock()

    def keep(self, key: Hashable, arguments: Any, result: Any) -> None:
        """The arguments are kept too, so that no other object can take an id that is in a key."""
        with self._lock:
            self.entries[key] = result, arguments
            self.n_bytes += self._new_bytes(arguments, freeze=False) + 3 * _BOOKKEEPING_BYTES
            self.n_bytes += self._new_bytes(result, freeze=True)
        if self.n_bytes > self.limit_bytes:
            self.clear()

    def clear(self) -> None:
        with self._lock:
            self.entries.clear()
            self._counted.clear()
            self.n_bytes = 0.0

    def _new_bytes(self, thing: Any, freeze: bool) -> float:
        """Size all that it refers to and that is not yet counted. Arrays can be made read-only."""
        if id(thing) in self._counted or isinstance(thing, type):
            return 0
        self._counted.add(id(thing))
        parts: Sequence[Any]
        weight = 1.0
        if isinstance(thing, (tuple, list)):
            parts = thing
            if len(thing) > 4 * _SAMPLE:
                parts = thing[:: len(thing) // _SAMPLE]
                weight = len(thing) / len(parts)
        elif isinstance(thing, np.ndarray):
            parts = [thing.base]  # A view keeps the whole array alive.
            if freeze:
                thing.setflags(write=False)
        else:
            parts = gc.get_referents(thing)
        inner = 0.0
        for part in parts:
            inner += _LEAF_BYTES if type(part) in _LEAVES else self._new_bytes(part, freeze)
        return float(thing.__sizeof__() + _BOOKKEEPING_BYTES + weight * inner)


STORE = Store(256 * MIB)


def cached(compute: Function) -> Function:
    """Keep a function's results by its arguments, which are positional and hashable.

    Callers share a result, so it should be immutable. Its arrays are made read-only.
    """

    @wraps(compute)
    def recall(*arguments: Hashable) -> Any:
        key = compute, arguments
        if entry := STORE.entries.get(key):
            return entry[0]
        result = compute(*arguments)
        STORE.keep(key, arguments, result)
        return result

    return cast(Function, recall)


def cached_per_object(compute: Function) -> Function:
    """Like `cached`, for a first argument that has no hash. It must be the very same object."""

    @wraps(compute)
    def recall(owner: Any, *arguments: Hashable) -> Any:
        key = compute, id(owner), arguments
        if entry := STORE.entries.get(key):
            return entry[0]
        result = compute(owner, *arguments)
        STORE.keep(key, (owner, arguments), result)
        return result

    return cast(Function, recall)
