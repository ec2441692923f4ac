"""Override single figures of a finished machine, for what-ifs and sweeps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from simulator.domain.backends import backends_of, usual_backend
from simulator.domain.machine import MAX_GPUS, Drive, Gpu, Machine, Network, Pcie
from simulator.domain.validation import Gibibytes, Mebibytes, Positive, Validated
from simulator.errors import InputError
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.description import MachineDescription, parse_link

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
)
_GPU_FIELDS = {"vram_gbs": "bandwidth_gbs", "pcie": "slot"} | {
    name: name for name in ("vram_gib", "pcie_gbs", "shared_gbs", "free_mib", "desktop_mib")
}
_SETTLES = {
    "ram_gib": ("ram_size",),
    "ram_mts": ("ram_speed",),
    "ram_channels": ("ram_channels", "two_channels"),
    "ram_gbs": ("ram_speed", "ram_channels", "two_channels"),
    "nvme_gbs": ("drive",),
    "network_gbs": ("network",),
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


def checked_figures(typed: Mapping[str, Any]) -> dict[str, Any]:
    return Figures.parse(typed).model_dump(exclude_none=True) if typed else {}


def with_figures(machine: Machine, figures: Mapping[str, Any]) -> Machine:
    if not figures:
        return machine
    old = machine.ram
    retimed = "ram_mts" in figures or "ram_channels" in figures  # a measurement no longer holds
    ram = replace(
        old,
        size_gib=figures.get("ram_gib", old.size_gib),
        mts=figures.get("ram_mts", old.mts),
        channels=figures.get("ram_channels", old.channels),
        measured_gbs=figures.get("ram_gbs", None if retimed else old.measured_gbs),
    )
    changes: dict[str, Any] = {_GPU_FIELDS[k]: v for k, v in figures.items() if k in _GPU_FIELDS}
    if changes and not machine.gpus:
        raise InputError(f"{min(figures.keys() & _GPU_FIELDS)} needs a machine with a GPU")
    if "slot" in changes and not isinstance(changes["slot"], Pcie):
        changes["slot"] = parse_link(changes["slot"])
    if "vram_gib" in changes:
        changes = {"free_mib": None, "default_limit_gib": None} | changes

    def changed(gpu: Gpu) -> Gpu:
        if gpu.integrated and ram.size_gib and old.size_gib:
            growth = ram.size_gib / old.size_gib
            gpu = replace(
                gpu,
                vram_gib=gpu.vram_gib * growth,
                default_limit_gib=gpu.default_limit_gib and gpu.default_limit_gib * growth,
                bandwidth_gbs=gpu.bandwidth_gbs * (ram.peak_gbs / old.peak_gbs),
            )
        return replace(gpu, **changes)

    network = machine.network
    if (rate := figures.get("network_gbs")) is not None:
        named = Network(f"{np.max(rate):g} GB/s", rate)
        network = named._replace(latency_us=network.latency_us) if network else named
    settled = {topic for name in figures for topic in _SETTLES.get(name, ())}
    return replace(
        machine,
        origin=None,
        gpus=tuple(map(changed, machine.gpus)),
        ram=ram,
        network=network,
        drive=Drive("drive", figures["nvme_gbs"]) if "nvme_gbs" in figures else machine.drive,
        assumed={topic: text for topic, text in machine.assumed.items() if topic not in settled},
    )


def with_gpus(machine: Machine, gpus: tuple[Gpu, ...]) -> Machine:
    """The same host with other cards. A stated backend stays while the vendors do."""
    kept = {topic: text for topic, text in machine.assumed.items() if topic != "gpu_size"}
    machine = replace(machine, origin=None, idle_cards=0)
    machine = machine if gpus[:1] == machine.gpus[:1] else replace(machine, assumed=kept)
    same_vendors = {gpu.vendor for gpu in gpus} == {gpu.vendor for gpu in machine.gpus}
    runs_them = all(
        machine.backend in backends_of(gpu, machine.os) for gpu in gpus if gpu not in machine.gpus
    )
    if same_vendors and runs_them and "backend" not in machine.assumed:
        return replace(machine, gpus=gpus)
    backend = usual_backend(gpus, machine.os)
    assumed = {**machine.assumed, "backend": f"The backend is {backend}."}
    return replace(machine, gpus=gpus, backend=backend, assumed=assumed)


def with_card_named(machine: Machine, name: str) -> Machine:
    """Replace the cards. A unified-memory machine replaces the host too."""
    named = assemble(MachineDescription.parse({"gpu": name}))
    if named.has_integrated_gpu:
        remotes = () if "remote" in machine.assumed else machine.remotes
        network = None if "network" in machine.assumed else machine.network
        return replace(named, remotes=remotes, network=network)
    slot = machine.gpus[0].slot if machine.gpus else None
    cards = tuple(replace(gpu, slot=slot) for gpu in named.gpus)
    return with_gpus(machine, cards + tuple(gpu for gpu in machine.gpus if gpu.integrated))


def with_card_count(machine: Machine, count: int) -> Machine:
    """So many of its first card."""
    if not machine.gpus or machine.gpus[0].integrated or count > MAX_GPUS:
        raise InputError(f"cards needs a machine with a card, and goes up to {MAX_GPUS}")
    return with_gpus(machine, machine.gpus[:1] * count)
