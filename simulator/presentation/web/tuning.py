"""Find where each slider stands, what moving it changes in the setup, and its curve."""

import math
from typing import Any

import numpy as np

from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.patterns import matched_by
from simulator.engines.settings import ALL_LAYERS
from simulator.presentation.reports.headline import OUTCOMES
from simulator.presentation.web.reading import flag_fields, flags_stated, job_of
from simulator.presentation.web.schema import PageSetup, Slider, Tuning
from simulator.presentation.web.sharing import shell_of
from simulator.readers.machine.typed import parse_ram
from simulator.studies.commands import command_of
from simulator.studies.predict import predict_job
from simulator.studies.result import plain
from simulator.studies.stages import load
from simulator.studies.sweeping.axes import with_value
from simulator.studies.sweeping.sweep import sweep_job

_LABELS = {
    "n_cpu_moe": "N: blocks with their experts in RAM",
    "n_gpu_layers": "Layers on the GPU",
    "ctx": "Context, in tokens",
    "depth": "Depth: tokens in use",
    "ram_mts": "RAM speed, in MT/s",
}
_SPEEDS = {"DDR3": (800, 2401), "DDR4": (1600, 4801), "DDR5": (3200, 9601)}  # MT/s
_CONTEXTS = [n * 2**power for power in range(10, 20) for n in (2, 3)]
_DRAWN = ("outcome", "decode_tok_s", "decode_low", "decode_high")
_MOST_STOPS, _DEPTH_STOPS, _MTS_STEP, _LONGEST_CONTEXT = 128, 32, 200, 2**20


def _axis(job: Job, slider: Slider) -> str:
    if slider != "placement":
        return slider
    return "n_cpu_moe" if job.model.n_experts and job.engine.takes.overrides else "n_gpu_layers"


def _can_place(job: Job) -> bool:
    return job.engine.takes.layers or _axis(job, "placement") == "n_cpu_moe"


def _freed(job: Job) -> Job:
    """Take out whatever else places the experts, so that N alone does."""
    is_expert = job.model.table.is_expert
    kept = tuple(r for r in job.settings.overrides if not matched_by(job.model, r)[is_expert].any())
    return job.without({"moe_cache_mib"}).stating(overrides=kept, n_gpu_layers=ALL_LAYERS)


def _with_context_held(job: Job) -> Job:
    """Otherwise --fit would undo the move, by choosing another context."""
    return job if job.settings.states("ctx") else job.stating(ctx=load(job).schedule.context.n_ctx)


def _with_ram_speed(setup: PageSetup, mts: int) -> dict[str, str]:
    """A measured bandwidth changes in proportion."""
    ram = parse_ram(setup.ram) if setup.ram.strip() else {}
    old, words = job_of(setup).machine.ram, []
    if size := ram.get("size_gib"):
        modules = int(ram.get("modules", 0))
        words.append(f"{modules}x{size / modules:g}GB" if modules else f"{size:g}GB")
    words.append(f"{old.type}-{mts}")
    if "channels" in ram:
        words.append(f"{ram['channels']}ch")
    others = [pair for pair in setup.figures.split() if not pair.startswith(("ram_gbs", "ram_mts"))]
    if old.measured_gbs:
        others.append(f"ram_gbs={old.measured_gbs * mts / old.mts:.5g}")
    return {"ram": " ".join(words), "figures": " ".join(others)}


def _moved(setup: PageSetup, slider: Slider | None, value: int) -> tuple[Job, dict[str, str]]:
    """Give the job, and the fields that now describe it."""
    if slider in (None, "ram_mts"):
        changes = _with_ram_speed(setup, value) if slider else {}
        return job_of(setup.model_copy(update=changes)), changes
    job = job_of(setup)
    job = job.stating(ctx=max(value, 1)) if slider == "ctx" else _with_context_held(job)
    changes = {}
    if slider == "depth" or (slider == "ctx" and setup.depth and job.workload.depth > value):
        job, changes = job.with_workload(depth=value), {"depth": str(value)}
    elif slider == "placement" and _can_place(job):
        axis = _axis(job, slider)
        job = with_value(_freed(job) if axis == "n_cpu_moe" else job, axis, value)
    return job, changes | flag_fields(setup, job, flags_stated(job))


def _positions(loaded: Loaded) -> dict[Slider, tuple[int, list[int]]]:
    """Give each slider's value, and the values that it stops at."""
    job, context, layout = loaded.job, loaded.schedule.context, loaded.schedule.layout
    model, table, mts = job.model, job.model.table, round(float(job.machine.ram.mts))
    most = model.n_running_blocks
    if _axis(job, "placement") == "n_cpu_moe":
        on_host = layout.host_experts
        first = int(table.layer[table.is_expert].min()) if on_host.any() else 0
        placed = min(first + len(set(table.layer[on_host].tolist())), most)
    else:
        most, placed = most + 1, min(max(loaded.settings.n_gpu_layers, 0), most + 1)
    placements = [*range(0, most, math.ceil(most / _MOST_STOPS)), most]
    longest = min(max(model.training_context, context.n_ctx), _LONGEST_CONTEXT)
    contexts = [tokens for tokens in _CONTEXTS if tokens <= longest]
    depths = np.linspace(0, context.cells, _DEPTH_STOPS + 1).round().astype(int).tolist()
    speeds = range(*_SPEEDS.get(job.machine.ram.type, _SPEEDS["DDR5"]), _MTS_STEP)
    return {
        "placement": (placed, placements if _can_place(job) else []),
        "ctx": (context.n_ctx, [*contexts, longest]),
        "depth": (job.workload.depth, depths),
        "ram_mts": (mts, list(speeds)),
    }


def tuned(asked: Tuning) -> dict[str, Any]:
    job, changes = _moved(asked.setup, asked.moved, asked.value)
    prediction = predict_job(job)
    loaded = prediction._loaded
    answer = {
        "changes": changes,
        "prediction": prediction.to_dict(),
        "command": command_of(loaded, shell_of(asked.setup)),
    }
    if asked.curve is None:
        return answer
    sliders = {
        name: {"label": _LABELS[_axis(job, name)], "value": value, "stops": sorted({*stops, value})}
        for name, (value, stops) in _positions(loaded).items()
    }
    name = asked.curve if asked.curve != "placement" or _can_place(job) else "ctx"
    return answer | {"sliders": sliders, "curve": _curve(job, name, sliders[name]["stops"])}


def _curve(job: Job, name: Slider, stops: Any) -> dict[str, Any]:
    axis, values, held, ram = _axis(job, name), stops, _with_context_held(job), job.machine.ram
    if axis == "ram_mts" and ram.measured_gbs:
        axis, values = "ram_gbs", np.multiply(stops, ram.measured_gbs / ram.mts)
    swept = sweep_job(_freed(held) if axis == "n_cpu_moe" else held, {axis: values})
    columns = {column: plain(swept[column]) for column in _DRAWN}
    return {"name": name, "x": stops, "outcomes": OUTCOMES, **columns}
