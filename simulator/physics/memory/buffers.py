"""What the engine allocates on each device."""

from typing import NamedTuple

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.schedule import HotExperts, Layout, Schedule
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.physics.memory.compute import compute_bytes
from simulator.physics.memory.context import block_bytes
from simulator.units import Floats

_REPACKED_BITS = 5  # x86 has repacked kernels only for narrower types


class Pageable(NamedTuple):
    """Mapped bytes of this host, in the order in which they leave RAM."""

    tables: float = 0.0  # whose rows are looked up, so that they go at no cost
    experts: float = 0.0
    dense: float = 0.0


class Buffers(NamedTuple):
    """The arrays are bytes by device."""

    weights: Floats
    context: Floats
    compute: Floats
    pageable: Pageable

    @property
    def total(self) -> Floats:
        return self.weights + self.context + self.compute


def buffers_of(schedule: Schedule, machine: Machine) -> Buffers:
    """A device holds its weights, its blocks' caches and a compute buffer, and a draft's too."""
    layout, runtime, devices = schedule.layout, schedule.runtime, schedule.layout.devices
    weights, blocks, pool, pageable = _held(layout, runtime.shares_tied_embedding, schedule.hot)
    state_copies = 1 + schedule.draft_tokens if runtime.keeps_draft_states else 1
    each = block_bytes(layout.model, schedule.context, state_copies, runtime.rotates_cache)
    context, compute = blocks @ each, compute_bytes(schedule, machine)
    if runtime.least_cache_bytes:
        cards = list(layout.group)
        context[cards] = np.maximum(context[cards], runtime.least_cache_bytes)
    compute[devices.host] += runtime.host_padding_bytes
    context += pool
    first = next(filter(devices.is_local_gpu, layout.group), devices.host)
    if runtime.projector_bytes:
        weights = weights.copy()
        weights[first] += runtime.projector_bytes
    if first != devices.host and (runtime.prefetched_blocks or runtime.staging_share):
        compute[first] += _staging_bytes(schedule)
    if schedule.draft:
        own = buffers_of(schedule.draft, machine)
        weights, context = weights + own.weights, context + own.context
        compute += own.compute
    return Buffers(weights, context, compute, pageable if runtime.pages else Pageable())


@cached
def _held(
    layout: Layout, shares_tied_embedding: bool, hot: HotExperts | None
) -> tuple[Floats, Floats, Floats, Pageable]:
    """Find what no context changes: weights, blocks by device and cache, and pools of experts."""
    model, table, stored = layout.model, layout.model.table, layout.stored.tensors
    sizes = table.n_bytes.copy()
    if model.borrowed:
        sizes[np.isin(table.names, model.borrowed)] = 0
    elif shares_tied_embedding and model.tied_output and "token_embd.weight" in table.names:
        embedding, output = np.flatnonzero(table.named(r"^token_embd\.weight"))
        is_repacked = layout.repacked and 8 * sizes[output] / table.params[output] < _REPACKED_BITS
        if stored[embedding] == stored[output] and not is_repacked:
            sizes[embedding] = 0

    blocks = np.zeros((layout.devices.size, len(model.caches)))
    for column, cache in enumerate(model.caches):
        blocks[:, column] = layout.cache_shares(layout.stored.caches, cache).sum(axis=1)

    hot_bytes, staying = np.zeros(layout.devices.size), np.ones(len(sizes))
    if hot:
        shares = hot.by_tensor(layout, hot.shares)
        hot_bytes = layout.tensor_shares(hot.gpus(layout)) @ (sizes * shares * hot.size_ratio)
        hot_bytes += hot.spare_bytes or 0
        if not hot.are_copies:
            staying -= shares
    weights, pool = layout.tensor_shares(stored) @ (sizes * staying), np.zeros(len(hot_bytes))
    if hot and hot.is_pooled:
        pool += hot_bytes
    else:
        weights += hot_bytes

    is_mapped = (stored == layout.devices.host) & ~layout.tensors_in_place
    by_role = np.bincount(table.role, table.n_bytes * staying * is_mapped, len(Role)).tolist()
    tables, experts = by_role[Role.LOOKUP], by_role[Role.EXPERT]
    return weights, blocks, pool, Pageable(tables, experts, dense=sum(by_role) - tables - experts)


def lazy_bytes(layout: Layout) -> float:
    """Add up the look-up tables that the engine leaves on the drive."""
    return float(layout.model.table.n_bytes[layout.lazy].sum())


def _staging_bytes(schedule: Schedule) -> float:
    """Size the VRAM that an engine keeps for the blocks that it copies ahead of their use."""
    table, layout, runtime = schedule.model.table, schedule.layout, schedule.runtime
    away = (layout.stored.tensors == layout.devices.host) & (table.layer >= 0)
    by_block = np.bincount(table.layer[away], table.n_bytes[away], 1)
    if runtime.prefetched_blocks:
        return float(runtime.prefetched_blocks * by_block.max())
    return float(min(runtime.staging_share * by_block.sum(), runtime.staging_most_bytes))
