"""The traffic of attention and of recurrent state."""

from collections import defaultdict

import numpy as np

from simulator.inputs.job import Job
from simulator.memory.context import cell_bytes
from simulator.placement.assign import Placement
from simulator.placement.execution import attention_device
from simulator.units import Quantity


def attention_work(
    job: Job, placement: Placement, tokens: float, sequences: int, depth: Quantity
) -> list[dict[str, Quantity]]:
    """For each device, the fields of Work that depend on the cache. `depth` may be an array."""
    context, host = placement.context, placement.host
    running = attention_device(job, placement, tokens)
    work: list[dict[str, Quantity]] = [defaultdict(float) for _ in range(host + 1)]
    own_tokens = tokens / sequences
    in_use = np.maximum(depth + own_tokens, 256)  # llama.cpp reads whole runs of 256 cells
    for cache, blocks in job.model.caches.items():
        on = running[list(blocks)]
        counts = np.bincount(on, minlength=host + 1).tolist()
        copied = np.bincount(on, on != placement.cache_device[list(blocks)], host + 1).tolist()
        stored = in_use / cache.ratio
        if cache.window:
            stored = np.minimum(stored, max(cache.window + own_tokens, 256))
        cells = np.minimum(stored, cache.read_limit * own_tokens) if cache.read_limit else stored
        for device, count in enumerate(counts):
            if not count:
                continue
            own = work[device]
            state_bytes = 4 * cache.state_values * sequences
            if cache.kind == "recurrent":
                own["recurrent_layers"] += count
                own["state_updates"] += count * cache.state_values * tokens
            else:
                own[
                    "mixing_layers"
                    if cache.kind in ("indexer", "compressed")
                    else "attention_layers"
                ] += count
            read = cells * sequences * cell_bytes(cache, context) + 2 * state_bytes
            own["cache_bytes"] += count * read
            own["link_bytes"] += copied[device] * read
            own["attention_operations"] += count * cells * tokens * cache.operations
            quantised = cache.key_values * (context.key_bits < 16) + cache.value_values * (
                context.value_bits < 16
            )
            own["quantised_cache_values"] += count * cells * sequences * quantised
            if not context.flash_attn or cache.kind == "indexer":
                own["score_bytes"] += count * 4 * cells * tokens * cache.heads
    return work
