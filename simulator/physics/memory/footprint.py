"""Buffers against capacity: what fits, what spills into shared memory, and what pages to disk."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.memo import memoised
from simulator.domain.schedule import Layout, Runtime, Schedule
from simulator.domain.tensors import Role
from simulator.physics.memory.buffers import Buffers, buffers_of
from simulator.physics.memory.capacity import Capacity, typical_ram_bytes
from simulator.physics.memory.compute import scratch_bytes
from simulator.units import GIB, Floats

Outcome: TypeAlias = Literal["ok", "spill", "paging", "oom"]
_WORST_FIRST: tuple[Outcome, ...] = ("oom", "spill", "paging", "ok")
_SHARED_SHARE_OF_RAM = 0.5  # the most that Windows and the Linux GTT lend to GPUs
COMFORTABLE_RAM = 8 * GIB


class Footprint(NamedTuple):
    """Arrays are bytes by device. On `oom` nothing spills or pages."""

    outcome: Outcome
    buffers: Buffers
    overhead: Floats
    capacity: Floats
    total: Floats
    short: Floats  # by how much each device is over its capacity
    # What each device could still take, or below zero what it lacks. It is infinite for a device
    # that is not used. A cache that only fills a claimed share of a card counts as room.
    room: Floats
    spilled: Floats
    ram_left: float
    expert_residency: float  # the share of host experts that the page cache holds
    dense_residency: float
    draft: "Footprint | None"  # as if it had the machine to itself


class _Pageable(NamedTuple):
    """Bytes in the order in which they leave RAM. Look-up rows go at no cost."""

    tables: float = 0.0
    experts: float = 0.0
    dense: float = 0.0


def can_spill(computer: Machine, runtime: Runtime) -> bool:
    # On Linux the kernel lends RAM to AMD's and Intel's cards, and NVIDIA's driver does not.
    has_gtt = computer.backend == "vulkan" and all(gpu.vendor != "NVIDIA" for gpu in computer.gpus)
    lends = computer.os in ("windows", "wsl") or has_gtt
    return (lends or runtime.managed_memory) and not runtime.claimed_share


def footprint_of(schedule: Schedule, machine: Machine, capacity: Capacity) -> Footprint:
    layout, runtime, devices = schedule.layout, schedule.runtime, machine.devices
    buffers = buffers_of(schedule, machine)
    total, size = buffers.total.tolist(), capacity.size.tolist()
    overhead, short = [0.0] * devices.size, [0.0] * devices.size
    room = [math.inf] * devices.size
    for gpu in range(devices.n_gpus):
        is_member, limit = gpu in layout.group, size[gpu] * (runtime.claimed_share or 1)
        if is_member or total[gpu]:
            backend = machine.computers[devices.computer[gpu]].backend
            overhead[gpu] = float(capacity.overhead[gpu])
            overhead[gpu] += scratch_bytes(schedule, backend) * is_member
            total[gpu] += overhead[gpu]
            room[gpu] = limit - total[gpu]
        if is_member and runtime.claimed_share:
            spare = max(limit - total[gpu] - 1, 0)
            buffers.context[gpu] += spare
            total[gpu] += spare
        short[gpu] = max(total[gpu] - limit, 0)

    pageable = _pageable(layout) if runtime.pages else _Pageable()
    outcomes, ram_left = [], []
    for number, computer in enumerate(machine.computers):
        host, lends = devices.host + number, can_spill(computer, runtime)
        needed, over, may_spill = total[host], 0.0, lends
        for gpu in devices.gpus_in(number):
            is_integrated = machine.all_gpus[gpu].integrated
            needed += total[gpu] if is_integrated else short[gpu] * lends
            over += short[gpu]
            may_spill = may_spill and not (is_integrated and short[gpu])
        if math.isinf(size[host]):
            lent = over / _SHARED_SHARE_OF_RAM * lends
            size[host] = typical_ram_bytes(max(needed + COMFORTABLE_RAM, lent))
        may_spill = may_spill and over <= _SHARED_SHARE_OF_RAM * size[host]
        ram_left.append(size[host] - float(capacity.overhead[host]) - needed)
        mapped = _Pageable() if number else pageable
        room[host] = ram_left[number] + mapped.tables
        short[host] = max(-room[host], 0)
        fails = (over and not may_spill) or short[host] > mapped.experts + mapped.dense
        outcomes.append("oom" if fails else "spill" if over else "paging" if short[host] else "ok")

    outcome = next(one for one in _WORST_FIRST if one in outcomes)
    paged = short[devices.host] * (outcome != "oom")
    spilled = np.zeros(devices.size)
    if outcome == "spill":
        spilled[: devices.n_gpus] = short[: devices.n_gpus]
    _, experts, dense = pageable
    return Footprint(
        outcome,
        buffers,
        np.array(overhead),
        np.array(size),
        np.array(total),
        np.array(short),
        np.array(room),
        spilled,
        ram_left[0],
        expert_residency=1 - min(paged / experts, 1) if experts else 1.0,
        dense_residency=1 - max(paged - experts, 0) / dense if dense else 1.0,
        draft=footprint_of(schedule.draft, machine, capacity) if schedule.draft else None,
    )


@memoised
def _pageable(layout: Layout) -> _Pageable:
    table = layout.model.table
    mapped = (layout.stored.tensors == layout.devices.host) & ~layout.tensors_in_place
    by_role = np.bincount(table.role, table.n_bytes * mapped, len(Role)).tolist()
    tables, experts = by_role[Role.LOOKUP], by_role[Role.EXPERT]
    return _Pageable(tables, experts, sum(by_role) - tables - experts)
