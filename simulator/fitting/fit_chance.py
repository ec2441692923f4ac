"""How sure it is that a load fits: each device's room against the range of its total."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from simulator.engines.loaded import Loaded
from simulator.fitting.ranges import PERCENTILES, MemoryErrors, memory_errors

MemoryVerdict: TypeAlias = Literal["fits", "tight", "too_large"]


class Sureness(NamedTuple):
    verdict: MemoryVerdict  # too large if any device is over by more than its range
    chance: float  # that nothing fails, spills or pages
    tight_devices: list[int]

    @property
    def tight(self) -> bool:
        return bool(self.tight_devices)


def sureness_of(loaded: Loaded, errors: MemoryErrors | None = None) -> Sureness:
    """The devices' errors are taken to be independent. An unused device has endless room."""
    below, above = errors or memory_errors(loaded.job, loaded.is_self_placed)
    chance, tight_devices, is_too_large = 1.0, [], False
    for device in np.flatnonzero(np.isfinite(loaded.footprint.room)).tolist():
        room = float(loaded.footprint.room[device])
        chance *= _chance_within(room, below[device], above[device])
        if room < below[device]:
            is_too_large = True
        elif room < above[device]:
            tight_devices.append(device)
    if is_too_large:
        return Sureness("too_large", chance, tight_devices)
    return Sureness("tight" if tight_devices else "fits", chance, tight_devices)


def _chance_within(room: float, below: float, above: float) -> float:
    """Return the chance that the error is at most `room`.

    On each side of zero it is the logistic curve that meets the range's end at its percentile.
    """
    end, percentile = (below, PERCENTILES[0]) if room < 0 else (above, PERCENTILES[1])
    if not end:
        return float(room >= 0)
    log_odds = math.log(percentile / (1 - percentile)) * room / end
    return (1 + math.tanh(log_odds / 2)) / 2
