"""What the engine allocates on each device."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simulator.inputs.engine.settings import ALL_LAYERS, Override
from simulator.inputs.job import Job
from simulator.inputs.model.derived import MTP_NAME
from simulator.memory.compute import compute_bytes
from simulator.memory.context import context_bytes
from simulator.memory.expert_cache import ExpertCache, expert_cache
from simulator.placement.assign import Placement
from simulator.placement.resolve import place
from simulator.units import MIB, Floats


class Buffers(NamedTuple):
    """Bytes by device, the host last."""

    weights: Floats
    context: Floats
    compute: Floats
    cache: ExpertCache | None

    @property
    def total(self) -> Floats:
        return self.weights + self.context + self.compute


def buffers_of(job: Job, placement: Placement, free_bytes: Floats) -> Buffers:
    weights, compute = _weights(job, placement), compute_bytes(job, placement)
    context, cache = context_bytes(job, placement), expert_cache(job, placement, free_bytes)
    if cache:
        context += cache.n_bytes
    first = placement.gpus[0] if placement.gpus else placement.host
    weights[first] += job.workload.projector_mib * MIB
    compute[first] += _staging_bytes(job, placement)
    if draft := place_draft(job, placement, free_bytes):
        own = buffers_of(*draft, free_bytes)
        weights, context, compute = (
            weights + own.weights,
            context + own.context,
            compute + own.compute,
        )
    return Buffers(weights, context, compute, cache)


def _weights(job: Job, placement: Placement) -> Floats:
    model, device = job.model, placement.tensor_device
    sizes = model.table.n_bytes
    if model.name == MTP_NAME:  # the embedding and the output matrix are the main model's
        sizes = sizes * (model.table.slot == 0)
    return np.bincount(device, sizes, placement.host + 1).astype(float)


def _staging_bytes(job: Job, placement: Placement) -> float:
    """VRAM that an engine keeps for the blocks that it copies ahead of their use."""
    if not placement.gpus or not (placement.prefetched or job.engine.staging_share):
        return 0.0
    table, engine = job.model.table, job.engine
    away = (placement.tensor_device == placement.host) & (table.slot >= 0)
    by_block = np.bincount(table.slot[away], table.n_bytes[away], 1)
    if placement.prefetched:
        return float(placement.settings.offload_prefetch_step * by_block.max())
    return float(min(engine.staging_share * by_block.sum(), engine.staging_most_mib * MIB))


def place_draft(job: Job, placement: Placement, free_bytes: Floats) -> tuple[Job, Placement] | None:
    """A draft runs on the GPUs. An MTP head is the last block, so only -cmoe reaches it."""
    if job.draft is None:
        return None
    main = placement.settings
    is_lean = main.draft_cpu_moe or (
        job.draft.name == MTP_NAME and Override.cpu_moe() in main.overrides
    )
    settings = main.stating(
        n_gpu_layers=ALL_LAYERS if main.n_gpu_layers else 0,
        overrides=(Override.cpu_moe(),) if is_lean else (),
        ctx=placement.context.n_ctx,
        moe_cache_mib=0,
    )
    plain = job.with_workload(projector_mib=0)
    draft = replace(plain, model=job.draft, draft=None, settings=settings)
    return draft, place(draft, settings, free_bytes)
