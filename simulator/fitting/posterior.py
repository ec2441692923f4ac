"""What one machine's runs say about the effects that they are subject to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simulator.fitting.components import Component, component_seconds
from simulator.fitting.effects import (
    FREEDOM,
    MACHINE_KINDS,
    Effect,
    Situation,
    Spreads,
    effects_in,
    kind_of,
    situation_of,
)
from simulator.fitting.points import Point
from simulator.fitting.robust import student_loss, student_precision
from simulator.physics.step import Step
from simulator.physics.timing.constants import Constants
from simulator.units import Floats

_LEAST_SHARE = 0.05  # an effect on less of every run is left alone
# A part that is out of order can be many times slow, so its tails are heavier still. The search
# starts from a wider prior for it, so that a large miss is first laid at a part that can cause one.
_FALLIBLE, _FALLIBLE_FREEDOM, _HEAD_START = MACHINE_KINDS - {"overhead"}, 2, 3
_FAR_OFF = 2  # times the noise
_MOST_ROUNDS, _TOLERANCE = 40, 2e-3
_ROUNDS_WITHOUT_TAILS = 3  # until the effects have moved, every run would pass for a wild one


class Observation(NamedTuple):
    predicted: dict[Component, float]  # seconds, uncorrected
    seconds: float
    step: Step
    situation: Situation

    @property
    def error(self) -> float:
        return float(np.log(self.seconds / self.step.total))

    def weights(self) -> dict[Effect, float]:
        """Give the share of the step that each effect touches."""
        weights: dict[Effect, float] = defaultdict(float)
        for component, effects in effects_in(self.situation).items():
            share = self.predicted[component] / float(self.step.total)
            for effect, portion in effects.items():
                weights[effect] += share * portion
        return weights


def observe(point: Point, constants: Constants | None = None, host: str = "") -> Observation:
    split, step = component_seconds(point.loaded, point.phase, constants)
    situation = situation_of(point.loaded, point.phase, host)
    return Observation(split, float(step.tokens / point.tok_s), step, situation)


class Posterior(NamedTuple):
    """The effects that the runs touched. Any other keeps its prior."""

    means: Mapping[Effect, float]
    covariance: Floats  # in the order of the means

    def factors(self, situation: Situation) -> dict[Component, float]:
        """Give the factor on each component's time."""
        return {
            component: float(np.exp(sum(self.means.get(e, 0) * p for e, p in effects.items())))
            for component, effects in effects_in(situation).items()
        }


UNCALIBRATED = Posterior({}, np.zeros((0, 0)))


class _Solution(NamedTuple):
    means: Floats
    covariance: Floats
    loss: float
    worst_miss: float  # in units of noise


class _Problem:
    """The runs' log times as a function of the effects. A cell is one component of one run."""

    def __init__(self, seen: Sequence[Observation], effects: Sequence[Effect], spreads: Spreads):
        column_of = {effect: column for column, effect in enumerate(effects)}
        cells: list[tuple[int, float]] = []
        touches = []
        for run, one in enumerate(seen):
            for component, own in effects_in(one.situation).items():
                touches += [(len(cells), column_of[e], own[e]) for e in own if e in column_of]
                cells.append((run, one.predicted[component]))
        self._run, self._seconds = map(np.array, zip(*cells, strict=True))
        self._cell, self._column, self._portion = map(np.array, zip(*touches, strict=True))
        self._measured = np.array([one.seconds for one in seen])
        self.noise = np.array([spreads[one.situation.noise] for one in seen])
        self._scales = np.array([spreads[kind_of(effect)] for effect in effects])
        self._can_fail = np.array([kind_of(effect) in _FALLIBLE for effect in effects])

    def _errors_and_slopes(self, means: Floats) -> tuple[Floats, Floats]:
        logs = np.bincount(self._cell, means[self._column] * self._portion, len(self._run))
        seconds = self._seconds * np.exp(logs)
        totals = np.bincount(self._run, seconds)
        shares = (seconds / totals[self._run])[self._cell] * self._portion
        slopes = np.zeros((len(totals), len(means)))
        np.add.at(slopes, (self._run[self._cell], self._column), shares)
        return np.log(self._measured / totals), slopes

    def solve(self, of_runs: Floats) -> _Solution:
        """Approximate the posterior by a normal one: variational Bayes, with Gauss-Newton steps.

        Student's t is a normal whose precision is uncertain. Each round solves the normal problem,
        and then lowers the precision of the effects and runs that turned out far from zero.
        """
        scales, noise = self._scales, self.noise
        freedom = np.where(self._can_fail, _FALLIBLE_FREEDOM, FREEDOM)
        of_effects = 1 / (scales * np.where(self._can_fail, _HEAD_START, 1)) ** 2
        means, covariance = np.zeros(len(scales)), np.diag(1 / of_effects)
        for number in range(_MOST_ROUNDS):
            errors, slopes = self._errors_and_slopes(means)
            has_tails = number >= _ROUNDS_WITHOUT_TAILS
            if has_tails:
                unsure = np.sum(slopes @ covariance * slopes, axis=1)
                of_runs = student_precision(errors**2 + unsure, noise, FREEDOM)
                of_effects = student_precision(means**2 + np.diag(covariance), scales, freedom)
            covariance = np.linalg.inv(slopes.T * of_runs @ slopes + np.diag(of_effects))
            change = covariance @ (slopes.T @ (of_runs * errors) - of_effects * means)
            largest = np.abs(change).max()
            means = means + change / max(largest, 1)  # The slopes hold only nearby.
            if has_tails and largest < _TOLERANCE:
                break
        loss = student_loss(errors, noise, FREEDOM).sum()
        loss += student_loss(means, scales, freedom).sum()
        return _Solution(means, covariance, loss, np.abs(errors / noise).max())


def posterior_from(seen: Sequence[Observation], spreads: Spreads) -> Posterior:
    """Heavy tails can give two explanations, so a fit that leaves a run far off is tried again.

    The second search starts from doubting the runs whose error is unlike the others'.
    """
    effects = sorted({e for one in seen for e, w in one.weights().items() if w >= _LEAST_SHARE})
    problem = _Problem(seen, effects, spreads)
    best = problem.solve(1 / problem.noise**2)
    if best.worst_miss > _FAR_OFF:
        errors = np.array([one.error for one in seen])
        phases = np.array([one.situation.phase for one in seen])
        for phase in set(phases):
            errors[phases == phase] -= np.median(errors[phases == phase])
        doubting = problem.solve(student_precision(errors**2, problem.noise, FREEDOM))
        best = min(best, doubting, key=lambda solution: solution.loss)
    return Posterior(dict(zip(effects, best.means.tolist(), strict=True)), best.covariance)
