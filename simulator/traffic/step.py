"""The traffic of one decode step or one prefill micro-batch."""

import math

from simulator.inputs.job import Job
from simulator.memory.footprint import Footprint
from simulator.placement.assign import Placement
from simulator.traffic.attention import attention_work
from simulator.traffic.records import Traffic, Work
from simulator.traffic.routing import touched_share
from simulator.traffic.weights import weight_traffic
from simulator.units import Quantity

_PAGE_BYTES = 4096  # what one row of a lazily read table costs


def decode_traffic(
    job: Job, placement: Placement, footprint: Footprint, depth: Quantity
) -> Traffic:
    """One token for each sequence, and the drafted ones that it verifies."""
    sequences = job.workload.parallel
    tokens = sequences * (1 + placement.settings.draft_tokens * (job.draft is not None))
    return _traffic(job, placement, footprint, tokens, sequences, tokens, depth, 1)


def prefill_traffic(
    job: Job, placement: Placement, footprint: Footprint, depth: Quantity
) -> Traffic:
    """The mean micro-batch of a prompt that starts at `depth`."""
    prompt = job.workload.prompt
    if job.engine.tool == "batched-bench":  # it fills micro-batches from all sequences
        batches = math.ceil(prompt * job.workload.parallel / placement.context.ubatch)
        tokens = prompt * job.workload.parallel / batches
    else:
        batches = math.ceil(prompt / placement.context.ubatch)
        tokens = prompt / batches
    middle = depth * (not job.workload.prefill_from_empty) + (prompt - min(tokens, prompt)) / 2
    return _traffic(job, placement, footprint, tokens, 1, 1, middle, batches)


def _traffic(
    job: Job,
    placement: Placement,
    footprint: Footprint,
    tokens: float,
    sequences: int,
    outputs: int,
    depth: Quantity,
    batches: int,
) -> Traffic:
    weights = weight_traffic(job, placement, footprint, tokens, sequences, outputs)
    attention = attention_work(job, placement, tokens, sequences, depth)
    work = []
    for device, (own, more) in enumerate(zip(weights.work, attention, strict=True)):
        fields = own | {name: own.get(name, 0.0) + value for name, value in more.items()}
        if spilled := float(footprint.spilled[device]):
            # Most of a full card is experts, so that is what spills.
            read_share = touched_share(
                job.model.n_experts, job.model.experts_used, tokens, sequences
            )
            fields |= {"spilled_bytes": spilled, "spilled_read_bytes": spilled * read_share}
        work.append(Work(**fields))
    stages = len(set(placement.slot_device.tolist())) if placement.pipelined else 1
    rows = job.model.metadata.largest("ple.heads_per_ngram", 1) * max(
        job.model.metadata.largest("ple.ngram_size") - 1, 1
    )
    return Traffic(
        gpus=tuple(work[:-1]),
        host=work[-1],
        tokens=tokens,
        outputs=outputs,
        host_visits=weights.host_visits,
        gpu_hops=weights.gpu_hops,
        pipeline_depth=stages * batches / (stages + batches - 1),
        disk_bytes=weights.disk_bytes + tokens * rows * _PAGE_BYTES * bool(placement.lazy.any()),
        link_overlaps_gpu=float(placement.prefetched),
        link_overlaps_cpu=float(weights.shares_misses),
    )
