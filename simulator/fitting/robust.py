"""The robust loss that every fit uses."""

import numpy as np

from simulator.units import Quantity


def student_residual(errors: Quantity, scale: Quantity, freedom: float) -> Quantity:
    """Residuals whose half sum of squares is Student's t loss, so that far misses pull little."""
    return np.sign(errors) * np.sqrt((freedom + 1) * np.log1p((errors / scale) ** 2 / freedom))
