"""Arithmetic on quantities. NumPy is slow on single numbers, so those go without it."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from simulator.units import Condition, Quantity

Record = TypeVar("Record")


def either(condition: Condition, if_true: Quantity, if_false: Quantity) -> Quantity:
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def only_if(condition: Condition, factor: Quantity) -> Quantity:
    """Give the factor where the condition holds, and 1 elsewhere."""
    return either(condition, factor, 1.0)


def smaller(one: Quantity, other: Quantity) -> Quantity:
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.asarray(np.minimum(one, other))
    return one if one <= other else other


def larger(one: Quantity, other: Quantity) -> Quantity:
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.asarray(np.maximum(one, other))
    return one if one >= other else other


def stacked(records: Sequence[Record], dimensions: int = 0) -> Record:
    """Join nested tuples of one shape into one, whose leaves gain a first axis of records.

    Leaves may be arrays of so many `dimensions`. A leaf on which all records agree stays as it is.
    """
    first: Any = records[0]
    if all(record is first for record in records):
        return records[0]
    combined: Any
    if isinstance(first, tuple):
        fields = [stacked(column, dimensions) for column in zip(*records, strict=True)]
        combined = type(first)(*fields) if hasattr(first, "_fields") else tuple(fields)
    elif np.ndarray in set(map(type, records)):
        leaves: Any = records
        combined = np.stack(np.broadcast_arrays(np.zeros((1,) * dimensions), *leaves)[1:])
    elif records.count(first) == len(records):
        combined = first
    else:
        combined = np.array(records).reshape(-1, *[1] * dimensions)
    return combined  # type: ignore[no-any-return]
