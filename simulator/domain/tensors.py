"""A tensor, and what it is for."""

import math
import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from simulator.domain import ggml_types

EXPERT_PATTERN = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
DENSE_FFN_PATTERN = r"\.ffn_(up|down|gate)\."
MAX_NAME_LENGTH = 128  # readers refuse more, which bounds the caches below to a few MiB
_NAMES_KEPT = 2**15


class Role(IntEnum):
    """Roles are listed in the order in which a block uses them."""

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
        return _role(self.name)

    def as_type(self, type_name: str) -> "Tensor":
        return Tensor(
            self.name, self.shape, type_name, self.params * ggml_types.bits(type_name) / 8
        )


@lru_cache(maxsize=_NAMES_KEPT)
def split_name(name: str) -> tuple[int | None, str]:
    """'blk.3.attn_q.weight' gives (3, 'attn_q.weight')."""
    match = re.match(r"blk\.([0-9]{1,9})\.(.*)", name)
    return (int(match[1]), match[2]) if match else (None, name)


@lru_cache(maxsize=_NAMES_KEPT)
def _role(name: str) -> Role:
    block, stem = split_name(name)
    if re.search(r"token_embd\.|position_embd|tid2eid|embed_tokens|rope_f", stem):
        return Role.LOOKUP
    if block is None:
        return Role.OUTPUT
    if re.search(EXPERT_PATTERN, "." + stem):
        return Role.EXPERT
    if "_shexp" in stem:
        return Role.SHARED_EXPERT
    if re.search(DENSE_FFN_PATTERN, "." + stem):
        return Role.DENSE_FFN
    return Role.ROUTER if stem.startswith(("ffn_", "exp_probs")) else Role.MIXER
