"""Units, and the numeric types that the stages pass to each other."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

MIB = 2**20
GIB = 2**30
GB = 1e9
TERA = 1e12
MICROSECOND = 1e-6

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
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    amount, unit = (seconds / 60, "min") if seconds < 6000 else (seconds / 3600, "h")
    return f"{amount:,.{int(amount < 10)}f} {unit}"
