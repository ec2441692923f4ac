"""Does it fit, how fast is it, and what holds it back?"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Unpack

import numpy as np

from simulator.domain.machine import Gpu, Machine
from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.shells import quote
from simulator.fitting.pipeline import Loaded, load
from simulator.fitting.ranges import Doubts, doubts_of, range_within, vram_range_mib
from simulator.physics.memory.buffers import lazy_bytes
from simulator.physics.step import Step
from simulator.physics.timing.step import GPU_TERMS, TERMS
from simulator.physics.traffic.routing import hit_rate
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.nearest import MeasuredRun, nearest_runs
from simulator.studies.notes import assumptions_of, warnings_of
from simulator.studies.result import Result
from simulator.units import MIB, Quantity


@dataclass(frozen=True)
class Speed:
    tok_s: float
    low: float
    high: float
    bottleneck: str  # the largest term of `seconds`
    explanation: str
    seconds: dict[str, float]
    tokens_per_step: float
    depth: int
    gpu_busy: float
    disk_mib_per_token: float


@dataclass(frozen=True)
class GpuMemory:
    name: str
    weights_mib: float
    context_mib: float
    compute_mib: float
    overhead_mib: float
    total_mib: float
    capacity_mib: float
    spilled_mib: float
    low_mib: float
    high_mib: float


@dataclass(frozen=True)
class HostMemory:
    weights_mib: float
    context_mib: float
    compute_mib: float
    total_mib: float
    capacity_mib: float
    lazy_mib: float  # the part of the weights that stays on disk, and is not in the total


@dataclass(frozen=True)
class Memory:
    gpus: list[GpuMemory]
    host: HostMemory


@dataclass(frozen=True)
class Speculation:
    """Decode speed with the draft over that without."""

    gain: float
    gain_all_on_gpu: float | None


@dataclass(frozen=True, repr=False)
class Prediction(Result):
    model: str
    machine: str
    outcome: str
    flags: str
    decode: Speed
    prefill: Speed
    decode_full: Speed
    prefill_full: Speed
    first_token_s: float
    first_token_full_s: float
    memory: Memory
    expert_cache_hit_rate: float | None
    speculation: Speculation | None
    assumptions: list[str]
    warnings: list[str]
    _loaded: Loaded

    @cached_property
    def nearest_runs(self) -> list[MeasuredRun]:
        """The shipped measurements most like this setup."""
        return nearest_runs(self._loaded)


def predict(
    model: ModelLike, machine: Machine, flags: Flags = "", **options: Unpack[Options]
) -> Prediction:
    """Speed and memory under the engine's `flags`, such as "-ngl 99 -ncmoe 24 -c 4096"."""
    return predict_job(make_job(model, machine, flags, **options))


def predict_job(job: Job) -> Prediction:
    return prediction_of(load(job))


def flags_of(loaded: Loaded) -> list[str]:
    settings = loaded.settings
    if settings.ctx == 0 or not settings.states("ctx"):
        settings = settings.stating(ctx=loaded.schedule.context.n_ctx)
    return loaded.job.engine.arguments(settings)


def prediction_of(loaded: Loaded) -> Prediction:
    job, context = loaded.job, loaded.schedule.context
    depth, prompt = job.workload.depth, job.workload.prompt
    full = max(context.cells // (job.workload.parallel if context.streams == 1 else 1), depth)
    deep = loaded
    if job.workload.prefill_from_empty:
        deep = replace(loaded, job=job.with_workload(prefill_from_empty=False))
    decode, decode_full = _speeds("decode", (loaded, depth), (loaded, full))
    prefill, prefill_full = _speeds("prefill", (loaded, depth), (deep, max(full - prompt, depth)))
    cache = loaded.footprint.buffers.cache
    return Prediction(
        model=job.model.label,
        machine=job.machine.label,
        outcome=loaded.footprint.outcome,
        flags=quote(flags_of(loaded)),
        decode=decode,
        prefill=prefill,
        decode_full=decode_full,
        prefill_full=prefill_full,
        first_token_s=prompt / prefill.tok_s,
        first_token_full_s=prompt / prefill_full.tok_s,
        memory=_memory(loaded),
        expert_cache_hit_rate=cache
        and float(hit_rate(job.model.n_experts, job.model.experts_used, cache.residency.max())),
        speculation=_speculation(loaded, decode.tok_s) if job.draft else None,
        assumptions=assumptions_of(loaded),
        warnings=warnings_of(loaded),
        _loaded=loaded,
    )


def gpu_busy(step: Step) -> Quantity:
    """What a GPU monitor shows: it also counts kernels that wait on shared memory."""
    return sum(step.seconds[term] for term in (*GPU_TERMS, "shared_memory", "draft")) / step.total


def _speeds(phase: Phase, *cases: tuple[Loaded, int]) -> list[Speed]:
    doubts = doubts_of(cases[0][0], phase)
    return [_speed(loaded.step(phase, depth), phase, depth, doubts) for loaded, depth in cases]


def _speed(step: Step, phase: Phase, depth: int, doubts: Doubts) -> Speed:
    seconds = {term: float(value) for term, value in step.seconds.items()}
    largest = max(seconds, key=seconds.__getitem__)
    low, high = range_within(doubts, phase, step)
    return Speed(
        tok_s=float(step.tok_s),
        low=float(low),
        high=float(high),
        bottleneck=largest,
        explanation=f"{seconds[largest] / step.total:.0%} of the time goes to {TERMS[largest]}",
        seconds=seconds,
        tokens_per_step=float(step.tokens),
        depth=depth,
        gpu_busy=float(gpu_busy(step)),
        disk_mib_per_token=float(step.disk_bytes / step.tokens / MIB),
    )


def _memory(loaded: Loaded) -> Memory:
    held, machine = loaded.footprint, loaded.job.machine
    columns = (*held.buffers[:3], held.overhead, held.total, held.capacity, held.spilled)
    weights, context, compute, overhead, total, capacity, spilled = (
        np.array(columns) / MIB
    ).tolist()

    def card(device: int, gpu: Gpu) -> GpuMemory:
        sizes = (weights, context, compute, overhead, total, capacity, spilled)
        return GpuMemory(
            gpu.name, *(size[device] for size in sizes), *vram_range_mib(total[device])
        )  # type: ignore[call-arg]

    def host(device: int, lazy: float) -> HostMemory:
        sizes = (context, compute, total, capacity)
        return HostMemory(weights[device] + lazy, *(size[device] for size in sizes), lazy)  # type: ignore[call-arg]

    return Memory(
        [card(*numbered) for numbered in enumerate(machine.all_gpus)],
        host(machine.devices.host, lazy_bytes(loaded.schedule.layout) / MIB),
    )


def _speculation(loaded: Loaded, tok_s: float) -> Speculation:
    """Beside it the gain with everything in VRAM, where the extra experts cost far less."""
    job = replace(loaded.job, settings=loaded.settings)

    def speed(job: Job) -> float:
        return float(load(job).step("decode").tok_s)

    gain = tok_s / speed(replace(job, draft=None))
    if not job.machine.gpus:
        return Speculation(gain, None)
    roomy = replace(
        job.machine,
        gpus=tuple(replace(gpu, vram_gib=1e5, free_mib=None) for gpu in job.machine.gpus),
    )
    resident = replace(job, machine=roomy, settings=job.engine.all_on_gpus(job.settings))
    return Speculation(gain, speed(resident) / speed(replace(resident, draft=None)))
