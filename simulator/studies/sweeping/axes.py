"""An axis is something that a sweep can vary. Each of its values changes the job."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from simulator.domain import quantities
from simulator.domain.derived import mtp_head
from simulator.domain.model import Model
from simulator.domain.names import suggestion
from simulator.domain.workload import Workload
from simulator.engines.job import Job
from simulator.engines.limits import check_supported
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.values import read_value
from simulator.errors import InputError
from simulator.readers.machine.figures import (
    RATE_FIGURES,
    TIER_FIGURES,
    checked_figures,
    with_card_count,
    with_card_named,
    with_figures,
)
from simulator.readers.machine.load import with_cpu_named
from simulator.readers.model.from_spec import requantised
from simulator.readers.model.load import load_model
from simulator.readers.routing import with_routing, with_skew
from simulator.studies.sweeping.notes import HeldContext

Column: TypeAlias = np.ndarray[Any, Any]
MAX_POINTS = 5_000_000
MAX_PLACEMENTS = 25_000


class Axis(NamedTuple):
    of: Literal["choice", "size", "setting", "workload", "array"]
    takes: type = float
    span: tuple[float, float] = (0.05, 20_000)  # that `solve` searches, unless the model sets it
    from_zero: bool = False


# They apply in this order, so that a card is chosen before its memory is overridden.
AXES = {
    **dict.fromkeys(("model", "quant", "cpu", "gpu"), Axis("choice", str)),
    "cards": Axis("choice", int, (1, 8), from_zero=True),
    "vram_gib": Axis("size", float, (1, 4096)),
    "ram_gib": Axis("size", float, (2, 8192)),
    "tier_gib": Axis("size", float, (1, 8192)),
    "skew": Axis("choice", float, (0, 3), from_zero=True),
    "n_cpu_moe": Axis("choice", int, from_zero=True),
    "n_gpu_layers": Axis("setting", int, from_zero=True),
    "ctx": Axis("setting", int, from_zero=True),
    "ubatch": Axis("setting", int, (32, 8192)),
    "batch": Axis("setting", int, (32, 8192)),
    "threads": Axis("setting", int, (1, 256)),
    "draft_tokens": Axis("setting", int, (1, 16)),
    "moe_cache_mib": Axis("setting", float, (0, 2**18), from_zero=True),
    **dict.fromkeys(("flash_attn", "cache_type_k", "cache_type_v"), Axis("setting", str)),
    **dict.fromkeys(("load_mode", "tensor_split", "split_mode"), Axis("setting", str)),
    **dict.fromkeys(("expert_policy", "expert_miss"), Axis("setting", str)),
    **dict.fromkeys(("hot_experts", "prefetch"), Axis("setting", float, (0, 1), from_zero=True)),
    "parallel": Axis("workload", int, (1, 256)),
    "users": Axis("workload", int, (1, 256)),
    "prompt": Axis("workload", int),
    "acceptance": Axis("workload", float, (0, 1), from_zero=True),
    # These are timed as arrays, within one placement. All others need a placement for each value.
    "depth": Axis("array", int, from_zero=True),
    **dict.fromkeys(RATE_FIGURES, Axis("array")),
    "ram_mts": Axis("array", float, (400, 40_000)),
    "ram_channels": Axis("array", float, (1, 48)),
    "tier_latency_us": Axis("array", float, (0.01, 1000), from_zero=True),
    "drive_count": Axis("array", int, (1, 64)),
}
SHARES = ("acceptance", "hot_experts", "prefetch")
_ALIASES = {"ncmoe": "n_cpu_moe", "ngl": "n_gpu_layers", "ub": "ubatch", "c": "ctx", "t": "threads"}
_ALIASES |= dict.fromkeys(("gpus", "n_gpus", "gpu_count"), "cards")
_ALIASES |= {"draft_length": "draft_tokens"}


def axis_name(typed: str) -> str:
    """A tier's figure may name its tier after a colon."""
    figure, colon, tier = typed.partition(":")
    name = figure.strip().lstrip("-").lower().replace("-", "_")
    name = _ALIASES.get(name, name)
    if name not in (TIER_FIGURES if colon else AXES):
        raise InputError(
            f"cannot vary {typed!r}.{suggestion(name, AXES, 1)} The names are {', '.join(AXES)}"
        )
    return name + colon + tier.strip()


def axis_of(name: str) -> Axis:
    return AXES[name.partition(":")[0]]


def in_order(names: Iterable[str]) -> list[str]:
    """Sort axes as they apply. A figure for one tier comes after that for all of them."""
    order = list(AXES)
    return sorted(names, key=lambda name: (order.index(name.partition(":")[0]), name))


