"""The hardware of a run record, as a Machine and back."""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from simulator.domain.machine import MAX_REMOTES, Gpu, Machine, Topic
from simulator.domain.notes import Note
from simulator.domain.store import cached
from simulator.domain.validation import Gibibytes, Positive, PositiveCount
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.description import GpuDescription, MachineDescription
from simulator.readers.machine.gpus import find_gpu
from simulator.readers.runs import notes
from simulator.readers.runs.fields import RecordPart

_COMMON_CARDS = {8: "RTX 4060", 12: "RTX 3060 12GB", 16: "RTX 5060 Ti 16GB", 24: "RTX 3090"}
# The field of a record that stays blank for each topic that was assumed.
_FIELD_OF_TOPIC: dict[Topic, str] = {
    "ram_speed": "ram_mts", "ram_channels": "ram_channels", "drive": "storage", "os": "os",
    "remote": "remote", "network": "network",
}  # fmt: skip


class RunGpu(RecordPart):
    """The figures are checked later, as those of a machine file are."""

    name: str = ""
    vram_gib: Any = None
    pcie: Any = None
    free_mib: Any = None
    bandwidth_gbs: Any = None
    desktop_mib: Any = None
    pcie_gbs: Any = None
    fp32_tflops: Any = None
    matrix_tflops: Any = None
    nvlink: Any = None
    nvlink_gbs: Any = None


class RunHardware(RecordPart):
    gpus: list[RunGpu | str | None] = Field(default_factory=list)
    unified: str = ""
    cpu: str = ""
    cpu_cores: PositiveCount | None = None  # a socket
    cpu_quota: Positive | None = None
    sockets: PositiveCount | None = None
    ram_gib: Gibibytes | None = None
    ram_type: str | None = None
    ram_mts: Positive | None = None
    ram_channels: Positive | None = None
    ram_measured_gbs: Positive | None = None
    storage: str = ""
    drive_count: Any = None
    nvlink: Any = None
    tiers: Any = None
    os: str | None = None
    remote: Annotated[list["RunHardware"], Field(max_length=MAX_REMOTES)] = Field(
        default_factory=list
    )
    network: Any = None

    def __hash__(self) -> int:
        return hash((self.cpu, self.unified, self.ram_gib, len(self.gpus)))


@cached
def machine_of(hardware: RunHardware, backend: str | None, name: str) -> Machine:
    """A rig's records share one machine, with all that is derived from it."""
    guessed: dict[Topic, Note] = {}
    cards = [_card(gpu, guessed) for gpu in hardware.gpus]
    kind = re.search(r"(LP)?DDR ?\dX?|MRDIMM", (hardware.ram_type or "").upper())
    described = {
        "name": name,
        "gpu": cards,
        "unified": hardware.unified or None,
        "cpu": {
            "name": hardware.cpu,
            "sockets": hardware.sockets,
            "cores": hardware.cpu_cores,
            "quota": hardware.cpu_quota,
        },
        "ram": {
            "size_gib": hardware.ram_gib,
            "type": kind[0].replace(" ", "") if kind else None,
            "mts": hardware.ram_mts,
            "channels": None if hardware.unified else hardware.ram_channels,
            "measured_gbs": hardware.ram_measured_gbs,
        },
        "drive": _drive(hardware.storage) | {"count": hardware.drive_count},
        "tier": hardware.tiers,
        "nvlink": hardware.nvlink,
        "os": hardware.os,
        "backend": backend,
        "remote": [machine_of(remote, None, "") for remote in hardware.remote],
        "network": hardware.network,
    }
    machine = assemble(MachineDescription.parse(described, "hardware"), strict=False)
    if hardware.ram_type and not kind:
        guessed["ram_type"] = notes.RamTypeGuessed(hardware.ram_type, machine.ram.type)
    return replace(machine, assumed={**machine.assumed, **guessed})


def _card(gpu: RunGpu | str | None, guessed: dict[Topic, Note]) -> dict[str, Any] | str:
    """What a record leaves half said is completed, and listed in `guessed`."""
    if isinstance(gpu, str):
        return gpu
    gpu = gpu or RunGpu()
    card = gpu.model_dump()
    if half := re.fullmatch(r"x(\d+)|(\d)(\.0)?", str(gpu.pcie)):
        card["pcie"] = f"{half[2] or 4}.0x{half[1] or 16}"
        guessed["pcie"] = notes.LinkGuessed(str(gpu.pcie), card["pcie"])
    if not gpu.name and not gpu.bandwidth_gbs:
        size = GpuDescription.parse({"vram_gib": gpu.vram_gib}, "hardware").vram_gib or 12
        card["name"] = _COMMON_CARDS[min(_COMMON_CARDS, key=lambda gib: abs(gib - size))]
        guessed["gpu"] = notes.UnnamedGpu(card["name"])
    return card


def _drive(storage: str) -> dict[str, Any]:
    """Storage is free text: take a stated rate, or else the kind of drive."""
    if rate := re.search(r"(\d+(?:\.\d+)?) ?GB/s", storage):
        return {"name": storage, "read_gbs": rate[1]}
    return {"name": "SATA SSD" if "sata" in storage.lower() else storage}


def hardware_of(machine: Machine) -> dict[str, Any]:
    """Leave out what was assumed, so that it is assumed again."""
    cpu, ram, network = machine.cpu, machine.ram, machine.network
    is_made_up = "cpu" in machine.assumed and not cpu.vendor
    hardware: dict[str, Any] = {
        "gpus": [_card_of(gpu) for gpu in machine.gpus if not gpu.integrated],
        "unified": next((gpu.name for gpu in machine.gpus if gpu.integrated), None),
        "cpu": None if is_made_up else cpu.name,
        "cpu_cores": cpu.cores,
        "cpu_quota": cpu.quota,
        "sockets": cpu.sockets,
        "ram_gib": ram.size_gib,
        "ram_type": ram.type,
        "ram_mts": ram.mts,
        "ram_channels": ram.channels,
        "ram_measured_gbs": ram.measured_gbs,
        "storage": f"{machine.drive.read_gbs:g} GB/s",
        "os": machine.os,
        "remote": [hardware_of(remote) for remote in machine.remotes],
    }
    if machine.drive.number > 1:
        hardware["drive_count"] = machine.drive.number
    if machine.tiers:
        hardware["tiers"] = [tier._asdict() for tier in machine.tiers]
    if network:
        hardware["network"] = {
            "bandwidth_gbs": network.bandwidth_gbs,
            "latency_us": network.latency_us,
        }
    blank = {_FIELD_OF_TOPIC.get(topic) for topic in machine.assumed}
    return {field: value for field, value in hardware.items() if field not in blank}


def _card_of(gpu: Gpu) -> dict[str, Any]:
    fields = ["name", "vram_gib", "pcie_gbs", "free_mib", "desktop_mib"]
    found = find_gpu(gpu.name, gpu.vram_gib)
    listed = found.row if found and not found.doubt else {}
    if float(listed.get("bandwidth_gbs", 0)) != gpu.bandwidth_gbs:
        fields += ["bandwidth_gbs", "fp32_tflops", "matrix_tflops"]
    link = f"{gpu.slot.generation}.0x{gpu.slot.lanes}" if gpu.slot else None
    nvlink = {"nvlink_gbs": gpu.nvlink.bandwidth_gbs} if gpu.nvlink else {"nvlink": False}
    return {name: getattr(gpu, name) for name in fields} | {"pcie": link} | nvlink
