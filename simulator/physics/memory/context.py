"""Context memory: KV caches and recurrent state."""

import numpy as np

from simulator.domain.caches import COMPRESSING, Cache
from simulator.domain.model import Model
from simulator.domain.schedule import Context, Schedule
from simulator.domain.store import cached
from simulator.units import F16_BYTES, F32_BYTES, Floats, pad

_LEAST_ROTATION = 64


def cell_bytes(cache: Cache, context: Context) -> float:
    """A cell is one token's key and value in one block."""
    return (cache.key_values * context.key_bits + cache.value_values * context.value_bits) / 8


def mask_value_bytes(schedule: Schedule) -> int:
    """Size one value of the attention mask, as the host sends it."""
    return F16_BYTES if schedule.context.flash_attn and schedule.runtime.half_masks else F32_BYTES


def stream_cells(cache: Cache, context: Context, own_stream: bool = False) -> int:
    """A window needs window x sequences + a micro-batch; any other cache, the whole context."""
    if cache.window and not context.swa_full:
        sharing = 1 if own_stream else context.sequences // context.streams
        return pad(min(context.cells, cache.window * sharing + context.ubatch))
    return pad(context.cells / cache.ratio)


@cached
def block_bytes(model: Model, context: Context, state_copies: int, rotates: bool) -> Floats:
    """One block's part of each cache is cells x streams x bytes a cell + each sequence's state."""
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
        state = F32_BYTES * cache.state_values * context.sequences * state_copies
        n_bytes = cells * cell_bytes(cache, context) + state + rotation
        sizes.append(0 if cache.is_borrowed else n_bytes)
    return np.array(sizes, dtype=float)


def _rotation_bytes(cache: Cache, context: Context) -> int:
    """A Hadamard matrix evens out what is quantised, and an indexer's keys in any type."""
    key, value = cache.key_values // cache.kv_heads, cache.value_values // cache.kv_heads
    rotates_keys = context.key_bits < 16 or (cache.kind == "indexer" and not value)
    n_values = 0
    if rotates_keys and key % _LEAST_ROTATION == 0:
        side = key & -key  # the largest power of two that divides it
        n_values += side**2
    if context.value_bits < 16 and value and value % _LEAST_ROTATION == 0:
        n_values += _LEAST_ROTATION**2
    return F32_BYTES * n_values
