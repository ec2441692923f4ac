"""What the engine allocates on each device."""

from typing import NamedTuple

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.schedule import CacheBudget, Layout, Schedule
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.physics.memory.compute import compute_bytes
from simulator.physics.memory.context import block_bytes
from simulator.physics.memory.expert_cache import ExpertCache, expert_cache_of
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
    cache: ExpertCache | None
    pageable: Pageable

    @property
    def total(self) -> Floats:
        return self.weights + self.context + self.compute


def buffers_of(schedule: Schedule, machine: Machine) -> Buffers:
    """A device holds its weights, its blocks' caches and a compute buffer, and a draft's too."""
    layout, runtime, devices = schedule.layout, schedule.runtime, schedule.layout.devices
    weights, blocks, cache, pageable = _held(
        layout, runtime.shares_tied_embedding, schedule.expert_cache
    )
    state_copies = 1 + schedule.draft_tokens if runtime.keeps_draft_states else 1
    each = block_bytes(layout.model, schedule.context, state_copies, runtime.rotates_cache)
    context, compute = blocks @ each, compute_bytes(schedule, machine)
    if runtime.least_cache_bytes:
        cards = list(layout.group)
        context[cards] = np.maximum(context[cards], runtime.least_cache_bytes)
    compute[devices.host] += runtime.host_padding_bytes
    if cache:
        context += cache.n_bytes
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
    return Buffers(weights, context, compute, cache, pageable if runtime.pages else Pageable())


@cached
def _held(
    layout: Layout, shares_tied_embedding: bool, budget: CacheBudget | None
) -> tuple[Floats, Floats, ExpertCache | None, Pageable]:
    """Find what no context changes. First come bytes by device, then blocks by device and cache."""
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

    is_mapped = (stored == layout.devices.host) & ~layout.tensors_in_place
    by_role = np.bincount(table.role, table.n_bytes * is_mapped, len(Role)).tolist()
    tables, experts = by_role[Role.LOOKUP], by_role[Role.EXPERT]
    pageable = Pageable(tables, experts, dense=sum(by_role) - tables - experts)
    weights = layout.tensor_shares(stored) @ sizes
    if copies := layout.expert_copies:
        copied = sizes * layout.copied_experts * copies.share * copies.size_ratio
        weights += layout.tensor_shares(layout.home[table.layer]) @ copied
    return weights, blocks, expert_cache_of(layout, budget), pageable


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
