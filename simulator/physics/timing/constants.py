"""How the formulas look up their fitted constants."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from simulator.domain.arrays import either
from simulator.units import Choice, Quantity

# By name. The `engine_*` ones are factors for the engine in use, which the caller has chosen.
Constants: TypeAlias = Mapping[str, Quantity]


def chosen(constants: Constants, prefix: str, options: tuple[str, ...], index: Choice) -> Quantity:
    """Look up the constant PREFIX_OPTION for the option at `index`. It is 1 if there is none."""
    if not isinstance(index, np.ndarray):
        return constants.get(f"{prefix}_{options[index]}", 1.0)
    value: Quantity = 1.0
    for position, option in enumerate(options):
        value = either(index == position, constants.get(f"{prefix}_{option}", 1.0), value)
    return value
