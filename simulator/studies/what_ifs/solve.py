"""How much of one figure does a decode speed take?"""

import math
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.notes import AnyNote
from simulator.domain.validation import checked_speed
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.help_text import with_options_help
from simulator.studies.result import Noted
from simulator.studies.stages import load
from simulator.studies.sweeping.axes import TEXT_AXES, WHOLE_AXES, axis_name
from simulator.studies.sweeping.sweep import Sweep, sweep_job
from simulator.studies.what_ifs.sensitivity import read_gbs
from simulator.units import Floats

_POINTS, _FINER, _PRECISION = 48, 10, 1e-4
_SPANS = {
    "cards": (1, 8), "threads": (1, 256), "parallel": (1, 256), "draft_tokens": (1, 16),
    "ubatch": (32, 8192), "batch": (32, 8192), "ram_mts": (400, 40_000), "ram_channels": (1, 48),
    "vram_gib": (1, 4096), "ram_gib": (2, 8192), "moe_cache_mib": (0, 2**18), "acceptance": (0, 1),
}  # fmt: skip
_OF_A_RATE = (0.05, 20_000)
LENGTHS = ("depth", "prompt", "parallel")  # more of these is asked for, not bought


@dataclass(frozen=True, repr=False)
class Solution(Noted):
    """The result of `solve`.

    Attributes:
        axis, target_tok_s: What was asked.
        value: The least that reaches the target and fits, or None.
        low, high: The least that reaches it at the top and at the bottom of the 80% range.
        most: Where larger values lose it again, the last that reaches it; otherwise None.
        present: The machine's own value, for RAM bandwidth.
        decode_tok_s, flags, outcome: At the value, or else at the fastest that was tried. For
            depth, prompt and parallel, at the most that reaches it. The speed is one user's.
    """

    model: str
    machine: str
    axis: str
    target_tok_s: float
    value: float | None
    low: float | None
    high: float | None
    most: float | None
    present: float | None
    decode_tok_s: float | None
    flags: str
    outcome: str
    _assumptions: list[AnyNote]
    _warnings: list[AnyNote]
    _curve: Sweep


@with_options_help
def solve(
    model: ModelLike,
    machine: Machine,
    flags: Flags = "",
    *,
    axis: str,
    target_tok_s: float,
    **options: Unpack[Options],
) -> Solution:
    """The least value of a sweep's axis that reaches a decode speed.

    Args:
        model: As for `predict`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own. It chooses what they omit, for each value.
        axis: A numeric axis of `sweep`, such as "ram_gbs" or "vram_gib".
        target_tok_s: The decode speed that each user must get.

    Returns:
        A `Solution`, whose `value` is in the axis's unit, or None if none reaches the target.
    """
    return solve_job(make_job(model, machine, flags, **options), axis, target_tok_s)


def solve_job(job: Job, axis: str, target_tok_s: float) -> Solution:
    axis, target = axis_name(axis), checked_speed(target_tok_s)
    if axis in TEXT_AXES:
        raise InputError(f"{axis} has no least value; `sweep` and `compare` try several")
    values = _first_values(job, axis)
    curve = sweep_job(job, {axis: values})

    def for_each_user(swept: Sweep, column: str) -> Floats:
        """A sweep's speeds are sums over the sequences. What does not load has none."""
        users = swept["parallel"] if axis == "parallel" else job.workload.parallel
        return np.where(swept["outcome"] == "oom", 0, swept[column] / users)

    def reaching(swept: Sweep, column: str) -> list[int]:
        return list(np.flatnonzero(for_each_user(swept, column) >= target))

    def edge(column: str, is_last: bool = False) -> float | None:
        """Narrow the gap between a value that reaches the target and one that does not."""
        if not (rows := reaching(curve, column)):
            return None
        row = rows[-1] if is_last else rows[0]
        beside = row + 1 if is_last else row - 1
        good, bad = values[row], values[min(max(beside, 0), len(values) - 1)]
        while abs(good - bad) > (1 if axis in WHOLE_AXES else _PRECISION * good):
            between = _usable(axis, np.linspace(bad, good, _FINER))[:: -1 if is_last else 1]
            first = max(min(reaching(sweep_job(job, {axis: between}), column), default=-1), 0)
            good, bad = (between[first], between[first - 1]) if first else (good, good)
        return int(good) if axis in WHOLE_AXES else float(good)

    value, rows = edge("decode_tok_s"), reaching(curve, "decode_tok_s")
    speeds = for_each_user(curve, "decode_tok_s")
    last = edge("decode_tok_s", is_last=True)
    shown = last if axis in LENGTHS else value  # whose context holds the others too
    at = sweep_job(job, {axis: [values[speeds.argmax()] if shown is None else shown]})
    return Solution(
        job.model.label,
        job.machine.label,
        axis,
        target,
        value,
        edge("decode_high"),
        edge("decode_low"),
        last if rows and rows[-1] < len(values) - 1 else None,
        read_gbs(load(job)) if axis == "ram_gbs" else None,
        float(for_each_user(at, "decode_tok_s")[0]) if speeds.any() else None,
        at["flags"][0],
        str(at["outcome"][0]),
        at.assumptions,
        at.warnings,
        replace(curve, _assumptions=[], _warnings=[]),
    )


def _usable(axis: str, values: Floats) -> Floats:
    return np.unique(values.round() if axis in WHOLE_AXES else values)


def _first_values(job: Job, axis: str) -> Floats:
    model = job.model
    longest = job.settings.ctx or model.training_context
    spans = _SPANS | {"n_cpu_moe": (0, model.n_blocks), "n_gpu_layers": (0, model.n_blocks + 1)}
    spans |= {"depth": (0, longest), "prompt": (1, longest), "ctx": (256, model.training_context)}
    low, high = spans.get(axis, _OF_A_RATE)
    if axis in ("n_cpu_moe", "n_gpu_layers", "cards", "draft_tokens", "acceptance"):
        return _usable(axis, np.linspace(low, high, 2 * math.ceil(high) + _POINTS))
    return _usable(axis, np.r_[low, np.geomspace(low or 256, high, _POINTS)])
