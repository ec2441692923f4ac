"""The constants and spreads that were fitted to the shipped runs."""

import json
import zlib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from simulator.physics.timing.constants import Constants
from simulator.readers.files import data_folder

_ENGINE_FACTORS = (
    "slowdown", "server", "arithmetic", "reading", "products", "attending", "bf16", "dies",
)  # fmt: skip


def fitted_path() -> Path:
    return data_folder("measurements") / "constants.json"


@cache
def fitted() -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(fitted_path().read_text("utf-8"))
    return stored


class Scatter(NamedTuple):
    """How real machines lie about the predictions."""

    spreads: dict[str, float]  # of each kind of effect
    reach: dict[str, list[float]]  # by phase, in spreads: to a range's fast end, and its slow end


@cache
def shipped_scatter() -> Scatter:
    return Scatter(fitted()["spreads"], fitted()["reach"])


@cache
def fingerprint() -> str:
    """This tells a calibration whether it was learnt under these constants and spreads."""
    text = json.dumps([fitted()["constants"], fitted()["spreads"]])
    return f"{zlib.crc32(text.encode()):08x}"


def for_engine(constants: Constants, speed_family: str) -> Constants:
    """Add the `engine_*` factors that the formulas ask for: that family's, or else 1."""
    own = {f"engine_{k}": constants.get(f"{k}_{speed_family}", 1.0) for k in _ENGINE_FACTORS}
    return {**constants, **own}


@cache
def fitted_for(speed_family: str) -> Constants:
    return for_engine(fitted()["constants"], speed_family)
