"""Student's t: the robust loss that every fit uses, and the chances that it gives."""

import math

import numpy as np

from simulator.units import Floats, Quantity

REACH = 1.533  # so many scales either way hold 80% of Student's t with four degrees of freedom


def student_cdf(scales: float) -> float:
    """With four degrees of freedom it has a closed form, which spares importing SciPy."""
    sine = scales / math.hypot(scales, 2)
    return max(0.5 + sine * (3 - sine**2) / 4, 0)


def student_loss(errors: Quantity, scale: Quantity, freedom: Quantity) -> Floats:
    """Return minus the log of Student's t density, under which far misses pull little."""
    return np.asarray((freedom + 1) / 2 * np.log1p((errors / scale) ** 2 / freedom))


def student_precision(squares: Floats, scale: Quantity, freedom: Quantity) -> Floats:
    """Return the weights of errors with these squares, for reweighted least squares."""
    return np.asarray((freedom + 1) / (freedom * scale**2 + squares))


def student_residual(errors: Quantity, scale: Quantity, freedom: float) -> Quantity:
    """Return residuals whose half sum of squares is that loss, for a least-squares solver."""
    return np.sign(errors) * np.sqrt(2 * student_loss(errors, scale, freedom))
