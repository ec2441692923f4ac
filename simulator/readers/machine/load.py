"""The two ways to a Machine: from parts, or from a file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from simulator.domain.machine import Machine
from simulator.domain.validation import check_version
from simulator.errors import InputError
from simulator.readers.files import PathLike, read_toml
from simulator.readers.machine.assemble import assemble
from simulator.readers.machine.chips import with_named_memory
from simulator.readers.machine.description import MachineDescription, with_file_keys
from simulator.readers.machine.figures import checked_figures, with_figures

Part: TypeAlias = str | Mapping[str, Any]


def machine(
    *,
    gpu: Part | Sequence[Part] | None = None,
    cpu: Part | None = None,
    ram: Part | float | None = None,
    unified: Part | None = None,
    drive: Part | None = None,
    tier: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    nvlink: bool | None = None,
    os: str | None = None,
    backend: str | None = None,
    gpu_share: float | None = None,
    name: str | None = None,
    remote: Part | Machine | Sequence[Part | Machine] | None = None,
    network: Part | None = None,
    **figures: float | str,
) -> Machine:
    """Build a machine from parts, each a catalogue name or a mapping as in a machine file.

    Whatever is left out gets a typical value, which answers list among their assumptions.

    Args:
        gpu: Such as "RTX 3090" or "2x RTX 3090", or a list of cards.
        cpu: Such as "7950X" or "2x EPYC 7532".
        ram: Such as "2x32GB DDR5-6000", or a size in GiB.
        unified: A unified-memory machine, such as "M4 Max".
        drive: Such as "NVMe PCIe 4.0", "4x Samsung 990 Pro", or {"read_gbs": 3.5, "count": 2}.
        tier: Further memory for `place`, or a list of such: {"name": "cxl", "capacity_gib": 256,
            "bandwidth_gbs": 30, "latency_us": 0.25}. The latency is optional.
        nvlink: Whether NVLink joins the cards that can have it.
        os: "linux", "windows", "wsl" or "macos".
        backend: "cuda", "rocm", "vulkan", "metal", "sycl" or "cpu".
        gpu_share: The most of unified memory that its GPU may take, from 0 to 1.
        name: Its entry in a calibration.
        remote: Other computers for --rpc: machines, or mappings of these keywords.
        network: To those, such as "10GbE", or {"bandwidth_gbs": 1.2, "latency_us": 80}.
        figures: Single values to override. For every card of this computer: vram_gib, free_mib,
            desktop_mib, vram_gbs, pcie (such as "4.0x8"), pcie_gbs, shared_gbs and nvlink_gbs.
            For every tier: tier_gib, tier_gbs and tier_latency_us; "tier_gbs:cxl" is for one.
            For the rest: ram_gib, ram_mts, ram_channels, ram_gbs (as measured), nvme_gbs (of each
            drive), drive_count and network_gbs.
            Sizes are binary, and `_gbs` is 10^9 bytes a second.

    Returns:
        A `Machine`.
    """
    parts = {"gpu": gpu, "cpu": cpu, "ram": ram, "unified": unified, "drive": drive}
    rest = {"os": os, "backend": backend, "gpu_share": gpu_share, "name": name}
    links = {"nvlink": nvlink, "remote": remote, "network": network}
    tiers = figures.pop("tiers", None) if tier is None else tier
    stated = MachineDescription.parse({**parts, **rest, **links, "tier": tiers})
    return built(stated, checked_figures(figures))


def load_machine(path: PathLike, **changes: Any) -> Machine:
    """Read a machine file.

    Args:
        path: A TOML file, such as `moesim detect` writes.
        changes: Parts or figures to replace, with the keywords and units of `machine`.

    Returns:
        A `Machine`, named after the file unless that gives a name.
    """
    data = with_file_keys(read_toml(path))
    check_version(data, path)
    if not data.keys() - {"version", "name", "remote", "network", "tier", "nvlink"}:
        raise InputError(f"{path} describes no hardware; it needs a gpu, cpu, ram or unified key")
    changes = {"tier" if key == "tiers" else key: value for key, value in changes.items()}
    parts = {k: v for k, v in changes.items() if k in MachineDescription.model_fields}
    figures = checked_figures({k: v for k, v in changes.items() if k not in parts})
    stated = MachineDescription.parse({"name": Path(path).stem} | data | parts, str(path))
    return built(stated, figures)


def built(stated: MachineDescription, figures: Mapping[str, Any], strict: bool = True) -> Machine:
    """The machine keeps what it was built from, so that a log can fill the gaps later."""
    stated = with_named_memory(stated)
    return replace(with_figures(assemble(stated, strict), figures), origin=(stated, figures))


def with_cpu_named(host: Machine, name: str) -> Machine:
    """What was not stated of the RAM follows the new CPU."""
    if host.origin is None:
        return replace(host, cpu=machine(cpu=name).cpu)
    stated, figures = host.origin
    cpu = MachineDescription.parse({"cpu": name}).cpu
    return built(stated.changed(cpu=cpu), figures)
