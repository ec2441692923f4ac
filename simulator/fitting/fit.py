"""Fit the constants: log error, a robust loss, rigs weighted equally, bounds and priors."""

from collections.abc import Sequence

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
    def __init__(self, points: Sequence[Point]):
        self.points, self._stacked = points, Stacked(points)
        self._weight = np.sqrt(equal_weights((point.run.rig, point.phase) for point in points))
        self._scale = np.array([_SCALE[point.phase] for point in points])

    def _errors(self, trials: Floats) -> Floats:
        constants = {name: np.exp(trials[:, [column]]) for column, name in enumerate(_NAMES)}
        return self._stacked.log_errors(constants, len(trials))

    def fit(self, is_used: Mask | bool = True) -> dict[str, float]:
        """Fit from the priors each time, so that a fold owes nothing to the rigs left out."""
        from scipy.optimize import least_squares

        prior, spread, low, high = np.log([constant[1:5] for constant in CONSTANTS]).T
        weight = self._weight * is_used

        def misses(trials: Floats) -> Floats:
            own: Floats = weight * student_residual(self._errors(trials), self._scale, _FREEDOM)
            return own

        def residuals(logs: Floats) -> Floats:
            return np.concatenate([misses(logs[None])[0], (logs - prior) / spread])

        def jacobian(logs: Floats) -> Floats:
            return np.vstack([_slopes(misses(_nudged(logs))), np.diag(1 / spread)])

        best = least_squares(residuals, prior, jacobian, (low, high), x_scale=spread, ftol=1e-5)
        return {name: float(f"{np.exp(log):.4g}") for name, log in zip(_NAMES, best.x, strict=True)}

    def informing_rigs(self, constants: dict[str, float]) -> dict[str, int]:
        """Count the rigs that have a run whose predicted speed depends on each constant."""
        slopes = _slopes(self._errors(_nudged(np.log([constants[name] for name in _NAMES]))))
        rigs = np.array([point.run.rig for point in self.points])
        return {
            name: len(set(rigs[abs(column) >= _INFORMING]))
            for name, column in zip(_NAMES, slopes.T, strict=True)
        }


def _nudged(logs: Floats) -> Floats:
    return np.vstack([logs, logs + _STEP * np.eye(len(logs))])


def _slopes(nudged: Floats) -> Floats:
    slopes: Floats = (nudged[1:] - nudged[0]).T / _STEP
    return slopes
