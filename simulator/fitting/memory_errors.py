"""How far a device's true total may lie from the predicted one.

A card's error is a sum of effects. Each has a spread, and is weighted by the bytes that it touches.
The sum follows Student's t, since a few readings miss by far more than the rest.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.fitting.fitted import fitted
from simulator.fitting.robust import REACH
from simulator.physics.memory.buffers import Buffers
from simulator.physics.memory.capacity import ram_reserve_bytes
from simulator.units import GIB, MIB, Floats

Spreads: TypeAlias = Mapping[str, float]
# Each effect's spread before any reading, as a share of the bytes that it touches.
PRIORS: Spreads = {
    "card": 0.3,  # of a GiB: the driver, the desktop and other programs
    "runtime": 0.15,  # of a GiB: the backend's pools and graphs
    "compute": 0.15,
    "mix": 0.05,  # the weights, where their types are estimated
}
# The system may take this share more or less RAM than is kept for it. It is a judgement.
_SYSTEM_DOUBT = 0.5


class MemoryErrors(NamedTuple):
    """The arrays are the scales of the error, in bytes by device."""

    own: Floats
    shared: Floats  # with the other cards

    @property
    def reach(self) -> Floats:
        """The 80% range goes so far either way. A device with that much room is not tight."""
        return REACH * np.hypot(self.own, self.shared)


def touched_bytes(job: Job, buffers: Buffers, gpu: int, is_self_placed: bool) -> dict[str, float]:
    """Give each effect's weight on one card. Only "card" is not shared with the others."""
    is_read = job.machine.all_gpus[gpu].free_mib is not None  # by the user, on this very card
    mix = 0.0
    if job.model.estimated_mix and not is_self_placed:  # else the engine sees the true sizes
        # The file's size is known, so the doubt is in how it divides between cards and RAM.
        on_cards = sum(buffers.weights[n] for n in job.machine.devices.gpus)
        mix = float(buffers.weights[gpu] * max(1 - on_cards / job.model.file_bytes, 0))
    return {
        "card": 0 if is_read else GIB,
        "runtime": GIB,
        "compute": float(buffers.compute[gpu]),
        "mix": mix,
    }


def memory_errors(
    job: Job, buffers: Buffers, is_self_placed: bool = False, spreads: Spreads | None = None
) -> MemoryErrors:
    spreads = spreads or fitted()["memory"]
    machine, devices = job.machine, job.machine.devices
    own, shared = np.zeros(devices.size), np.zeros(devices.size)
    for gpu in devices.gpus:
        touched = touched_bytes(job, buffers, gpu, is_self_placed)
        own[gpu] = spreads["card"] * touched.pop("card")
        shared[gpu] = math.hypot(*(spreads[effect] * touched[effect] for effect in touched))
    for host in devices.hosts:
        kept = ram_reserve_bytes(machine.computers[devices[host].computer])
        own[host] = _SYSTEM_DOUBT * kept / REACH
    return MemoryErrors(own, shared)


def vram_range_mib(loaded: Loaded, gpu: int) -> tuple[float, float]:
    """A cache that fills a claimed share of the card takes up any error that it has room for."""
    footprint = loaded.footprint
    total = float(footprint.total[gpu])
    if not total:
        return 0.0, 0.0
    errors = memory_errors(loaded.job, footprint.buffers, loaded.is_self_placed)
    above = float(errors.reach[gpu])
    below = -above
    runtime = loaded.schedule.runtime
    if runtime.claimed_share and footprint.buffers.context[gpu] < runtime.most_cache_bytes:
        room = float(footprint.room[gpu])
        below = max(below, min(room, 0))
        above = max(above - max(room, 0), 0)
    return max(total + below, 0) / MIB, (total + above) / MIB
