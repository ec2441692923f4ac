"""Fit the constants: log error, a robust loss, rigs weighted equally, bounds and priors."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from simulator.fitting.constants import CONSTANTS
from simulator.fitting.points import Point, Stacked, equal_weights
from simulator.fitting.robust import student_residual
from simulator.units import Floats, Mask

_SCALE = {"decode": 0.12, "prefill": 0.24}  # how far a healthy rig usually lies from the model
_FREEDOM = 3  # heavy tails, since some rigs that count as healthy are not
_STEP = 1e-6
_INFORMING = 0.05  # the change in a run's speed over the change in a constant, both relative
_NAMES = [constant.name for constant in CONSTANTS]


class Fitter:
    """An engine that is scored apart has other kernels, so its runs move only its own constants."""

    def __init__(self, points: Sequence[Point]):
        self.points = points
        abouts = [point.loaded.job.engine.about for point in points]
        is_apart = np.array([about.is_scored_apart for about in abouts])
        endings = tuple({f"_{about.speed_family}" for about in abouts if about.is_scored_apart})
        is_own = np.array([name.endswith(endings) for name in _NAMES])
        self._stages = [_Stage(points, ~is_apart, ~is_own)]
        if endings:
            self._stages.append(_Stage(points, is_apart, is_own))

    def fit(self, is_used: Mask | bool = True) -> dict[str, float]:
        """Fit from the priors each time, so that a fold owes nothing to the rigs left out."""
        logs = np.log([constant.prior for constant in CONSTANTS])
        for stage in self._stages:
            logs = stage.fitted(logs, np.broadcast_to(is_used, len(self.points)))
        return {name: float(f"{np.exp(log):.4g}") for name, log in zip(_NAMES, logs, strict=True)}

    def informing_rigs(self, constants: dict[str, float]) -> dict[str, int]:
        """Count the rigs that have a run whose predicted speed depends on each constant."""
        counts, nudged = {}, _nudged(np.log([constants[name] for name in _NAMES]))
        for stage in self._stages:
            slopes = _slopes(stage.errors(nudged))
            for column in np.flatnonzero(stage.is_free):
                counts[_NAMES[column]] = len(set(stage.rigs[abs(slopes[:, column]) >= _INFORMING]))
        return counts


class _Stage:
    """Some of the points, and the constants that are fitted to them."""

    def __init__(self, every: Sequence[Point], is_taken: Mask, is_free: Mask):
        points = list(compress(every, is_taken))
        self.is_taken, self.is_free, self._stacked = is_taken, is_free, Stacked(points)
        self.rigs = np.array([point.run.rig for point in points])
        self._weight = np.sqrt(equal_weights((point.run.rig, point.phase) for point in points))
        self._scale = np.array([_SCALE[point.phase] for point in points])

    def errors(self, trials: Floats) -> Floats:
        constants = {name: np.exp(trials[:, [column]]) for column, name in enumerate(_NAMES)}
        return self._stacked.log_errors(constants, len(trials))

    def fitted(self, start: Floats, is_used: Mask) -> Floats:
        """Give the logs of all the constants, with the free ones fitted."""
        from scipy.optimize import least_squares

        prior, spread, low, high = np.log([constant[1:5] for constant in CONSTANTS])[self.is_free].T
        weight = self._weight * is_used[self.is_taken]

        def whole(trials: Floats) -> Floats:
            logs = np.tile(start, (len(trials), 1))
            logs[:, self.is_free] = trials
            return logs

        def misses(trials: Floats) -> Floats:
            errors = self.errors(whole(trials))
            own: Floats = weight * student_residual(errors, self._scale, _FREEDOM)
            return own

        def residuals(logs: Floats) -> Floats:
            return np.concatenate([misses(logs[None])[0], (logs - prior) / spread])

        def jacobian(logs: Floats) -> Floats:
            return np.vstack([_slopes(misses(_nudged(logs))), np.diag(1 / spread)])

        best = least_squares(residuals, prior, jacobian, (low, high), x_scale=spread, ftol=1e-5)
        found: Floats = whole(best.x[None])[0]
        return found


def _nudged(logs: Floats) -> Floats:
    return np.vstack([logs, logs + _STEP * np.eye(len(logs))])


def _slopes(nudged: Floats) -> Floats:
    slopes: Floats = (nudged[1:] - nudged[0]).T / _STEP
    return slopes
