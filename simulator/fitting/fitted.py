"""The constants and ranges that were fitted to the shipped runs."""

import json
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from simulator.physics.timing.constants import Constants
from simulator.readers.files import data_folder

_ENGINE_FACTORS = ("slowdown", "server", "arithmetic")


def fitted_path() -> Path:
    return data_folder("measurements") / "constants.json"


@cache
def fitted() -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(fitted_path().read_text("utf-8"))
    return stored


@cache
def fingerprint() -> str:
    """This tells a calibration whether these are the constants that it corrects."""
    return f"{zlib.crc32(json.dumps(fitted()['constants']).encode()):08x}"


def for_engine(constants: Constants, speed_family: str) -> Constants:
    """Add the `engine_*` factors that the formulas ask for: that family's, or else 1."""
    own = {f"engine_{k}": constants.get(f"{k}_{speed_family}", 1.0) for k in _ENGINE_FACTORS}
    return {**constants, **own}


@cache
def fitted_for(speed_family: str) -> Constants:
    return for_engine(fitted()["constants"], speed_family)
