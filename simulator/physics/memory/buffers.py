"""What the engine allocates on each device."""

from typing import NamedTuple

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.memo import memoised
from simulator.domain.schedule import Layout, Schedule
from simulator.physics.memory.compute import compute_bytes
from simulator.physics.memory.context import context_bytes
from simulator.physics.memory.expert_cache import ExpertCache, expert_cache
from simulator.units import Floats

_REPACKED_BITS = 5  # x86 has repacked kernels only for narrower types


class Buffers(NamedTuple):
    """Bytes by device."""

    weights: Floats
    context: Floats
    compute: Floats
    cache: ExpertCache | None

    @property
    def total(self) -> Floats:
        return self.weights + self.context + self.compute


def buffers_of(schedule: Schedule, machine: Machine) -> Buffers:
    layout, runtime = schedule.layout, schedule.runtime
    weights = _weight_bytes(layout, runtime.shares_tied_embedding)
    compute = compute_bytes(schedule, machine)
    context, cache = context_bytes(schedule), expert_cache(schedule)
    if cache:
        context += cache.n_bytes
    first = next(filter(layout.devices.is_local_gpu, layout.group), layout.devices.host)
    if runtime.projector_bytes:
        weights = weights.copy()
        weights[first] += runtime.projector_bytes
    if first != layout.devices.host and (runtime.prefetched_blocks or runtime.staging_share):
        compute[first] += _staging_bytes(schedule)
    if schedule.draft:
        own = buffers_of(schedule.draft, machine)
        return Buffers(weights + own.weights, context + own.context, compute + own.compute, cache)
    return Buffers(weights, context, compute, cache)


@memoised
def _weight_bytes(layout: Layout, shares_tied_embedding: bool) -> Floats:
    model, table, stored = layout.model, layout.model.table, layout.stored.tensors
    sizes = table.n_bytes
    if model.borrowed:
        sizes = sizes * ~np.isin(table.names, model.borrowed)
    elif shares_tied_embedding and model.tied_output and "token_embd.weight" in table.names:
        embedding, output = np.flatnonzero(table.named(r"^token_embd\.weight"))
        is_repacked = layout.repacked and 8 * sizes[output] / table.params[output] < _REPACKED_BITS
        if stored[embedding] == stored[output] and not is_repacked:
            sizes = sizes * (np.arange(len(sizes)) != embedding)
    return layout.tensor_shares(stored) @ sizes


@memoised
def lazy_bytes(layout: Layout) -> float:
    return float(layout.model.table.n_bytes[layout.lazy].sum())


def _staging_bytes(schedule: Schedule) -> float:
    """VRAM that an engine keeps for the blocks that it copies ahead of their use."""
    table, layout, runtime = schedule.model.table, schedule.layout, schedule.runtime
    away = (layout.stored.tensors == layout.devices.host) & (table.layer >= 0)
    by_block = np.bincount(table.layer[away], table.n_bytes[away], 1)
    if runtime.prefetched_blocks:
        return float(runtime.prefetched_blocks * by_block.max())
    return float(min(runtime.staging_share * by_block.sum(), runtime.staging_most_bytes))
