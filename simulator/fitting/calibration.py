"""Fit one machine's corrections to its measured steps.

Each component gets a factor on its time. The prior on a factor has heavy tails, so one run can
move it several-fold, and so has the loss, so a run that the others contradict counts for little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from simulator.domain.corrections import Corrections
from simulator.fitting.components import Component, component_seconds
from simulator.fitting.points import Point
from simulator.fitting.robust import student_residual
from simulator.physics.step import Step
from simulator.physics.timing.constants import Constants
from simulator.units import Floats

# How far each factor usually lies from 1, in log units.
_SPREAD = {
    "decode": 0.12, "attention": 0.2, "host_memory": 0.25, "overhead": 0.2, "overflow": 0.7,
    "prefill": 0.25, "prefill_attention": 0.3, "host_prefill": 0.4, "link": 0.3,
}  # fmt: skip
_NOISE, _NOISE_FREEDOM, _PRIOR_FREEDOM = 0.03, 3, 2
_LEAST_SHARE = 0.08  # a component with less of every step is left alone
_BOUNDS = (np.log(0.2), np.log(50))
_MOST_STARTS = 12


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

    def residuals(logs: Floats) -> Floats:
        errors = np.log((times @ np.exp(logs) + rest) / measured)
        misses = student_residual(errors, _NOISE, _NOISE_FREEDOM)
        return np.concatenate([misses, student_residual(logs, spread, _PRIOR_FREEDOM)])

    fits = [
        least_squares(residuals, start, bounds=_BOUNDS, ftol=1e-5)
        for start in _starts(times, rest, measured, spread)
    ]
    best = min(fits, key=lambda fit: fit.cost)
    return {c: round(float(f), 3) for c, f in zip(components, np.exp(best.x), strict=True)}


def _starts(times: Floats, rest: Floats, measured: Floats, spread: Floats) -> list[Floats]:
    """The loss has several minima. Start from no change, and from each likely culprit alone."""
    excess = measured - times.sum(axis=1) - rest
    starts = [np.zeros(len(spread))]
    for column in np.argsort(-times.max(axis=0) * spread)[:_MOST_STARTS]:
        row = int(np.argmax(times[:, column] / measured))
        needed = np.log(max(1 + excess[row] / times[row, column], 1e-3))
        if abs(needed) > spread[column]:
            starts.append(np.eye(len(spread))[column] * needed)

    # And from a smooth fit, which finds the cases where several components are off at once.
    def smooth(logs: Floats) -> Floats:
        return np.concatenate(
            [np.log((times @ np.exp(logs) + rest) / measured) / _NOISE, logs / spread]
        )

    starts.append(least_squares(smooth, starts[0], loss="soft_l1", bounds=_BOUNDS, ftol=1e-4).x)
    return [np.clip(start, _BOUNDS[0] + 1e-6, _BOUNDS[1] - 1e-6) for start in starts]


def as_corrections(factors: dict[Component, float], runs: int, cpu: str) -> Corrections:
    cards: dict[str, dict[str, float]] = {}
    for component, factor in factors.items():
        if component.gpu:
            cards.setdefault(component.gpu, {})[component.factor] = factor
    shared = {
        component.factor: factor for component, factor in factors.items() if not component.gpu
    }
    return Corrections.parse({"runs": runs, "cpu": cpu, "gpus": cards, **shared})
