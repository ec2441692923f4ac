"""The compute buffer: the largest of the peaks along the graph of one full micro-batch.

Lists by device have one more entry at their end, for the GROUP. Each member takes all of that.
"""

from typing import NamedTuple

import numpy as np

from simulator.domain.caches import Cache
from simulator.domain.devices import GROUP
from simulator.domain.machine import Machine
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.schedule import Context, Layout, Schedule
from simulator.domain.tensors import Role
from simulator.physics.memory.context import cell_bytes, stream_cells
from simulator.units import Floats

_PIPELINE_COPIES = 4
_POOLED_BACKENDS = ("cuda", "rocm")


class _Products(NamedTuple):
    peaks: list[float]
    output_device: int
    output_upload: float


def mask_value_bytes(schedule: Schedule) -> int:
    """Of the attention mask, as the host sends it."""
    return 2 if schedule.context.flash_attn and schedule.runtime.half_masks else 4


def compute_bytes(schedule: Schedule, machine: Machine) -> Floats:
    """Space is reused along the graph: a device needs its masks plus one peak, or the logits."""
    layout, context, runtime = schedule[:3]
    model, host, tokens = layout.model, layout.devices.host, context.ubatch
    products = _product_peaks(layout, tokens, context.flash_attn, runtime.uploads_take_buffer)
    attention, mask_cells = _attention_peaks(schedule, machine)
    peak = list(map(max, products.peaks, attention))

    sent_bytes = mask_value_bytes(schedule)
    converts = context.flash_attn and not runtime.half_masks  # on the first device
    hidden_state = 4 * tokens * model.width
    copies = _PIPELINE_COPIES if layout.pipelined else 1
    masks = [tokens * cells * (sent_bytes * copies + 2.0 * converts) for cells in mask_cells]
    if layout.pipelined:
        for order, device in enumerate(device for device in layout.group if mask_cells[device]):
            if order:
                masks[device] = (
                    tokens * mask_cells[device] * copies * (2 if converts else sent_bytes)
                )
            masks[device] += copies * hidden_state
    total = [one + other for one, other in zip(peak, masks, strict=True)]

    rows = tokens if runtime.keeps_all_logits else min(context.sequences, tokens)
    logits = 4 * rows * model.vocab_size + hidden_state + products.output_upload
    last = products.output_device
    total[last] = max(total[last], logits + masks[last] * layout.pipelined)

    all_cells = sum(stream_cells(cache, context) for cache in model.caches if cache.heads)
    inputs = tokens * all_cells * sent_bytes * copies + 2 * hidden_state
    total[host] = max(total[host], inputs + peak[host])
    for member in layout.group if layout.cut else ():
        total[member] += total[GROUP]
    return np.array(total[:GROUP])


def scratch_bytes(schedule: Schedule, backend: str) -> float:
    """What CUDA and ROCm take from their own pool at run time, outside the logged buffers."""
    model, context = schedule.model, schedule.context
    if backend not in _POOLED_BACKENDS:
        return 0.0
    size = 2.0 * context.ubatch * model.width * max(model.experts_used, 1)  # requantised inputs
    if context.key_bits < 16 and context.flash_attn and not schedule.runtime.widens_cache_in_buffer:
        size = max(size, *(_widened_bytes(cache, context) for cache in model.caches), 0)
    return size


def _widened_bytes(cache: Cache, context: Context) -> int:
    """Flash attention works on an F16 copy of one block's quantised cache."""
    return (
        2 * stream_cells(cache, context) * context.streams * (cache.key_values + cache.value_values)
    )


