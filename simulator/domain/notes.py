"""What an answer assumed or warns of, as facts. Only `presentation` puts them into words."""

from dataclasses import dataclass
from typing import Any, TypeAlias, dataclass_transform


@dataclass_transform(frozen_default=True)
class Note:
    """Each kind of note is a subclass, whose annotations become the fields of a frozen record."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


AnyNote: TypeAlias = Any
