"""Activations that cross links: wherever the graph changes device, and in a group's all-reduces."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from simulator.domain.devices import GROUP
from simulator.domain.schedule import Cut, Layout, Where
from simulator.domain.tensors import Role
from simulator.physics.traffic.records import Batch, Crossings
from simulator.units import F16_BYTES, F32_BYTES


class CrossingTraffic(NamedTuple):
    crossings: Crossings
    sent_bytes: tuple[float, ...]  # by device, over its own link
    reduced_bytes: float = 0.0  # over the link of each member of the group


class _Leg(NamedTuple):
    """Transfers in one direction between two devices, over a whole step."""

    source: int
    target: int
    times: float
    values: float  # for each token
    output_values: float = 0  # for each sampled token
    stalls: bool = True  # a step's first and last transfer are part of its fixed cost


def crossing_traffic(layout: Layout, running: Where, batch: Batch) -> CrossingTraffic:
    """A leg carries 4 bytes x values x tokens over the link of each GPU at either of its ends.

    Between two cards that NVLink joins, it crosses that instead. Between two other computers it
    crosses the network twice, because it goes through this one.
    """
    devices, sent_bytes = layout.devices, [0.0] * layout.devices.size
    visits = hops = messages = network_bytes = nvlink_bytes = 0.0
    for leg in _legs_along_weights(layout, running) + _legs_to_caches(layout, running):
        n_bytes = F32_BYTES * (leg.values * batch.tokens + leg.output_values * batch.outputs)
        # Every member of a group has its result, and every member needs its input.
        source = layout.group[0] if leg.source == GROUP else leg.source
        receivers = layout.group if leg.target == GROUP else [leg.target]
        targets = [target for target in receivers if target != source]
        for target in targets:
            if devices.share_nvlink((source, target)):
                nvlink_bytes += n_bytes
                continue
            for end in (source, target):
                if end in devices.gpus:
                    sent_bytes[end] += n_bytes
            computers = {devices[source].computer, devices[target].computer}
            if len(computers) > 1:
                passes = len(computers - {0})
                messages += passes * leg.times
                network_bytes += passes * n_bytes
        if targets and leg.stalls:
            leaves_gpu = devices.is_local_gpu(source)
            enters_gpu = any(map(devices.is_local_gpu, targets))
            if leaves_gpu and enters_gpu:
                hops += leg.times
            elif leaves_gpu or enters_gpu:
                visits += leg.times / 2  # the way out and the way back are one visit
    crossings = Crossings(visits, hops, messages, network_bytes, nvlink_hop_bytes=nvlink_bytes)
    if layout.cut is None or len(layout.group) == 1:
        return CrossingTraffic(crossings, tuple(sent_bytes))

    method, count = layout.cut.all_reduce, _all_reduces(layout, layout.cut, running)
    values = batch.tokens * layout.model.width
    n_bytes = count * values * (F16_BYTES if values >= method.half_precision_from else F32_BYTES)
    # Computers exchange their sums in pairs, which doubles what each one has in every round.
    n_computers = len({devices[member].computer for member in layout.group})
    rounds = math.ceil(math.log2(n_computers))
    crossings = crossings._replace(
        network_messages=messages + count * rounds,
        network_bytes=network_bytes + n_bytes * rounds,
        direct_rounds=count * method.direct_rounds,
        driver_exchanges=count * method.driver_exchanges,
    )
    reduced_bytes = n_bytes * method.link_passes
    if devices.share_nvlink(layout.group):  # A ring that leaves it anywhere goes at PCIe's pace.
        crossings, reduced_bytes = crossings._replace(nvlink_reduced_bytes=reduced_bytes), 0.0
    return CrossingTraffic(crossings, tuple(sent_bytes), reduced_bytes)


def _legs_along_weights(layout: Layout, running: Where) -> list[_Leg]:
    """Follow the hidden state from product to product. Experts return theirs one by one."""
    model, table, host = layout.model, layout.model.table, layout.devices.host
    products = np.flatnonzero(table.is_matrix)
    if not len(products):
        return []
    path = running.tensors[products]
    embedding = int(running.tensors[0]) if table.layer[0] < 0 else host
    legs = [
        _Leg(embedding, int(path[0]), 1, model.width, stalls=False),
        _Leg(int(path[-1]), host, 1, 0, model.vocab_size, stalls=False),
    ]

    # Each change of device lies between the product `before` and the product `after`.
    before = np.flatnonzero(path[1:] != path[:-1])
    if not len(before):
        return legs
    after = before + 1
    layer, is_expert = table.layer[products], table.is_expert[products]
    dense_positions = np.where(is_expert, 0, np.arange(len(path)))
    router = np.maximum.accumulate(dense_positions)[before]  # the last product that is no expert
    is_summed = ~is_expert[after] & (path[router] == path[before])
    of_each_expert = model.experts_used * table.width[products[before]]
    streams = max(model.metadata.largest("hyper_connection.count"), 1)
    hidden_state = model.width * np.where(layer[before] != layer[after], streams, 1)
    values = np.where(is_expert[before] & ~is_summed, of_each_expert, hidden_state)

    by_ends = defaultdict(list)
    for source, target, n_values in np.column_stack([path[before], path[after], values]).tolist():
        by_ends[int(source), int(target)].append(n_values)
    return legs + [_Leg(*ends, len(each), sum(each)) for ends, each in by_ends.items()]


def _legs_to_caches(layout: Layout, running: Where) -> list[_Leg]:
    """Where a block attends away from its weights, queries go there and the result comes back."""
    model, table, host = layout.model, layout.model.table, layout.devices.host
    is_mixer = table.is_matrix & (table.role == Role.MIXER)
    mixers = running.caches.copy()
    mixers[table.layer[is_mixer]] = running.tensors[is_mixer]
    ends = list(zip(mixers.tolist(), running.caches.tolist(), strict=True))
    legs = []
    for cache, blocks in model.caches.items():
        if cache.kind in ("indexer", "compressed"):
            continue
        values = cache.operations / 4 or model.metadata.largest("ssm.inner_size") or model.width
        # A norm over enough heads counts as a large batch, and goes to the GPU.
        norm = "ssm_norm.weight" if cache.kind == "recurrent" else "attn_q_norm.weight"
        heads = cache.heads or model.metadata.largest("ssm.time_step_rank")
        uploads_norm = layout.bulk(heads) and norm in model.stems.get(blocks[0], ())
        for (mixer, attending), count in Counter([ends[block] for block in blocks]).items():
            if mixer == attending == host and uploads_norm and layout.uploads_to is not None:
                attending = layout.uploads_to
            if mixer != attending:
                legs.append(_Leg(mixer, attending, count, count * values))
                legs.append(_Leg(attending, mixer, count, count * values))
    return legs


def _all_reduces(layout: Layout, cut: Cut, running: Where) -> int:
    """Count one after each mixer that is cut, and one after each feed-forward part that is."""
    table = layout.model.table
    is_copied = cut.tensors.sum(axis=0) > 1.5  # the shares of a cut tensor add up to 1
    is_cut = (running.tensors == GROUP) & ~is_copied & table.is_matrix
    mixers = table.layer[is_cut & (table.role == Role.MIXER)]
    feed_forwards = table.layer[is_cut & (table.role != Role.MIXER) & (table.role != Role.OUTPUT)]
    return len(np.unique(mixers)) + len(np.unique(feed_forwards))
