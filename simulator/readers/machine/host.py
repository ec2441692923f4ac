"""Settle the CPU and the RAM, with a stated typical value for whatever is missing."""

import re
from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.machine import Cpu, Gpu, Pcie, Ram
from simulator.domain.notes import Note
from simulator.errors import InputError
from simulator.readers.machine import catalogue, notes
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.draft import Draft
from simulator.readers.machine.relatives import nearest_cpu

_DDR5_ERA_GPUS = ("Ada Lovelace", "Blackwell", "Hopper", "RDNA 3", "RDNA 4", "Battlemage")
_MOST_DESKTOP_GIB, _MOST_DESKTOP_GBS = 256, 120  # what two channels hold, and read
_MOST_DDR4_MTS = 4000
_MOST_GIB_IN_TWO_MODULES = 128


def settle_host(draft: Draft, cards: list[Gpu]) -> tuple[Cpu, Ram]:
    stated = draft.stated.cpu
    listed = catalogue.cpu_named(stated.like or stated.name)
    noted = re.search(r"\(.*?\b([1-9]\d{0,2})[ -]cores\b", stated.name[:300], re.IGNORECASE)
    if listed and noted and not stated.cores:  # A virtual machine has only some of them.
        stated = stated.changed(cores=min(int(noted[1]), listed.cores))
    cpu = stated.applied_to(listed or _stand_in_cpu(draft, cards))
    if stated.name and (stated.like or not listed):
        cpu = replace(cpu, name=stated.name)
    ram = _ram(draft, cpu)
    draft.warnings += _unlikely_figures(cpu, ram)
    if stated.name and not listed:
        draft.warnings.append(draft.assumed["cpu"])
    return cpu, ram


def _stand_in_cpu(draft: Draft, cards: list[Gpu]) -> Cpu:
    stated = draft.stated.cpu
    name = stated.name
    relative = nearest_cpu(name) if name else None
    if stated.like or (draft.strict and name and not relative and not stated.cores):
        advice = "For an unlisted CPU, state its cores in a machine file"
        catalogue.index("cpus").find(stated.like or name, advice)  # This raises the error.
    in_name = re.search(r"\b([1-9]\d{0,2})[ -]cores?\b", name, re.IGNORECASE)
    if in_name and not stated.cores:
        stated = stated.changed(cores=int(in_name[1]))
    if relative:
        cpu = stated.applied_to(catalogue.cpu_of(relative))
        draft.assumed["cpu"] = notes.CpuRelative(name, cpu.name, cpu.cores)
    else:
        cpu = _typical_cpu(draft.stated, cards, stated.cores or 0)
        draft.assumed["cpu"] = notes.TypicalCpu(name, cpu.cores, cpu.kind)
    return cpu


def _typical_cpu(stated: MachineDescription, cards: list[Gpu], cores: int) -> Cpu:
    """Make up a CPU that suits the other parts: people pair them by generation and by size."""
    ram = stated.ram
    is_recent = not cards or any(card.architecture in _DDR5_ERA_GPUS for card in cards)
    memory = ram.type or _type_of_speed(ram.mts) or ("DDR5" if is_recent else "DDR4")
    is_server = (
        (ram.channels or 0) > 2
        or (ram.size_gib or 0) > _MOST_DESKTOP_GIB
        or (stated.cpu.sockets or 1) > 1
        or cores > 24
        or (ram.measured_gbs or 0) > _MOST_DESKTOP_GBS
        or len(cards) > 3
        or bool(re.search("xeon|epyc|threadripper", stated.cpu.name, re.IGNORECASE))
    )
    kind = _memory_kind(memory)
    cores = cores or (32 if is_server else 8)
    return Cpu(
        name="typical CPU",
        vendor="",
        architecture="",
        kind="server" if is_server else "desktop",
        cores=cores,
        performance_cores=cores,
        threads=2 * cores,
        ghz=3.0 if is_server else 4.2,
        isa="avx2",
        channels=8 if is_server else 2,
        memory_mts={memory: float(kind["typical_server_mts" if is_server else "typical_mts"])},
        pcie=Pcie(int(kind["typical_pcie_gen"]), 128 if is_server else 20),
    )


def _type_of_speed(mts: float | None) -> str:
    if mts is None:
        return ""
    return "DDR5" if mts > _MOST_DDR4_MTS else "DDR4"


def _memory_kind(name: str) -> catalogue.Row:
    kinds = catalogue.memory_kinds()
    if name not in kinds:
        raise InputError(f"unknown memory type {name!r}; use one of {', '.join(kinds)}")
    return kinds[name]


def four_module_mts(
    cpu: Cpu, kind: str, size_gib: float | None, modules: int | None
) -> float | None:
    """Give the rated speed where two modules share each of two channels, if that slows this RAM."""
    has_four = modules >= 4 if modules else (size_gib or 0) > _MOST_GIB_IN_TWO_MODULES
    rated = catalogue.optional(_memory_kind(kind)["four_module_mts"])
    return rated if has_four and cpu.channels * cpu.sockets == 2 else None


def _ram(draft: Draft, cpu: Cpu) -> Ram:
    stated = draft.stated.ram
    kind = stated.type or _type_of_speed(stated.mts)
    if not stated.type and kind not in cpu.memory_mts:
        kind = next(iter(cpu.memory_mts))
    rated = four_module_mts(cpu, kind, stated.size_gib, stated.modules)
    mts = stated.mts or rated or _usual_mts(cpu, kind)
    most = cpu.channels * cpu.sockets
    channels = stated.channels or min(most, stated.modules or most)
    if not (stated.measured_gbs or stated.mts):
        draft.assumed["ram_speed"] = notes.RamSpeedAssumed(kind, mts, has_four_modules=bool(rated))
    if not (stated.measured_gbs or stated.channels or stated.modules):
        note = notes.ChannelsAssumed(channels)
        draft.assumed["ram_channels" if most > 2 else "two_channels"] = note
    if not stated.size_gib:
        draft.assumed["ram_size"] = notes.EnoughRamAssumed()
    return replace(Ram(None, kind, mts, channels), **stated.model_dump(exclude_none=True))


def _usual_mts(cpu: Cpu, kind: str) -> float:
    typical = float(_memory_kind(kind)["typical_mts"])
    rated = cpu.memory_mts.get(kind, typical)
    if cpu.kind == "desktop" and rated >= 0.8 * typical:
        return max(rated, typical)  # Desktop owners mostly switch on XMP or EXPO.
    return rated


def _unlikely_figures(cpu: Cpu, ram: Ram) -> Iterator[Note]:
    """A stated figure is always used, but these say where it is unlikely to hold."""
    mts, rated = float(ram.mts), four_module_mts(cpu, ram.type, ram.size_gib, ram.modules)
    if rated and mts > rated and not ram.measured_gbs:
        yield notes.FourModulesAboveRating(ram.type, rated, mts)
    if mts > 2.5 * float(_memory_kind(ram.type)["typical_mts"]):
        yield notes.RamFasterThanSold(ram.type, mts)
    if ram.type not in cpu.memory_mts:
        yield notes.RamTypeNotTaken(cpu.name, tuple(cpu.memory_mts), ram.type)
    if cpu.vendor and ram.channels > cpu.channels * cpu.sockets:
        yield notes.TooManyChannels(cpu.name, cpu.channels)
