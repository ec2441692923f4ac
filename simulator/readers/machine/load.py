"""The two ways to a Machine: from parts, or from a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from simulator.domain.machine import Machine
from simulator.domain.validation import check_version, plain_key
from simulator.errors import InputError
from simulator.readers.files import PathLike, read_toml
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.description import MachineDescription
from simulator.readers.machine.figures import checked_figures, with_figures

Part: TypeAlias = str | Mapping[str, Any]


def machine(
    *,
    gpu: Part | Sequence[Part] | None = None,
    cpu: Part | None = None,
    ram: Part | float | None = None,
    unified: Part | None = None,
    drive: Part | None = None,
    os: str | None = None,
    backend: str | None = None,
    gpu_share: float | None = None,
    name: str | None = None,
    **figures: float | str,
) -> Machine:
    """Build a machine from parts, each a catalogue name or a mapping as in a machine file.

    `figures` override single values: vram_gib, free_mib, desktop_mib, vram_gbs, pcie, pcie_gbs,
    shared_gbs, ram_gib, ram_mts, ram_channels, ram_gbs and nvme_gbs.
    """
    parts = {"gpu": gpu, "cpu": cpu, "ram": ram, "unified": unified, "drive": drive}
    rest = {"os": os, "backend": backend, "gpu_share": gpu_share, "name": name}
    return with_figures(assemble(MachineDescription.parse(parts | rest)), checked_figures(figures))


def load_machine(path: PathLike, **changes: Any) -> Machine:
    """Read a machine file. `changes` replace its parts or figures, as in `machine`."""
    data = {plain_key(key): value for key, value in read_toml(path).items()}
    check_version(data, path)
    if not data.keys() - {"version", "name"}:
        raise InputError(f"{path} describes no hardware; it needs a gpu, cpu, ram or unified key")
    if "gpus" in data and "gpu" not in data:
        data["gpu"] = data.pop("gpus")
    parts = {k: v for k, v in changes.items() if k in MachineDescription.model_fields}
    figures = checked_figures({k: v for k, v in changes.items() if k not in parts})
    stated = MachineDescription.parse({"name": Path(path).stem} | data | parts, str(path))
    return with_figures(assemble(stated), figures)
