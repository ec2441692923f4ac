"""Settle a GPU that shares the host's memory, together with that host."""

import re
from dataclasses import replace
from typing import NamedTuple

from simulator.domain.machine import Cpu, Gpu, Pcie, Ram
from simulator.errors import InputError
from simulator.readers.machine import catalogue, notes
from simulator.readers.machine.description import (
    CpuDescription,
    GpuDescription,
    MachineDescription,
    RamDescription,
)
from simulator.readers.machine.draft import Draft
from simulator.readers.machine.gpus import Found
from simulator.readers.machine.host import settle_host
from simulator.readers.machine.spellings import (
    GPU_SHARE,
    memory_in,
    names_several,
    size_in,
    tidy_chip,
)
from simulator.units import Quantity

_TYPICAL_SHARED_GIB, _DEFAULT_SHARE = 32, 0.5  # for a GPU inside an ordinary CPU
# How far AMD's and Intel's drivers let the GPU's share be raised: 124 of 128 GiB, 96 on Windows.
_RAISED_SHARE = {"linux": 124 / 128, "windows": 0.75, "wsl": 0.75}
# What a card's row has and a chip's lacks. The memory's figures are set afterwards.
_NO_CARD = {
    "kind": "integrated", "vram_gib": "0", "bandwidth_gbs": "0", "memory_type": "",
    "pcie_gen": "4", "pcie_lanes": "16",
}  # fmt: skip


class Chip(NamedTuple):
    stated: GpuDescription
    found: Found


def with_named_memory(stated: MachineDescription) -> MachineDescription:
    """The size in a name such as 'M4 Max 64 GB' is that of the machine's memory."""
    for part in (stated.unified, *stated.gpu, stated.cpu):
        size = memory_in(part.name) if part else None
        if not part or not size:
            continue
        if not catalogue.unified_named(part.name) or catalogue.card_named(size_in(part.name)[0]):
            continue
        if stated.ram.size_gib not in (None, size):
            raise InputError(
                f"{part.name} has {size:g} GiB, but the RAM is given as "
                f"{stated.ram.size_gib:g} GiB; leave one of them out"
            )
        return stated.changed(ram=stated.ram.changed(size_gib=size))
    return stated


def check_is_one(row: catalogue.Row, typed: str, count: int | None) -> None:
    if names_several(typed) or (count or 1) > 1:
        raise InputError(
            f"each {row['name']} is a computer of its own. Describe one, and join the others with "
            f'--rpc: --unified "{row["name"]}" --network 10GbE -- --rpc ADDRESS:50052. '
            "Each address stands for another like it"
        )


def version_meant(draft: Draft, typed: str, row: catalogue.Row) -> catalogue.Row:
    """Without its GPU's cores, an Apple chip is the version that has the CPU and memory given."""
    if row["vendor"] != "Apple" or f"{row['gpu_cores']}c" in tidy_chip(typed):
        return row
    chip = row["name"].rpartition(" ")[0]
    versions = [one for one in catalogue.rows("unified") if one["name"].rpartition(" ")[0] == chip]
    if cores := re.search(r"(\d+)[- ]?(c|cores?|cpu)\b", typed[:300], re.IGNORECASE):
        versions = [one for one in versions if one["cpu_cores"] == cores[1]] or versions
    size = draft.stated.ram.size_gib
    versions = [one for one in versions if size in _numbers(one["memory_options_gib"])] or versions
    return row if row in versions else versions[0]


def settle_integrated(draft: Draft, chip: Chip, cards: list[Gpu]) -> tuple[Gpu, Cpu, Ram]:
    """The GPU inside an ordinary CPU reads whatever RAM that CPU has."""
    cpu, ram = settle_host(draft, cards)
    if not ram.size_gib:
        ram = replace(ram, size_gib=_TYPICAL_SHARED_GIB)
        draft.assumed["ram_size"] = notes.SharedMemoryAssumed(_TYPICAL_SHARED_GIB, False)
    gpu = _gpu_of(chip.found.row, ram.peak_gbs)
    return _with_share(draft, chip.stated, gpu, ram, _DEFAULT_SHARE), cpu, ram


