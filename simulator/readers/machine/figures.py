"""Change single figures or the cards of a finished machine, for what-ifs and sweeps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from simulator.domain.backends import backends_of, usual_backend
from simulator.domain.machine import MAX_GPUS, Gpu, Machine, Network, Pcie, Ram, Tier, Topic
from simulator.domain.validation import Gibibytes, Mebibytes, Positive, Validated
from simulator.errors import InputError
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.description import DriveCount, MachineDescription, Microseconds
from simulator.readers.machine.notes import BackendAssumed
from simulator.readers.machine.nvlink import linked_at
from simulator.readers.machine.typed import parse_link

# These change only speeds, so a sweep can give them as arrays.
RATE_FIGURES = (
    "ram_mts",
    "ram_channels",
    "ram_gbs",
    "vram_gbs",
    "pcie_gbs",
    "shared_gbs",
    "nvme_gbs",
    "network_gbs",
    "nvlink_gbs",
    "drive_count",
    "tier_gbs",
    "tier_latency_us",
)
# Each applies to every tier, or to one if its name follows a colon, as in "tier_gbs:cxl".
TIER_FIGURES = {
    "tier_gib": "capacity_gib",
    "tier_gbs": "bandwidth_gbs",
    "tier_latency_us": "latency_us",
}
_OF_GPUS = {"vram_gib", "vram_gbs", "pcie", "pcie_gbs", "shared_gbs", "free_mib", "desktop_mib"}
# The assumptions that each figure replaces.
_SETTLES: dict[str, tuple[Topic, ...]] = {
    "ram_gib": ("ram_size",),
    "ram_mts": ("ram_speed",),
    "ram_channels": ("ram_channels", "two_channels"),
    "ram_gbs": ("ram_speed", "ram_channels", "two_channels"),
    "nvme_gbs": ("drive",),
    "network_gbs": ("network",),
    "nvlink_gbs": ("nvlink",),
    "vram_gib": ("gpu_share", "gpu_size"),
}


class Figures(Validated):
    """GPU figures apply to every card of this computer."""

    vram_gib: Gibibytes | None = None
    free_mib: Mebibytes | None = None
    desktop_mib: Mebibytes | None = None
    vram_gbs: Positive | None = None
    pcie: str | None = None
    pcie_gbs: Positive | None = None
    shared_gbs: Positive | None = None
    ram_gib: Gibibytes | None = None
    ram_mts: Positive | None = None
    ram_channels: Positive | None = None
    ram_gbs: Positive | None = None
    nvme_gbs: Positive | None = None
    network_gbs: Positive | None = None
    nvlink_gbs: Positive | None = None
    drive_count: DriveCount | None = None
    tier_gib: Gibibytes | None = None
    tier_gbs: Positive | None = None
    tier_latency_us: Microseconds | None = None


def checked_figures(typed: Mapping[str, Any]) -> dict[str, Any]:
    checked = {}
    for key, value in typed.items():
        figure, colon, tier = key.partition(":")
        for name, number in Figures.parse({figure: value}).model_dump(exclude_none=True).items():
            if colon and name not in TIER_FIGURES:
                raise InputError(f"{key}: only {', '.join(TIER_FIGURES)} take a tier's name")
            checked[name + colon + tier.strip()] = number
    return checked


def with_figures(machine: Machine, figures: Mapping[str, Any]) -> Machine:
    if not figures:
        return machine
    of_gpus = {name: value for name, value in figures.items() if name in _OF_GPUS}
    if of_gpus and not machine.gpus:
        raise InputError(f"{min(of_gpus)} needs a machine with a GPU")
    ram, changes = _ram_with(machine.ram, figures), _gpu_changes(of_gpus)
    gpus = [replace(_following_ram(gpu, machine.ram, ram), **changes) for gpu in machine.gpus]
    network, drive = machine.network, machine.drive
    if "network_gbs" in figures:
        rate = figures["network_gbs"]
        named = Network(f"{np.max(rate):g} GB/s", rate)
        network = named._replace(latency_us=network.latency_us) if network else named
    if "nvme_gbs" in figures:
        drive = drive._replace(name="drive", read_gbs=figures["nvme_gbs"])
    if "drive_count" in figures:
        drive = drive._replace(number=figures["drive_count"])
    if "nvlink_gbs" in figures:
        gpus = [gpu if gpu.integrated else linked_at(gpu, figures["nvlink_gbs"]) for gpu in gpus]
        if not machine.has_nccl:
            raise InputError("nvlink_gbs needs cards that run under CUDA on Linux")
    settled = {topic for name in figures for topic in _SETTLES.get(name, ())}
    assumed = {topic: note for topic, note in machine.assumed.items() if topic not in settled}
    return replace(
        machine,
        origin=None,
        gpus=tuple(gpus),
        ram=ram,
        network=network,
        drive=drive,
        tiers=_tiers_with(machine, figures),
        assumed=assumed,
    )


def _tiers_with(machine: Machine, figures: Mapping[str, Any]) -> tuple[Tier, ...]:
    tiers = list(machine.tiers)
    for key in sorted(figures):  # A figure for one tier then comes after that for all.
        figure, _, name = key.partition(":")
        if figure not in TIER_FIGURES:
            continue
        named = machine.tier_number(name)
        if not tiers or (name and named is None):
            has = ", ".join(tier.name for tier in tiers) or "none; a machine file lists [[tier]]"
            raise InputError(f"{key} needs such a tier, and the machine has {has}")
        for number in range(len(tiers)) if named is None else [named]:
            tiers[number] = tiers[number]._replace(**{TIER_FIGURES[figure]: figures[key]})
    return tuple(tiers)


def _ram_with(ram: Ram, figures: Mapping[str, Any]) -> Ram:
    is_retimed = "ram_mts" in figures or "ram_channels" in figures  # A measurement then lapses.
    return replace(
        ram,
        size_gib=figures.get("ram_gib", ram.size_gib),
        mts=figures.get("ram_mts", ram.mts),
        channels=figures.get("ram_channels", ram.channels),
        measured_gbs=figures.get("ram_gbs", None if is_retimed else ram.measured_gbs),
    )


def _gpu_changes(figures: Mapping[str, Any]) -> dict[str, Any]:
    changes = dict(figures)
    if "vram_gbs" in changes:
        changes["bandwidth_gbs"] = changes.pop("vram_gbs")
    if "pcie" in changes:
        link = changes.pop("pcie")
        changes["slot"] = link if isinstance(link, Pcie) else parse_link(link)
    if "vram_gib" in changes:  # These two described the former size.
        changes = {"free_mib": None, "default_limit_gib": None} | changes
    return changes


def _following_ram(gpu: Gpu, old: Ram, new: Ram) -> Gpu:
    """An integrated GPU grows and speeds up with the RAM."""
    if not (gpu.integrated and new.size_gib and old.size_gib):
        return gpu
    growth = new.size_gib / old.size_gib
    return replace(
        gpu,
        vram_gib=gpu.vram_gib * growth,
        default_limit_gib=gpu.default_limit_gib and gpu.default_limit_gib * growth,
        bandwidth_gbs=gpu.bandwidth_gbs * (new.peak_gbs / old.peak_gbs),
    )


def with_gpus(machine: Machine, gpus: tuple[Gpu, ...]) -> Machine:
    """Put other cards into the same host. A stated backend stays while the vendors do."""
    backend, assumed = machine.backend, dict(machine.assumed)
    if gpus[:1] != machine.gpus[:1]:
        assumed.pop("gpu_size", None)
        assumed.pop("nvlink", None)
    same_vendors = {gpu.vendor for gpu in gpus} == {gpu.vendor for gpu in machine.gpus}
    added = [gpu for gpu in gpus if gpu not in machine.gpus]
    runs_them = all(backend in backends_of(gpu, machine.os) for gpu in added)
    if "backend" in assumed or not (same_vendors and runs_them):
        backend = usual_backend(gpus, machine.os)
        assumed["backend"] = BackendAssumed(backend)
    return replace(machine, origin=None, idle_cards=0, gpus=gpus, backend=backend, assumed=assumed)


def with_card_named(machine: Machine, name: str) -> Machine:
    """Replace the cards. A unified-memory machine replaces the host too."""
    named = assemble(MachineDescription.parse({"gpu": name}))
    if named.has_integrated_gpu:
        remotes = () if "remote" in machine.assumed else machine.remotes
        network = None if "network" in machine.assumed else machine.network
        return replace(named, remotes=remotes, network=network, tiers=machine.tiers)
    slot = machine.gpus[0].slot if machine.gpus else None
    cards = tuple(replace(gpu, slot=slot) for gpu in named.gpus)
    return with_gpus(machine, cards + tuple(gpu for gpu in machine.gpus if gpu.integrated))


def with_card_count(machine: Machine, count: int) -> Machine:
    """Give the machine so many of its first card."""
    if not machine.gpus or machine.gpus[0].integrated or count > MAX_GPUS:
        raise InputError(f"cards needs a machine with a card, and goes up to {MAX_GPUS}")
    return with_gpus(machine, machine.gpus[:1] * count)
