"""How the formulas look up their fitted constants."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from simulator.domain.arrays import only_if
from simulator.units import Choice, Quantity

# By name. The `engine_*` ones are factors for the engine in use, which the caller has chosen.
Constants: TypeAlias = Mapping[str, Quantity]


def named(prefix: str, options: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{prefix}_{option}" for option in options)


def chosen(constants: Constants, names: tuple[str, ...], index: Choice) -> Quantity:
    """The constant whose name is at `index`, or 1 where there is none."""
    if not isinstance(index, np.ndarray):
        return constants.get(names[index], 1.0)
    value: Quantity = 1.0
    for position, name in enumerate(names):
        if name in constants:
            value = value * only_if(index == position, constants[name])
    return value
