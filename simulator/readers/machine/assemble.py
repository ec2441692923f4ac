"""Turn a description into a Machine."""

from dataclasses import replace
from typing import Any

from simulator.domain.backends import backends_of, can_run, usual_backend
from simulator.domain.machine import MAX_GPUS, Cpu, Drive, Gpu, Machine, Ram
from simulator.domain.notes import AnyNote
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import (
    CpuDescription,
    GpuDescription,
    MachineDescription,
    RamDescription,
)
from simulator.readers.machine.gpus import Found, find_gpu, settle_card, with_gpu_figures
from simulator.readers.machine.host import (
    platform_warnings,
    settle_cpu,
    settle_ram,
    with_cpu_figures,
)

_TYPICAL_DRIVE = "NVMe PCIe 4.0"
_TYPICAL_SHARED_GIB, _DEFAULT_SHARE = 32, 0.5  # for a GPU inside an ordinary CPU
# How far AMD's and Intel's drivers let the GPU's share be raised: 124 of 128 GiB, 96 on Windows.
_RAISED_SHARE = {"linux": 124 / 128, "windows": 0.75, "wsl": 0.75}


def assemble(stated: MachineDescription, strict: bool = True) -> Machine:
    """Without `strict`, a CPU of no known family gets a typical stand-in instead of an error."""
    assumed: dict[str, AnyNote] = {}
    chip, cards, doubts = None, [], []
    for one in [*filter(None, [stated.unified]), *stated.gpu]:
        name = one.like or one.name
        found = find_gpu(name, one.vram_gib, stated.cpu.name)
        if one is stated.unified and (found is None or found.table == "gpus"):
            found = Found("unified", catalogue.index("unified").find(name))
        if found is None or found.table == "gpus" or (one.bandwidth_gbs and found.doubt):
            cards += [settle_card(one, found, assumed)] * one.count
        elif chip is None:
            chip = one, found
        else:
            raise InputError(f"{name} is a second integrated GPU; a machine has at most one")
        doubts += [found.doubt] if found and found.doubt and not one.bandwidth_gbs else []
    if len(cards) > MAX_GPUS:
        raise InputError(f"{len(cards)} GPUs is over the limit of {MAX_GPUS}")
    if chip and chip[1].table == "unified":
        stated = _as_sold(stated, chip[1].row, doubts)
    gpus, cpu, ram, warnings = _host(stated, chip, cards, assumed, strict)
    warnings = list(dict.fromkeys([*doubts, *warnings]))
    warnings += [assumed["cpu"]] if "cpu" in assumed and stated.cpu.name else []
    os = stated.os or ("macos" if cpu.vendor == "Apple" else "linux")
    backend = stated.backend or usual_backend(gpus, os)
    if not stated.os:
        assumed["os"] = f"The system is {'macOS' if os == 'macos' else 'Linux'}."
    if not stated.backend and gpus:
        assumed["backend"] = f"The backend is {backend}."
    if gpus and backend != "cpu":
        gpus = _run_by(backend, gpus, os, warnings)
    if not gpus or backend == "cpu":
        gpus, backend = [], "cpu"
    remotes: tuple[Machine, ...] = ()
    network = None
    if stated.remote or stated.network is not None:
        from simulator.readers.machine.cluster import read_network, read_remotes

        remotes = read_remotes(stated.remote, lambda remote: assemble(remote, strict))
        network = None if stated.network is None else read_network(stated.network)
    return Machine(
        stated.name,
        tuple(gpus),
        cpu,
        ram,
        _drive(stated, assumed, strict),
        os,
        backend,
        assumed,
        tuple(warnings),
        remotes,
        network,
    )


def _run_by(backend: str, gpus: list[Gpu], os: str, warnings: list[AnyNote]) -> list[Gpu]:
    """The GPUs that a build for this backend would find. An unlisted card may be any maker's."""
    foreign = [gpu for gpu in gpus if gpu.has_known_maker and not can_run(backend, gpu, os)]
    if len(foreign) == len(gpus):
        raise InputError(
            f"the {backend} backend cannot run the {gpus[0].name} on {os}; "
            f"use {' or '.join(backends_of(gpus[0], os))}"
        )
    unseen = [gpu for gpu in foreign if not gpu.integrated]
    if unseen:
        warnings.append(
            f"The {backend} backend cannot run the {unseen[0].name}, so it is left out."
        )
    gpus = [gpu for gpu in gpus if gpu not in unseen]
    lacking = [gpu for gpu in gpus if gpu.vendor == "AMD" and backend not in backends_of(gpu, os)]
    if backend == "rocm" and lacking:
        warnings.append(f"ROCm does not officially support the {lacking[0].name} on this system.")
    return gpus


