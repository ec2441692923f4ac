"""Buffers against capacity: what fits, what spills into shared memory, and what pages to disk."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from simulator.inputs.job import Job
from simulator.inputs.model.tensors import Role
from simulator.memory.buffers import Buffers
from simulator.memory.capacity import Capacity, typical_ram_bytes
from simulator.memory.compute import scratch_bytes
from simulator.placement.assign import Placement
from simulator.units import GIB, Floats

Outcome: TypeAlias = Literal["ok", "spill", "paging", "oom"]
_SHARED_SHARE_OF_RAM = 0.5  # the most that Windows and the Linux GTT lend to GPUs
COMFORTABLE_RAM = 8 * GIB


@dataclass(frozen=True, eq=False)
class Footprint:
    """Arrays are bytes by device, the host last. On `oom` nothing spills or pages."""

    outcome: Outcome
    buffers: Buffers
    overhead: Floats
    capacity: Floats
    total: Floats
    short: Floats  # by how much each device is over its capacity
    spilled: Floats
    lazy_bytes: float
    ram_left: float
    expert_residency: float  # the share of host experts that the page cache holds
    dense_residency: float


def can_spill(job: Job, placement: Placement) -> bool:
    machine = job.machine
    lends = machine.os in ("windows", "wsl") or machine.backend == "vulkan"
    return (lends or placement.settings.managed_memory) and job.engine.placement != "vllm"


def footprint_of(job: Job, placement: Placement, buffers: Buffers, capacity: Capacity) -> Footprint:
    table, host, settings = job.model.table, placement.host, placement.settings
    size = capacity.size.copy()
    overhead = np.where((buffers.total > 0) | placement.in_use, capacity.overhead, 0)
    overhead += scratch_bytes(job, placement)
    limit = size.copy()
    if job.engine.placement == "vllm":  # its cache takes whatever its share leaves
        limit[:host] *= settings.gpu_memory_utilization
        spare = np.where(placement.in_use, np.maximum(limit - buffers.total - overhead - 1, 0), 0)
        buffers = buffers._replace(context=buffers.context + spare)
    lazy = float(table.n_bytes[placement.lazy].sum())
    total = buffers.total + overhead
    total[host] = buffers.total[host] - lazy
    short = np.maximum(total - limit, 0)
    short[host] = 0

    integrated = np.array([gpu.integrated for gpu in job.machine.gpus] + [False])
    needed = (
        total[host] + total[integrated].sum() + short[~integrated].sum() * can_spill(job, placement)
    )
    if np.isinf(size[host]):
        size[host] = typical_ram_bytes(
            max(
                needed + COMFORTABLE_RAM,
                short.sum() / _SHARED_SHARE_OF_RAM * can_spill(job, placement),
            )
        )
    spills = (
        can_spill(job, placement)
        and not short[integrated].any()
        and short.sum() <= _SHARED_SHARE_OF_RAM * size[host]
    )
    ram_left = size[host] - capacity.overhead[host] - needed

    # Under mmap, look-up rows leave first at no cost, then experts, then what every token reads.
    mapped = (
        (placement.tensor_device == host) & ~placement.lazy & (settings.mmap and not settings.mlock)
    )
    tables, experts, dense = (
        float(table.n_bytes[mapped & kind].sum())
        for kind in (
            table.role == Role.LOOKUP,
            table.is_expert,
            (table.role != Role.LOOKUP) & ~table.is_expert,
        )
    )
    missing = -ram_left - tables
    outcome: Outcome = "ok"
    if (short.any() and not spills) or missing > experts + dense:
        outcome = "oom"
    elif short.any() or missing > 0:
        outcome = "spill" if short.any() else "paging"
    paged = max(missing, 0) * (outcome != "oom")
    spilled = short * (outcome == "spill")
    short[host] = max(missing, 0)
    return Footprint(
        outcome,
        buffers,
        overhead,
        size,
        total,
        short,
        spilled,
        lazy,
        float(ram_left),
        expert_residency=1 - min(paged / experts, 1) if experts else 1.0,
        dense_residency=1 - max(paged - experts, 0) / dense if dense else 1.0,
    )