def settle_unified(draft: Draft, chip: Chip) -> tuple[Gpu, Cpu, Ram]:
    check_is_one(chip.found.row, chip.stated.name, chip.stated.count)
    row = version_meant(draft, chip.stated.like or chip.stated.name, chip.found.row)
    _drop_foreign_parts(draft, row)
    cpu, ram = unified_host(draft, row)
    bandwidth_gbs = float(row["bandwidth_gbs"]) * ram.peak_gbs / _own_ram(row).peak_gbs
    gpu = _gpu_of({name.removeprefix("gpu_"): cell for name, cell in row.items()}, bandwidth_gbs)
    sizes, shares = _numbers(row["memory_options_gib"]), _numbers(row["gpu_share_default"])
    nearest = min(sizes, key=lambda size: abs(size - (ram.size_gib or 0)))
    return _with_share(draft, chip.stated, gpu, ram, shares[sizes.index(nearest)]), cpu, ram


def unified_host(draft: Draft, row: catalogue.Row) -> tuple[Cpu, Ram]:
    """Apply what was stated of the CPU and the memory to a unified-memory machine."""
    stated, own = draft.stated, _own_ram(row)
    if own.size_gib and not stated.ram.size_gib:
        draft.assumed["ram_size"] = notes.SharedMemoryAssumed(own.size_gib, is_most_sold=True)
    cpu = stated.cpu.applied_to(catalogue.cpu_named(stated.cpu.name) or _own_cpu(row))
    return cpu, replace(own, **stated.ram.model_dump(exclude_none=True))


def _numbers(cell: str) -> list[float]:
    return [float(item) for item in cell.split("|")]


def _gpu_of(row: catalogue.Row, bandwidth_gbs: Quantity) -> Gpu:
    as_a_card = {**row, **_NO_CARD, "compute_units": row.get("compute_units") or row["cores"]}
    return replace(catalogue.gpu_of(as_a_card), bandwidth_gbs=bandwidth_gbs)


def _own_ram(row: catalogue.Row) -> Ram:
    most_gib, channels = max(_numbers(row["memory_options_gib"])), int(row["bus_width_bits"]) / 64
    return Ram(most_gib, row["memory_type"], float(row["memory_mts"]), channels)


def _own_cpu(row: catalogue.Row) -> Cpu:
    if listed := catalogue.index("cpus").entries.get(row["name"]):
        return catalogue.cpu_of(listed)
    cores = int(row["cpu_cores"] or 16)
    return Cpu(
        name=row["name"],
        vendor=row["vendor"],
        architecture=row["gpu_architecture"],
        kind="mobile",
        cores=cores,
        performance_cores=int(row["cpu_performance_cores"] or cores),
        threads=cores,
        ghz=catalogue.TYPICAL_GHZ,
        isa="neon" if row["vendor"] in ("Apple", "NVIDIA") else "avx2",
        channels=float(_own_ram(row).channels),
        memory_mts={row["memory_type"]: float(row["memory_mts"])},
        pcie=Pcie(4, 4),
        read_cap_gbs=catalogue.read_cap_gbs(row["gpu_architecture"]),
    )


def _drop_foreign_parts(draft: Draft, row: catalogue.Row) -> None:
    """A unified-memory machine cannot have the CPU or the system of some other computer."""
    stated, own, name = draft.stated, _own_ram(row), row["name"]
    cpu, ram = catalogue.cpu_named(stated.cpu.name), stated.ram
    comes_in_desktops = name.startswith("Radeon")
    if cpu and (cpu.vendor != row["vendor"] or not (cpu.kind == "mobile" or comes_in_desktops)):
        draft.warnings.append(notes.OtherCpuLeftOut(name, stated.cpu.name))
        stated = stated.changed(cpu=CpuDescription(), ram=RamDescription(size_gib=ram.size_gib))
    elif ram.type and ram.mts and ram.type != own.type and ram.mts != own.mts:
        draft.warnings.append(
            notes.OtherRamGiven(name, own.type, float(own.mts), ram.type, ram.mts)
        )
    if row["vendor"] == "Apple" and stated.os in ("windows", "wsl"):
        draft.warnings.append(notes.MacRunsMacos(name))
        stated = stated.changed(os=None, backend=None)
    draft.stated = stated


def _with_share(draft: Draft, stated: GpuDescription, gpu: Gpu, ram: Ram, default: float) -> Gpu:
    """Give the GPU its share of the memory."""
    size, named = ram.size_gib or 0, GPU_SHARE.search(stated.name)
    if named and named["gib"] and not stated.vram_gib:
        stated = stated.changed(vram_gib=float(named["gib"]))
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
