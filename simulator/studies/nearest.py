"""The measured runs most like a prediction, so that people can check it."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from simulator.domain.machine import tallied
from simulator.engines.loaded import Loaded
from simulator.readers.machine import catalogue
from simulator.readers.runs.shipped import shipped_lines

_HOW_MANY = 3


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
    """The same model on like hardware with a like placement, one run a rig."""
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
    return [gpu["name"] or "GPU" for gpu in hardware.get("gpus") or []] or list(
        filter(None, [hardware.get("unified")])
    )


def _host_share(record: dict[str, Any], n_blocks: int) -> float:
    """Roughly how much of the model ran on the CPU, read from the flags without placing them."""
    flags = record.get("flags") or ""
    if not _gpu_names(record) or re.search(r"-cmoe|--cpu-moe|exps.?=CPU", flags):
        return 1.0
    experts, layers = (re.search(rf"-{flag} (\d+)", flags) for flag in ("ncmoe", "ngl"))
    on_host = max(int(experts[1]) if experts else 0, n_blocks - int(layers[1]) if layers else 0)
    return 0.5 if "=CPU" in flags else min(on_host / n_blocks, 1)


def _distance(record: dict[str, Any], loaded: Loaded) -> float:
    job, hardware = loaded.job, record["hardware"]
    table, machine = job.model.table, job.machine
    off_gpus = loaded.schedule.layout.off_gpus
    share = float(table.n_bytes[off_gpus & table.is_matrix].sum() / table.n_bytes.sum())
    names = _gpu_names(record)
    row = names and (
        catalogue.index("gpus").entries.get(names[0])
        or catalogue.index("unified").entries.get(names[0])
    )
    theirs, ours = (
        float(row["bandwidth_gbs"]) if row else 30,
        machine.gpus[0].bandwidth_gbs if machine.gpus else 30,
    )
    ram_gbs = (hardware.get("ram_mts") or 4400) * (hardware.get("ram_channels") or 2) * 8 / 1000
    return float(
        3 * abs(_host_share(record, job.model.n_blocks) - share)
        + abs(math.log(theirs / ours)) * (1.2 - share)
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
    parts = tallied(names)
    ram = "-".join(str(hardware[key]) for key in ("ram_type", "ram_mts") if hardware.get(key))
    return MeasuredRun(
        rig=record["rig"],
        hardware=", ".join(dict.fromkeys(filter(None, [*parts, hardware.get("cpu"), ram]))),
        model=":".join(filter(None, (record["model"]["name"], record["model"].get("quant")))),
        engine=record["engine"]["name"],
        flags=record.get("flags") or "",
        depth=record.get("depth"),
        decode_tok_s=record["tg"],
        prefill_tok_s=record.get("pp"),
        grade=record.get("grade") or "",
        source=source.get("url") or source.get("title") or "address not recorded",
    )
