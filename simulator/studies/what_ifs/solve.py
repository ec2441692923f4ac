"""How much of one figure does a decode speed take?"""

import math
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.validation import checked_speed
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.help_text import with_options_help
from simulator.studies.result import Noted
from simulator.studies.stages import load
from simulator.studies.sweeping.axes import SHARES, axis_name, axis_of
from simulator.studies.sweeping.sweep import Sweep, loadable_speeds, sweep_job
from simulator.studies.what_ifs.sensitivity import read_gbs
from simulator.units import Floats

_POINTS, _FINER, _PRECISION = 48, 10, 1e-4
_BURDENS = ("depth", "prompt", "parallel", "users", "tier_latency_us")


@dataclass(frozen=True, repr=False)
class Solution(Noted):
    """This is the result of `solve`.

    Attributes:
        axis, target_tok_s: What was asked.
        value: The least that reaches the target and fits, or None. For users, the most.
        low, high: The same at the two ends of the 80% range.
        most: Where larger values lose it again, the last that reaches it; otherwise None.
        present: The machine's own value, for RAM bandwidth.
        decode_tok_s, flags, outcome: At the value, or else at the fastest that was tried. For
            depth, prompt, parallel, users and a latency, at the most that reaches it. The speed
            is one user's.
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
    _assumptions: list[Note]
    _warnings: list[Note]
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
    """Find the least value of a sweep's axis that reaches a decode speed.

    Args:
        model: As for `predict`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own. It chooses what they omit, for each value.
        axis: A numeric axis of `sweep`, such as "ram_gbs", "vram_gib" or "users".
        target_tok_s: The decode speed that each user must get.

    Returns:
        A `Solution`, whose `value` is in the axis's unit, or None if none reaches the target.
    """
    return solve_job(make_job(model, machine, flags, **options), axis, target_tok_s)


def solve_job(job: Job, axis: str, target_tok_s: float) -> Solution:
    axis, target = axis_name(axis), checked_speed(target_tok_s)
    if axis_of(axis).takes is str:
        raise InputError(f"{axis} has no least value; `sweep` and `compare` try several")
    values, is_whole = _first_values(job, axis), axis_of(axis).takes is int
    curve = sweep_job(job, {axis: values})

    def for_each_user(swept: Sweep, column: str = "decode_tok_s") -> Floats:
        """A sweep's decode is a sum over sequences. Users with no slot get nothing meanwhile."""
        given = {"users": job.workload.users, "parallel": job.workload.parallel} | swept.columns
        if "slots" not in given:
            return np.asarray(loadable_speeds(swept, column) / given["parallel"])
        if axis in ("depth", "prompt"):  # which leave a conversation as it is
            return np.asarray(loadable_speeds(swept, column) / given["users"])
        speeds = loadable_speeds(swept, column.replace("decode", "user")) * swept["holds_context"]
        return np.asarray(speeds * swept["slots"] / given["users"])

    def edge(column: str, direction: int = 1) -> float | None:
        """Go up or down to the first value that reaches the target, in ever finer steps."""
        tried, speeds = values[::direction], for_each_user(curve, column)[::direction]
        if speeds.max() < target:
            return None
        while True:
            first = int(np.argmax(speeds >= target))
            good, bad = tried[first], tried[max(first - 1, 0)]
            if abs(good - bad) <= (1 if is_whole else _PRECISION * good):
                return int(good) if is_whole else float(good)
            tried = _usable(axis, np.linspace(bad, good, _FINER))[::direction]
            speeds = for_each_user(sweep_job(job, {axis: tried}), column)

    least, last = edge("decode_tok_s"), edge("decode_tok_s", direction=-1)
    speeds = for_each_user(curve)
    adds_slots = axis == "parallel" and job.workload.users
    shown = last if is_burden(axis) and not adds_slots else least  # whose context holds the others
    at = sweep_job(job, {axis: [values[speeds.argmax()] if shown is None else shown]})
    from_end = -1 if axis == "users" else 1  # Of users, the answer is how many.
    return Solution(
        model=job.model.label,
        machine=job.machine.label,
        axis=axis,
        target_tok_s=target,
        value=last if axis == "users" else least,
        low=edge("decode_low" if axis == "users" else "decode_high", from_end),
        high=edge("decode_high" if axis == "users" else "decode_low", from_end),
        most=last if speeds[-1] < target else None,
        present=read_gbs(load(job)) if axis == "ram_gbs" else None,
        decode_tok_s=float(for_each_user(at)[0]) if speeds.any() else None,
        flags=at["flags"][0],
        outcome=str(at["outcome"][0]),
        _assumptions=at._assumptions,
        _warnings=at._warnings,
        _curve=curve,
    )


def is_burden(axis: str) -> bool:
    """More of such an axis is borne, not bought, so the question is how much of it will do."""
    return axis.partition(":")[0] in _BURDENS


def _usable(axis: str, values: Floats) -> Floats:
    return np.unique(values.round() if axis_of(axis).takes is int else values)


def _first_values(job: Job, axis: str) -> Floats:
    model = job.model
    longest = job.settings.ctx or model.training_context
    spans = {
        "n_cpu_moe": (0, model.n_blocks),
        "n_gpu_layers": (0, model.n_blocks + 1),
        "depth": (0, longest),
        "prompt": (1, longest),
        "ctx": (256, model.training_context),
    }
    low, high = spans.get(axis, axis_of(axis).span)
    if axis in ("n_cpu_moe", "n_gpu_layers", "cards", "draft_tokens", "skew", *SHARES):
        return _usable(axis, np.linspace(low, high, 2 * math.ceil(high) + _POINTS))
    return _usable(axis, np.r_[low, np.geomspace(low or 256, high, _POINTS)])
