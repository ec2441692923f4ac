"""The compute buffer: the room that the graph of one full micro-batch takes on each device."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simulator.domain.caches import COMPRESSING, Cache, has_latent_cache
from simulator.domain.devices import GROUP
from simulator.domain.machine import Machine
from simulator.domain.memo import memoised
from simulator.domain.schedule import Bulk, Context, Layout, Schedule
from simulator.domain.tensors import Role
from simulator.physics.memory.allocator import high_water
from simulator.physics.memory.block_shapes import block_shapes
from simulator.physics.memory.context import cell_bytes, stream_cells
from simulator.physics.memory.graph import Block, Plan, Size, events_of
from simulator.units import Floats, Ints

_POOLED_BACKENDS = ("cuda", "rocm")
_REPEATS = 1  # blocks that are followed after each new kind of block


class _Scale(NamedTuple):
    """What turns a graph's sizes into bytes."""

    context: Context
    weights: tuple[float, ...]
    mask_bytes: int
    logit_bytes: float
    score_limit_bytes: float
    widens_cache: bool


def mask_value_bytes(schedule: Schedule) -> int:
    """Of the attention mask, as the host sends it."""
    return 2 if schedule.context.flash_attn and schedule.runtime.half_masks else 4


def compute_bytes(schedule: Schedule, machine: Machine) -> Floats:
    layout, context, runtime = schedule[:3]
    tokens = context.ubatch
    plan, weights = _plan(
        layout,
        layout.bulk(tokens),
        context.flash_attn,
        runtime.half_masks,
        runtime.uploads_take_buffer,
    )
    rows = tokens if runtime.keeps_all_logits else min(context.sequences, tokens)
    scale = _Scale(
        context,
        weights,
        mask_value_bytes(schedule),
        4 * rows * layout.model.vocab_size,
        runtime.score_limit_bytes,
        runtime.widens_cache_in_buffer and machine.backend in _POOLED_BACKENDS,
    )
    total = np.zeros(layout.devices.size)
    for device, n_bytes in _high_waters(plan, scale):
        total[list(layout.group) if device == GROUP else device] += n_bytes
    return total


@lru_cache(maxsize=4096)
def _high_waters(plan: Plan, scale: _Scale) -> list[tuple[int, float]]:
    sizes, by_device = events_of(plan)
    n_bytes = [float(max(math.ceil(_bytes(size, scale)), 0)) for size in sizes]  # so ends meet
    return [(device, high_water(events, n_bytes)) for device, events in by_device.items()]


def _bytes(size: Size, scale: _Scale) -> float:
    (unit, count, cache), context = size, scale.context
    if unit == "values":
        return 4 * count * context.ubatch
    if unit == "logits":
        return scale.logit_bytes
    if cache is None:
        return scale.weights[count]
    cells = stream_cells(cache, context)
    if unit == "attended":
        is_widened = scale.widens_cache and context.key_bits < 16
        return 4 * count * context.ubatch + is_widened * _widened_bytes(cache, context)
    if unit == "cache":
        return cells * context.streams * cell_bytes(cache, context)
    if unit == "pooled":
        return count * cells * context.sequences * cache.key_values
    if unit == "choices":  # sequences that share a cache attend to all of it
        is_sparse = context.streams == context.sequences
        return is_sparse * count * cache.heads * cells * context.ubatch / context.streams
    if unit == "scores":
        return min(count * cache.heads * cells * context.ubatch, scale.score_limit_bytes)
    return (scale.mask_bytes if unit == "mask" else count) * cells * context.ubatch


@memoised
def _plan(
    layout: Layout, bulk: Bulk, flash_attn: bool, half_masks: bool, buffers_uploads: bool
) -> tuple[Plan, tuple[float, ...]]:
    """With the bytes of each part of its blocks, and last of the output matrix."""
    model, table, host = layout.model, layout.model.table, layout.devices.host
    shapes, shape, rows = block_shapes(model)
    running, stored, count = layout.running(bulk), layout.stored, len(rows)
    is_copied = (running.tensors != stored.tensors) & (running.tensors != host)
    is_copied &= ~layout.tensors_in_place & buffers_uploads
    copies_cache = (running.caches != stored.caches) & ~layout.caches_in_place
    is_there = rows >= 0
    weights = (table.n_bytes * is_copied)[rows] * is_there
    devices = np.column_stack([running.tensors[rows] * is_there, running.caches[:count]])
    kept = _telling_blocks(np.column_stack([shape, devices, copies_cache[:count]]), weights)
    copied = np.column_stack([weights > 0, copies_cache[:count]])
    output = (table.n_bytes * (table.role == Role.OUTPUT)).argmax()
    plan = Plan(
        blocks=tuple(
            Block(shapes[number], tuple(where), tuple(flags))
            for number, where, flags in zip(
                shape[kept].tolist(), devices[kept].tolist(), copied[kept].tolist(), strict=True
            )
        ),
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
        mask_pool=model.metadata.largest("attention.indexer.kpool", 1)
        if has_latent_cache(model.metadata)
        else 1,
    )
    return plan, (*weights[kept].ravel().tolist(), float(table.n_bytes[output]))


def _telling_blocks(kinds: Ints, weights: Floats) -> list[int]:
    """A block like an earlier one, which uploads no more than that did, reuses its holes."""
    most: dict[bytes, float] = {}
    kept, wanted = [], 0
    for block, (kind, uploaded) in enumerate(
        zip(map(bytes, kinds), weights.sum(axis=1).tolist(), strict=True)
    ):
        if uploaded > most.get(kind, -1):
            most[kind], wanted = uploaded, 1 + _REPEATS
        if wanted:
            kept.append(block)
            wanted -= 1
    return kept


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
