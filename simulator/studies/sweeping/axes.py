"""What a sweep can vary, and how each value changes the job."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from simulator.domain import quantities
from simulator.domain.derived import mtp_head
from simulator.domain.model import Model
from simulator.domain.names import suggestion
from simulator.domain.workload import Workload
from simulator.engines.job import Job
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.values import read_value
from simulator.errors import InputError
from simulator.readers.machine.figures import (
    RATE_FIGURES,
    checked_figures,
    with_card_count,
    with_card_named,
    with_figures,
)
from simulator.readers.machine.load import with_cpu_named
from simulator.readers.model.from_spec import requantised
from simulator.readers.model.load import load_model

Column: TypeAlias = np.ndarray[Any, Any]
MAX_POINTS = 5_000_000
MAX_PLACEMENTS = 25_000
# Within one placement these are timed as arrays. Every other axis needs a placement per value.
ARRAY_AXES = ("depth", *RATE_FIGURES)
_PART_AXES = ("model", "quant", "cpu", "gpu")
TEXT_AXES = (
    *_PART_AXES,
    "flash_attn",
    "cache_type_k",
    "cache_type_v",
    "load_mode",
    "tensor_split",
    "split_mode",
)
_SETTING_AXES = (
    "n_gpu_layers",
    "ctx",
    "ubatch",
    "batch",
    "threads",
    "draft_tokens",
    "moe_cache_mib",
    *TEXT_AXES[len(_PART_AXES) :],
)
_WORKLOAD_AXES = ("parallel", "prompt", "acceptance")
_SIZE_AXES = ("vram_gib", "ram_gib")
# In the order in which they apply: a card is chosen before its memory is overridden.
AXES = (
    *_PART_AXES,
    "cards",
    *_SIZE_AXES,
    "n_cpu_moe",
    *_SETTING_AXES,
    *_WORKLOAD_AXES,
    *ARRAY_AXES,
)
WHOLE_AXES = ("n_cpu_moe", "cards", *_SETTING_AXES[:6], *_WORKLOAD_AXES[:2], "depth")
FROM_ZERO = ("n_cpu_moe", "n_gpu_layers", "ctx", "depth", "moe_cache_mib", "cards", "acceptance")
_ALIASES = {"ncmoe": "n_cpu_moe", "ngl": "n_gpu_layers", "ub": "ubatch", "c": "ctx", "t": "threads"}
_ALIASES |= {
    "gpus": "cards",
    "n_gpus": "cards",
    "gpu_count": "cards",
    "draft_length": "draft_tokens",
}


def axis_name(typed: str) -> str:
    name = typed.strip().lstrip("-").lower().replace("-", "_")
    name = _ALIASES.get(name, name)
    if name not in AXES:
        raise InputError(
            f"cannot vary {typed!r}.{suggestion(name, AXES, 1)} The names are {', '.join(AXES)}"
        )
    return name


def values_from_text(name: str, text: str) -> list[Any]:
    """'first:last[:step]', with both ends, or 'a,b,c'."""
    if name in TEXT_AXES:
        return [piece.strip() for piece in text.split(",")]
    unit = "g" if name in _SIZE_AXES else "m" if name.endswith("_mib") else ""
    if ":" not in text:
        return [quantities.size(piece, unit) for piece in text.split(",")]
    first, last, step, *rest = [*(quantities.size(piece, unit) for piece in text.split(":")), 1.0]
    if len(rest) > 1 or step <= 0 or last < first:
        raise InputError(
            f"{name}={text} is not first:last[:step] with first <= last and a step above 0"
        )
    steps = (last - first) / step + 1e-9
    check_size(steps + 1)
    return (first + step * np.arange(math.floor(steps) + 1)).round(9).tolist()  # type: ignore[no-any-return]


def check_size(points: float, placements: float = 1) -> None:
    if points > MAX_POINTS or placements > MAX_PLACEMENTS:
        raise InputError(
            f"the grid is too large: the limits are {MAX_POINTS:,} points, and {MAX_PLACEMENTS:,} "
            "combinations of the axes other than depth and bandwidths"
        )


def checked_values(name: str, values: Any) -> Column:
    if isinstance(values, str):
        values = values_from_text(name, values)
    if isinstance(values, range):
        check_size((values.stop - values.start) / values.step)
    listed = (
        values
        if isinstance(values, np.ndarray)
        else list(values)
        if isinstance(values, Iterable)
        else [values]
    )
    if not len(listed):
        raise InputError(f"{name} has no values")
    if name == "model":
        return np.array([load_model(value) for value in listed], dtype=object)
    if name in TEXT_AXES:
        texts = [str(value) for value in listed]
        if name in _SETTING_AXES:
            read = [getattr(Settings.parse(read_value(name, text)), name) for text in texts]
            texts = texts if name == "tensor_split" else read
        return np.array(texts, dtype=object)
    try:
        numbers = np.asarray(listed, dtype=float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{name} takes numbers") from None
    least = 0 if name in FROM_ZERO else 1e-3
    is_good = (numbers >= least) & (numbers <= 2**27)
    if name in WHOLE_AXES:
        is_good &= numbers == numbers.round()
    if not is_good.all():
        kind = (
            f"{'whole' if name in WHOLE_AXES else 'finite'} numbers "
            f"{'above 0' if least else 'from 0'}"
        )
        raise InputError(f"{name} takes {kind}, not {numbers[~is_good][0]:g}")
    numbers = numbers.astype(np.int64) if name in WHOLE_AXES else numbers
    if name in (*_SETTING_AXES, *_WORKLOAD_AXES):
        (Workload if name in _WORKLOAD_AXES else Settings).parse({name: numbers.max().item()})
    return numbers


def with_value(job: Job, name: str, value: Any) -> Job:
    if name in ("acceptance", "draft_tokens") and not job.draft:
        raise InputError(f"{name} changes nothing without a draft; give --draft")
    if name == "model":
        return _with_model(job, value)
    if name == "cpu":
        return replace(job, machine=with_cpu_named(job.machine, value))
    if name == "cards":
        return replace(job, machine=with_card_count(job.machine, value))
    if name == "quant":
        return replace(job, model=requantised(job.model, value))
    if name == "gpu":
        return replace(job, machine=with_card_named(job.machine, value))
    if name in _SIZE_AXES:
        return replace(job, machine=with_figures(job.machine, checked_figures({name: value})))
    if name == "n_cpu_moe":
        return replace(job, settings=job.settings.with_n_cpu_moe(value))
    if name in _WORKLOAD_AXES:
        return job.with_workload(**{name: value})
    if name == "tensor_split":
        return job.stating(tensor_split=tuple(read_value(name, value)[name]))
    if name == "ubatch" and not job.settings.states("batch") and value > job.settings.batch:
        return job.stating(batch=value, ubatch=value)  # -ub is capped at -b
    return job.stating(**{name: value})


def _with_model(job: Job, model: Model) -> Job:
    model = job.engine.as_loaded(model, job.settings)
    job.engine.check(model, job.settings)
    draft = mtp_head(model) if job.draft and job.draft.is_mtp_head else job.draft
    return replace(job, model=model, draft=draft)


def held_still(job: Job, axes: Mapping[str, Any], least_context: int) -> Job:
    """Stop --fit from undoing a sweep of the placement, by changing layers or context to suit."""
    notes = []
    if (
        "n_cpu_moe" in axes
        and "n_gpu_layers" not in axes
        and not job.settings.states("n_gpu_layers")
    ):
        job = job.stating(n_gpu_layers=ALL_LAYERS)
    if (
        {"n_cpu_moe", "n_gpu_layers"} & set(axes)
        and "ctx" not in axes
        and job.settings.ctx is None
        and not job.engine.is_benchmark
    ):
        job = job.stating(ctx=least_context)
        notes.append(f"No context was given: it is held at {least_context} tokens (-c).")
    return replace(job, assumptions=(*job.assumptions, *notes))
