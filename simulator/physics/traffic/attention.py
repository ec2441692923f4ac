"""The traffic of attention and of recurrent state."""

from operator import add
from typing import NamedTuple

import numpy as np

from simulator.domain.arrays import larger, smaller
from simulator.domain.caches import Cache
from simulator.domain.devices import GROUP, DeviceKind
from simulator.domain.schedule import Layout, Schedule
from simulator.physics.memory.context import cell_bytes, mask_value_bytes
from simulator.physics.traffic.records import Batch, CacheWork
from simulator.units import F32_BYTES, Ints, Quantity

_CELLS_READ_TOGETHER = 256
_IDLE = CacheWork()


class Reader(NamedTuple):
    """How many blocks of one cache a device deals with. A slice of a block counts in part."""

    cache: Cache
    device: int
    is_together: bool  # with the rest of the group, as opposed to in its own turn
    own: float  # read from its own memory
    touched: float = 0  # in whole blocks
    attended: float = 0
    uploaded: float = 0
    in_place: float = 0


def readers_of(layout: Layout, running: Ints) -> list[Reader]:
    """List who reads each cache, given the device that attends in each block."""
    stored, devices, in_place = layout.stored.caches, layout.devices, layout.caches_in_place
    on_host = running == devices.host
    is_own = ~in_place
    if devices.tiers:  # The CPU reads a tier directly, and not from RAM.
        is_own &= ~(on_host & devices.are(DeviceKind.TIER, stored))
    is_uploaded = ~in_place & ~on_host & (running != stored)
    ways = np.array([is_own, np.ones(len(running)), is_uploaded, in_place]).T

    in_storage = sorted(set(stored.tolist()).intersection(devices.storage))
    readers = []
    for cache, having in layout.model.caches.items():
        blocks = list(having)
        turns = {False: layout.whole_shares(running[blocks])}
        if layout.cut:  # Every block waits for its largest slice.
            largest = layout.cut.caches[cache].max(axis=1, keepdims=True)
            turns[True] = largest * (running[blocks] == GROUP)
        for is_together, shares in turns.items():
            touched = np.ceil(shares).sum(axis=1).tolist()
            for device, (own, *others) in enumerate((shares @ ways[blocks]).tolist()):
                if touched[device]:
                    readers.append(
                        Reader(cache, device, is_together, own, touched[device], *others)
                    )
        for device in in_storage:
            count = np.count_nonzero(stored[blocks] == device)
            readers.append(Reader(cache, device, is_together=False, own=int(count)))
    return readers


def cache_traffic(
    schedule: Schedule, readers: list[Reader], batch: Batch, depth: Quantity
) -> tuple[list[CacheWork], list[CacheWork]]:
    """Give each device's work in its own turn, and its work together with the group.

    `depth` is the tokens before this batch in each sequence, and may be an array.
    """
    n_devices = schedule.layout.devices.size
    in_turn, together = [_IDLE] * n_devices, [_IDLE] * n_devices
    for reader in readers:
        works = together if reader.is_together else in_turn
        work = _cache_work(schedule, reader, batch, depth)
        if works[reader.device] is not _IDLE:
            work = CacheWork._make(map(add, works[reader.device], work))
        works[reader.device] = work
    return in_turn, together


def _cache_work(schedule: Schedule, reader: Reader, batch: Batch, depth: Quantity) -> CacheWork:
    """A block reads sequences x (cells x bytes a cell + its state, which is also written back).

    Its arithmetic is tokens x cells x operations a cell, where the cells are those in use:
    (depth + new tokens) / compression, limited by a window and by sparse attention.
    """
    cache, context = reader.cache, schedule.context
    new_tokens = batch.tokens / batch.sequences
    cells = larger(depth + new_tokens, _CELLS_READ_TOGETHER) / cache.ratio
    if cache.window:
        cells = smaller(cells, max(cache.window + new_tokens, _CELLS_READ_TOGETHER))
    mask_bytes: Quantity = 0.0
    if cache.heads and reader.touched:
        mask_bytes = batch.tokens * cells * mask_value_bytes(schedule)
    if cache.read_limit:
        cells = smaller(cells, cache.read_limit * new_tokens)

    state_bytes = 2 * F32_BYTES * cache.state_values
    block_bytes = (cells * cell_bytes(cache, context) + state_bytes) * batch.sequences
    quantised = cache.key_values if context.key_bits < 16 else 0
    quantised += cache.value_values if context.value_bits < 16 else 0
    pairs = reader.attended * cells * batch.tokens
    writes_scores = not context.flash_attn or cache.kind == "indexer"
    is_recurrent = cache.kind == "recurrent"
    is_indexing = cache.kind in ("indexer", "compressed")
    return CacheWork(
        read_bytes=reader.own * block_bytes,
        quantised_values=reader.attended * cells * batch.sequences * quantised,
        operations=pairs * cache.operations,
        score_bytes=pairs * F32_BYTES * cache.heads if writes_scores else 0,
        state_updates=reader.attended * cache.state_values * batch.tokens if is_recurrent else 0,
        attention_layers=0 if is_recurrent or is_indexing else reader.touched,
        recurrent_layers=reader.touched if is_recurrent else 0,
        indexing_layers=reader.touched if is_indexing else 0,
        uploaded_bytes=reader.uploaded * block_bytes,
        in_place_bytes=reader.in_place * block_bytes,
        mask_bytes=mask_bytes,
    )
