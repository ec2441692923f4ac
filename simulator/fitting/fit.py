"""Fit the constants: log error, a robust loss, rigs weighted equally, bounds and priors."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from simulator.fitting.constants import CONSTANTS
from simulator.fitting.points import Point, Stacked, equal_weights
from simulator.fitting.robust import student_residual
from simulator.units import Floats

_SCALE = {"decode": 0.10, "prefill": 0.20}  # how far a healthy rig lies from the model
_FREEDOM = 3
_STEP = 1e-6


def fit_constants(points: Sequence[Point]) -> dict[str, float]:
    """Always starts from the priors, so that a fold owes nothing to the rigs that it leaves out."""
    stacked, names = Stacked(points), [constant.name for constant in CONSTANTS]
    prior, spread, low, high = np.log([constant[1:5] for constant in CONSTANTS]).T
    weight = np.sqrt(equal_weights((point.run.rig, point.phase) for point in points))
    scale = np.array([_SCALE[point.phase] for point in points])

    def misses(trials: Floats) -> Floats:
        constants = {name: np.exp(trials[:, [column]]) for column, name in enumerate(names)}
        errors = stacked.log_errors(constants, len(trials))
        weighted: Floats = weight * student_residual(errors, scale, _FREEDOM)
        return weighted

    def residuals(logs: Floats) -> Floats:
        return np.concatenate([misses(logs[None])[0], (logs - prior) / spread])

    def jacobian(logs: Floats) -> Floats:
        nudged = misses(np.vstack([logs, logs + _STEP * np.eye(len(logs))]))
        return np.vstack([(nudged[1:] - nudged[0]).T / _STEP, np.diag(1 / spread)])

    best = least_squares(residuals, prior, jacobian, (low, high), x_scale=spread, ftol=1e-6)
    return {name: float(f"{value:.4g}") for name, value in zip(names, np.exp(best.x), strict=True)}
