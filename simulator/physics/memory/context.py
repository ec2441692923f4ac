"""Context memory: KV caches and recurrent state."""

import numpy as np

from simulator.domain.caches import COMPRESSING, Cache
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.schedule import Context, Layout, Schedule
from simulator.units import Floats, pad

_LEAST_ROTATION = 64


def cell_bytes(cache: Cache, context: Context) -> float:
    return (cache.key_values * context.key_bits + cache.value_values * context.value_bits) / 8


def stream_cells(cache: Cache, context: Context, own_stream: bool = False) -> int:
    if cache.window and not context.swa_full:
        sharing = 1 if own_stream else context.sequences // context.streams
        return pad(min(context.cells, cache.window * sharing + context.ubatch))
    return pad(context.cells / cache.ratio)


def context_bytes(schedule: Schedule) -> Floats:
    """By device."""
    copies = 1 + schedule.draft_tokens * schedule.runtime.keeps_draft_states
    sizes = _block_bytes(schedule.model, schedule.context, copies, schedule.runtime.rotates_cache)
    return _blocks_held(schedule.layout) @ sizes


@memoised
def _block_bytes(model: Model, context: Context, state_copies: int, rotates: bool) -> Floats:
    """One block's part of each cache: cells x streams x bytes a cell, plus F32 state a sequence."""
    # DeepSeek V4 keeps a stream for every sequence even when the cache is unified.
    own_streams = model.architecture in COMPRESSING
    streams = context.sequences if own_streams else context.streams
    widest_value = max((cache.value_values for cache in model.caches), default=0)
    sizes = []
    for cache in model.caches:
        rotation = _rotation_bytes(cache, context) if rotates else 0
        if cache.value_values and cache.kind != "indexer" and not context.flash_attn:
            cache = cache._replace(value_values=widest_value)  # V is then stored transposed
        cells = stream_cells(cache, context, own_streams) * streams
        state = 4 * cache.state_values * context.sequences * state_copies
        sizes.append(
            (cells * cell_bytes(cache, context) + state + rotation) * (not cache.is_borrowed)
        )
    return np.array(sizes, dtype=float)


def _rotation_bytes(cache: Cache, context: Context) -> int:
    """A Hadamard matrix evens out what is quantised, and an indexer's keys in any type."""
    key, value = cache.key_values // cache.kv_heads, cache.value_values // cache.kv_heads
    rotates_keys = context.key_bits < 16 or (cache.kind == "indexer" and not value)
    key_side = (key & -key) * (rotates_keys and key % _LEAST_ROTATION == 0)
    value_side = _LEAST_ROTATION * (
        context.value_bits < 16 and value % _LEAST_ROTATION == 0 < value
    )
    return 4 * (key_side**2 + value_side**2)


@memoised
def _blocks_held(layout: Layout) -> Floats:
    """By device and cache."""
    held = np.zeros((layout.devices.size, len(layout.model.caches)))
    for column, cache in enumerate(layout.model.caches):
        held[:, column] = layout.cache_shares(layout.stored.caches, cache).sum(axis=1)
    return held