@memoised
def _product_peaks(
    layout: Layout, tokens: int, flash_attn: bool, buffers_uploads: bool
) -> _Products:
    """The live activations of a product, and its weight if that had to be copied."""
    model, table, host = layout.model, layout.model.table, layout.devices.host
    running = layout.running(layout.is_bulk(tokens)).tensors
    peaks, uploading = _live_values(model) * (4 * tokens)
    is_copied = (running != layout.stored.tensors) & (running != host) & ~layout.tensors_in_place
    uploaded = table.n_bytes * (is_copied & (table.role != Role.LOOKUP) & buffers_uploads)
    if uploaded.any():
        home = layout.home[table.layer]
        is_foreign = (home != running) & (home != host)
        twice = table.is_expert & (is_foreign | _leaves_no_hole(model, flash_attn))
        with_weight = np.maximum((uploaded + uploading) * (uploaded > 0), uploaded * (1 + twice))
        peaks = np.maximum(peaks, with_weight)
    peak = np.zeros(layout.devices.size + 1)
    is_output = table.role == Role.OUTPUT
    np.maximum.at(peak, running, peaks * ~is_output)
    output = (table.n_bytes * is_output).argmax()
    return _Products(peak.tolist(), int(running[output]), float(uploaded[output]))


@memoised
def _leaves_no_hole(model: Model, flash_attn: bool) -> bool:
    """Graphs that were seen to hold two copied expert tensors at once."""
    table = model.table
    routed = np.flatnonzero(table.is_expert & table.is_matrix).tolist()
    sizes = {table.names[index].split(".")[2]: table.n_bytes[index] for index in routed}
    grows = len(sizes) == 2 and sizes.get("ffn_down_exps", 0) > sizes.get("ffn_up_exps", np.inf)
    has_scores = not flash_attn and all(cache.kind != "MLA" for cache in model.caches)
    return bool(grows or (has_scores and Role.SHARED_EXPERT in table.role))


def _attention_peaks(schedule: Schedule, machine: Machine) -> tuple[list[float], list[int]]:
    """By device: the largest attention peak, and the cells of the masks that it needs."""
    layout, context, runtime = schedule[:3]
    value_bytes = 4 * context.ubatch
    widens_cache = runtime.widens_cache_in_buffer and machine.backend in _POOLED_BACKENDS
    peak, mask_cells = [0.0] * (layout.devices.size + 1), [0] * (layout.devices.size + 1)
    for cache, attending in _attending(layout, layout.is_bulk(context.ubatch)).items():
        cells = stream_cells(cache, context)
        size = value_bytes * (cache.operations / 2 + 2 * layout.model.width)
        if not context.flash_attn or cache.kind == "indexer":
            scores = value_bytes * cells * (1 if cache.kind == "indexer" else cache.heads)
            size += min(scores, runtime.score_limit_bytes)
        elif widens_cache and context.key_bits < 16:
            size += _widened_bytes(cache, context)
        for device, is_copying in attending.items():
            copy = cells * context.streams * cell_bytes(cache, context) if is_copying else 0
            peak[device] = max(peak[device], size + copy)
            mask_cells[device] += cells
    return peak, mask_cells


@memoised
def _attending(layout: Layout, in_bulk: bool) -> dict[Cache, dict[int, bool]]:
    """For each cache, the devices that attend to it, and whether they copy it in first."""
    running = layout.running(in_bulk).caches
    copies = ((running != layout.stored.caches) & ~layout.caches_in_place).tolist()
    devices, found = running.tolist(), {}
    for cache, blocks in layout.model.caches.items():
        if cache.heads:
            found[cache] = dict(sorted({(devices[block], copies[block]) for block in blocks}))
    return found


@memoised
def _live_values(model: Model) -> Floats:
    """Activations per token around each tensor's product: with its weight resident, and copied."""
    table, used = model.table, model.experts_used
    is_down, is_fused = table.named("down"), table.named("gate_up")
    inner = np.where(is_down, table.row, table.width) / (1 + is_fused)
    outer = np.where(is_down, table.width, table.row)
    n_inner = 2 + table.named(r"^ffn_gate(?!.*_inp)").any()
    is_mixer, mixer = table.role == Role.MIXER, table.row + table.width
    resident = np.where(
        table.is_expert,
        used * np.maximum(n_inner * inner, 2 * outer),
        np.where(is_mixer, mixer, n_inner * inner),
    )
    uploading = np.where(
        table.is_expert, used * (inner + outer), np.where(is_mixer, mixer, 2 * inner)
    )
    live: Floats = (np.array([resident, uploading]) + 2 * model.width) * table.is_matrix
    return live
