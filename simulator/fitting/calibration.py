"""Fit one machine's corrections to its measured steps.

Each component gets a factor on its time. The prior on a factor has heavy tails, so one run can
move it several-fold, and so has the loss, so a run that the others contradict counts for little.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from simulator.domain.corrections import Corrections
from simulator.domain.memo import memoised
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.errors import InputError
from simulator.fitting.components import Component, component_seconds
from simulator.fitting.fitted import fingerprint
from simulator.fitting.points import Point, points_of
from simulator.fitting.robust import student_residual, student_weight
from simulator.physics.step import Step
from simulator.physics.timing.constants import Constants
from simulator.readers.runs.reading import Measured
from simulator.readers.runs.record import Run, job_of
from simulator.readers.runs.writing import record_of
from simulator.units import Floats

# How far each factor usually lies from 1, in log units: about the scatter between shipped rigs.
_SPREAD = {
    "decode": 0.12, "attention": 0.2, "host_memory": 0.25, "overhead": 0.2, "overflow": 0.7,
    "prefill": 0.25, "prefill_attention": 0.3, "host_prefill": 0.4, "link": 0.3,
}  # fmt: skip
_NOISE, _NOISE_FREEDOM, _PRIOR_FREEDOM = 0.04, 3, 2  # runs scatter by 4% about their own rig
_LEAST_SHARE = 0.05  # a component with less of every step is left alone
_BOUNDS = (np.log(0.2), np.log(50))
_MOST_STARTS, _ITERATIONS = 12, 32
_SHORTEST_TELLING_PROMPT = 128  # tokens; about where a server's latency stops dominating


class Observation(NamedTuple):
    predicted: dict[Component, float]
    seconds: float
    step: Step  # uncorrected


def observe(point: Point, constants: Constants | None = None) -> Observation:
    split, step = component_seconds(point.loaded, point.phase, constants)
    return Observation(split, float(step.tokens / point.tok_s), step)


def fit_factors(observations: Sequence[Observation]) -> dict[Component, float]:
    everything = sorted({component for seen in observations for component in seen.predicted})
    measured = np.array([seen.seconds for seen in observations])
    times = np.array([[seen.predicted.get(c, 0.0) for c in everything] for seen in observations])
    is_informed = (times / times.sum(axis=1, keepdims=True)).max(axis=0) >= _LEAST_SHARE
    components = [c for c, informed in zip(everything, is_informed, strict=True) if informed]
    rest, times = times[:, ~is_informed].sum(axis=1), times[:, is_informed]
    spread = np.array([_SPREAD[component.factor] for component in components])

    logs = _starts(times, rest, measured, spread)
    # Gauss-Newton with reweighting, from every start at once. The first begins without tails.
    for iteration in range(_ITERATIONS):
        parts = times * np.exp(logs)[:, None]
        total = parts.sum(axis=2) + rest
        errors, slopes = np.log(total / measured), parts / total[..., None]
        trust = student_weight(errors, _NOISE, _NOISE_FREEDOM)
        pull = student_weight(logs, spread, _PRIOR_FREEDOM)
        if iteration < _ITERATIONS // 4:  # which finds the cases where several are off at once
            trust[0], pull[0] = 1 / np.maximum(abs(errors[0]), _NOISE) / _NOISE, spread**-2
        weighted = (slopes * trust[..., None]).transpose(0, 2, 1)
        curvature = weighted @ slopes + pull[:, None] * np.eye(len(spread))
        step = np.linalg.solve(curvature, weighted @ errors[..., None] + (pull * logs)[..., None])
        logs = np.clip(logs - np.clip(step[..., 0], -0.5, 0.5), *_BOUNDS)
    errors = np.log((np.exp(logs) @ times.T + rest) / measured)
    loss = np.sum(student_residual(errors, _NOISE, _NOISE_FREEDOM) ** 2, axis=1)
    loss += np.sum(student_residual(logs, spread, _PRIOR_FREEDOM) ** 2, axis=1)
    best = np.exp(logs[loss.argmin()])
    return {c: round(float(factor), 3) for c, factor in zip(components, best, strict=True)}


def _starts(times: Floats, rest: Floats, measured: Floats, spread: Floats) -> Floats:
    """The loss has several minima. Start from no change, and from each likely culprit alone."""
    excess = measured - times.sum(axis=1) - rest
    starts = [np.zeros(len(spread))] * 2
    for column in np.argsort(-times.max(axis=0) * spread)[:_MOST_STARTS]:
        row = int(np.argmax(times[:, column] / measured))
        needed = np.log(max(1 + excess[row] / times[row, column], 1e-3))
        if abs(needed) > spread[column]:
            starts.append(np.eye(len(spread))[column] * needed)
    clipped: Floats = np.clip(starts, *_BOUNDS)
    return clipped


def telling_points(runs: Iterable[tuple[Run, Loaded]]) -> list[Point]:
    """A server's short prompt times its latency, not prefill, so it counts only if alone."""

    def tells(point: Point) -> bool:
        job = point.loaded.job
        is_long = job.workload.prompt >= _SHORTEST_TELLING_PROMPT
        return point.phase == "decode" or is_long or job.engine.is_benchmark

    points = [point for run, loaded in runs for point in points_of(run, loaded)]
    return list(filter(tells, points)) or points


def corrections_from(measured: Sequence[Measured], seen: Sequence[Observation]) -> Corrections:
    cards: dict[str, dict[str, float]] = {}
    shared: dict[str, float] = {}
    for component, factor in fit_factors(seen).items():
        own = cards.setdefault(component.gpu, {}) if component.gpu else shared
        own[component.factor] = factor
    jobs = [job for _, job in measured]
    hosts = {job.machine.cpu.name for job in jobs if "cpu" not in job.machine.assumed}
    return Corrections.parse(
        {
            "runs": len(measured),
            "cpu": hosts.pop() if len(hosts) == 1 else "",
            "gpus": cards,
            **shared,
            "constants": fingerprint(),
            "machines": sorted({job.machine.label for job in jobs}),
            "models": sorted({job.model.shapes_name for job in jobs}),
            "measured": [record_of(one) for one in measured],
        }
    )


def stored_runs(corrections: Corrections) -> list[Measured]:
    runs = [Run.parse(record, "a run of the calibration") for record in corrections.measured]
    return [Measured(run, job_of(run)) for run in runs]


def is_stale(corrections: Corrections) -> bool:
    """Whether it was fitted for other constants, and holds the runs to fit it again."""
    return bool(corrections.measured) and corrections.constants != fingerprint()


@memoised
def refitted(stale: Corrections, load: Callable[[Job], Loaded]) -> Corrections:
    """Fit it again to its own runs, for today's constants."""
    try:
        measured = stored_runs(stale)
    except InputError:
        return stale
    if not (points := telling_points((run, load(job)) for run, job in measured)):
        return stale
    fresh = corrections_from(measured, [observe(point) for point in points])
    return fresh.model_copy(update={"cpu": stale.cpu, "machines": stale.machines})
