"""Read the experts that each token chose, from NumPy's files or llama-moe-trace's."""

import re
import zlib
from io import SEEK_END
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
from numpy.typing import NDArray

from simulator.domain.model import Model
from simulator.domain.model_notes import (
    HighExpertsUnused,
    OtherNumberTraced,
    ReplayedTrace,
    ShortTrace,
)
from simulator.domain.notes import Note
from simulator.domain.routing.trace import Trace
from simulator.domain.sandbox import current_sandbox
from simulator.errors import InputError
from simulator.readers.model.routing import routing_of
from simulator.readers.routing.blocks import described, layers_by_block, no_such_expert
from simulator.units import GIB, MIB, Ints

MAX_BYTES, _MOST_VISITORS_BYTES = 2 * GIB, 64 * MIB
SHORT_TOKENS = 1000
MOE_TRACE_ROW = re.compile(r"\s*-?\d+(,\d+){3,}\n")
_LAYOUT = "an array `experts` of whole numbers, shaped [tokens, blocks with experts, experts used]"


def from_arrays(model: Model, path: Path, file: BinaryIO) -> tuple[Trace, list[Note]]:
    arrays = _arrays(path, file)
    sequence = arrays.pop("sequence", None)
    if "experts" not in arrays and len(arrays) != 1:
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}; a trace has {_LAYOUT}")
    experts = arrays["experts"] if "experts" in arrays else arrays.popitem()[1]
    if experts.ndim != 3 or experts.dtype.kind not in "iu":
        raise InputError(
            f"{path} holds {experts.dtype} shaped {list(experts.shape)}; a trace has {_LAYOUT}"
        )
    if sequence is None:
        sequence = np.zeros(len(experts))
    if sequence.shape != (len(experts),):
        raise InputError(f"{path}: `sequence` must give one prompt's number for each token")
    starts = np.flatnonzero(np.r_[True, sequence[1:] != sequence[:-1]])
    return _matched(model, path, _of_moe_blocks(model, path, experts), starts)


def _arrays(path: Path, file: BinaryIO) -> dict[str, NDArray[Any]]:
    most_bytes = _MOST_VISITORS_BYTES if current_sandbox() else MAX_BYTES
    try:
        n_bytes = file.seek(0, SEEK_END)
        if is_zipfile(file):
            with ZipFile(file) as archive:
                n_bytes = sum(member.file_size for member in archive.infolist())
        if n_bytes <= most_bytes:
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            arrays = {"experts": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not {_LAYOUT}: {error}") from None
    if n_bytes > most_bytes:
        limit = f"{most_bytes // GIB} GiB" if most_bytes >= GIB else f"{most_bytes // MIB} MiB"
        raise InputError(f"{path} holds over the limit of {limit}; save fewer tokens, as int16")
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} is not NumPy's archive; save a spreadsheet as CSV first")
    return arrays


def _of_moe_blocks(model: Model, path: Path, experts: NDArray[Any]) -> NDArray[Any]:
    """A recorder may keep a row for the MTP head, or an unfilled one for each dense block."""
    n_layers, n_moe = experts.shape[1], len(model.moe_blocks)
    if n_layers == n_moe:
        return experts
    if n_layers in (model.n_running_blocks, model.n_blocks):
        dense = sorted(set(range(model.n_running_blocks)) - set(model.moe_blocks))
        if not (experts[:, dense] > 0).any():
            return experts[:, list(model.moe_blocks)]
    if n_layers == n_moe + model.n_blocks - model.n_running_blocks:
        return experts[:, :n_moe]
    raise InputError(
        f"{path} has {n_layers} layers, but {described(model)}. Is it from another model? "
        f"A trace has {_LAYOUT}"
    )


def from_moe_trace(model: Model, path: Path, text: str) -> tuple[Trace, list[Note]]:
    """A row is `position,layer,expert,expert...`. A prompt's tokens have negative positions."""
    try:
        rows = np.loadtxt(text.splitlines(), dtype=np.int32, delimiter=",", ndmin=2)
    except ValueError as error:
        problem = str(error).partition(";")[0]
        raise InputError(f"{path} is not all rows of position,layer,experts: {problem}") from None
    rows = rows[rows[:, 0] >= 0]
    if not len(rows):
        raise InputError(f"{path} has only a prompt's tokens; let the model write some too")
    layers = layers_by_block(model, set(rows[:, 1].tolist()), path)
    by_block = [rows[rows[:, 1] == layer] for layer in layers]
    positions = by_block[0][:, 0]
    for layer, own in zip(layers, by_block, strict=True):
        if not np.array_equal(own[:, 0], positions):
            raise InputError(
                f"{path}: layer {layer} has {len(own):,} tokens and layer {layers[0]} has "
                f"{len(positions):,}, or other ones; every token needs a row for every layer"
            )
    starts = np.flatnonzero(np.r_[True, np.diff(positions) != 1])
    return _matched(model, path, np.stack([own[:, 2:] for own in by_block], axis=1), starts)


def _matched(
    model: Model, path: Path, experts: NDArray[Any], starts: Ints
) -> tuple[Trace, list[Note]]:
    n_tokens, _, used = experts.shape
    if n_tokens < 2:
        raise InputError(f"{path} needs at least 2 tokens: half to learn from, and half to score")
    if not 1 <= used <= model.experts_used:
        raise InputError(
            f"{path} has {used} experts a token, but {model.name} uses {model.experts_used}"
        )
    lowest, highest = int(experts.min()), int(experts.max())
    if lowest < 0 or highest >= model.n_experts:
        raise no_such_expert(model, lowest if lowest < 0 else highest, path)
    # The smallest type, with each block's tokens together, is the quickest to replay.
    blocks = experts.swapaxes(0, 1).astype(np.min_scalar_type(highest), order="C")
    for block, chosen in zip(model.moe_blocks, blocks, strict=True):
        repeats = np.argwhere(np.diff(np.sort(chosen.astype(np.int32))) == 0)
        if len(repeats):
            raise InputError(
                f"{path}: token {repeats[0, 0]} names an expert twice in block {block}, which no "
                "router does; leave out rows that are padding or were not recorded"
            )
    doubts: list[Note] = []
    if n_tokens < SHORT_TOKENS:
        doubts.append(ShortTrace(n_tokens))
    if used < model.experts_used:
        doubts.append(OtherNumberTraced(used, model.experts_used))
    if highest < 0.75 * model.n_experts:
        doubts.append(HighExpertsUnused(highest, model.n_experts))
    shipped = routing_of(model.architecture, model.metadata, model.tensors)
    origin = ReplayedTrace(path.name, n_tokens)
    return Trace(blocks.swapaxes(0, 1), model.n_experts, starts, origin, shipped), doubts
