"""The traffic of weights: who reads them, and from where."""

from typing import NamedTuple, TypeAlias

import numpy as np

from simulator.domain.devices import GROUP, DeviceKind
from simulator.domain.ggml_types import Family, family
from simulator.domain.model import Model
from simulator.domain.schedule import CpuKernels, Layout
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.physics.traffic.cpu_kernels import product_costs
from simulator.physics.traffic.hot import SMALL_BATCH, Split
from simulator.physics.traffic.records import Batch, Fetches, Kernels, Overlap, WeightWork
from simulator.units import F32_BYTES, Floats, Quantity

_PAGE_BYTES = 4096  # the least that a drive reads
_DeviceWeights: TypeAlias = tuple[WeightWork, Kernels, Fetches]


class WeightTraffic(NamedTuple):
    in_turn: list[_DeviceWeights]  # by device
    together: list[_DeviceWeights]
    # Stored in RAM and used, which is from the drive where RAM is too small to hold them.
    ram_expert_bytes: float
    ram_missed_bytes: float  # the part of those that no hot set holds
    ram_dense_bytes: float
    overlap: Overlap


class _Demand(NamedTuple):
    """By tensor, what a batch asks of whichever device has the whole of it."""

    read: Floats  # the share of it
    read_bytes: Floats
    unpacked: Floats
    products: Floats
    activation_bytes: Floats


def weight_traffic(
    layout: Layout,
    split: Split,
    batch: Batch,
    uploads_all: bool,
    cpu_kernels: CpuKernels,
    trims: bool,
) -> WeightTraffic:
    """Add up each device's shares of the tensors, given the device that computes with each."""
    model, table, devices = layout.model, layout.model.table, layout.devices
    stored, in_place = layout.stored.tensors, layout.tensors_in_place
    demand = _demand(model, batch, trims)
    costs = product_costs(layout, cpu_kernels, demand.products / np.maximum(demand.unpacked, 1))
    families, kernel_kinds = _kinds_of(model)

    # These are by tensor: the share that is uploaded, and the bytes that come from each place.
    running = split.running
    is_uploaded = (running != stored) & (running != devices.host) & ~in_place
    needed = np.ceil(demand.read) * split.cold if uploads_all else demand.read * split.missed
    uploaded = np.where(is_uploaded, needed * (1 - split.left_to_cpu), 0)
    if layout.reads_ram_directly:
        uploaded = np.zeros(len(stored))
    uploaded_bytes, uploads = table.n_bytes * uploaded, np.ceil(uploaded)
    routed_bytes = np.zeros(len(stored))
    if not uploads_all and uploads.any():  # Neighbouring experts go in one upload.
        count = model.n_experts * uploaded
        runs = np.maximum(count * (1 - uploaded), np.minimum(count, 1))
        uploads = np.where(table.is_expert, runs, uploads)
        if batch.tokens > SMALL_BATCH and not model.stands_for:
            routed_bytes = np.where(table.is_expert, uploaded_bytes, 0)
    in_place_bytes = np.where(in_place, demand.read_bytes * split.missed, 0)
    own_bytes = demand.read_bytes - in_place_bytes
    gpu_bytes, cpu_bytes = own_bytes * split.size_ratio, own_bytes
    if devices.tiers:  # The CPU reads a tier directly, and not from RAM.
        cpu_bytes = np.where(devices.are(DeviceKind.TIER, stored), 0, own_bytes)

    def summed(given: Floats, to_cpu: Floats, is_sliced: bool = False) -> list[_DeviceWeights]:
        """Each device is `given` a share of each tensor, and leaves some misses `to_cpu`."""
        work = given * (1 - cpu_reads) + to_cpu * cpu_reads
        used = given * (1 - cpu_uses) + to_cpu * cpu_uses
        launched = np.ceil(given) * (1 - cpu_reads) if is_sliced else work
        read_bytes = work @ gpu_bytes
        read_bytes[devices.host] = work[devices.host] @ cpu_bytes
        weights = map(
            WeightWork,
            read_bytes.tolist(),
            (work @ (demand.unpacked * table.is_expert)).tolist(),
            (used @ demand.activation_bytes).tolist(),
            map(tuple, (work * demand.unpacked @ families).tolist()),
            map(tuple, (used * demand.products @ families).tolist()),
            map(tuple, (used * demand.products @ costs).tolist()),
        )
        kernels = map(Kernels._make, (launched @ kernel_kinds).tolist())
        fetches = map(
            Fetches,
            (given @ uploaded_bytes).tolist(),
            (np.ceil(given) @ uploads).tolist(),
            (given @ routed_bytes).tolist(),
            (given @ in_place_bytes).tolist(),
        )
        return list(zip(weights, kernels, fetches, strict=True))

    cpu_reads, cpu_uses = split.left_to_cpu * split.missed, split.left_to_cpu * split.missed_uses
    on_host = layout.whole_shares(np.array([devices.host]))
    in_turn = summed(layout.whole_shares(running), on_host)
    for device in devices.storage:
        is_here = (stored == device) * split.missed
        if is_here.any():
            own, delivered = stored == device, is_here * _storage_bytes(model, demand, batch)
            rows = float(delivered @ (table.role == Role.LOOKUP))
            in_turn[device] = (
                WeightWork(float(delivered.sum()), looked_up_bytes=rows),
                Kernels._make((is_here @ kernel_kinds).tolist()),
                Fetches(float(uploaded_bytes[own].sum()), 0, float(routed_bytes[own].sum())),
            )
    together = []
    if layout.cut:  # Every block waits for its largest slice, so that counts for each kind.
        largest = np.zeros((len(table.stems), devices.size))
        np.maximum.at(largest, table.stem, layout.cut.tensors.T)
        paced = largest[table.stem].T * (running == GROUP)
        together = summed(paced, np.zeros_like(on_host), is_sliced=True)

    is_shared = (cpu_reads > 0) & split.is_moved
    by_cpu = own_bytes * np.where(running == devices.host, 1, cpu_reads)
    by_gpus = (own_bytes - by_cpu) * split.size_ratio
    # Work hides only within a block, and in many a step a block has no miss of one kind.
    n_touched = model.n_experts * demand.read
    has_cpu_miss = 1 - (1 - cpu_reads) ** n_touched
    has_upload = 1 - (1 - split.missed + cpu_reads) ** n_touched
    ram_bytes = np.where(stored == devices.host, demand.read, 0) * table.n_bytes
    return WeightTraffic(
        in_turn,
        together,
        ram_expert_bytes=float(ram_bytes @ table.is_expert),
        ram_missed_bytes=float(ram_bytes * split.missed @ table.is_expert),
        ram_dense_bytes=float(ram_bytes @ ~table.is_expert),
        overlap=Overlap(
            host_share=_share(by_cpu @ is_shared, by_cpu.sum()),
            uploading_share=_share(by_cpu @ (is_shared * has_upload), by_cpu.sum()),
            vram_share=_share(by_gpus @ (is_shared * has_cpu_miss), by_gpus.sum()),
        ),
    )


