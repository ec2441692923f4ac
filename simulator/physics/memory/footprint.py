"""Buffers against capacity: what fits, what spills into shared memory, and what pages to disk."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.schedule import Runtime, Schedule
from simulator.physics.memory.buffers import Buffers, Pageable, buffers_of
from simulator.physics.memory.capacity import Capacity
from simulator.physics.memory.compute import scratch_bytes
from simulator.units import GIB, Floats

Outcome: TypeAlias = Literal["ok", "spill", "paging", "oom"]
_WORST_FIRST: tuple[Outcome, ...] = ("oom", "spill", "paging", "ok")
_SHARED_SHARE_OF_RAM = 0.5  # the most that Windows and the Linux GTT lend to GPUs
COMFORTABLE_RAM = 8 * GIB
_RAM_SIZES_GIB = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)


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


def can_spill(computer: Machine, runtime: Runtime) -> bool:
    """Windows lends RAM to a full card. So does Linux under Vulkan, except to NVIDIA's."""
    has_gtt = computer.backend == "vulkan" and all(gpu.vendor != "NVIDIA" for gpu in computer.gpus)
    lends = computer.os in ("windows", "wsl") or has_gtt
    return (lends or runtime.managed_memory) and not runtime.claimed_share


def footprint_of(schedule: Schedule, machine: Machine, capacity: Capacity) -> Footprint:
    """A device's room, in bytes, is its capacity - its overhead - its buffers."""
    layout, runtime, devices = schedule.layout, schedule.runtime, machine.devices
    buffers = buffers_of(schedule, machine)
    total, size = buffers.total.tolist(), capacity.size.tolist()
    overhead, room = [0.0] * devices.size, [math.inf] * devices.size
    for gpu in devices.gpus:
        is_member = gpu in layout.group
        if is_member or total[gpu]:
            overhead[gpu] = float(capacity.overhead[gpu])
            if is_member:
                backend = machine.computers[devices[gpu].computer].backend
                overhead[gpu] += scratch_bytes(schedule, backend)
            total[gpu] += overhead[gpu]
            room[gpu] = size[gpu] * (runtime.claimed_share or 1) - total[gpu]
        if is_member and runtime.claimed_share:  # The cache takes the rest of the share.
            growth = runtime.most_cache_bytes - float(buffers.context[gpu])
            spare = max(min(room[gpu] - 1, growth), 0)
            buffers.context[gpu] += spare
            total[gpu] += spare

    outcomes: set[Outcome] = set()
    for device in devices.storage:
        if total[device]:
            room[device] = size[device] - total[device]
            outcomes.add("oom" if room[device] < 0 else "ok")
    for host in devices.hosts:
        pageable = buffers.pageable if host == devices.host else Pageable()
        outcome, size[host], left = _fill_ram(
            machine, host, runtime, capacity, total, room, pageable
        )
        outcomes.add(outcome)
        room[host] = left + pageable.tables
        if host == devices.host:
            ram_left = left

    outcome = min(outcomes, key=_WORST_FIRST.index)
    short, spilled = np.maximum(np.negative(room), 0), np.zeros(devices.size)
    if outcome == "spill":
        spilled[devices.gpus] = short[devices.gpus]
    paged = 0.0 if outcome == "oom" else float(short[devices.host])
    _, experts, dense = buffers.pageable
    return Footprint(
        outcome,
        buffers,
        overhead=np.array(overhead),
        capacity=np.array(size),
        total=np.array(total),
        short=short,
        room=np.array(room),
        spilled=spilled,
        ram_left=ram_left,
        expert_residency=1 - min(paged / experts, 1) if experts else 1.0,
        dense_residency=1 - max(paged - experts, 0) / dense if dense else 1.0,
        draft=footprint_of(schedule.draft, machine, capacity) if schedule.draft else None,
    )


def _fill_ram(
    machine: Machine,
    host: int,
    runtime: Runtime,
    capacity: Capacity,
    total: list[float],
    room: list[float],
    pageable: Pageable,
) -> tuple[Outcome, float, float]:
    """Give one computer's outcome, and the bytes of RAM that it has and that it has left.

    RAM holds the host's own buffers, an integrated GPU's, and what the cards spill.
    """
    number = machine.devices[host].computer
    lends = can_spill(machine.computers[number], runtime)
    needed, over, may_spill = total[host], 0.0, lends
    for gpu in machine.devices.gpus_in(number):
        short = max(-room[gpu], 0)
        over += short
        if machine.all_gpus[gpu].integrated:
            needed += total[gpu]
            may_spill = may_spill and not short
        elif lends:
            needed += short

    size = float(capacity.size[host])
    if math.isinf(size):  # It was not stated, so take the smallest usual size that is enough.
        enough = max(needed + COMFORTABLE_RAM, over / _SHARED_SHARE_OF_RAM if lends else 0)
        size = next((gib * GIB for gib in _RAM_SIZES_GIB if gib * GIB >= enough), enough)
    left = size - float(capacity.overhead[host]) - needed
    if over and (not may_spill or over > _SHARED_SHARE_OF_RAM * size):
        return "oom", size, left
    if left + sum(pageable) < 0:
        return "oom", size, left
    if over:
        return "spill", size, left
    return "paging" if left + pageable.tables < 0 else "ok", size, left
