"""The tensors of a model as columns."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from simulator.domain import ggml_types
from simulator.domain.tensors import Role, block_and_role, split_name
from simulator.units import Floats, Ints, Mask

INPUT_LAYER = -1
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class TensorTable:
    """The loaded tensors in the order of their use, one array per property."""

    names: tuple[str, ...]
    stems: tuple[str, ...]  # the distinct names without 'blk.N.'
    stem: Ints  # each tensor's position among those
    layer: Ints  # the block; the block count for the output layer; INPUT_LAYER for inputs
    role: Ints
    family: Ints
    n_bytes: Floats
    params: Floats
    row: Floats  # values going into the product
    width: Floats  # values coming out, for one expert if there are several
    is_matrix: Mask  # multiplied by, as opposed to norms, biases and look-ups
    is_expert: Mask

    def named(self, pattern: str) -> Mask:
        """The tensors whose stem holds the pattern."""
        return _holding(self.stems, pattern)[self.stem]


@lru_cache(maxsize=1024)
def _holding(stems: tuple[str, ...], pattern: str) -> Mask:
    return np.array([re.search(pattern, stem) is not None for stem in stems])


class Outline(NamedTuple):
    """A table without types and sizes, which all quantisations of a model share."""

    table: TensorTable
    source: Ints  # each row's position in the file

    def filled(self, types: Sequence[str], sizes: Sequence[float]) -> TensorTable:
        """From the file's types and sizes."""
        family = np.array(list(map(ggml_types.family, types)), dtype=np.int64)
        n_bytes = np.array(sizes, dtype=float)
        return replace(self.table, family=family[self.source], n_bytes=n_bytes[self.source])


@lru_cache(maxsize=64)
def outline_of(
    names: tuple[str, ...], shapes: tuple[tuple[int, ...], ...], n_blocks: int, n_running: int
) -> Outline | None:
    """None if nothing is loaded."""
    rows: list[tuple[int, int, int]] = []
    for position, name in enumerate(names):
        block, own = block_and_role(name)
        if block is None:
            is_input = own == Role.LOOKUP and "rope_f" not in name
            rows.append((position, INPUT_LAYER if is_input else n_blocks, own))
            if name == "token_embd.weight" and "output.weight" not in names:
                rows.append((position, n_blocks, Role.OUTPUT))
        elif block < n_running:
            rows.append((position, block, own))
    if not rows:
        return None
    stem, stems = _numbered([split_name(name)[1] for name in names])
    form, forms = _numbered(shapes)
    source, layer, role = columns = np.array(rows, dtype=np.int64).T
    is_down = np.array(["down" in one for one in stems])[stem[source]]
    source, layer, role = np.ascontiguousarray(columns[:, np.lexsort((is_down, role, layer))])
    dimensions = [(math.prod(shape), shape[0], (*shape, 1)[1]) for shape in forms]
    params, row, second = np.array(dimensions, dtype=float).T[:, form[source]]
    is_weight = np.array([one.endswith(".weight") and "conv" not in one for one in stems])
    table = TensorTable(
        names=tuple([names[position] for position in source.tolist()]),
        stems=stems,
        stem=stem[source],
        layer=layer,
        role=role,
        family=np.zeros_like(role),
        n_bytes=np.zeros_like(params),
        params=params,
        row=row,
        width=np.where(role == Role.EXPERT, second, params / row),
        is_matrix=is_weight[stem[source]] & (second > 1) & (role != Role.LOOKUP),
        is_expert=role == Role.EXPERT,
    )
    return Outline(table, source)


def _numbered(values: Sequence[Value]) -> tuple[Ints, tuple[Value, ...]]:
    """Each value's position among the distinct ones, and those. Blocks repeat a few."""
    positions = {value: position for position, value in enumerate(dict.fromkeys(values))}
    return np.array([positions[value] for value in values], dtype=np.int64), tuple(positions)