def _values_from_text(name: str, text: str) -> Any:
    """Read 'first:last[:step]', with both ends, or 'a,b,c'."""
    if axis_of(name).takes is str:
        return [piece.strip() for piece in text.split(",")]
    unit = {"_gib": "g", "_mib": "m"}.get(name.partition(":")[0][-4:], "")
    read = quantities.share if name in SHARES else partial(quantities.size, unit=unit)
    if ":" not in text:
        return [read(piece) for piece in text.split(",")]
    first, last, *more = map(read, text.split(":"))
    usual_step = 0.1 if name in ("hot_experts", "prefetch", "skew") else 1
    step = more[0] if more else usual_step
    if len(more) > 1 or step <= 0 or last < first:
        raise InputError(
            f"{name}={text} is not first:last[:step] with first <= last and a step above 0"
        )
    steps = (last - first) / step + 1e-9
    check_size(steps + 1)
    return (first + step * np.arange(math.floor(steps) + 1)).round(9)


def check_size(points: float, placements: float = 1) -> None:
    if points > MAX_POINTS or placements > MAX_PLACEMENTS:
        raise InputError(
            f"the grid is too large: the limits are {MAX_POINTS:,} points, and {MAX_PLACEMENTS:,} "
            "combinations of the axes other than depth and bandwidths"
        )


def checked_values(name: str, values: Any) -> Column:
    if isinstance(values, str):
        values = _values_from_text(name, values)
    if isinstance(values, range):
        check_size((values.stop - values.start) / values.step)
    if not isinstance(values, np.ndarray):
        values = list(values) if isinstance(values, Iterable) else [values]
    if not len(values):
        raise InputError(f"{name} has no values")
    if axis_of(name).takes is str:
        return np.array([_checked_choice(name, value) for value in values], dtype=object)
    if name in SHARES:
        values = [quantities.share(one) if isinstance(one, str) else one for one in values]
    return _checked_numbers(name, values)


def _checked_choice(name: str, value: Any) -> Any:
    if name == "model":
        return load_model(value)
    if axis_of(name).of != "setting":
        return str(value)
    settings = Settings.parse(read_value(name, str(value)))
    return str(value) if name == "tensor_split" else getattr(settings, name)


def _checked_numbers(name: str, values: Any) -> Column:
    axis = axis_of(name)
    try:
        numbers = np.asarray(values, dtype=float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{name} takes numbers") from None
    is_good = (numbers >= (0 if axis.from_zero else 1e-3)) & (numbers <= 2**27)
    if axis.takes is int:
        is_good &= numbers == numbers.round()
    if not is_good.all():
        kind = "whole" if axis.takes is int else "finite"
        start = "from 0" if axis.from_zero else "above 0"
        raise InputError(f"{name} takes {kind} numbers {start}, not {numbers[~is_good][0]:g}")
    numbers = numbers.astype(axis.takes)
    if axis.of == "setting":
        Settings.parse({name: numbers.max().item()})
    elif axis.of == "workload":
        Workload.parse({name: numbers.max().item()})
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
    if name == "skew":
        return replace(job, model=with_skew(job.model, value))
    if name == "gpu":
        return replace(job, machine=with_card_named(job.machine, value))
    if name == "users":
        return job.for_users(value)
    if name == "parallel" and job.workload.users:
        return job.with_workload(slots=value)
    if axis_of(name).of in ("size", "array"):
        return replace(job, machine=with_figures(job.machine, checked_figures({name: value})))
    takes, title = job.engine.takes, job.engine.about.title
    if name in ("n_cpu_moe", "n_gpu_layers") and not (takes.layers or takes.overrides):
        raise InputError(f"{title} has no setting like {name}, so it cannot be varied")
    if name == "n_cpu_moe":
        # --fit would undo it, by moving whole layers to suit.
        if job.machine.has_more_than_host and not job.settings.states("n_gpu_layers"):
            job = job.stating(n_gpu_layers=ALL_LAYERS)
        return replace(job, settings=job.settings.with_n_cpu_moe(value))
    if axis_of(name).of == "workload":
        return job.with_workload(**{name: value})
    if name == "tensor_split":
        return job.stating(tensor_split=tuple(read_value(name, value)[name]))
    if name == "ubatch" and not job.settings.states("batch") and value > job.settings.batch:
        return job.stating(batch=value, ubatch=value)  # -ub is capped at -b
    return job.stating(**{name: value})


def _with_model(job: Job, model: Model) -> Job:
    if job.model.routing_source:
        model = with_routing(model, job.model.routing_source)
    model = job.engine.as_loaded(model, job.settings)
    check_supported(job.engine, model, job.settings)
    draft = mtp_head(model) if job.draft and job.draft.is_mtp_head else job.draft
    return replace(job, model=model, draft=draft)


def held_still(job: Job, axes: Mapping[str, Any], least_context: int) -> Job:
    """Stop --fit from undoing a sweep of the placement, by changing the context to suit."""
    if "n_cpu_moe" not in axes and "n_gpu_layers" not in axes:
        return job
    if "ctx" in axes or job.settings.ctx is not None or job.engine.is_benchmark:
        return job
    assumptions = (*job.assumptions, HeldContext(least_context))
    return replace(job.stating(ctx=least_context), assumptions=assumptions)
