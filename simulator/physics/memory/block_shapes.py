"""The widths of a block's larger activations, and the tensors whose places shape its graph."""

import re
from typing import NamedTuple

import numpy as np

from simulator.domain.caches import Cache
from simulator.domain.memo import memoised
from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.domain.tensor_table import TensorTable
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
PARTS = tuple(_PARTS)


class BlockShape(NamedTuple):
    """Values for each token. A part that the block lacks is 0 wide."""

    caches: tuple[Cache, ...]
    widths: tuple[int, ...]  # of what each of PARTS puts out; of one expert, for those
    expert_inner: int
    mixer_inner: int  # what goes into the mixer's last product


class BlockShapes(NamedTuple):
    shapes: tuple[BlockShape, ...]  # the distinct ones
    shape: Ints  # by block
    rows: Ints  # by block and part, in the model's table; -1 where there is none


def block_shapes(model: Model) -> BlockShapes:
    return _block_shapes(model.metadata, _Same(model))


class _Same(NamedTuple):
    """A model, compared by what its quantisations have in common."""

    model: Model

    def __hash__(self) -> int:
        return id(self.model.table.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.model.table.names is self.model.table.names


@memoised
def _block_shapes(metadata: Metadata, same: _Same) -> BlockShapes:
    model, table = same.model, same.model.table
    rows = _rows(table, model.n_running_blocks)
    caches: list[list[Cache]] = [[] for _ in rows]
    for cache, blocks in model.caches.items():
        for block in set(blocks):
            caches[block].append(cache)
    widths = np.append(table.width, 0).astype(int)[rows].tolist()
    inner = np.append(table.row, 0).astype(int)[rows][
        :, [PARTS.index("down"), PARTS.index("mixer_out")]
    ]
    by_block = [
        BlockShape(tuple(own), tuple(wide), *deep)
        for own, wide, deep in zip(caches, widths, inner.tolist(), strict=True)
    ]
    shapes = tuple(dict.fromkeys(by_block))
    return BlockShapes(shapes, np.array([shapes.index(shape) for shape in by_block]), rows)


def _rows(table: TensorTable, n_blocks: int) -> Ints:
    part_of = [
        next((n for n, pattern in enumerate(_PARTS.values()) if re.fullmatch(pattern, stem)), -1)
        for stem in table.stems
    ]
    part = np.array(part_of)[table.stem]
    own = np.flatnonzero((part >= 0) & (table.layer >= 0) & (table.layer < n_blocks))
    own = own[np.argsort(table.params[own], kind="stable")]
    rows = np.full((n_blocks, len(PARTS)), -1)
    rows[table.layer[own], part[own]] = own
    return rows
