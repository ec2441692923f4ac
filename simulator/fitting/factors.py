"""Find the factor on each component's time that best explains one machine's measured steps.

The prior on a factor has heavy tails, so one run can move it several-fold. So has the loss, so a
run that the others contradict counts for little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simulator.fitting.components import Component, component_seconds
from simulator.fitting.points import Point
from simulator.fitting.robust import student_loss, student_slope
from simulator.physics.step import Step
from simulator.physics.timing.constants import Constants
from simulator.units import Floats

# How far each factor usually lies from 1, in log units: about the scatter between shipped rigs.
_SPREAD = {
    "decode": 0.12, "attention": 0.2, "host_memory": 0.25, "overhead": 0.2, "overflow": 0.7,
    "prefill": 0.25, "prefill_attention": 0.3, "host_prefill": 0.4, "link": 0.3,
}  # fmt: skip
_NOISE = 0.04  # runs scatter by so much about their own rig
_LEAST_SHARE = 0.05  # a component with less of every step is left alone
_BOUNDS = (np.log(0.2), np.log(50))
_MOST_CULPRITS = 12


class _Freedom(NamedTuple):
    """Student's t has heavy tails with few degrees of freedom, and none with many."""

    noise: float
    prior: float


_HEAVY_TAILS, _NO_TAILS = _Freedom(noise=3, prior=2), _Freedom(noise=1e6, prior=1e6)


class Observation(NamedTuple):
    predicted: dict[Component, float]
    seconds: float
    step: Step  # uncorrected


def observe(point: Point, constants: Constants | None = None) -> Observation:
    split, step = component_seconds(point.loaded, point.phase, constants)
    return Observation(split, float(step.tokens / point.tok_s), step)


class _Problem(NamedTuple):
    """The unknowns are the logs of the factors."""

    times: Floats  # predicted, by run and component
    rest: Floats  # by run, the time of the components that are left alone
    measured: Floats
    spread: Floats

    def loss_and_slope(self, logs: Floats, freedom: _Freedom) -> tuple[float, Floats]:
        parts = self.times * np.exp(logs)
        total = parts.sum(axis=1) + self.rest
        errors = np.log(total / self.measured)
        loss = student_loss(errors, _NOISE, freedom.noise).sum()
        loss += student_loss(logs, self.spread, freedom.prior).sum()
        slope = (student_slope(errors, _NOISE, freedom.noise) / total) @ parts
        return loss, slope + student_slope(logs, self.spread, freedom.prior)

    def descend(self, start: Floats, freedom: _Freedom = _HEAVY_TAILS) -> tuple[float, Floats]:
        from scipy.optimize import minimize

        bounds = [_BOUNDS] * len(start)
        best = minimize(self.loss_and_slope, start, (freedom,), "SLSQP", jac=True, bounds=bounds)
        return best.fun, best.x

    def starts(self) -> list[Floats]:
        """Start from no change, from all sharing the blame, and from each likely culprit alone."""
        unchanged = np.zeros(len(self.spread))
        found = [unchanged, self.descend(unchanged, _NO_TAILS)[1]]
        excess = self.measured - self.times.sum(axis=1) - self.rest
        likeliest = np.argsort(-self.times.max(axis=0) * self.spread)
        for column in likeliest[:_MOST_CULPRITS]:
            row = np.argmax(self.times[:, column] / self.measured)
            needed = np.log(max(1 + excess[row] / self.times[row, column], 1e-3))
            if abs(needed) > self.spread[column]:
                alone = unchanged.copy()
                alone[column] = np.clip(needed, *_BOUNDS)
                found.append(alone)
        return found


def fit_factors(observations: Sequence[Observation]) -> dict[Component, float]:
    everything = sorted({component for seen in observations for component in seen.predicted})
    times = np.array([[seen.predicted.get(c, 0.0) for c in everything] for seen in observations])
    shares = times / times.sum(axis=1, keepdims=True)
    is_informed = shares.max(axis=0) >= _LEAST_SHARE
    components = [c for c, informed in zip(everything, is_informed, strict=True) if informed]
    problem = _Problem(
        times=times[:, is_informed],
        rest=times[:, ~is_informed].sum(axis=1),
        measured=np.array([seen.seconds for seen in observations]),
        spread=np.array([_SPREAD[component.factor] for component in components]),
    )
    minima = [problem.descend(start) for start in problem.starts()]  # the loss has several
    _, logs = min(minima, key=lambda minimum: minimum[0])
    return {c: round(float(np.exp(log)), 3) for c, log in zip(components, logs, strict=True)}
