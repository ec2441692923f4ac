"""Context memory: KV caches and recurrent state."""

import numpy as np

from simulator.inputs.job import Job
from simulator.inputs.model.caches import Cache
from simulator.inputs.model.model import Model
from simulator.placement.assign import Placement
from simulator.placement.context import Context
from simulator.units import Floats, pad


def cell_bytes(cache: Cache, context: Context) -> float:
    return (cache.key_values * context.key_bits + cache.value_values * context.value_bits) / 8


def stream_cells(cache: Cache, context: Context, own_stream: bool = False) -> int:
    if cache.window and not context.swa_full:
        sharing = 1 if own_stream else context.slots // context.streams
        return pad(min(context.cells, cache.window * sharing + context.ubatch))
    return pad(context.cells / cache.ratio)


def block_bytes(model: Model, context: Context, state_copies: int = 1) -> Floats:
    """Each block's cache: cells x streams x bytes a cell, plus F32 state for each sequence."""
    # DeepSeek V4 keeps a stream for every sequence even when the cache is unified.
    own_streams = model.architecture == "deepseek4"
    streams = context.slots if own_streams else context.streams
    widest_value = max((cache.value_values for cache in model.caches), default=0)
    sizes = np.zeros(model.n_blocks)
    for cache, blocks in model.caches.items():
        if cache.value_values and not context.flash_attn:  # V is then stored transposed
            cache = cache._replace(value_values=widest_value)
        cells = stream_cells(cache, context, own_streams) * streams
        state = 4 * cache.state_values * context.slots * state_copies
        sizes[list(blocks)] += cells * cell_bytes(cache, context) + state
    return sizes


def context_bytes(job: Job, placement: Placement) -> Floats:
    # Speculation keeps a state for each drafted token, to roll back to.
    copies = 1 + placement.settings.draft_tokens * (job.draft is not None)
    sizes = block_bytes(job.model, placement.context, copies)
    return np.bincount(placement.cache_device, sizes, placement.host + 1).astype(float)
