"""The traffic of one batch: a decode step, or a micro-batch of a prompt."""

import numpy as np

from simulator.domain.schedule import CpuKernels, HotExperts, Layout, Schedule
from simulator.domain.store import cached
from simulator.physics.memory.footprint import Footprint
from simulator.physics.traffic.attention import Reader, cache_traffic, readers_of
from simulator.physics.traffic.crossings import CrossingTraffic, crossing_traffic
from simulator.physics.traffic.hot import batch_factor, split_of
from simulator.physics.traffic.records import Batch, Paged, Spill, Traffic, Work
from simulator.physics.traffic.weights import WeightTraffic, weight_traffic
from simulator.units import Quantity

_SWEEPING_BATCH = 32  # tokens from which what was read recently helps no more than chance


def batch_traffic(
    schedule: Schedule, footprint: Footprint, batch: Batch, depth: Quantity, queued: float = 1
) -> Traffic:
    """Count a batch after `depth` tokens. `queued` batches follow each other in a pipeline.

    With s stages and b batches, s b / (s + b - 1) of them are in flight on average.
    """
    layout, devices, runtime = schedule.layout, schedule.layout.devices, schedule.runtime
    weights, readers, (crossings, sent_bytes, reduced_bytes) = _at_any_depth(
        layout,
        batch,
        schedule.hot,
        runtime.uploads_all_experts,
        runtime.cpu_kernels,
        runtime.trims_last_block,
    )
    own_caches, group_caches = cache_traffic(schedule, readers, batch, depth)
    in_turn, together = [], []
    for device, own in enumerate(weights.in_turn):
        in_turn.append(Work(*own, own_caches[device], sent_bytes[device]))
    for device, own in enumerate(weights.together):
        reduced = reduced_bytes if device in layout.group else 0.0
        together.append(Work(*own, group_caches[device], reduced_bytes=reduced))

    if devices.remote_hosts:  # Masks are made here, so they cross the network too.
        remote = [device.index for device in devices if device.computer]
        masks = sum(own_caches[n].mask_bytes + group_caches[n].mask_bytes for n in remote)
        crossings = crossings._replace(network_bytes=crossings.network_bytes + masks)
    if footprint.outcome == "spill":  # Most of a full card is experts, so that is what spills.
        read = layout.model.touched_share(batch.tokens, batch.sequences)
        for gpu in devices.gpus:
            spilled = float(footprint.spilled[gpu])
            in_turn[gpu] = in_turn[gpu]._replace(spill=Spill(spilled, spilled * read))
    if footprint.expert_residency < 1:
        paged = _paged(schedule, footprint, batch, weights)
        in_turn[devices.drive] = in_turn[devices.drive]._replace(paged=paged)
    stages = len(set(layout.home.tolist())) if layout.pipelined else 1
    prefetched = schedule.hot.prefetched_share if schedule.hot else 0
    if runtime.prefetched_blocks:
        prefetched = 1
    return Traffic(
        tuple(in_turn),
        tuple(together),
        crossings,
        batch.tokens,
        batch.outputs,
        pipeline_depth=stages * queued / (stages + queued - 1),
        overlap=weights.overlap._replace(early_share=prefetched),
    )


@cached
def _at_any_depth(
    layout: Layout,
    batch: Batch,
    hot: HotExperts | None,
    uploads_all: bool,
    cpu_kernels: CpuKernels,
    trims: bool,
) -> tuple[WeightTraffic, list[Reader], CrossingTraffic]:
    running = layout.running(layout.bulk(batch.tokens))
    split = split_of(layout, hot, running.tensors, batch)
    weights = weight_traffic(layout, split, batch, uploads_all, cpu_kernels, trims)
    crossings = crossing_traffic(layout, running._replace(tensors=split.visited), batch)
    return weights, readers_of(layout, running.caches), crossings


def _paged(schedule: Schedule, footprint: Footprint, batch: Batch, weights: WeightTraffic) -> Paged:
    """Bytes from the drive = bytes read from RAM x the share of them that RAM misses.

    What a hot set misses is rarely used, so the two together do no better than one cache of both.
    """
    layout, hot, residency = schedule.layout, schedule.hot, footprint.expert_residency
    blocks = np.unique(layout.model.table.layer[layout.host_experts])

    def missed_with(share: float) -> float:
        by_token = 1 - float(layout.model.hit_rate(share, blocks.tolist()))
        return min(by_token * batch_factor(layout.model, blocks, share, batch), 1)

    settled = cold = weights.ram_missed_bytes * (1 - residency)
    if batch.tokens < _SWEEPING_BATCH:
        settled = weights.ram_missed_bytes * missed_with(residency)
        if hot and hot.blocks:
            in_either = 1 - (1 - residency) * (1 - sum(hot.shares) / len(blocks))
            least = weights.ram_expert_bytes * missed_with(min(in_either, 1))
            settled = max(settled, min(least, weights.ram_missed_bytes))
    dense_bytes = weights.ram_dense_bytes * (1 - footprint.dense_residency)
    return Paged(settled_bytes=dense_bytes + settled, cold_bytes=dense_bytes + max(cold, settled))
