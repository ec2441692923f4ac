"""The compute buffer: the room that the graph of one full micro-batch takes on each device."""

import math
from typing import NamedTuple

import numpy as np

from simulator.domain.caches import COMPRESSING, Cache, has_latent_cache
from simulator.domain.devices import GROUP
from simulator.domain.machine import Machine
from simulator.domain.schedule import Bulk, Context, Layout, Schedule
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.physics.memory.allocator import high_water
from simulator.physics.memory.block_shapes import block_shapes
from simulator.physics.memory.context import cell_bytes, mask_value_bytes, stream_cells
from simulator.physics.memory.graph import Block, Form, Size, events_of
from simulator.units import F16_BYTES, F32_BYTES, Floats, Ints

_POOLED_BACKENDS = ("cuda", "rocm")
_REPEATS = 1  # blocks that are followed after each new kind of block


class _Scale(NamedTuple):
    """This turns a graph's sizes into bytes."""

    context: Context
    weights: tuple[float, ...]
    mask_bytes: int
    logit_bytes: float
    score_limit_bytes: float
    widens_cache: bool


def compute_bytes(schedule: Schedule, machine: Machine) -> Floats:
    """Give the bytes by device, by running the graph's tensors through ggml's allocator."""
    layout, context, runtime = schedule.layout, schedule.context, schedule.runtime
    bulk = layout.bulk(context.ubatch)
    form, weights = _form(
        layout, bulk, context.flash_attn, runtime.half_masks, runtime.uploads_take_buffer
    )
    outputs = context.ubatch if runtime.keeps_all_logits else min(context.sequences, context.ubatch)
    scale = _Scale(
        context,
        weights,
        mask_bytes=mask_value_bytes(schedule),
        logit_bytes=F32_BYTES * outputs * layout.model.vocab_size,
        score_limit_bytes=runtime.score_limit_bytes,
        widens_cache=runtime.widens_cache_in_buffer and machine.backend in _POOLED_BACKENDS,
    )
    total = np.zeros(layout.devices.size)
    for device, n_bytes in _high_waters(form, scale):
        total[list(layout.group) if device == GROUP else device] += n_bytes
    return total


@cached
def _high_waters(form: Form, scale: _Scale) -> list[tuple[int, float]]:
    sizes, by_device = events_of(form)
    # Whole bytes let the ends of neighbouring holes meet exactly.
    n_bytes = [float(max(math.ceil(_bytes(size, scale)), 0)) for size in sizes]
    return [(device, high_water(events, n_bytes)) for device, events in by_device.items()]


def _bytes(size: Size, scale: _Scale) -> float:
    (unit, count, cache), context = size, scale.context
    if unit == "values":
        return F32_BYTES * count * context.ubatch
    if unit == "logits":
        return scale.logit_bytes
    if unit == "weight":
        return scale.weights[count]
    assert cache is not None
    cells = stream_cells(cache, context)
    pairs = cells * context.ubatch  # of a cell and a token
    match unit:
        case "attended":
            is_widened = scale.widens_cache and context.key_bits < 16
            widened = _widened_bytes(cache, context) if is_widened else 0
            return F32_BYTES * count * context.ubatch + widened
        case "cache":
            return cells * context.streams * cell_bytes(cache, context)
        case "pooled":
            return count * cells * context.sequences * cache.key_values
        case "choices":  # Sequences that share a cache attend to all of it, and choose nothing.
            is_sparse = context.streams == context.sequences
            return count * cache.heads * pairs / context.streams if is_sparse else 0
        case "scores":
            return min(count * cache.heads * pairs, scale.score_limit_bytes)
        case "mask":
            return scale.mask_bytes * pairs
        case "cells":
            return count * pairs


@cached
def _form(
    layout: Layout, bulk: Bulk, flash_attn: bool, half_masks: bool, buffers_uploads: bool
) -> tuple[Form, tuple[float, ...]]:
    """Give the graph's form, and the copied bytes of its blocks' parts and of the output matrix."""
    model, table, host = layout.model, layout.model.table, layout.devices.host
    shapes, shape, rows = block_shapes(model)
    running, stored, n_blocks = layout.running(bulk), layout.stored, len(rows)
    is_copied = (running.tensors != stored.tensors) & (running.tensors != host)
    is_copied &= ~layout.tensors_in_place & buffers_uploads
    copies_cache = ((running.caches != stored.caches) & ~layout.caches_in_place)[:n_blocks]

    # These are by block and part. The last column of `devices` and `copied` is for the caches.
    is_there = rows >= 0
    weights = np.where(is_there & is_copied[rows], table.n_bytes[rows], 0)
    part_devices = np.where(is_there, running.tensors[rows], 0)
    devices = np.column_stack([part_devices, running.caches[:n_blocks]])
    copied = np.column_stack([weights > 0, copies_cache])
    kept = _telling_blocks(np.column_stack([shape, devices, copies_cache]), weights)
    blocks = [
        Block(shapes[shape[n]], tuple(devices[n].tolist()), tuple(copied[n].tolist())) for n in kept
    ]

    output = np.where(table.role == Role.OUTPUT, table.n_bytes, 0).argmax()
    pool = model.metadata.largest("attention.indexer.kpool", 1)
    form = Form(
        blocks=tuple(blocks),
        width=model.width,
        streams=max(model.metadata.largest("hyper_connection.count"), 1),
        experts=model.n_experts,
        experts_used=model.experts_used,
        host=host,
        output_device=int(running.tensors[output]),
        output_copied=bool(is_copied[output]),
        flash_attn=flash_attn,
        half_masks=half_masks,
        pipelined=layout.pipelined,
        biases_scores=model.metadata.largest("attention.relative_length") > 0,
        takes_embeddings=half_masks and model.architecture not in COMPRESSING,
        gates_streams=bool(table.named("_inject").any()),
        mask_pool=max(pool, 1) if has_latent_cache(model.metadata) else 1,
    )
    return form, (*weights[kept].ravel().tolist(), float(table.n_bytes[output]))


def _telling_blocks(kinds: Ints, weights: Floats) -> list[int]:
    """A block like an earlier one, which uploads no more than that did, reuses its holes."""
    most: dict[bytes, float] = {}
    kept, wanted = [], 0
    for block, uploaded in enumerate(weights.sum(axis=1).tolist()):
        kind = kinds[block].tobytes()
        if uploaded > most.get(kind, -1):
            most[kind], wanted = uploaded, 1 + _REPEATS
        if wanted:
            kept.append(block)
            wanted -= 1
    return kept


def scratch_bytes(schedule: Schedule, backend: str) -> float:
    """Size what CUDA and ROCm take from their own pool at run time, outside the logged buffers."""
    model, context = schedule.model, schedule.context
    if backend not in _POOLED_BACKENDS:
        return 0.0
    size = 2.0 * context.ubatch * model.width * max(model.experts_used, 1)  # requantised inputs
    if context.key_bits < 16 and context.flash_attn and not schedule.runtime.widens_cache_in_buffer:
        size = max(size, *(_widened_bytes(cache, context) for cache in model.caches), 0)
    return size


def _widened_bytes(cache: Cache, context: Context) -> int:
    """Flash attention works on an F16 copy of one block's quantised cache."""
    cells = stream_cells(cache, context) * context.streams
    return F16_BYTES * cells * (cache.key_values + cache.value_values)
