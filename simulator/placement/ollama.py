"""Ollama's choices: its context and batch, and the whole-block split of older releases."""

from functools import partial

from simulator.inputs.engine.settings import AUTO, Settings
from simulator.inputs.job import Job
from simulator.placement.assign import gpus_in_use, visible_gpus
from simulator.placement.fit import Measure, fit
from simulator.placement.layouts import largest, with_slots
from simulator.units import GIB, MIB, Floats

_CONTEXT_BY_VRAM = ((47, 262144), (23, 32768), (0, 4096))  # from so many GiB in all
_BATCH_BY_CONTEXT = ((32768, 0.60, 2048), (4096, 0.75, 1024))  # above a context, below a share
_ONE_GPU_SHARE = 0.8


def ollama_settings(job: Job, settings: Settings, free_bytes: Floats, measure: Measure) -> Settings:
    gpus = list(gpus_in_use(job, settings))
    is_recent = job.engine.has("ollama_uses_fit")
    vram_gib = sum(job.machine.gpus[gpu].vram_gib for gpu in gpus) if is_recent else 0
    usual = next(ctx for least, ctx in _CONTEXT_BY_VRAM if vram_gib >= least)
    num_ctx = min(settings.ctx or max(usual, settings.fit_ctx), job.model.training_context)
    settings = settings.stating(ctx=num_ctx * settings.parallel)
    if not gpus or (job.machine.os, job.machine.backend) == ("windows", "cuda"):
        settings = settings.with_defaults(load_mode="none")
    if not gpus:
        return settings

    cache_values = sum(
        (c.key_values + c.value_values) * len(b) for c, b in job.model.caches.items()
    )
    rough_need = job.model.file_bytes + 2 * cache_values * num_ctx * settings.parallel
    roomiest = max(gpus, key=lambda gpu: free_bytes[gpu])
    if len(gpus) > 1 and rough_need < _ONE_GPU_SHARE * free_bytes[roomiest]:
        settings = settings.with_defaults(
            split_mode="none", main_gpu=visible_gpus(job, settings).index(roomiest)
        )
        gpus = list(gpus_in_use(job, settings))
    if not is_recent:
        return (
            settings
            if settings.n_gpu_layers != AUTO
            else _whole_blocks(job, settings, free_bytes[gpus], gpus, measure)
        )
    share = rough_need / max(free_bytes[gpus].sum(), GIB)
    batch = next((b for ctx, most, b in _BATCH_BY_CONTEXT if num_ctx > ctx and share < most), 512)
    return fit(job, settings.with_defaults(batch=batch, ubatch=batch), free_bytes, measure)


def _whole_blocks(
    job: Job, settings: Settings, free: Floats, gpus: list[int], measure: Measure
) -> Settings:
    """Blocks with their experts, from the last backwards, on as few GPUs as will do."""
    target, slots = free - settings.fit_target[0] * MIB, [0] * len(gpus)

    def fits(device: int, count: int) -> bool:
        trial = with_slots(settings, [*slots[:device], count, *slots[device + 1 :]])
        return bool(measure(trial)[gpus[device]] <= target[device])

    for device in sorted(range(len(gpus)), key=lambda device: -free[device]):
        slots[device] = largest(0, job.model.n_blocks + 1 - sum(slots), partial(fits, device))
    return with_slots(settings, slots)