def _as_sold(
    stated: MachineDescription, row: catalogue.Row, warnings: list[AnyNote]
) -> MachineDescription:
    """Without the parts of some other computer, which a unified-memory machine cannot have."""
    _, own, memory, _ = catalogue.unified_of(row)
    listed, ram = catalogue.index("cpus").get(stated.cpu.name), stated.ram
    cpu = catalogue.cpu_of(listed) if listed else None
    is_gpu_alone = row["name"].startswith("Radeon")  # it comes in desktop CPUs too
    changes: dict[str, Any] = {}
    if cpu and (cpu.vendor != own.vendor or not (cpu.kind == "mobile" or is_gpu_alone)):
        changes |= {"cpu": CpuDescription(), "ram": RamDescription(size_gib=ram.size_gib)}
        warnings.append(
            f"The {row['name']} has its own CPU and kind of memory, so the {stated.cpu.name} "
            "and any RAM speed are left out. Check the memory's size."
        )
    elif ram.type not in (None, memory.type) and ram.mts not in (None, memory.mts):
        warnings.append(
            f"The {row['name']} has {memory.type}-{memory.mts:g}; it is predicted with the "
            f"{ram.type}-{ram.mts:g} that was given."
        )
    if own.vendor == "Apple" and stated.os in ("windows", "wsl"):
        warnings.append(f"The {row['name']} is taken to run macOS, not Windows.")
        changes |= {"os": None, "backend": None}
    return stated.model_copy(update=changes)


def _host(
    stated: MachineDescription,
    chip: tuple[GpuDescription, Found] | None,
    cards: list[Gpu],
    assumed: dict[str, AnyNote],
    strict: bool,
) -> tuple[list[Gpu], Cpu, Ram, list[str]]:
    """Every GPU, the CPU and the RAM, and warnings about how they suit each other."""
    if chip and chip[1].doubt:
        assumed["gpu"] = chip[1].doubt
    if chip and chip[1].table == "unified":
        gpu, cpu, ram, shares = _unified(chip[1].row, stated, assumed)
        return [*cards, _with_share(gpu, chip[0], ram, shares, stated, assumed)], cpu, ram, []
    name = stated.cpu.like or stated.cpu.name
    is_unlisted = name and not chip and not catalogue.index("cpus").get(name)
    if is_unlisted and (row := catalogue.index("unified").get(name)):  # its GPU stays idle
        _, cpu, ram, _ = _unified(row, stated, assumed)
        return cards, cpu, ram, []
    cpu = settle_cpu(stated.cpu, stated.ram, cards, assumed, strict)
    ram = settle_ram(stated.ram, cpu, assumed)
    if chip:
        ram = _with_size(ram, _TYPICAL_SHARED_GIB, "is taken", assumed)
        gpu = catalogue.chip_of(chip[1].row, ram)
        cards = [*cards, _with_share(gpu, chip[0], ram, {0: _DEFAULT_SHARE}, stated, assumed)]
    return cards, cpu, ram, platform_warnings(cpu, ram)


def _with_size(ram: Ram, gib: float, why: str, assumed: dict[str, AnyNote]) -> Ram:
    if not ram.size_gib:
        assumed["ram_size"] = f"Memory size was not given: {gib:g} GiB {why}."
    return replace(ram, size_gib=ram.size_gib or gib)


def _unified(
    row: catalogue.Row, stated: MachineDescription, assumed: dict[str, AnyNote]
) -> catalogue.Unified:
    gpu, cpu, listed, shares = catalogue.unified_of(row)
    listed_cpu = catalogue.index("cpus").get(stated.cpu.name)
    cpu = with_cpu_figures(catalogue.cpu_of(listed_cpu) if listed_cpu else cpu, stated.cpu, True)
    ram = replace(replace(listed, size_gib=None), **stated.ram.model_dump(exclude_none=True))
    ram = _with_size(ram, max(shares), "is the most that is sold", assumed)
    gpu = replace(gpu, bandwidth_gbs=gpu.bandwidth_gbs * ram.peak_gbs / listed.peak_gbs)
    return catalogue.Unified(gpu, cpu, ram, shares)


def _with_share(
    gpu: Gpu,
    chip: GpuDescription,
    ram: Ram,
    shares: dict[float, float],
    stated: MachineDescription,
    assumed: dict[str, AnyNote],
) -> Gpu:
    size = ram.size_gib or 0
    default = shares[min(shares, key=lambda option: abs(option - size))]
    raised = _RAISED_SHARE.get(stated.os or "linux", 0) if gpu.vendor in ("AMD", "Intel") else 0
    share = stated.gpu_share or max(default, raised)
    if not stated.gpu_share and not chip.vram_gib:
        how = "if its limit is raised" if share > default else "by default"
        assumed["gpu_share"] = f"The GPU may take {share:.0%} of the memory {how} (gpu_share)."
    gpu = replace(
        gpu,
        name=chip.name if chip.like and chip.name else gpu.name,
        vram_gib=size * share,
        default_limit_gib=size * default if "gpu_share" in assumed else None,
    )
    return with_gpu_figures(gpu, chip)


def _drive(stated: MachineDescription, assumed: dict[str, AnyNote], strict: bool) -> Drive:
    index, drive = catalogue.index("drives"), stated.drive
    if drive.read_gbs:
        return Drive(drive.name or "drive", drive.read_gbs)
    if drive.name and (strict or index.get(drive.name)):
        return catalogue.drive_of(index.find(drive.name, "Or state the drive's read_gbs"))
    typical = catalogue.drive_of(index.find(_TYPICAL_DRIVE))
    assumed["drive"] = f"The drive is {typical.name}, reading {typical.read_gbs:g} GB/s."
    return typical
