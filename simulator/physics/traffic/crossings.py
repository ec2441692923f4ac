"""Activations that cross links: wherever the graph changes device, and in a group's all-reduces."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simulator.domain.devices import GROUP
from simulator.domain.memo import memoised
from simulator.domain.schedule import Bulk, Layout, Where
from simulator.domain.tensors import Role
from simulator.physics.traffic.records import Batch, Crossings

_VALUE_BYTES = 4


class CrossingTraffic(NamedTuple):
    crossings: Crossings
    sent_bytes: list[float]  # by device, over its own link
    reduced_bytes: float  # over the link of each member of the group


class _Leg(NamedTuple):
    """Transfers in one direction between two devices, over a whole step."""

    source: int
    target: int
    times: float
    values: float  # for each token
    output_values: float = 0  # for each sampled token
    stalls: bool = True  # a step's first and last transfer are part of its fixed cost


@memoised
def crossing_traffic(layout: Layout, batch: Batch) -> CrossingTraffic:
    """A GPU's data crosses its own link, and data between two other computers crosses this one."""
    devices, sent_bytes = layout.devices, [0.0] * layout.devices.drive
    visits = hops = messages = network_bytes = 0.0
    for leg in _legs(layout, layout.bulk(batch.tokens)):
        n_bytes = _VALUE_BYTES * (leg.values * batch.tokens + leg.output_values * batch.outputs)
        # Every member of a group has its result, and every member needs its input.
        source = layout.group[0] if leg.source == GROUP else leg.source
        targets = layout.group if leg.target == GROUP else (leg.target,)
        targets = tuple(target for target in targets if target != source)
        for target in targets:
            for end in (source, target):
                sent_bytes[end] += n_bytes * (end < devices.n_gpus)
            here, there = devices.computer[source], devices.computer[target]
            passes = (here != there) * ((here > 0) + (there > 0))
            messages += passes * leg.times
            network_bytes += passes * n_bytes
        if targets and leg.stalls:
            n_gpu_ends = devices.is_local_gpu(source) + any(map(devices.is_local_gpu, targets))
            visits += leg.times / 2 * (n_gpu_ends == 1)
            hops += leg.times * (n_gpu_ends == 2)
    crossings = Crossings(visits, hops, messages, network_bytes)
    if layout.cut is None or len(layout.group) == 1:
        return CrossingTraffic(crossings, sent_bytes, 0.0)

    method, values = layout.cut.all_reduce, batch.tokens * layout.model.width
    count = _all_reduces(layout)
    n_bytes = count * values * (2 if values >= method.half_precision_from else _VALUE_BYTES)
    # Computers exchange their sums in pairs, which doubles what each one has in every round.
    rounds = math.ceil(math.log2(len({devices.computer[member] for member in layout.group})))
    crossings = crossings._replace(
        network_messages=messages + count * rounds,
        network_bytes=network_bytes + n_bytes * rounds,
        direct_rounds=count * method.direct_rounds,
        driver_exchanges=count * method.driver_exchanges,
    )
    return CrossingTraffic(crossings, sent_bytes, n_bytes * method.link_passes)


@memoised
def _legs(layout: Layout, bulk: Bulk) -> list[_Leg]:
    running = layout.running(bulk)
    if not layout.group and running.tensors.min() == layout.devices.host:
        return []
    return [*_along_the_weights(layout, running), *_to_the_caches(layout, running)]


def _along_the_weights(layout: Layout, running: Where) -> Iterator[_Leg]:
    """The hidden state goes from product to product. Experts return theirs one by one."""
    model, table, host = layout.model, layout.model.table, layout.devices.host
    order = np.flatnonzero(table.is_matrix)
    if not len(order):
        return
    path, layer, is_expert = running.tensors[order], table.layer[order], table.is_expert[order]
    embedding = int(running.tensors[0]) if table.layer[0] < 0 else host
    yield _Leg(embedding, int(path[0]), 1, model.width, stalls=False)
    yield _Leg(int(path[-1]), host, 1, 0, model.vocab_size, stalls=False)

    before = np.flatnonzero(path[1:] != path[:-1])
    if not len(before):
        return
    after = before + 1
    router = np.maximum.accumulate(np.arange(len(path)) * ~is_expert)[before]
    is_summed = ~is_expert[after] & (path[router] == path[before])
    streams = max(model.metadata.largest("hyper_connection.count"), 1)
    values = np.where(
        is_expert[before] & ~is_summed,
        model.experts_used * table.width[order[before]],
        model.width * np.where(layer[before] != layer[after], streams, 1),
    )
    totals: dict[tuple[int, int], list[float]] = {}
    for source, target, own in zip(
        path[before].tolist(), path[after].tolist(), values.tolist(), strict=True
    ):
        totals.setdefault((source, target), []).append(own)
    yield from (_Leg(*pair, len(each), sum(each)) for pair, each in totals.items())


def _to_the_caches(layout: Layout, running: Where) -> Iterator[_Leg]:
    """Where a block attends away from its weights, queries go there and the result comes back."""
    model, table, host = layout.model, layout.model.table, layout.devices.host
    is_mixer = table.is_matrix & (table.role == Role.MIXER)
    mixers = running.caches.copy()
    mixers[table.layer[is_mixer]] = running.tensors[is_mixer]
    pairs = list(zip(mixers.tolist(), running.caches.tolist(), strict=True))
    for cache, blocks in model.caches.items():
        if cache.kind in ("indexer", "compressed"):
            continue
        values = cache.operations / 4 or model.metadata.largest("ssm.inner_size") or model.width
        # A norm over enough heads counts as a large batch, and goes to the GPU.
        norm = "ssm_norm.weight" if cache.kind == "recurrent" else "attn_q_norm.weight"
        heads = cache.heads or model.metadata.largest("ssm.time_step_rank")
        uploads_norm = layout.bulk(heads) and norm in model.stems.get(blocks[0], ())
        own = [pairs[block] for block in blocks]
        for (mixer, attending), count in Counter(own).items():
            if mixer == attending == host and uploads_norm and layout.uploads_to is not None:
                attending = layout.uploads_to
            if mixer != attending:
                yield _Leg(mixer, attending, count, count * values)
                yield _Leg(attending, mixer, count, count * values)


@memoised
def _all_reduces(layout: Layout) -> int:
    """One after each mixer that is cut, and one after each feed-forward part."""
    assert layout.cut is not None
    table = layout.model.table
    is_cut = (layout.computed.tensors == GROUP) & (layout.cut.tensors.sum(axis=0) < 1.5)
    is_cut &= table.is_matrix & (table.role != Role.OUTPUT)
    return len(np.unique((2 * table.layer + (table.role == Role.MIXER))[is_cut]))
