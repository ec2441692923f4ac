"""The shipped measurements: the runs, and the constants and ranges fitted to them."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from simulator.inputs.files import data_folder


def shipped_lines() -> Iterator[str]:
    for path in sorted(data_folder("measurements").glob("*.jsonl")):
        yield from filter(str.strip, path.read_text("utf-8").splitlines())


def fitted_path() -> Path:
    return data_folder("measurements") / "constants.json"


@cache
def fitted() -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(fitted_path().read_text("utf-8"))
    return stored
