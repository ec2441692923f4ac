"""Units, and the numeric types that the stages pass to each other."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

MIB = 2**20
GIB = 2**30
GB = 1e9
TERA = 1e12
MICROSECOND = 1e-6
F16_BYTES, F32_BYTES = 2, 4

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
# A number, or an array of them that broadcasts against its neighbours.
Quantity: TypeAlias = float | Floats
Condition: TypeAlias = bool | Mask
Choice: TypeAlias = int | Ints  # a position in a list of names


def pad(cells: float) -> int:
    """Round up to a multiple of 256, as llama.cpp does with cache cells."""
    return int(-(-cells // 256) * 256)


def duration(seconds: float) -> str:
    """Write a time as people say it, with a decimal only below ten units."""
    if seconds < 100:
        amount, unit = seconds, "s"
    elif seconds < 6000:
        amount, unit = seconds / 60, "min"
    else:
        amount, unit = seconds / 3600, "h"
    return f"{amount:.1f} {unit}" if amount < 10 else f"{amount:,.0f} {unit}"
