"""What each tensor is for, and the tensors of a model as columns."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from simulator.domain import ggml_types
from simulator.units import Floats, Ints, Mask

EXPERT_PATTERN = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
DENSE_FFN_PATTERN = r"\.ffn_(up|down|gate)\."
INPUT_LAYER = -1
Value = TypeVar("Value")


class Role(IntEnum):
    """In the order in which a block uses them."""

    LOOKUP = 0
    MIXER = 1  # attention or a recurrent layer
    ROUTER = 2
    EXPERT = 3
    SHARED_EXPERT = 4
    DENSE_FFN = 5
    OUTPUT = 6


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # ggml order: the row length first
    type: str
    n_bytes: float

    @property
    def params(self) -> int:
        return math.prod(self.shape)

    @property
    def block(self) -> int | None:
        return split_name(self.name)[0]

    @property
    def role(self) -> Role:
        block, stem = split_name(self.name)
        return _role(stem, block is not None)

    def as_type(self, type_name: str) -> "Tensor":
        return Tensor(
            self.name, self.shape, type_name, self.params * ggml_types.bits(type_name) / 8
        )


@cache
def split_name(name: str) -> tuple[int | None, str]:
    """'blk.3.attn_q.weight' gives (3, 'attn_q.weight')."""
    match = re.match(r"blk\.([0-9]{1,9})\.(.*)", name)
    return (int(match[1]), match[2]) if match else (None, name)


@cache
def _role(stem: str, in_block: bool) -> Role:
    if re.search(r"token_embd\.|position_embd|tid2eid|embed_tokens|rope_f", stem):
        return Role.LOOKUP
    if not in_block:
        return Role.OUTPUT
    if re.search(EXPERT_PATTERN, "." + stem):
        return Role.EXPERT
    if "_shexp" in stem:
        return Role.SHARED_EXPERT
    if re.search(DENSE_FFN_PATTERN, "." + stem):
        return Role.DENSE_FFN
    return Role.ROUTER if stem.startswith(("ffn_", "exp_probs")) else Role.MIXER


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

    @classmethod
    def of(
        cls, tensors: Sequence[Tensor], layers: Sequence[int], roles: Sequence[Role]
    ) -> "TensorTable":
        names, shapes, types, sizes = zip(*tensors, strict=True)
        stem, stems = _numbered([split_name(name)[1] for name in names])
        kind, kinds = _numbered(types)
        form, forms = _numbered(shapes)
        layer, role = np.array(layers, dtype=np.int64), np.array(roles, dtype=np.int64)
        order = np.lexsort((np.array(["down" in one for one in stems])[stem], role, layer))
        stem, role = stem[order], role[order]
        dimensions = [(math.prod(shape), shape[0], (*shape, 1)[1]) for shape in forms]
        params, row, second = np.array(dimensions, dtype=float).T[:, form[order]]
        is_weight = np.array([one.endswith(".weight") and "conv" not in one for one in stems])
        return cls(
            names=tuple([names[index] for index in order.tolist()]),
            stems=stems,
            stem=stem,
            layer=layer[order],
            role=role,
            family=np.array([ggml_types.family(one) for one in kinds], dtype=np.int64)[kind[order]],
            n_bytes=np.array(sizes, dtype=float)[order],
            params=params,
            row=row,
            width=np.where(role == Role.EXPERT, second, params / row),
            is_matrix=is_weight[stem] & (second > 1) & (role != Role.LOOKUP),
            is_expert=role == Role.EXPERT,
        )

    def named(self, pattern: str) -> Mask:
        """The tensors whose stem holds the pattern."""
        search = re.compile(pattern).search
        found: Mask = np.array([search(stem) is not None for stem in self.stems])[self.stem]
        return found


def _numbered(values: Sequence[Value]) -> tuple[Ints, tuple[Value, ...]]:
    """Each value's position among the distinct ones, and those. Blocks repeat a few."""
    positions = {value: position for position, value in enumerate(dict.fromkeys(values))}
    return np.array([positions[value] for value in values], dtype=np.int64), tuple(positions)
