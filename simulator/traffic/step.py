"""The traffic of one decode step or one prefill micro-batch."""

import math

import numpy as np

from simulator.inputs.job import Job
from simulator.memory.footprint import Footprint
from simulator.placement.assign import Placement
from simulator.traffic.attention import attention_work
from simulator.traffic.records import Traffic, Work
from simulator.traffic.weights import weight_traffic
from simulator.units import Quantity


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
            # The driver evicts without regard to use, so spilled bytes are read like the rest.
            read_share = _read_share(job, placement, device, own["weight_bytes"])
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
        vocabulary=job.model.vocab_size,
        host_visits=weights.host_visits,
        gpu_hops=weights.gpu_hops,
        pipeline_depth=stages * batches / (stages + batches - 1),
        disk_bytes=weights.disk_bytes,
        disk_rows=tokens * rows * int(np.count_nonzero(placement.lazy)),
        link_overlaps_gpu=float(placement.prefetched),
        link_overlaps_cpu=float(weights.shares_misses),
    )


def _read_share(job: Job, placement: Placement, device: int, read_bytes: float) -> float:
    stored = float(job.model.table.n_bytes[placement.tensor_device == device].sum())
    return min(read_bytes / max(stored, 1), 1)
