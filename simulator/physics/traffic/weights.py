"""The traffic of weights: who reads them, and from where."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from simulator.domain.devices import GROUP
from simulator.domain.ggml_types import Family
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.schedule import CacheBudget, Cut, Layout
from simulator.domain.tensor_table import TensorTable
from simulator.domain.tensors import Role
from simulator.physics.memory.expert_cache import cache_within
from simulator.physics.traffic.records import Batch, Fetches, Kernels, WeightWork
from simulator.units import Floats

_CACHED_BATCH = 32  # the most tokens that the expert cache serves
_PAGE_BYTES = 4096  # the least that a drive reads
_DeviceWeights: TypeAlias = tuple[WeightWork, Kernels, Fetches]


class WeightTraffic(NamedTuple):
    in_turn: list[_DeviceWeights]  # by device
    together: list[_DeviceWeights]
    drive_bytes: float
    # Read from RAM, which is from the drive where RAM is too small to hold them.
    ram_expert_bytes: float
    ram_dense_bytes: float
    shares_misses: bool


class _ByTensor(NamedTuple):
    """What a step asks of whichever device has the whole tensor."""

    read: Floats  # the share of it
    read_bytes: Floats
    unpacked: Floats
    products: Floats
    activation_bytes: Floats


class _Kinds(NamedTuple):
    """By tensor and kind, 1 where it is of that kind."""

    family: Floats
    kernel: Floats  # the fields of Kernels


@memoised
def weight_traffic(
    layout: Layout, batch: Batch, uploads_all_experts: bool, budget: CacheBudget | None
) -> WeightTraffic:
    model, table, devices = layout.model, layout.model.table, layout.devices
    asked, kinds = _by_tensor(model, batch), _kinds_of(model)
    stored, running = layout.stored.tensors, layout.running(layout.bulk(batch.tokens)).tensors

    # By tensor, the shares of it that are uploaded, and that leave RAM for any device.
    is_uploaded = (running != stored) & (running != devices.host) & ~layout.tensors_in_place
    uploaded = is_uploaded * (np.ceil(asked.read) if uploads_all_experts else asked.read)
    from_ram = asked.read * (stored == devices.host)
    left_to_cpu = None  # of the tensor's work
    if budget and model.n_experts and (cache := cache_within(layout, budget)):
        home = layout.home[table.layer]
        held = cache.residency[home]
        if batch.tokens <= _CACHED_BATCH:
            missed = 1 - model.hit_rate(held)
            left_to_cpu = cache.serves * missed * budget.cpu_share
            uploaded = np.where(cache.serves, asked.read * (missed - left_to_cpu), uploaded)
            from_ram = np.where(cache.serves, asked.read * missed, from_ram)
            running = np.where(cache.serves, home, running)
        else:
            uploaded = uploaded * (1 - held * cache.serves)

    if layout.reads_ram_directly:
        uploaded = np.zeros_like(uploaded)
    # Neighbouring experts go in one upload.
    runs = np.maximum(model.n_experts * uploaded * (1 - uploaded), 1)
    uploads = (uploaded > 0) * np.where(table.is_expert & (not uploads_all_experts), runs, 1)
    is_routed = table.is_expert * (batch.tokens > _CACHED_BATCH and not uploads_all_experts)
    in_place_bytes = asked.read_bytes * layout.tensors_in_place

    def summed(work: Floats, fetched: Floats, kernels: Floats) -> list[_DeviceWeights]:
        """Each argument is the devices' share of every tensor in that respect."""
        unpacked = work * asked.unpacked
        weights = {
            "read_bytes": (work @ (asked.read_bytes - in_place_bytes)).tolist(),
            "expert_weights": (unpacked @ table.is_expert).tolist(),
            "activation_bytes": (work @ asked.activation_bytes).tolist(),
            "unpacked": map(tuple, (unpacked @ kinds.family).tolist()),
            "products": map(tuple, ((work * asked.products) @ kinds.family).tolist()),
        }
        fetches = {
            "uploaded_bytes": (fetched @ (table.n_bytes * uploaded)).tolist(),
            "routed_bytes": (fetched @ (table.n_bytes * uploaded * is_routed)).tolist(),
            "uploads": (kernels @ uploads).tolist(),
            "in_place_bytes": (fetched @ in_place_bytes).tolist(),
        }
        counts = map(Kernels._make, (kernels @ kinds.kernel).tolist())
        return list(
            zip(_by_device(WeightWork, weights), counts, _by_device(Fetches, fetches), strict=True)
        )

    whole = work = layout.whole_shares(running)[: devices.drive]
    if left_to_cpu is not None:
        work = whole * (1 - left_to_cpu)
        work[devices.host] += left_to_cpu
    together = []
    if layout.cut:
        paced = _paced(layout.cut, table)[: devices.drive] * (running == GROUP)
        together = summed(paced, paced, np.ceil(paced))
    from_ram = from_ram * table.n_bytes
    return WeightTraffic(
        summed(work, whole, work),
        together,
        _drive_bytes(layout, asked, batch),
        ram_expert_bytes=float(from_ram @ table.is_expert),
        ram_dense_bytes=float(from_ram @ ~table.is_expert),
        shares_misses=left_to_cpu is not None and bool(left_to_cpu.any()),
    )


