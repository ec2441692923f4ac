"""Settle the CPU and the RAM, with a stated typical value for whatever is missing."""

import re
from dataclasses import replace

from simulator.domain.machine import Cpu, Gpu, Pcie, Ram
from simulator.domain.notes import AnyNote
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import CpuDescription, RamDescription

_DDR5_ERA_GPUS = ("Ada Lovelace", "Blackwell", "Hopper", "RDNA 3", "RDNA 4", "Battlemage")
_MOST_DESKTOP_GIB, _MOST_DESKTOP_GBS = 256, 120  # what two channels hold, and read
_MOST_DDR4_MTS = 4000
_MOST_GIB_IN_TWO_MODULES = 128


def settle_cpu(
    stated: CpuDescription,
    ram: RamDescription,
    cards: list[Gpu],
    assumed: dict[str, AnyNote],
    strict: bool,
) -> Cpu:
    """With `strict`, a name of no known family is an error unless its cores are given."""
    index, name = catalogue.index("cpus"), stated.like or stated.name
    if row := index.get(name):
        return with_cpu_figures(catalogue.cpu_of(row), stated, keep_name=not stated.like)
    in_name = re.search(r"\b([1-9]\d{0,2})[ -]cores?\b", name, re.IGNORECASE)
    cores = stated.cores or (int(in_name[1]) if in_name else None)
    relative = None
    if name and not stated.like:
        from simulator.readers.machine.relatives import nearest_cpu

        relative = nearest_cpu(name)
    if name and not relative and (stated.like or (strict and not stated.cores)):
        index.find(name, "For an unlisted CPU, state its cores in a machine file")
    what = f"CPU {name!r} is not in the catalogue" if name else "No CPU was named"
    if relative:
        cpu = catalogue.cpu_of(relative)
        assumed["cpu"] = (
            f"{what}: its relative {cpu.name} stands in, with {cores or cpu.cores} cores."
        )
    else:
        cpu = _typical_cpu(stated, ram, cards, cores or 0)
        assumed["cpu"] = f"{what}: a typical {cpu.cores}-core {cpu.kind} CPU stands in."
    return with_cpu_figures(cpu, stated.model_copy(update={"cores": cores}), keep_name=False)


def with_cpu_figures(cpu: Cpu, stated: CpuDescription, keep_name: bool) -> Cpu:
    cores = stated.cores or cpu.cores
    fast = stated.performance_cores or (cores if cpu.performance_cores == cpu.cores else None)
    return replace(
        cpu,
        name=cpu.name if keep_name else stated.name or cpu.name,
        cores=cores,
        performance_cores=min(fast or cpu.performance_cores, cores),
        threads=cpu.threads * cores // cpu.cores,
        ghz=stated.ghz or cpu.ghz,
        isa=stated.isa or cpu.isa,
        sockets=stated.sockets or 1,
        quota=stated.quota,
    )


def _typical_cpu(stated: CpuDescription, ram: RamDescription, cards: list[Gpu], cores: int) -> Cpu:
    """A stand-in that suits the other parts: people pair them by generation and by size."""
    is_recent = not cards or any(card.architecture in _DDR5_ERA_GPUS for card in cards)
    memory = ram.type or _type_of_speed(ram.mts) or ("DDR5" if is_recent else "DDR4")
    is_server = (
        (ram.channels or 0) > 2
        or (ram.size_gib or 0) > _MOST_DESKTOP_GIB
        or (stated.sockets or 1) > 1
        or cores > 24
        or (ram.measured_gbs or 0) > _MOST_DESKTOP_GBS
        or len(cards) > 3
        or bool(re.search("xeon|epyc|threadripper", stated.name, re.IGNORECASE))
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


def _type_of_speed(mts: float | None) -> str | None:
    return None if mts is None else "DDR5" if mts > _MOST_DDR4_MTS else "DDR4"


def _memory_kind(name: str) -> catalogue.Row:
    kinds = catalogue.memory_kinds()
    if name not in kinds:
        raise InputError(f"unknown memory type {name!r}; use one of {', '.join(kinds)}")
    return kinds[name]


def four_module_mts(
    cpu: Cpu, kind: str, size_gib: float | None, modules: int | None
) -> float | None:
    """The rated speed where two modules share each of two channels, if that slows this RAM."""
    has_four = modules >= 4 if modules else (size_gib or 0) > _MOST_GIB_IN_TWO_MODULES
    rated = _memory_kind(kind)["four_module_mts"]
    return float(rated) if rated and has_four and cpu.channels * cpu.sockets == 2 else None


def settle_ram(stated: RamDescription, cpu: Cpu, assumed: dict[str, AnyNote]) -> Ram:
    by_speed = _type_of_speed(stated.mts)
    kind = stated.type or (by_speed if by_speed in cpu.memory_mts else next(iter(cpu.memory_mts)))
    assert kind is not None
    typical = float(_memory_kind(kind)["typical_mts"])
    mts = stated.mts or cpu.memory_mts.get(kind, typical)
    if not stated.mts and cpu.kind == "desktop" and mts >= 0.8 * typical:
        mts = max(mts, typical)  # desktop owners mostly switch on XMP or EXPO
    why = "is typical here"
    if not stated.mts and (rated := four_module_mts(cpu, kind, stated.size_gib, stated.modules)):
        mts, why = rated, "is what four modules are rated for"
    most = cpu.channels * cpu.sockets
    channels = stated.channels or min(most, stated.modules or most)
    if not stated.measured_gbs:
        if not stated.mts:
            assumed["ram_speed"] = f"RAM speed was not given: {kind}-{mts:g} {why}."
        if not stated.channels and not stated.modules:
            topic = "ram_channels" if most > 2 else "two_channels"
            assumed[topic] = f"All {channels:g} memory channels are filled."
    if not stated.size_gib:
        assumed["ram_size"] = "RAM size was not given: there is enough for the model."
    return Ram(
        stated.size_gib,
        kind,
        mts,
        channels,
        stated.modules,
        stated.measured_gbs,
        stated.reserve_gib,
    )


def platform_warnings(cpu: Cpu, ram: Ram) -> list[AnyNote]:
    """A stated figure is always used; these say where it is unlikely to hold."""
    found = []
    rated = four_module_mts(cpu, ram.type, ram.size_gib, ram.modules)
    if rated and ram.mts > rated and not ram.measured_gbs:
        found.append(
            f"Four {ram.type} modules are rated for {rated:g} MT/s here; "
            f"check that yours run at {ram.mts:g}."
        )
    if ram.mts > 2.5 * float(_memory_kind(ram.type)["typical_mts"]):
        found.append(f"{ram.type}-{ram.mts:g} is far faster than any that is sold.")
    if ram.type not in cpu.memory_mts:
        found.append(f"{cpu.name} takes {' or '.join(cpu.memory_mts)}, not {ram.type}.")
    if cpu.vendor and ram.channels > cpu.channels * cpu.sockets:
        found.append(
            f"{cpu.name} has {cpu.channels:g} memory channels a socket; the stated number is used."
        )
    return found
