"""The tensors of a model as columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from simulator.domain.store import cached
from simulator.domain.tensors import Role, Tensor, split_name
from simulator.units import Floats, Ints, Mask

INPUT_LAYER = -1


@dataclass(frozen=True, eq=False)
class TensorTable:
    """The loaded tensors stand in the order of their use, with one array per property."""

    names: tuple[str, ...]
    stems: tuple[str, ...]  # the distinct names without 'blk.N.'
    stem: Ints  # each tensor's position among those
    layer: Ints  # the block; the block count for the output layer; INPUT_LAYER for inputs
    role: Ints
    types: tuple[str, ...]  # the distinct ones
    type: Ints  # each tensor's position among those
    n_bytes: Floats
    params: Floats
    row: Floats  # values going into the product
    width: Floats  # values coming out, for one expert if there are several
    is_matrix: Mask  # multiplied by, as opposed to norms, biases and look-ups
    is_expert: Mask

    def named(self, pattern: str) -> Mask:
        """Mark the tensors whose stem holds the pattern."""
        holds = np.array([re.search(pattern, stem) is not None for stem in self.stems])
        return holds[self.stem]


def tensor_table(tensors: Sequence[Tensor], n_blocks: int, n_running: int) -> TensorTable:
    names, shapes, types, sizes = zip(*tensors, strict=True)
    outline, positions = _outline(names, shapes, n_blocks, n_running)
    number_of = {name: number for number, name in enumerate(dict.fromkeys(types))}
    numbers = np.array([number_of[name] for name in types], dtype=np.int64)[positions]
    n_bytes = np.array(sizes, dtype=float)[positions]
    numbers.flags.writeable = n_bytes.flags.writeable = False
    return replace(outline, types=tuple(number_of), type=numbers, n_bytes=n_bytes)


@cached
def _outline(
    names: tuple[str, ...], shapes: tuple[tuple[int, ...], ...], n_blocks: int, n_running: int
) -> tuple[TensorTable, Ints]:
    """Make the table without types and sizes, which a model's quantisations share.

    Each row's position in the file comes with it.
    """
    tensors = [Tensor(name, shape, "", 0) for name, shape in zip(names, shapes, strict=True)]
    uses = np.array(_uses(tensors, n_blocks, n_running), dtype=np.int64).reshape(-1, 4)
    layer, role, _, positions = uses.T.copy()
    loaded = [tensors[position] for position in positions.tolist()]
    own_stems = [split_name(tensor.name)[1] for tensor in loaded]
    stems = tuple(dict.fromkeys(split_name(name)[1] for name in names))
    number_of = {stem: number for number, stem in enumerate(stems)}
    params = np.array([tensor.params for tensor in loaded], dtype=float)
    row = np.array([tensor.shape[0] for tensor in loaded], dtype=float)
    n_rows = np.array([(*tensor.shape, 1)[1] for tensor in loaded], dtype=float)
    is_weight = np.array([s.endswith(".weight") and "conv" not in s for s in own_stems], dtype=bool)
    table = TensorTable(
        names=tuple(tensor.name for tensor in loaded),
        stems=stems,
        stem=np.array([number_of[stem] for stem in own_stems], dtype=np.int64),
        layer=layer,
        role=role,
        types=(),
        type=np.zeros_like(role),
        n_bytes=np.zeros_like(params),
        params=params,
        row=row,
        width=np.where(role == Role.EXPERT, n_rows, params / row),
        is_matrix=is_weight & (n_rows > 1) & (role != Role.LOOKUP),
        is_expert=role == Role.EXPERT,
    )
    return table, positions


def _uses(tensors: list[Tensor], n_blocks: int, n_running: int) -> list[tuple[int, int, bool, int]]:
    """List each use in order: its layer, its role, whether it projects down, and its tensor."""
    is_tied = all(tensor.name != "output.weight" for tensor in tensors)
    uses: list[tuple[int, int, bool, int]] = []
    for position, tensor in enumerate(tensors):
        layer, role = tensor.block, tensor.role
        if layer is None:
            is_input = role == Role.LOOKUP and "rope_f" not in tensor.name
            layer = INPUT_LAYER if is_input else n_blocks
        elif layer >= n_running:
            continue
        uses.append((layer, role, "down" in tensor.name, position))
        if is_tied and tensor.name == "token_embd.weight":
            uses.append((n_blocks, Role.OUTPUT, False, position))
    return sorted(uses)
