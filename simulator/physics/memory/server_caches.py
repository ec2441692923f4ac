"""RAM that a server grows into as it keeps earlier prompts, on top of its buffers."""

from typing import NamedTuple

import numpy as np

from simulator.domain.schedule import Schedule
from simulator.physics.memory.context import cell_bytes
from simulator.units import F32_BYTES, Floats


class ServerCaches(NamedTuple):
    prompt_bytes: float
    checkpoint_bytes: float  # of one
    checkpoints: int

    @property
    def total(self) -> float:
        return self.prompt_bytes + self.checkpoints * self.checkpoint_bytes


def server_caches(schedule: Schedule) -> ServerCaches:
    """A checkpoint holds what cannot be rolled back: one sequence's state, and its windows."""
    context, runtime, each = schedule.context, schedule.runtime, 0.0
    for cache, blocks in schedule.model.caches.items():
        if runtime.checkpoints and not cache.is_borrowed:
            cells = 0 if context.swa_full else min(cache.window, context.cells)
            held = F32_BYTES * cache.state_values + cells * cell_bytes(cache, context)
            each += len(blocks) * held
    return ServerCaches(runtime.prompt_cache_bytes, each, runtime.checkpoints)


def sequence_bytes(schedule: Schedule, tokens: Floats) -> Floats:
    """Size what must be kept of one sequence of so many tokens, to go on with it later."""
    context, total = schedule.context, np.zeros_like(tokens)
    for cache, blocks in schedule.model.caches.items():
        if not cache.is_borrowed:
            is_short = cache.window and not context.swa_full
            cells = np.minimum(tokens, cache.window) if is_short else tokens / cache.ratio
            held = F32_BYTES * cache.state_values + cells * cell_bytes(cache, context)
            total = total + len(blocks) * held
    return total
