"""Let the engine choose whatever the user left open."""

import numpy as np

from simulator.inputs.engine.settings import ALL_LAYERS, AUTO, Override, Settings
from simulator.inputs.job import Job
from simulator.placement.assign import Placement, assign
from simulator.placement.fit import Measure, fit
from simulator.placement.ollama import ollama_settings
from simulator.placement.vllm import offloaded
from simulator.units import Floats, Quantity

_BENCH_REPLY_TOKENS = 128


def place(job: Job, settings: Settings, free_bytes: Floats) -> Placement:
    placement = assign(job, settings, free_bytes)
    return offloaded(job, placement) if job.engine.placement == "vllm" else placement


def context_needed(job: Job, depth: Quantity) -> Quantity:
    """The least context that a sequence gets when the user gave none."""
    if job.engine.is_benchmark:
        return (depth + max(job.workload.prompt, _BENCH_REPLY_TOKENS) + 255) // 256 * 256
    longest = np.maximum(depth, job.workload.prompt)
    return np.maximum(2 ** np.ceil(np.log2(longest)), job.settings.fit_ctx).astype(np.int64)


def with_slots_for_workload(job: Job) -> Settings:
    settings, sequences = job.settings, job.workload.parallel
    return settings if sequences <= settings.parallel else settings.stating(parallel=sequences)


def least_context(job: Job) -> int:
    """The -c that holds the workload."""
    settings = with_slots_for_workload(job)
    sharing = job.workload.parallel if settings.kv_unified else settings.parallel
    needed = int(context_needed(job, job.workload.depth))
    return min(needed, max(job.model.training_context, job.workload.depth)) * sharing


def resolve(job: Job, free_bytes: Floats, measure: Measure) -> Settings:
    """Settings with the context and every placement choice filled in."""
    engine, settings = job.engine, with_slots_for_workload(job)
    if settings.gpu_ratio is not None:
        blocks = round(settings.gpu_ratio * job.model.n_blocks)
        settings = settings.stating(n_gpu_layers=ALL_LAYERS if settings.gpu_ratio == 1 else blocks)
    if engine.placement == "all experts on the host" and not settings.has_overrides:
        settings = settings.stating(overrides=(Override.cpu_moe(),))
    can_fit = settings.fit and engine.has("fit") and engine.placement == "fit"
    least = least_context(job)
    if settings.ctx is None:
        streams = settings.streams
        if least // streams > settings.fit_ctx:
            settings = settings.stating(fit_ctx=least // streams)
        has_small_default = engine.is_benchmark or not engine.has("fit")
        if engine.placement != "ollama" and (has_small_default or not can_fit):
            settings = settings.stating(ctx=least if has_small_default else 0)
    elif settings.ctx and not settings.states("ctx"):
        settings = settings.stating(ctx=max(settings.ctx, least))

    if engine.placement == "ollama":
        return ollama_settings(job, settings, free_bytes, measure)
    if can_fit or (engine.name in ("lmstudio", "koboldcpp") and settings.n_gpu_layers == AUTO):
        settings = fit(job, settings, free_bytes, measure)
    if settings.n_gpu_layers == AUTO and job.machine.gpus:
        settings = settings.stating(n_gpu_layers=ALL_LAYERS)
    return settings
