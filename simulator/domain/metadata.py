"""Typed access to GGUF metadata, whose values may be missing, scalar or per block."""

from collections.abc import Iterator, Mapping
from typing import Any

from simulator.errors import InputError

MAX_VALUE = 2**31


class Metadata(Mapping[str, Any]):
    """Keys have no architecture prefix. Models share it, so it is read-only and has no lists."""

    def __init__(self, values: Mapping[str, Any]):
        self._values = {
            key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
        }

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __or__(self, changes: Mapping[str, Any]) -> "Metadata":
        return Metadata({**self._values, **changes})

    def without(self, *keys: str) -> "Metadata":
        return Metadata({key: value for key, value in self._values.items() if key not in keys})

    def listed(self, key: str) -> tuple[Any, ...]:
        """Return the key's array, which is empty if it has none."""
        value = self._values.get(key)
        return value if isinstance(value, tuple) else ()

    def at(self, key: str, block: int, default: int = 0) -> int:
        """Return the value for one block."""
        value = self._values.get(key, default)
        if isinstance(value, tuple):
            value = value[block] if block < len(value) else default
        return _checked(key, value)

    def largest(self, key: str, default: int = 0) -> int:
        """Return the value, or the largest if there is one per block."""
        value = self._values.get(key, default)
        if not isinstance(value, tuple):
            return _checked(key, value)
        return max((_checked(key, item) for item in value), default=default)


def _checked(key: str, value: object) -> int:
    if not isinstance(value, (int, float)) or not 0 <= value <= MAX_VALUE:
        raise InputError(
            f"the model's {key} is {repr(value)[:40]}; it must be a number from 0 to {MAX_VALUE}"
        )
    return int(value)