def _share(part: Quantity, whole: Quantity) -> float:
    return min(float(part / whole), 1) if whole else 0.0


def _demand(model: Model, batch: Batch, trims_last_block: bool) -> _Demand:
    """A batch reads each dense tensor once and the experts that it touches, in every pass.

    Products are weights x the tokens that use them; only sampled tokens use the output layer,
    and the feed-forward half of a trimmed last block.
    """
    table, passes = model.table, model.passes
    touched = model.touched_shares(batch.tokens, batch.sequences)[table.layer]
    is_for_outputs = table.role == Role.OUTPUT
    if trims_last_block and batch.outputs < batch.tokens:
        is_for_outputs |= (table.layer == model.n_running_blocks - 1) & (table.role >= Role.ROUTER)
        by_outputs = model.touched_shares(batch.outputs, batch.sequences)[table.layer]
        touched = np.where(is_for_outputs, by_outputs, touched)
    read = np.where(table.is_expert, touched, model.activation_ratio)
    tokens = np.where(is_for_outputs, batch.outputs, batch.tokens)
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
    families = np.array([family(type_name) for type_name in table.types])[table.type]
    return np.eye(len(Family))[families], counts.T


def _storage_bytes(model: Model, demand: _Demand, batch: Batch) -> Floats:
    """A tier or a drive delivers a tensor on every step; of a look-up table, a page a row."""
    table, metadata = model.table, model.metadata
    ngrams = max(metadata.largest("ple.ngram_size") - 1, 1)
    per_layer_rows = metadata.largest("ple.heads_per_ngram", 1) * ngrams
    rows = batch.tokens * np.where(table.named("^per_layer_"), per_layer_rows, 1)
    return np.where(table.role == Role.LOOKUP, rows * _PAGE_BYTES, demand.read_bytes)
