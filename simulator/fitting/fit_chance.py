"""How sure it is that a load fits: each device's room against the range of its total."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from simulator.engines.loaded import Loaded
from simulator.fitting.memory_errors import Spreads, memory_errors
from simulator.fitting.robust import student_cdf

MemoryVerdict: TypeAlias = Literal["fits", "tight", "too_large"]


class Sureness(NamedTuple):
    verdict: MemoryVerdict  # too large if any device is over by more than its range
    chance: float  # that nothing fails, spills or pages
    tight_devices: list[int]

    @property
    def tight(self) -> bool:
        return bool(self.tight_devices)


def sureness_of(loaded: Loaded, spreads: Spreads | None = None) -> Sureness:
    """An unused device has endless room."""
    footprint = loaded.footprint
    errors = memory_errors(loaded.job, footprint.buffers, loaded.is_self_placed, spreads)
    reach = errors.reach
    apart, together, tight_devices, is_too_large = 1.0, 1.0, [], False
    for device in np.flatnonzero(np.isfinite(footprint.room)).tolist():
        room = float(footprint.room[device])
        scale = math.hypot(errors.own[device], errors.shared[device])
        chance = student_cdf(room / scale) if scale else float(room >= 0)
        # As far as errors are their own the chances multiply. Beyond that, the worst card decides.
        shared = float(errors.shared[device] / scale) ** 2 if scale else 0
        apart *= chance ** (1 - shared)
        together = min(together, chance**shared)
        if room < -reach[device]:
            is_too_large = True
        elif room < reach[device]:
            tight_devices.append(device)
    if is_too_large:
        return Sureness("too_large", apart * together, tight_devices)
    return Sureness("tight" if tight_devices else "fits", apart * together, tight_devices)
