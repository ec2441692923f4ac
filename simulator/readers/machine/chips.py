"""Settle a GPU that shares the host's memory, together with that host."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from simulator.domain.machine import Cpu, Gpu, Ram
from simulator.readers.machine import catalogue, notes
from simulator.readers.machine.description import CpuDescription, GpuDescription, RamDescription
from simulator.readers.machine.draft import Draft
from simulator.readers.machine.gpus import Found
from simulator.readers.machine.host import settle_host

_TYPICAL_SHARED_GIB, _DEFAULT_SHARE = 32, 0.5  # for a GPU inside an ordinary CPU
# How far AMD's and Intel's drivers let the GPU's share be raised: 124 of 128 GiB, 96 on Windows.
_RAISED_SHARE = {"linux": 124 / 128, "windows": 0.75, "wsl": 0.75}


class Chip(NamedTuple):
    stated: GpuDescription
    found: Found


def settle_integrated(draft: Draft, chip: Chip, cards: list[Gpu]) -> tuple[Gpu, Cpu, Ram]:
    """The GPU inside an ordinary CPU reads whatever RAM that CPU has."""
    cpu, ram = settle_host(draft, cards)
    if not ram.size_gib:
        ram = replace(ram, size_gib=_TYPICAL_SHARED_GIB)
        draft.assumed["ram_size"] = notes.SharedMemoryAssumed(_TYPICAL_SHARED_GIB, False)
    gpu = catalogue.chip_of(chip.found.row, ram)
    return _with_share(draft, chip.stated, gpu, ram, {0: _DEFAULT_SHARE}), cpu, ram


def settle_unified(draft: Draft, chip: Chip) -> tuple[Gpu, Cpu, Ram]:
    _drop_foreign_parts(draft, chip.found.row)
    gpu, cpu, ram, shares = unified_parts(draft, chip.found.row)
    return _with_share(draft, chip.stated, gpu, ram, shares), cpu, ram


def unified_parts(draft: Draft, row: catalogue.Row) -> catalogue.Unified:
    """Apply what was stated of the CPU and the memory to a unified-memory machine."""
    stated, sold = draft.stated, catalogue.unified_of(row)
    cpu = stated.cpu.applied_to(catalogue.cpu_named(stated.cpu.name) or sold.cpu)
    ram = replace(sold.ram, **stated.ram.model_dump(exclude_none=True))
    if not stated.ram.size_gib:
        draft.assumed["ram_size"] = notes.SharedMemoryAssumed(max(sold.default_share), True)
    bandwidth_gbs = sold.gpu.bandwidth_gbs * ram.peak_gbs / sold.ram.peak_gbs
    return sold._replace(gpu=replace(sold.gpu, bandwidth_gbs=bandwidth_gbs), cpu=cpu, ram=ram)


def _drop_foreign_parts(draft: Draft, row: catalogue.Row) -> None:
    """A unified-memory machine cannot have the CPU or the system of some other computer."""
    stated, sold, name = draft.stated, catalogue.unified_of(row), row["name"]
    cpu, ram = catalogue.cpu_named(stated.cpu.name), stated.ram
    comes_in_desktops = name.startswith("Radeon")
    if cpu and (cpu.vendor != sold.cpu.vendor or not (cpu.kind == "mobile" or comes_in_desktops)):
        draft.warnings.append(notes.OtherCpuLeftOut(name, stated.cpu.name))
        stated = stated.changed(cpu=CpuDescription(), ram=RamDescription(size_gib=ram.size_gib))
    elif ram.type and ram.mts and ram.type != sold.ram.type and ram.mts != sold.ram.mts:
        own_mts = float(sold.ram.mts)
        draft.warnings.append(notes.OtherRamGiven(name, sold.ram.type, own_mts, ram.type, ram.mts))
    if sold.cpu.vendor == "Apple" and stated.os in ("windows", "wsl"):
        draft.warnings.append(notes.MacRunsMacos(name))
        stated = stated.changed(os=None, backend=None)
    draft.stated = stated


def _with_share(
    draft: Draft, stated: GpuDescription, gpu: Gpu, ram: Ram, shares: Mapping[float, float]
) -> Gpu:
    """Give the GPU its share of the memory. `shares` has the default for each size of memory."""
    size = ram.size_gib or 0
    default = shares[min(shares, key=lambda option: abs(option - size))]
    most = default
    if gpu.vendor in ("AMD", "Intel"):
        most = max(default, _RAISED_SHARE.get(draft.stated.os or "linux", 0))
    gpu = replace(gpu, vram_gib=size * (draft.stated.gpu_share or most))
    if not draft.stated.gpu_share and not stated.vram_gib:
        draft.assumed["gpu_share"] = notes.GpuShareAssumed(most, is_raised=most > default)
        gpu = replace(gpu, default_limit_gib=size * default)
    if stated.like and stated.name:
        gpu = replace(gpu, name=stated.name)
    return stated.applied_to(gpu)
