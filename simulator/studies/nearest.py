"""The measured runs most like a prediction, so that people can check it."""

import json
import math
from dataclasses import dataclass
from typing import Any

from simulator.domain.machine import tallied
from simulator.domain.model import Model
from simulator.engines.loaded import Loaded
from simulator.engines.patterns import matched_by
from simulator.engines.registry import find_engine
from simulator.engines.settings import AUTO
from simulator.readers.jobs import read_flags
from simulator.readers.machine import catalogue
from simulator.readers.runs.shipped import shipped_lines

_HOW_MANY = 3
_NO_GPU_GBS = 30  # stands in for the bandwidth of a GPU that is absent or unknown


@dataclass(frozen=True)
class MeasuredRun:
    rig: str
    hardware: str
    model: str
    engine: str
    flags: str
    depth: int | None
    decode_tok_s: float
    prefill_tok_s: float | None
    grade: str
    source: str


def nearest_runs(loaded: Loaded) -> list[MeasuredRun]:
    """Find runs of the same model on like hardware with a like placement, one for each rig."""
    name = loaded.job.model.entry or loaded.job.model.name
    marker = json.dumps(name)
    records = [json.loads(line) for line in shipped_lines() if marker in line]
    usable = [r for r in records if r.get("tg") and r["model"]["name"] == name]
    by_rig: dict[str, dict[str, Any]] = {}
    for record in sorted(usable, key=lambda record: _distance(record, loaded)):
        by_rig.setdefault(record["rig"], record)
    return [_described(record) for record in list(by_rig.values())[:_HOW_MANY]]


def _gpu_names(record: dict[str, Any]) -> list[str]:
    hardware = record["hardware"]
    if hardware.get("gpus"):
        return [gpu["name"] or "GPU" for gpu in hardware["gpus"]]
    return [hardware["unified"]] if hardware.get("unified") else []


def _gpu_gbs(record: dict[str, Any]) -> float:
    for name in _gpu_names(record)[:1]:
        for table in ("gpus", "unified"):
            if row := catalogue.index(table).entries.get(name):
                return float(row["bandwidth_gbs"])
    return _NO_GPU_GBS


def _host_share(record: dict[str, Any], model: Model) -> float:
    """Estimate how much of the blocks a run's flags keep off the GPUs, without placing them."""
    if not _gpu_names(record):
        return 1
    table, engine = model.table, find_engine(record["engine"]["name"])
    settings = read_flags(record.get("flags") or "", engine).settings
    on_gpus = model.n_blocks if settings.n_gpu_layers == AUTO else settings.n_gpu_layers
    on_host = table.layer < model.n_blocks - on_gpus
    for rule in reversed(settings.overrides):  # the first match wins
        on_host[matched_by(model, rule)] = rule.device == "CPU"
    bulk = table.is_expert if model.n_experts else table.is_matrix
    return float(on_host[bulk].mean())


def _distance(record: dict[str, Any], loaded: Loaded) -> float:
    job, machine, hardware = loaded.job, loaded.job.machine, record["hardware"]
    table, off_gpus = job.model.table, loaded.schedule.layout.off_gpus
    share = float(table.n_bytes[off_gpus & table.is_matrix].sum() / table.n_bytes.sum())
    gpu_gbs = machine.gpus[0].bandwidth_gbs if machine.gpus else _NO_GPU_GBS
    ram_gbs = (hardware.get("ram_mts") or 4400) * (hardware.get("ram_channels") or 2) * 8 / 1000
    return float(
        3 * abs(_host_share(record, job.model) - share)
        + abs(math.log(_gpu_gbs(record) / gpu_gbs)) * (1.2 - share)
        + abs(math.log(ram_gbs / machine.ram.peak_gbs)) * share
        + 0.5 * (record["engine"]["name"] != job.engine.about.name)
        + 0.3 * (record["engine"].get("backend") != machine.backend)
        + 0.3 * (record["model"].get("quant") != job.model.quant)
        + 0.6 * (record.get("grade") == "C")
        + 2.0 * ((record.get("parallel") or 1) != job.workload.parallel)
        + 0.3 * abs(math.log(((record.get("depth") or 0) + 4096) / (job.workload.depth + 4096)))
    )


def _described(record: dict[str, Any]) -> MeasuredRun:
    hardware, names, source = record["hardware"], _gpu_names(record), record.get("source") or {}
    ram = "-".join(str(hardware[key]) for key in ("ram_type", "ram_mts") if hardware.get(key))
    parts = dict.fromkeys([*tallied(names), hardware.get("cpu"), ram])
    name, quant = record["model"]["name"], record["model"].get("quant")
    return MeasuredRun(
        rig=record["rig"],
        hardware=", ".join(part for part in parts if part),
        model=f"{name}:{quant}" if quant else name,
        engine=record["engine"]["name"],
        flags=record.get("flags") or "",
        depth=record.get("depth"),
        decode_tok_s=record["tg"],
        prefill_tok_s=record.get("pp"),
        grade=record.get("grade") or "",
        source=source.get("url") or source.get("title") or "address not recorded",
    )
