"""Read how often each expert was chosen, from llama.cpp's imatrix or from a table."""

import re
from collections import Counter, defaultdict
from io import SEEK_END
from pathlib import Path
from typing import BinaryIO

import numpy as np

from simulator.domain import quantities
from simulator.domain.model import Model
from simulator.domain.model_notes import CountedRouting, FittedRouting, SomeBlocksCounted
from simulator.domain.notes import Note
from simulator.domain.routing.counts import Counts, routing_of_counts
from simulator.errors import InputError
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.routing import routing_of
from simulator.readers.routing.blocks import layers_by_block, no_such_expert
from simulator.readers.tables import Row, Table, read_tables
from simulator.units import F32_BYTES, Floats

MAX_ROWS = 500_000
_COUNTS = re.compile(r"blk\.(\d{1,4})\.ffn_down_exps\.weight\.counts")
_HEADINGS = {
    "layer": ("layer", "block", "layer_id", "layer_idx"),
    "expert": ("expert", "expert_id", "expert_idx"),
    "count": ("count", "counts"),
}


def from_imatrix(model: Model, path: Path, file: BinaryIO) -> tuple[Counts, list[Note]]:
    by_layer = {}
    n_bytes = file.seek(0, SEEK_END)
    file.seek(0)
    header = read_header(lambda _, length: file.read(length), str(path))
    for tensor in header.tensors:
        if not (named := _COUNTS.fullmatch(tensor.name)):
            continue
        if tensor.shape[-1] == 1:
            raise InputError(
                f"{path} has one count for all of a block's experts, as a file converted "
                "from the old .dat format does. Run llama-imatrix again on the text"
            )
        if tensor.shape[-1] != model.n_experts:
            raise _other_number(model, tensor.shape[-1], path)
        file.seek(min(header.data_start + tensor.offset, n_bytes))
        raw = file.read(F32_BYTES * model.n_experts)
        if len(raw) < F32_BYTES * model.n_experts:
            raise InputError(f"{path} is cut short: it ends before {tensor.name}")
        by_layer[int(named[1])] = np.frombuffer(raw, "<f4").astype(float)
    if not by_layer:
        raise InputError(
            f"{path} is a GGUF file without experts' counts; "
            "give the file that llama-imatrix writes for a model with experts"
        )
    return _matched(model, path, by_layer)


def from_table(model: Model, path: Path, text: str) -> tuple[Counts, list[Note]]:
    """Rows that repeat are added up, and an expert without a row was never chosen."""
    tables = read_tables(text, str(path), lambda keys: all(_columns(keys)), max_rows=MAX_ROWS)
    listed: dict[int, Counter[int]] = defaultdict(Counter)
    for table in tables:
        columns = _columns(table.columns)
        for row in table.rows:
            layer, expert, count = (_cell(table, row, column) for column in columns)
            where = f"{path}, line {row.line}"
            if layer % 1 or expert % 1:
                raise InputError(f"{where}: a layer and an expert are whole numbers")
            if expert >= model.n_experts:
                raise no_such_expert(model, int(expert), where)
            listed[int(layer)].update({int(expert): count})
    if not listed:
        raise InputError(f"{path} has no rows under the headings layer, expert and count")
    n_listed = 1 + max(max(counts) for counts in listed.values())
    if n_listed < model.n_experts and all(len(counts) == n_listed for counts in listed.values()):
        raise _other_number(model, n_listed, path, " If not, list the others with a count of 0")
    by_layer = {
        layer: np.array([counts[expert] for expert in range(model.n_experts)], dtype=float)
        for layer, counts in listed.items()
    }
    return _matched(model, path, by_layer)


def _columns(keys: list[str]) -> list[str]:
    return [next((key for key in keys if key in names), "") for names in _HEADINGS.values()]


def _cell(table: Table, row: Row, column: str) -> float:
    where = f"{table.origin}, line {row.line}"
    if column not in row.cells:
        raise InputError(f"{where} has no {column}")
    digits = quantities.whole_digits(row.cells[column])
    value = float(digits) if digits.isdecimal() else table.number(row, column)
    if value < 0:
        raise InputError(f"{where}: the {column} is {value:g}, and cannot be negative")
    return value


def _other_number(model: Model, n_experts: int, path: Path, advice: str = "") -> InputError:
    return InputError(
        f"{path} has {n_experts} experts a block, but {model.name} has {model.n_experts}. "
        f"Is it from another model?{advice}"
    )


def _matched(model: Model, path: Path, by_layer: dict[int, Floats]) -> tuple[Counts, list[Note]]:
    if len(by_layer) >= model.n_running_blocks:  # Some tools list dense blocks too, with zeros.
        dense = set(range(model.n_running_blocks)) - set(model.moe_blocks)
        by_layer = {n: counts for n, counts in by_layer.items() if n not in dense or counts.any()}
    layers = layers_by_block(model, set(by_layer), path)
    counts = np.array([by_layer.get(layer, np.zeros(model.n_experts)) for layer in layers])
    if not (counts.any() and (counts >= 0).all() and counts.max() < 1e18):
        raise InputError(f"{path} has counts that are all 0, or that no text could give")
    n_counted = int(counts.any(axis=1).sum())
    shipped = routing_of(model.architecture, model.metadata, model.tensors)
    origin = CountedRouting(path.name, isinstance(shipped.note, FittedRouting))
    routing = routing_of_counts(counts, model.choice, shipped, origin)
    return routing, [SomeBlocksCounted(n_counted, len(layers))] if n_counted < len(layers) else []
