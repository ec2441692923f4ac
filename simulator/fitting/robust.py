"""The robust loss that every fit uses."""

import numpy as np

from simulator.units import Floats, Quantity


def student_residual(errors: Quantity, scale: Quantity, freedom: float) -> Quantity:
    """Residuals whose half sum of squares is Student's t loss, so that far misses pull little."""
    return np.sign(errors) * np.sqrt((freedom + 1) * np.log1p((errors / scale) ** 2 / freedom))


def student_weight(errors: Floats, scale: Quantity, freedom: float) -> Floats:
    """What least squares must weigh each error by, to take a step down that loss."""
    weight: Floats = (freedom + 1) / (freedom * scale**2 + errors**2)
    return weight
