"""A measured run as a record that stands alone, with no path, address or user's name in it."""

import re
from pathlib import PureWindowsPath
from typing import Any

from simulator.domain.machine import Gpu, Machine
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.engines.job import Job
from simulator.engines.shells import quote
from simulator.readers.machine.gpus import find_gpu
from simulator.readers.model.catalogue import catalogue_entry_for, catalogue_model
from simulator.readers.model.spec import spec_text
from simulator.readers.runs.reading import Measured
from simulator.units import GIB


def record_of(measured: Measured) -> dict[str, Any]:
    """What was assumed is left out, so that it is assumed again."""
    run, job = measured
    machine, engine, workload = job.machine, job.engine, job.workload
    accepted = workload.reported_acceptance(job.settings.draft_tokens)
    has_build = engine.build.stated and engine.is_reference
    record = {
        "rig": "-".join(re.findall(r"[a-z\d]+", machine.label.lower())),
        "source": {"date": engine.build.date if engine.build.stated else run.source.date[:10]},
        "hardware": _hardware(machine),
        "engine": {
            "name": engine.name,
            "build": has_build and f"b{engine.build.number}",
            "backend": "backend" not in machine.assumed and machine.backend,
        },
        "model": _model(job.model),
        "flags": _flags(job),
        "place": [rule.text for rule in job.settings.by_hand],
        "tool": engine.tool,
        "depth": workload.depth,
        "prompt_tokens": workload.prompt,
        "cached_tokens": workload.cached,
        "parallel": workload.parallel,
        "acceptance": "acceptance" in workload.model_fields_set and round(accepted, 4),
        "tg": run.tg,
        "pp": run.pp,
    }
    stated: dict[str, Any] = _without_blanks(record)
    return stated


def _without_blanks(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_blanks, value))
    if not isinstance(value, dict):
        return value
    return {key: own for key, item in value.items() if (own := _without_blanks(item))}


def _flags(job: Job) -> str:
    settings, engine = job.settings, job.engine
    files = {
        name: PureWindowsPath(getattr(settings, name)).name
        for name in ("draft_model", "mmproj")
        if settings.states(name)
    }
    text = quote(type(engine)("server", engine.build).arguments(settings.stating(**files)))
    for number, address in sorted(enumerate(settings.rpc, 1), key=lambda pair: -len(pair[1])):
        text = text.replace(address, f"remote{number}")
    return text


@memoised
def _model(model: Model) -> dict[str, Any]:
    """The catalogue's name where that has the same shapes; otherwise the shapes themselves."""
    name = model.entry or (catalogue_entry_for(model.name) or "").partition(":")[0]
    if name and (model.entry or catalogue_model(name).shapes_name == model.shapes_name):
        return {"name": name, "quant": model.quant, "file_gib": round(model.file_bytes / GIB, 3)}
    return {"spec": spec_text(model)}


def _hardware(machine: Machine) -> dict[str, Any]:
    cpu, ram, assumed = machine.cpu, machine.ram, machine.assumed
    chip = next((gpu for gpu in machine.gpus if gpu.integrated), None)
    network = machine.network if "network" not in assumed else None
    return {
        "gpus": [_card(gpu) for gpu in machine.gpus if not gpu.integrated],
        "unified": chip and chip.name,
        "cpu": cpu.name if cpu.vendor or "cpu" not in assumed else "",
        "cpu_cores": cpu.cores,
        "cpu_quota": cpu.quota,
        "sockets": cpu.sockets,
        "ram_gib": ram.size_gib,
        "ram_type": ram.type,
        "ram_mts": "ram_speed" not in assumed and ram.mts,
        "ram_channels": "ram_channels" not in assumed and ram.channels,
        "ram_measured_gbs": ram.measured_gbs,
        "storage": "drive" not in assumed and f"{machine.drive.read_gbs:g} GB/s",
        "os": "os" not in assumed and machine.os,
        "remote": [_hardware(remote) for remote in machine.remotes if "remote" not in assumed],
        "network": network and {k: v for k, v in network._asdict().items() if k != "name"},
    }


def _card(gpu: Gpu) -> dict[str, Any]:
    found = find_gpu(gpu.name, gpu.vram_gib)
    listed = found.row if found and not found.doubt else {}
    is_listed = float(listed.get("bandwidth_gbs", 0)) == gpu.bandwidth_gbs
    figures = ("bandwidth_gbs", "fp32_tflops", "matrix_tflops") * (not is_listed)
    own = ("name", "vram_gib", "pcie_gbs", "free_mib", "desktop_mib", *figures)
    link = gpu.slot and f"{gpu.slot.generation}.0x{gpu.slot.lanes}"
    return {name: getattr(gpu, name) for name in own} | {"pcie": link}
