"""The widths of a block's larger activations, and the tensors whose places shape its graph."""

import re
from typing import NamedTuple

import numpy as np

from simulator.domain.caches import Cache
from simulator.domain.model import Model
from simulator.domain.store import cached
from simulator.units import Ints

# Each stands for the tensors that run with it. Of several that match, the largest is taken.
_PARTS = {
    "mixer_in": r"(attn_(q|q_b|qkv)|ssm_in|shortconv\.in_proj|time_mix_key)\.weight",
    "mixer_out": r"(attn_output(_b)?|ssm_out|shortconv\.out_proj|time_mix_output)\.weight",
    "router": r"ffn_gate_inp\.weight",
    "gate": r"ffn_gate_exps\.weight",
    "up": r"ffn_(gate_)?up_exps\.weight",
    "down": r"ffn_down_exps\.weight",
    "after_down": r"ffn_down_exps\.bias",
    "dense_gate": r"ffn_gate(_shexp)?\.weight",
    "dense_up": r"ffn_up(_shexp)?\.weight",
    "dense_down": r"ffn_down(_shexp)?\.weight",
}
PARTS = {part: column for column, part in enumerate(_PARTS)}
_ANY_PART = re.compile("|".join(f"(?P<{part}>{pattern})" for part, pattern in _PARTS.items()))


class BlockShape(NamedTuple):
    """Widths are values for each token. A part that the block lacks is 0 wide."""

    caches: tuple[Cache, ...]
    widths: tuple[int, ...]  # of what each of PARTS puts out; of one expert, for those
    expert_inner: int
    mixer_inner: int  # what goes into the mixer's last product


class BlockShapes(NamedTuple):
    shapes: tuple[BlockShape, ...]  # the distinct ones
    shape: Ints  # by block
    rows: Ints  # by block and part, in the model's table; -1 where there is none


@cached
def block_shapes(model: Model) -> BlockShapes:
    table, rows = model.table, _rows(model)
    caches: list[list[Cache]] = [[] for _ in rows]
    for cache, blocks in model.caches.items():
        for block in set(blocks):
            caches[block].append(cache)
    outputs = np.where(rows >= 0, table.width[rows], 0).astype(int).tolist()
    inputs = np.where(rows >= 0, table.row[rows], 0).astype(int).tolist()

    numbers: dict[BlockShape, int] = {}
    by_block = []
    for own, widths, inner in zip(caches, outputs, inputs, strict=True):
        shape = BlockShape(
            tuple(own), tuple(widths), inner[PARTS["down"]], inner[PARTS["mixer_out"]]
        )
        by_block.append(numbers.setdefault(shape, len(numbers)))
    return BlockShapes(tuple(numbers), np.array(by_block), rows)


def _rows(model: Model) -> Ints:
    table, n_blocks = model.table, model.n_running_blocks
    matches = map(_ANY_PART.fullmatch, table.stems)
    part = np.array([PARTS[str(match.lastgroup)] if match else -1 for match in matches])[table.stem]
    own = np.flatnonzero((part >= 0) & (table.layer >= 0) & (table.layer < n_blocks))
    own = own[np.argsort(table.params[own], kind="stable")]  # so that the largest is written last
    rows = np.full((n_blocks, len(PARTS)), -1)
    rows[table.layer[own], part[own]] = own
    return rows
