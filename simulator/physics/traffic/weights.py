"""The traffic of weights: who reads them, and from where."""

from typing import NamedTuple, TypeAlias

import numpy as np

from simulator.domain.devices import GROUP, DeviceKind
from simulator.domain.ggml_types import Family
from simulator.domain.model import Model
from simulator.domain.schedule import CacheBudget, Layout
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.physics.memory.expert_cache import expert_cache_of
from simulator.physics.traffic.records import Batch, Fetches, Kernels, WeightWork
from simulator.units import F32_BYTES, Floats, Ints

_CACHED_BATCH = 32  # the most tokens that the expert cache serves
_PAGE_BYTES = 4096  # the least that a drive reads
_DeviceWeights: TypeAlias = tuple[WeightWork, Kernels, Fetches]


class WeightTraffic(NamedTuple):
    in_turn: list[_DeviceWeights]  # by device
    together: list[_DeviceWeights]
    # Read from RAM, which is from the drive where RAM is too small to hold them.
    ram_expert_bytes: float
    ram_dense_bytes: float
    shares_misses: bool


class _Demand(NamedTuple):
    """By tensor, what a batch asks of whichever device has the whole of it."""

    read: Floats  # the share of it
    read_bytes: Floats
    unpacked: Floats
    products: Floats
    activation_bytes: Floats


def weight_traffic(
    layout: Layout, running: Ints, batch: Batch, uploads_all: bool, budget: CacheBudget | None
) -> WeightTraffic:
    """Add up each device's shares of the tensors, given the device that computes with each."""
    model, table, devices = layout.model, layout.model.table, layout.devices
    stored, in_place, demand = layout.stored.tensors, layout.tensors_in_place, _demand(model, batch)
    families, kernel_kinds = _kinds_of(model)

    # These are by tensor: the shares that are uploaded, that leave RAM, and that the CPU computes.
    is_uploaded = (running != stored) & (running != devices.host) & ~in_place
    uploaded = np.where(is_uploaded, np.ceil(demand.read) if uploads_all else demand.read, 0)
    from_ram = np.where(stored == devices.host, demand.read, 0)
    left_to_cpu = np.zeros(len(stored))
    cache = expert_cache_of(layout, budget)
    if cache and batch.tokens > _CACHED_BATCH:
        uploaded = uploaded * (1 - cache.residency)
    elif cache and budget:
        is_served, missed = cache.residency > 0, 1 - model.hit_rate(cache.residency)
        left_to_cpu = np.where(is_served, missed * budget.cpu_share, 0)
        uploaded = np.where(is_served, demand.read * (missed - left_to_cpu), uploaded)
        from_ram = np.where(is_served, demand.read * missed, from_ram)
        running = np.where(is_served, layout.home[table.layer], running)
    hits: Floats = np.zeros(len(stored))  # the share of the work that falls on the GPUs' copies
    if copies := layout.expert_copies:
        hits = np.where(layout.copied_experts, copies.hit_rate, 0.0)
        uploaded = uploaded * (1 - layout.copied_experts * copies.share)
        from_ram = from_ram * (1 - hits)
    if layout.reads_ram_directly:
        uploaded = np.zeros(len(stored))

    uploaded_bytes, uploads = table.n_bytes * uploaded, np.ceil(uploaded)
    routed_bytes = np.zeros(len(stored))
    if not uploads_all and uploads.any():  # Neighbouring experts go in one upload.
        runs = np.maximum(model.n_experts * uploaded * (1 - uploaded), 1)
        uploads = np.where(table.is_expert, uploads * runs, uploads)
        if batch.tokens > _CACHED_BATCH:
            routed_bytes = np.where(table.is_expert, uploaded_bytes, 0)
    in_place_bytes = np.where(in_place, demand.read_bytes, 0)
    own_bytes = demand.read_bytes - in_place_bytes
    if devices.tiers:  # The CPU reads a tier directly, and not from RAM.
        own_bytes[(running == devices.host) & devices.are(DeviceKind.TIER, stored)] = 0

    def summed(work: Floats, fetched: Floats, launched: Floats) -> list[_DeviceWeights]:
        """Each argument gives every device's share of every tensor, in that respect."""
        read_bytes = work @ own_bytes
        if copies:
            extra = own_bytes * layout.copied_experts * (copies.size_ratio - 1)
            read_bytes[devices.gpus] += work[devices.gpus] @ extra
        weights = map(
            WeightWork,
            read_bytes.tolist(),
            (work @ (demand.unpacked * table.is_expert)).tolist(),
            (work @ demand.activation_bytes).tolist(),
            map(tuple, (work * demand.unpacked @ families).tolist()),
            map(tuple, (work * demand.products @ families).tolist()),
        )
        kernels = map(Kernels._make, (launched @ kernel_kinds).tolist())
        fetches = map(
            Fetches,
            (fetched @ uploaded_bytes).tolist(),
            (launched @ uploads).tolist(),
            (fetched @ routed_bytes).tolist(),
            (fetched @ in_place_bytes).tolist(),
        )
        return list(zip(weights, kernels, fetches, strict=True))

    whole = work = launched = layout.whole_shares(running)
    on_group: Floats = (running == GROUP).astype(float)
    if cache:
        work = launched = whole * (1 - left_to_cpu)
        work[devices.host] += left_to_cpu
    elif copies:  # Both sides start their kernels, whichever experts are chosen.
        hits, home = hits * (running == devices.host), layout.home[table.layer]
        by_gpus = layout.whole_shares(home) * hits
        work, launched = whole * (1 - hits) + by_gpus, whole + np.ceil(by_gpus)
        on_group += hits * (home == GROUP)
    in_turn = summed(work, whole, launched)
    for device in devices.storage:
        is_here = stored == device
        if is_here.any():
            reads = WeightWork(float(is_here @ _storage_bytes(model, demand, batch)))
            in_turn[device] = reads, Kernels._make((is_here @ kernel_kinds).tolist()), Fetches()
    together = []
    if layout.cut:  # Every block waits for its largest slice, so that counts for each kind.
        largest = np.zeros((len(table.stems), devices.size))
        np.maximum.at(largest, table.stem, layout.cut.tensors.T)
        paced = largest[table.stem].T * on_group
        together = summed(paced, paced, np.ceil(paced))
    ram_bytes = from_ram * table.n_bytes
    return WeightTraffic(
        in_turn,
        together,
        ram_expert_bytes=float(ram_bytes @ table.is_expert),
        ram_dense_bytes=float(ram_bytes @ ~table.is_expert),
        shares_misses=bool(left_to_cpu.any()),
    )


