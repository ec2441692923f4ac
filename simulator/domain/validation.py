"""pydantic at the edge: shared field types, and errors that read as one sentence."""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from simulator.domain import quantities
from simulator.domain.names import suggestion
from simulator.errors import InputError


def plain_number(value: Any) -> Any:
    """Turn NumPy's scalars into Python's."""
    return value.item() if isinstance(value, np.generic) else value


def from_text(read: Callable[[str], Any]) -> BeforeValidator:
    """Pass typed text through `read`, and leave other values to pydantic."""

    def convert(value: Any) -> Any:
        value = plain_number(value)
        if isinstance(value, bool):
            raise ValueError(f"{value} is neither a number nor text")
        return read(value) if isinstance(value, str) else value

    return BeforeValidator(convert)


def _not_a_bare_percentage(value: Any) -> Any:
    number = quantities.number(value) if isinstance(value, str) and "%" not in value else value
    if isinstance(number, int | float) and 1 < number <= 100:
        raise ValueError(f"a share goes from 0 to 1; write {number:g}% or {number / 100:g}")
    return value


# The bounds lie far outside anything real, and keep the arithmetic finite.
Positive = Annotated[float, Field(ge=1e-3, le=1e9), from_text(quantities.number)]
Share = Annotated[
    float, Field(ge=0, le=1), from_text(quantities.share), BeforeValidator(_not_a_bare_percentage)
]
Gibibytes = Annotated[float, Field(ge=1e-3, le=1e7), from_text(lambda t: quantities.size(t, "g"))]
Mebibytes = Annotated[float, Field(ge=0, le=1e10), from_text(lambda t: quantities.size(t, "m"))]
Count = Annotated[int, Field(ge=0, le=2**27), from_text(quantities.count)]
PositiveCount = Annotated[int, Field(ge=1, le=2**27), from_text(quantities.count)]
LOWER_CASE = from_text(lambda text: text.strip().lower())


def plain_key(key: Hashable) -> str:
    """'RAM GiB', 'ram-gib' and 'ram_gib' are one key."""
    return re.sub(r"[\s_-]+", "_", str(key).strip().lower())


class Validated(BaseModel):
    """This record is frozen, and its keys match in any letter case. A mistyped key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields = cls.model_fields
        tidy = {k if k in fields else plain_key(k): plain_number(v) for k, v in data.items()}
        if len(tidy) < len(data):
            raise ValueError("a key is given twice, in different spellings")
        unknown = [key for key in tidy if key not in fields]
        if unknown and cls.model_config["extra"] == "forbid":
            hint = suggestion(unknown[0], fields, 2)
            hint = hint or f" The keys are {', '.join(fields)}"
            raise ValueError(f"unknown key {unknown[0]!r}.{hint}")
        return {key: value for key, value in tidy.items() if value is not None}

    @classmethod
    def parse(cls, data: Any, origin: str = "") -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(explained(error.errors()[0], origin)) from None


def explained(error: Mapping[str, Any], origin: str = "") -> str:
    """Put one of pydantic's errors into a sentence."""
    where = ".".join(str(part) for part in error["loc"])
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] not in ("value_error", "missing", "json_invalid"):
        message = f"{message[0].lower()}{message[1:]}, not {repr(error['input'])[:60]}"
    return ": ".join(part for part in (origin, where, message) if part)


def check_version(data: Mapping[str, Any], origin: object, newest: int = 1) -> int:
    """Refuse a file from a later moesim. A file without a version is version 1."""
    version = next((value for key, value in data.items() if plain_key(key) == "version"), None)
    written = re.sub(r"[.,]0+$", "", str(version).strip())  # a spreadsheet makes 1 into 1.0
    if version is not None and written not in {str(v) for v in range(1, newest + 1)}:
        raise InputError(
            f"{origin} has format version {version}; this moesim reads up to {newest}. Upgrade it"
        )
    return 1 if version is None else int(written)


class _Speed(Validated):
    speed: Positive


def checked_speed(tok_s: Any) -> float:
    return _Speed.parse({"speed": tok_s}, "the target").speed
