"""The traffic of attention and of recurrent state."""

from typing import NamedTuple

import numpy as np

from simulator.domain.arrays import larger, smaller
from simulator.domain.caches import Cache
from simulator.domain.devices import GROUP
from simulator.domain.memo import memoised
from simulator.domain.schedule import Bulk, Layout, Schedule
from simulator.physics.memory.compute import mask_value_bytes
from simulator.physics.memory.context import cell_bytes
from simulator.physics.traffic.records import Batch, CacheWork
from simulator.units import Floats, Quantity

_CELLS_READ_TOGETHER = 256
_IDLE = CacheWork()


class CacheTraffic(NamedTuple):
    in_turn: list[CacheWork]  # by device
    together: list[CacheWork]
    drive_bytes: Quantity


class _Blocks(NamedTuple):
    """How many blocks of one cache a device attends to. A slice of a block counts in part."""

    device: int
    touched: float
    attended: float
    uploaded: float
    in_place: float


class _Attenders(NamedTuple):
    in_turn: list[_Blocks]
    together: list[_Blocks]
    on_drive: int


def cache_traffic(schedule: Schedule, batch: Batch, depth: Quantity) -> CacheTraffic:
    """`depth` is the tokens before this batch in each sequence, and may be an array."""
    layout, context = schedule.layout, schedule.context
    n_devices, mask_value = layout.devices.drive, mask_value_bytes(schedule)
    in_turn, together = [_IDLE] * n_devices, [_IDLE] * (n_devices if layout.cut else 0)
    drive_bytes: Quantity = 0.0
    tokens, sequences = batch.tokens, batch.sequences
    own_tokens = tokens / sequences
    in_use = larger(depth + own_tokens, _CELLS_READ_TOGETHER)
    for cache, attenders in _attenders(layout, layout.bulk(tokens)).items():
        cells = in_use / cache.ratio
        if cache.window:
            cells = smaller(cells, max(cache.window + own_tokens, _CELLS_READ_TOGETHER))
        mask = tokens * cells * mask_value * (cache.heads > 0)
        if cache.read_limit:
            cells = smaller(cells, cache.read_limit * own_tokens)
        # Recurrent state is F32, and is read and written back.
        read = (cells * cell_bytes(cache, context) + 2 * 4 * cache.state_values) * sequences
        quantised = cache.key_values * (context.key_bits < 16)
        quantised += cache.value_values * (context.value_bits < 16)
        scores = 4 * cache.heads * (not context.flash_attn or cache.kind == "indexer")
        is_recurrent, is_indexing = (
            cache.kind == "recurrent",
            cache.kind in ("indexer", "compressed"),
        )
        for work, listed in ((in_turn, attenders.in_turn), (together, attenders.together)):
            for device, touched, attended, uploaded, in_place in listed:
                so_far, pairs = work[device], attended * cells * tokens
                work[device] = CacheWork(
                    read_bytes=so_far.read_bytes + (attended - in_place) * read,
                    quantised_values=so_far.quantised_values
                    + attended * cells * sequences * quantised,
                    operations=so_far.operations + pairs * cache.operations,
                    score_bytes=so_far.score_bytes + pairs * scores,
                    state_updates=so_far.state_updates
                    + attended * cache.state_values * tokens * is_recurrent,
                    attention_layers=so_far.attention_layers
                    + touched * (not is_recurrent and not is_indexing),
                    recurrent_layers=so_far.recurrent_layers + touched * is_recurrent,
                    indexing_layers=so_far.indexing_layers + touched * is_indexing,
                    uploaded_bytes=so_far.uploaded_bytes + uploaded * read,
                    in_place_bytes=so_far.in_place_bytes + in_place * read,
                    mask_bytes=so_far.mask_bytes + mask,
                )
        drive_bytes = drive_bytes + attenders.on_drive * read
    return CacheTraffic(in_turn, together, drive_bytes)


@memoised
def _attenders(layout: Layout, bulk: Bulk) -> dict[Cache, _Attenders]:
    running = layout.running(bulk).caches
    stored, devices = layout.stored.caches, layout.devices
    is_uploaded = (running != stored) & (running != devices.host) & ~layout.caches_in_place
    ways = np.array([np.ones(len(running)), is_uploaded, layout.caches_in_place]).T

    def counted(shares: Floats, blocks: list[int]) -> list[_Blocks]:
        rows = zip(
            np.ceil(shares).sum(axis=1).tolist(), (shares @ ways[blocks]).tolist(), strict=True
        )
        return [_Blocks(device, count, *row) for device, (count, row) in enumerate(rows) if count]

    found = {}
    for cache, having in layout.model.caches.items():
        blocks, together = list(having), []
        if layout.cut:  # every block waits for its largest slice
            largest = layout.cut.caches[cache].max(axis=1, keepdims=True)
            together = counted(largest * (running[blocks] == GROUP), blocks)
        in_turn = counted(layout.whole_shares(running[blocks]), blocks)
        found[cache] = _Attenders(in_turn, together, stored[blocks].tolist().count(devices.drive))
    return found
