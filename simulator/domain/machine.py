"""A machine with every figure settled. Sweeps put arrays in the fields typed Quantity."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from simulator.domain.arrays import larger, smaller
from simulator.domain.devices import Device, DeviceKind, Devices, Link, LinkKind
from simulator.domain.notes import Note
from simulator.domain.store import cached_per_object
from simulator.units import Quantity

MAX_GPUS, MAX_REMOTES, MAX_TIERS, MAX_DRIVES = 32, 16, 16, 64
# The places that every machine has, and whose names no tier can take. A card may have a number.
PLACES = ("gpu", "ram", "stream", "shared", "nvme")
CARD_PLACE = re.compile(r"gpu ?(\d{0,9})", re.ASCII)
_LAPTOP_LANES = 8
_CHIPSET_LANES = 4  # a judgement: what drives can have beside the CPU's own lanes
# GB/s a lane in one direction, after line coding (PCI-SIG base specifications).
PCIE_LANE_GBS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}

# What can be assumed about a machine.
Topic: TypeAlias = Literal[
    "gpu", "gpu_size", "gpu_share", "pcie", "cpu", "ram_size", "ram_type", "ram_speed",
    "ram_channels", "two_channels", "drive", "os", "backend", "remote", "network", "nvlink",
]  # fmt: skip


class Pcie(NamedTuple):
    generation: int
    lanes: int

    def __str__(self) -> str:
        return f"PCIe {self.generation}.0 x{self.lanes}"

    @property
    def gbs(self) -> float:
        return PCIE_LANE_GBS[self.generation] * self.lanes

    def through(self, slot: "Pcie") -> "Pcie":
        return Pcie(min(self.generation, slot.generation), min(self.lanes, slot.lanes))


class NvLink(NamedTuple):
    bandwidth_gbs: Quantity  # in one direction
    most_cards: int  # 2 for a bridge


@dataclass(frozen=True)
class Gpu:
    name: str
    vendor: str
    architecture: str
    kind: str  # desktop, laptop, workstation, datacenter, or integrated for unified memory
    vram_gib: float  # for an integrated GPU, the most of the pool that it may take
    bandwidth_gbs: Quantity
    fp32_tflops: float
    matrix_tflops: float  # dense FP16; 0 without matrix units
    compute_units: int
    connector: Pcie
    memory_type: str = ""
    slot: Pcie | None = None  # as stated; otherwise the platform decides
    pcie_gbs: Quantity | None = None
    shared_gbs: Quantity | None = None
    nvlink: NvLink | None = None  # if it is fitted
    free_mib: float | None = None
    desktop_mib: float | None = None
    default_limit_gib: float | None = None  # an integrated GPU's share before anyone raises it
    launch_usd: float | None = None
    watts: float | None = None  # its rated power
    has_known_maker: bool = True  # or else `vendor` is that of a stand-in

    @property
    def integrated(self) -> bool:
        return self.kind == "integrated"

    @property
    def link_is_unknown(self) -> bool:
        return self.slot is None and self.pcie_gbs is None and not self.integrated


@dataclass(frozen=True)
class Cpu:
    """Counts are for one socket."""

    name: str
    vendor: str
    architecture: str
    kind: str
    cores: int
    performance_cores: int
    threads: int
    ghz: float  # with all cores busy
    isa: str
    channels: float
    memory_mts: Mapping[str, float]  # the kinds of memory it takes, usual one first
    pcie: Pcie
    read_cap_gbs: float | None = None  # the CCD links or fabric, where they limit reads
    ccds: int = 1
    sockets: int = 1
    quota: float | None = None  # CPUs that a container may use
    launch_usd: float | None = None


@dataclass(frozen=True)
class Ram:
    size_gib: float | None  # None: as much as the model needs
    type: str
    mts: Quantity
    channels: Quantity  # 64-bit, over all sockets
    modules: int | None = None
    measured_gbs: Quantity | None = None
    reserve_gib: float | None = None

    @property
    def peak_gbs(self) -> Quantity:
        return self.mts * self.channels * 8 / 1000


class Drive(NamedTuple):
    name: str
    read_gbs: Quantity  # of each
    number: Quantity = 1  # of like drives, over which the model's file is striped


class Tier(NamedTuple):
    """A memory that the CPU can compute from, beside its RAM."""

    name: str
    capacity_gib: float
    bandwidth_gbs: Quantity
    latency_us: Quantity = 0


class Network(NamedTuple):
    name: str
    bandwidth_gbs: Quantity  # in one direction
    latency_us: float = 200  # a round trip, as ping shows it; a judgement for a wired LAN


@dataclass(frozen=True, repr=False)
class Machine:
    """A computer, and any others that it can reach. Get one from `machine` or `load_machine`.

    `name` is its entry in a calibration, and `label` lists its parts in a line.
    """

    name: str
    gpus: tuple[Gpu, ...]
    cpu: Cpu
    ram: Ram
    drive: Drive
    os: str
    backend: str
    # What was not stated, by topic, with the note that says what stands in for it.
    assumed: Mapping[Topic, Note] = field(default_factory=dict)
    warnings: tuple[Note, ...] = ()
    remotes: tuple["Machine", ...] = ()
    network: Network | None = None
    tiers: tuple[Tier, ...] = ()
    idle_cards: int = 0  # which are taken to sit in a chipset's slot, and take no lanes
    # What its reader was told, so that a log can fill the gaps and have it assembled again.
    origin: Any = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<Machine {self.label}>"

    @cached_property
    def label(self) -> str:
        names = [gpu.name for gpu in self.gpus]
        counted = tallied(names)
        if self.cpu.name not in names:
            counted.append(times(self.cpu.sockets, self.cpu.name))
        size = f"{self.ram.size_gib:g} GiB " if self.ram.size_gib else ""
        own = ", ".join([*counted, f"{size}{self.ram.type}-{np.max(self.ram.mts):g}"])
        if not self.remotes:
            return own
        computers = tallied([f"({own})", *(f"({remote.label})" for remote in self.remotes)])
        return " + ".join(computers) + (f" over {self.network.name}" if self.network else "")

    @property
    def computers(self) -> tuple["Machine", ...]:
        return (self, *self.remotes)

    @property
    def has_integrated_gpu(self) -> bool:
        return any(gpu.integrated for gpu in self.gpus)

    @property
    def has_more_than_host(self) -> bool:
        """It is true if any other device could take a block."""
        return bool(self.gpus or self.remotes)

    @cached_property
    def all_gpus(self) -> tuple[Gpu, ...]:
        """They are in the order of their numbers: this computer's, and then the others'."""
        return tuple(gpu for computer in self.computers for gpu in computer.gpus)

    @cached_property
    def devices(self) -> Devices[Device]:
        """List all that can hold tensors. GPUs come first, so that an index is a GPU's number."""
        found: list[Device] = []

        def add(kind: DeviceKind, computer: int, *figures: Any, **more: Any) -> None:
            found.append(Device(len(found), kind, computer, *figures, **more))

        for number, computer in enumerate(self.computers):
            for gpu in computer.gpus:
                figures = gpu.name, gpu.vram_gib, gpu.bandwidth_gbs, computer.link_of(gpu)
                joined = next((cards for cards in self.nvlinked if len(found) in cards), ())
                add(DeviceKind.GPU, number, *figures, nvlinked=joined)
        for number, computer in enumerate(self.computers):
            ram, way = computer.ram, self._network_link() if number else None
            add(DeviceKind.HOST, number, computer.cpu.name, ram.size_gib, ram.peak_gbs, way)
        add(DeviceKind.DRIVE, 0, self.drive.name, None, self._drives_gbs())
        for name, capacity_gib, bandwidth_gbs, latency_us in self.tiers:
            add(DeviceKind.TIER, 0, name, capacity_gib, bandwidth_gbs, latency_us=latency_us)
        return Devices(found)

    @property
    def has_nccl(self) -> bool:
        """NVIDIA's library for all-reduces, which is what uses NVLink, needs CUDA on Linux."""
        return self.backend == "cuda" and self.os in ("linux", "wsl")

    @cached_property
    def nvlinked(self) -> list[tuple[int, ...]]:
        """List the sets of this computer's cards that NVLink joins: like ones, in their order."""
        alike: dict[tuple[str, int], list[int]] = {}
        for number, gpu in enumerate(self.gpus):
            if gpu.nvlink and self.has_nccl:
                alike.setdefault((gpu.name, gpu.nvlink.most_cards), []).append(number)
        joined = []
        for (_, most), cards in alike.items():
            joined += [tuple(cards[first : first + most]) for first in range(0, len(cards), most)]
        return [cards for cards in joined if len(cards) > 1]

    def tier_number(self, name: str) -> int | None:
        """Find a tier by its name, in any letter case."""
        names = [tier.name.casefold() for tier in self.tiers]
        return names.index(name.casefold()) if name.casefold() in names else None

    def assuming(self, topic: Topic, note: Note) -> "Machine":
        return replace(self, assumed={**self.assumed, topic: note})

    @cached_per_object
    def using(self, group: tuple[int, ...]) -> "Machine":
        """Give the machine in which cards outside the group leave their lanes to the others."""
        idle = sum(n not in group and not gpu.integrated for n, gpu in enumerate(self.gpus))
        return self if idle == self.idle_cards else replace(self, idle_cards=idle)

    def pcie_of(self, gpu: Gpu) -> Pcie:
        """Take the narrower of the card and its slot. Cards share the CPU's lanes equally."""
        if gpu.slot:
            return gpu.connector.through(gpu.slot)
        n_cards = sum(not other.integrated for other in self.gpus) - self.idle_cards
        share = self.cpu.pcie.lanes * self.cpu.sockets // max(n_cards, 1)
        lanes = next((width for width in (16, 8, 4, 2) if width <= share), 1)
        if gpu.kind == "laptop":
            lanes = _LAPTOP_LANES
        return gpu.connector.through(Pcie(self.cpu.pcie.generation, lanes))

    def link_of(self, gpu: Gpu) -> Link:
        """Give the link between one of this computer's GPUs and its RAM."""
        if gpu.integrated:
            return Link("unified memory", LinkKind.UNIFIED, gpu.bandwidth_gbs)
        pcie = self.pcie_of(gpu)
        return Link(str(pcie), LinkKind.PCIE, pcie.gbs if gpu.pcie_gbs is None else gpu.pcie_gbs)

    def _drives_gbs(self) -> Quantity:
        """Drives add up until they fill the lanes that the cards leave. One has its own rate."""
        _, each_gbs, number = self.drive
        taken = sum(self.pcie_of(gpu).lanes for gpu in self.gpus if not gpu.integrated)
        lanes = max(self.cpu.pcie.lanes * self.cpu.sockets - taken, 0) + _CHIPSET_LANES
        lanes_gbs = Pcie(self.cpu.pcie.generation, lanes).gbs
        return larger(each_gbs, smaller(number * each_gbs, lanes_gbs))

    def _network_link(self) -> Link | None:
        if self.network is None:
            return None
        name, bandwidth_gbs, latency_us = self.network
        return Link(name, LinkKind.NETWORK, bandwidth_gbs, latency_us)


def times(count: int, name: str) -> str:
    """Write "2x RTX 3090", or just the name for one alone."""
    return name if count == 1 else f"{count}x {name}"


def tallied(names: Sequence[str]) -> list[str]:
    return [times(names.count(name), name) for name in dict.fromkeys(names)]
