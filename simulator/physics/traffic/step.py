"""The traffic of one decode step or one prefill micro-batch."""

from simulator.domain.schedule import Schedule
from simulator.domain.workload import Workload
from simulator.physics.memory.footprint import Footprint
from simulator.physics.traffic.attention import cache_traffic
from simulator.physics.traffic.crossings import crossing_traffic
from simulator.physics.traffic.records import Batch, Paged, Spill, Traffic, Work
from simulator.physics.traffic.weights import WeightTraffic, weight_traffic
from simulator.units import Quantity

_SWEEPING_BATCH = 32  # tokens from which what was read recently helps no more than chance


def decode_traffic(
    schedule: Schedule, footprint: Footprint, workload: Workload, depth: Quantity
) -> Traffic:
    """One token for each sequence, and the drafted ones that it verifies."""
    tokens = workload.parallel * (1 + schedule.draft_tokens)
    return _traffic(schedule, footprint, Batch(tokens, workload.parallel, tokens), depth, 1)


def prefill_traffic(
    schedule: Schedule, footprint: Footprint, workload: Workload, depth: Quantity
) -> list[tuple[int, Traffic]]:
    """The mean full micro-batch of a prompt that starts at `depth`, and the rest, with counts."""
    prompt, ubatch = workload.prompt, schedule.context.ubatch
    queued = prompt * (workload.parallel if schedule.runtime.mixes_prompts else 1)
    start = workload.cached if workload.prefill_from_empty else depth
    n_full, rest = divmod(queued, ubatch)
    in_full = min(n_full * ubatch, prompt)
    parts = (
        (n_full, ubatch, max(in_full - ubatch, 0) / 2),
        (int(rest > 0), rest, max(prompt - rest, 0)),
    )
    batches = max(queued / ubatch, 1)
    return [
        (count, _traffic(schedule, footprint, Batch(tokens, 1, 1), start + before, batches))
        for count, tokens, before in parts
        if count
    ]


def _traffic(
    schedule: Schedule, footprint: Footprint, batch: Batch, depth: Quantity, batches: float
) -> Traffic:
    layout, runtime = schedule.layout, schedule.runtime
    weights = weight_traffic(layout, batch, runtime.uploads_all_experts, schedule.expert_cache)
    caches = cache_traffic(schedule, batch, depth)
    crossings, sent_bytes, reduced_bytes = crossing_traffic(layout, batch)
    in_turn = [
        Work(*own, cache, sent)
        for own, cache, sent in zip(weights.in_turn, caches.in_turn, sent_bytes, strict=True)
    ]
    together = [
        Work(*own, cache, reduced_bytes=reduced_bytes * (device in layout.group))
        for device, (own, cache) in enumerate(zip(weights.together, caches.together, strict=True))
    ]
    if max(layout.devices.computer):
        masks = [
            work.cache.mask_bytes
            for works in (in_turn, together)
            for work, computer in zip(works, layout.devices.computer, strict=False)
            if computer
        ]
        crossings = crossings._replace(network_bytes=crossings.network_bytes + sum(masks))
    if footprint.outcome == "spill":  # most of a full card is experts, so that is what spills
        read = layout.model.touched_share(batch.tokens, batch.sequences)
        for gpu, spilled in enumerate(footprint.spilled.tolist()[: layout.devices.n_gpus]):
            in_turn[gpu] = in_turn[gpu]._replace(spill=Spill(spilled, spilled * read))
    stages = len(set(layout.home.tolist())) if layout.pipelined else 1
    return Traffic(
        in_turn=tuple(in_turn),
        together=tuple(together),
        crossings=crossings,
        tokens=batch.tokens,
        outputs=batch.outputs,
        pipeline_depth=stages * batches / (stages + batches - 1),
        disk_bytes=weights.drive_bytes + caches.drive_bytes,
        paged=_paged(schedule, footprint, batch, weights),
        link_overlaps_gpu=float(runtime.prefetched_blocks > 0),
        link_overlaps_cpu=float(weights.shares_misses),
    )


def _paged(schedule: Schedule, footprint: Footprint, batch: Batch, weights: WeightTraffic) -> Paged:
    """What a step reads of the host's weights and does not find in RAM."""
    residency = footprint.expert_residency
    if residency == 1:
        return Paged()
    hits = schedule.model.hit_rate(residency) if batch.tokens < _SWEEPING_BATCH else residency
    dense_bytes = weights.ram_dense_bytes * (1 - footprint.dense_residency)
    return Paged(*(weights.ram_expert_bytes * (1 - h) + dense_bytes for h in (hits, residency)))
