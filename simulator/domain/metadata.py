"""Typed access to GGUF metadata, whose values may be missing, scalar or per block."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from simulator.domain.memo import Memo
from simulator.errors import InputError

MAX_VALUE = 2**31


class Metadata(dict[str, Any]):
    """Keys without their architecture prefix."""

    @classmethod
    def stripped(cls, values: Mapping[str, Any], architecture: str) -> "Metadata":
        prefix = architecture + "."
        return cls({k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)})

    @cached_property
    def memo(self) -> Memo:
        return Memo()

    def at(self, key: str, block: int, default: int = 0) -> int:
        """The value for one block."""
        value = self.get(key, default)
        if isinstance(value, list):
            value = value[block] if block < len(value) else default
        return _checked(key, value)

    def largest(self, key: str, default: int = 0) -> int:
        """The value, or the largest if there is one per block."""
        value = self.get(key, default)
        if not isinstance(value, list):
            return _checked(key, value)
        return max((_checked(key, item) for item in value), default=default)


def _checked(key: str, value: object) -> int:
    if not isinstance(value, (int, float)) or not 0 <= value <= MAX_VALUE:
        raise InputError(
            f"the model's {key} is {repr(value)[:40]}; it must be a number from 0 to {MAX_VALUE}"
        )
    return int(value)
