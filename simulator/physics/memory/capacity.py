"""How much of each memory the engine can have, and what is taken before it starts.

The figures come from the load logs in tests/data/load-logs.jsonl; docs/model.md explains them.
"""

from typing import NamedTuple

import numpy as np

from simulator.domain.devices import DeviceKind
from simulator.domain.machine import Gpu, Machine
from simulator.domain.store import cached_per_object
from simulator.units import GIB, MIB, Floats

_CUDA_MIB_PER_UNIT = 3.0  # the context reserves local memory for every multiprocessor
_CONTEXT_MIB = {"rocm": 250.0, "sycl": 250.0, "vulkan": 60.0, "metal": 0.0}
_SCRATCH_MIB, _SCRATCH_MIB_PER_UNIT = 40.0, 1.0  # pools and graphs, which grow after loading
_FIRMWARE_MIB, _FIRMWARE_SHARE = 370.0, 0.003  # NVIDIA's GPU system processor, on Linux
_WITHOUT_FIRMWARE = ("Maxwell", "Pascal", "Volta")
_SMALL_RESERVE_MIB = 80.0
_DESKTOP_MIB = {"windows": 500.0, "wsl": 500.0, "linux": 300.0}
_WINDOWS_HIDDEN_MIB, _WINDOWS_HIDDEN_SHARE = 900.0, 0.025  # missing from "free" on Windows
_RAM_RESERVE_GIB = {"linux": 2.0, "wsl": 2.0, "windows": 4.0, "macos": 4.0}
# Unified memory also holds the firmware's share and the screen, and what the GPU takes cannot be
# swapped out. These are judgements.
_UNIFIED_RESERVE_SHARE, _UNIFIED_RESERVE_GIB = 1 / 16, (4.0, 8.0)


class Capacity(NamedTuple):
    """The arrays are bytes by device."""

    size: Floats  # what can be used in all
    overhead: Floats  # runtime, desktop and other programs, once the engine runs
    free: Floats  # what the engine is told is free


class Held(NamedTuple):
    """What other models, which stay loaded, take of this computer."""

    cards_mib: tuple[float, ...] = ()
    ram_mib: float = 0


ALONE = Held()


@cached_per_object
def capacity_of(
    machine: Machine, engine_mib: float, reserve_mib: float, held: Held = ALONE
) -> Capacity:
    """The engine's own overhead is on every card, and the reserve on this computer's first."""
    rows = []
    for device in machine.devices:
        computer = machine.computers[device.computer]
        if device.kind is DeviceKind.GPU:
            is_first = device.index == machine.devices.gpus_in(device.computer)[0]
            others = reserve_mib if is_first and computer is machine else 0
            others += dict(enumerate(held.cards_mib)).get(device.index, 0)
            gpu = machine.all_gpus[device.index]
            size, overhead, free = _gpu_mib(computer, gpu, is_first)
            rows.append((size, overhead + engine_mib + others, free - others))
        else:
            size = (device.capacity_gib or np.inf) * 1024
            kept = ram_reserve_bytes(computer) / MIB if device.kind is DeviceKind.HOST else 0
            if device.index == machine.devices.host and device.capacity_gib:
                kept += held.ram_mib
            rows.append((size, kept, size - kept))
    return Capacity(*np.array(rows).T * MIB)


def ram_reserve_bytes(machine: Machine) -> float:
    """Give the RAM that the system keeps. Unless it was stated, it is at most a quarter."""
    if machine.ram.reserve_gib is not None:
        return GIB * machine.ram.reserve_gib
    size, kept = machine.ram.size_gib or np.inf, _RAM_RESERVE_GIB[machine.os]
    if machine.has_integrated_gpu:
        least, most = _UNIFIED_RESERVE_GIB
        kept = min(max(size * _UNIFIED_RESERVE_SHARE, least), most)
    return GIB * min(kept, size / 4)


def desktop_mib(machine: Machine, gpu: Gpu, is_first: bool) -> float:
    """A desktop is drawn by the first card, unless the card or the host is a server's."""
    if gpu.desktop_mib is not None:
        return gpu.desktop_mib
    if not is_first or gpu.integrated or gpu.kind == "datacenter":
        return 0.0
    if machine.os == "linux" and machine.cpu.kind == "server":
        return 0.0
    return _DESKTOP_MIB.get(machine.os, 0.0)


def _gpu_mib(machine: Machine, gpu: Gpu, is_first: bool) -> tuple[float, float, float]:
    """Give a card's size, its overhead and what the driver reports as free."""
    nominal = gpu.vram_gib * 1024
    on_windows = machine.os in ("windows", "wsl")
    units = gpu.compute_units if machine.backend == "cuda" else 0
    context = _CONTEXT_MIB.get(machine.backend, _CUDA_MIB_PER_UNIT * units)
    scratch = _SCRATCH_MIB + _SCRATCH_MIB_PER_UNIT * units
    if gpu.integrated:
        size = nominal
    elif gpu.vendor == "NVIDIA" and not on_windows and gpu.architecture not in _WITHOUT_FIRMWARE:
        size = nominal - _FIRMWARE_MIB - _FIRMWARE_SHARE * nominal
    else:
        size = nominal - _SMALL_RESERVE_MIB
    size = max(size, nominal / 2)
    if gpu.free_mib is not None:
        size = max(size, gpu.free_mib + context)
        return size, size - gpu.free_mib + scratch, gpu.free_mib

    taken = context + desktop_mib(machine, gpu, is_first)
    free = size - taken
    if on_windows and machine.backend == "cuda":
        hidden = _WINDOWS_HIDDEN_MIB + _WINDOWS_HIDDEN_SHARE * nominal
        free = min(free, nominal - hidden)
    if gpu.integrated and machine.ram.size_gib:
        available = machine.ram.size_gib * 1024 - ram_reserve_bytes(machine) / MIB
        free = min(free, available - taken)
    return size, taken + scratch, free
