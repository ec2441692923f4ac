"""How much of each memory the engine can have, and what is taken before it starts.

The figures come from the load logs in tests/data/load-logs.jsonl; docs/model.md explains them.
"""

from typing import NamedTuple

import numpy as np

from simulator.domain.machine import Gpu, Machine
from simulator.domain.memo import memoised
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
_RAM_SIZES_GIB = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)


class Capacity(NamedTuple):
    """Bytes by device."""

    size: Floats  # what can be used in all
    overhead: Floats  # runtime, desktop and other programs, once the engine runs
    free: Floats  # what the engine is told is free


@memoised
def capacity_of(machine: Machine, engine_mib: float, reserve_mib: float) -> Capacity:
    """The engine's own overhead is on every card, and the reserve on this computer's first."""
    rows = [
        _gpu_mib(computer, gpu, index == 0, engine_mib, reserve_mib * (computer is machine))
        for computer in machine.computers
        for index, gpu in enumerate(computer.gpus)
    ]
    for computer in machine.computers:
        size, kept = (computer.ram.size_gib or np.inf) * 1024, ram_reserve_bytes(computer) / MIB
        rows.append((size, kept, size - kept))
    drive = (np.inf, 0.0, np.inf)
    return Capacity(*np.array([*rows, drive]).T * MIB)


def ram_reserve_bytes(machine: Machine) -> float:
    if machine.ram.reserve_gib is not None:
        return GIB * machine.ram.reserve_gib
    size, kept = machine.ram.size_gib or np.inf, _RAM_RESERVE_GIB[machine.os]
    if machine.has_integrated_gpu:
        least, most = _UNIFIED_RESERVE_GIB
        kept = min(max(size * _UNIFIED_RESERVE_SHARE, least), most)
    return GIB * min(kept, size / 4)


def desktop_mib(machine: Machine, gpu: Gpu, is_first: bool) -> float:
    if gpu.desktop_mib is not None:
        return gpu.desktop_mib
    if not is_first or gpu.integrated or gpu.kind == "datacenter":
        return 0.0
    if machine.os == "linux" and machine.cpu.kind == "server":
        return 0.0
    return _DESKTOP_MIB.get(machine.os, 0.0)


def typical_ram_bytes(needed: float) -> float:
    """The smallest usual size that holds so much, for a machine whose RAM is not known."""
    return next((size * GIB for size in _RAM_SIZES_GIB if size * GIB >= needed), needed)


def _gpu_mib(
    machine: Machine, gpu: Gpu, is_first: bool, engine_mib: float, reserve_mib: float
) -> tuple[float, float, float]:
    nominal = gpu.vram_gib * 1024
    on_windows = machine.os in ("windows", "wsl")
    units = gpu.compute_units if machine.backend == "cuda" else 0
    context = _CONTEXT_MIB.get(machine.backend, _CUDA_MIB_PER_UNIT * units)
    scratch = _SCRATCH_MIB + _SCRATCH_MIB_PER_UNIT * units + engine_mib
    others = reserve_mib * is_first
    if gpu.integrated:
        size = nominal
    elif gpu.vendor == "NVIDIA" and not on_windows and gpu.architecture not in _WITHOUT_FIRMWARE:
        size = nominal - _FIRMWARE_MIB - _FIRMWARE_SHARE * nominal
    else:
        size = nominal - _SMALL_RESERVE_MIB
    size = max(size, nominal / 2)
    if gpu.free_mib is not None:
        size = max(size, gpu.free_mib + context)
        return size, size - gpu.free_mib + scratch + others, gpu.free_mib - others
    taken = context + desktop_mib(machine, gpu, is_first)
    hidden = _WINDOWS_HIDDEN_MIB + _WINDOWS_HIDDEN_SHARE * nominal
    free = (
        min(size - taken, nominal - hidden)
        if on_windows and machine.backend == "cuda"
        else size - taken
    )
    if gpu.integrated and machine.ram.size_gib:
        available = machine.ram.size_gib * 1024 - ram_reserve_bytes(machine) / MIB
        free = min(free, available - taken)
    return size, taken + scratch + others, free - others
