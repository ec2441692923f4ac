"""What each tensor is for, and the tensors of a model as columns."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from simulator.inputs.model import ggml_types
from simulator.units import Floats, Ints, Mask

EXPERT_PATTERN = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
DENSE_FFN_PATTERN = r"\.ffn_(up|down|gate)\."
INPUT_SLOT = -1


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
    slot: Ints  # the block; the block count for the output layer; INPUT_SLOT for inputs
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
        cls, tensors: Sequence[Tensor], slots: Sequence[int], roles: Sequence[Role]
    ) -> "TensorTable":
        order = sorted(
            range(len(tensors)), key=lambda i: (slots[i], roles[i], "down" in tensors[i].name)
        )
        rows = [tensors[i] for i in order]
        role = np.array([roles[i] for i in order], dtype=np.int64)
        params = np.array([tensor.params for tensor in rows], dtype=float)
        row = np.array([tensor.shape[0] for tensor in rows], dtype=float)
        second = np.array([(*tensor.shape, 1)[1] for tensor in rows], dtype=float)
        is_weight = np.array([t.name.endswith(".weight") and "conv" not in t.name for t in rows])
        return cls(
            names=tuple(tensor.name for tensor in rows),
            slot=np.array([slots[i] for i in order], dtype=np.int64),
            role=role,
            family=np.array([ggml_types.family(tensor.type) for tensor in rows], dtype=np.int64),
            n_bytes=np.array([tensor.n_bytes for tensor in rows], dtype=float),
            params=params,
            row=row,
            width=np.where(role == Role.EXPERT, second, params / row),
            is_matrix=is_weight & (second > 1) & (role != Role.LOOKUP),
            is_expert=role == Role.EXPERT,
        )
