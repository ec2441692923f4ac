"""Context memory: KV caches and recurrent state."""

import numpy as np

from simulator.domain.caches import Cache
from simulator.domain.memo import memoised
from simulator.domain.model import Model
from simulator.domain.schedule import Context, Layout, Schedule
from simulator.units import Floats, pad


def cell_bytes(cache: Cache, context: Context) -> float:
    return (cache.key_values * context.key_bits + cache.value_values * context.value_bits) / 8


def stream_cells(cache: Cache, context: Context, own_stream: bool = False) -> int:
    if cache.window and not context.swa_full:
        sharing = 1 if own_stream else context.sequences // context.streams
        return pad(min(context.cells, cache.window * sharing + context.ubatch))
    return pad(context.cells / cache.ratio)


def context_bytes(schedule: Schedule) -> Floats:
    """By device. Speculation keeps a state for each drafted token, to roll back to."""
    sizes = _block_bytes(schedule.model, schedule.context, 1 + schedule.draft_tokens)
    return _blocks_held(schedule.layout) @ sizes


@memoised
def _block_bytes(model: Model, context: Context, state_copies: int) -> Floats:
    """One block's part of each cache: cells x streams x bytes a cell, plus F32 state a sequence."""
    # DeepSeek V4 keeps a stream for every sequence even when the cache is unified.
    own_streams = model.architecture == "deepseek4"
    streams = context.sequences if own_streams else context.streams
    widest_value = max((cache.value_values for cache in model.caches), default=0)
    sizes = []
    for cache in model.caches:
        if cache.value_values and not context.flash_attn:  # V is then stored transposed
            cache = cache._replace(value_values=widest_value)
        cells = stream_cells(cache, context, own_streams) * streams
        state = 4 * cache.state_values * context.sequences * state_copies
        sizes.append(cells * cell_bytes(cache, context) + state)
    return np.array(sizes, dtype=float)


@memoised
def _blocks_held(layout: Layout) -> Floats:
    """By device and cache."""
    held = np.zeros((layout.devices.size, len(layout.model.caches)))
    for column, cache in enumerate(layout.model.caches):
        held[:, column] = layout.cache_shares(layout.stored.caches, cache).sum(axis=1)
    return held