def _by_device(record: Any, columns: Mapping[str, Iterable[Any]]) -> Iterator[Any]:
    return map(record, *[columns[field] for field in record._fields])


@memoised
def _by_tensor(model: Model, batch: Batch) -> _ByTensor:
    table = model.table
    touched = model.touched_share(batch.tokens, batch.sequences)
    read = np.where(table.is_expert, touched, model.activation_ratio)
    uses = model.activation_ratio * np.where(table.role == Role.OUTPUT, batch.outputs, batch.tokens)
    uses, weights = uses * model.passes, table.params * table.is_matrix
    matrices = np.where(table.is_expert, model.n_experts, 1) * table.is_matrix
    return _ByTensor(
        read=read,
        read_bytes=table.n_bytes * read * model.passes,
        unpacked=weights * read * model.passes,
        products=weights * uses,
        activation_bytes=4 * (table.row + table.width) * matrices * uses,
    )


@memoised
def _kinds_of(model: Model) -> _Kinds:
    table = model.table
    kernels = {
        "matrices": table.is_matrix & ~table.is_expert,
        "expert_matrices": table.is_matrix & table.is_expert,
        "vectors": ~table.is_matrix & (table.role != Role.LOOKUP),
        "routers": table.named(r"ffn_gate_inp\.weight$"),
        "hyper_connections": table.named(r"_fn\.weight$|_inject"),
    }
    return _Kinds(
        family=np.eye(len(Family))[table.family],
        kernel=np.array([kernels[field] for field in Kernels._fields], dtype=float).T
        * model.passes[:, None],
    )


def _paced(cut: Cut, table: TensorTable) -> Floats:
    """Every block waits for its largest slice, so a device counts with its largest of each kind."""
    largest = np.zeros((len(table.stems), len(cut.tensors)))
    np.maximum.at(largest, table.stem, cut.tensors.T)
    paced: Floats = largest[table.stem].T
    return paced


def _drive_bytes(layout: Layout, asked: _ByTensor, batch: Batch) -> float:
    """Weights that stay on the drive are read on every step; look-up tables, a page a row."""
    table, metadata = layout.model.table, layout.model.metadata
    on_drive = layout.stored.tensors == layout.devices.drive
    if not on_drive.any():
        return 0.0
    ngrams = max(metadata.largest("ple.ngram_size") - 1, 1)
    rows = np.where(
        table.named("^per_layer_"), metadata.largest("ple.heads_per_ngram", 1) * ngrams, 1
    )
    looked_up = batch.tokens * rows * _PAGE_BYTES * (table.role == Role.LOOKUP)
    return float((asked.read_bytes + looked_up) @ on_drive)