def _demand(model: Model, batch: Batch) -> _Demand:
    """A batch reads each dense tensor once and the experts that it touches, in every pass.

    Products are weights x the tokens that use them; only sampled tokens use the output layer.
    """
    table, passes = model.table, model.passes
    touched = model.touched_share(batch.tokens, batch.sequences)
    read = np.where(table.is_expert, touched, model.activation_ratio)
    tokens = np.where(table.role == Role.OUTPUT, batch.outputs, batch.tokens)
    uses = model.activation_ratio * tokens * passes
    weights = np.where(table.is_matrix, table.params, 0)
    matrices = np.where(table.is_expert, model.n_experts, 1) * table.is_matrix
    return _Demand(
        read=read,
        read_bytes=table.n_bytes * read * passes,
        unpacked=weights * read * passes,
        products=weights * uses,
        activation_bytes=F32_BYTES * (table.row + table.width) * matrices * uses,
    )


@cached
def _kinds_of(model: Model) -> tuple[Floats, Floats]:
    """Tell by tensor which family it is of, and how many kernels of each kind it runs."""
    table = model.table
    kernels = {
        "matrices": table.is_matrix & ~table.is_expert,
        "expert_matrices": table.is_matrix & table.is_expert,
        "vectors": ~table.is_matrix & (table.role != Role.LOOKUP),
        "routers": table.named(r"ffn_gate_inp\.weight$"),
        "hyper_connections": table.named(r"_fn\.weight$|_inject"),
    }
    counts = np.array([kernels[field] for field in Kernels._fields]) * model.passes
    return np.eye(len(Family))[table.family], counts.T


def _storage_bytes(model: Model, demand: _Demand, batch: Batch) -> Floats:
    """A tier or a drive delivers a tensor on every step; of a look-up table, a page a row."""
    table, metadata = model.table, model.metadata
    ngrams = max(metadata.largest("ple.ngram_size") - 1, 1)
    per_layer_rows = metadata.largest("ple.heads_per_ngram", 1) * ngrams
    rows = batch.tokens * np.where(table.named("^per_layer_"), per_layer_rows, 1)
    return np.where(table.role == Role.LOOKUP, rows * _PAGE_BYTES, demand.read_bytes)
