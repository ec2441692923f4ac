"""Does it fit, how fast is it, and what holds it back?"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Unpack

import numpy as np

from simulator.domain.machine import Gpu, Machine
from simulator.domain.notes import AnyNote
from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.shells import quote
from simulator.fitting.fit_chance import MemoryVerdict, sureness_of
from simulator.fitting.ranges import Doubts, doubts_of, range_within, vram_range_mib
from simulator.physics.memory.buffers import lazy_bytes
from simulator.physics.memory.server_caches import server_caches
from simulator.physics.step import Step
from simulator.physics.timing.step import GPU_TERMS, TERMS
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.commands import flags_of
from simulator.studies.context_fit import needed_context
from simulator.studies.help_text import with_options_help
from simulator.studies.nearest import MeasuredRun, nearest_runs
from simulator.studies.notes import assumptions_of, prediction_warnings
from simulator.studies.result import Noted
from simulator.studies.stages import load, step_of
from simulator.studies.waiting import Waiting, waiting_for
from simulator.units import MIB, Quantity


@dataclass(frozen=True)
class Speed:
    """The speed of decode or of prefill.

    Attributes:
        tok_s: Tokens a second, summed over sequences.
        low, high: Its 80% range.
        bottleneck: The largest term of `seconds`, with an `explanation` in words.
        seconds: By term, for one step. They add up to `tokens_per_step` / `tok_s`.
        depth: Tokens in the cache.
        gpu_busy: The share of the time in which a GPU works.
        disk_mib_per_token: Read from the drive.
    """

    tok_s: float
    low: float
    high: float
    bottleneck: str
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
    computer: int  # 0 is this one, and the others count in the order of --rpc
    tight: bool


@dataclass(frozen=True)
class HostMemory:
    weights_mib: float
    context_mib: float
    compute_mib: float
    total_mib: float
    capacity_mib: float
    lazy_mib: float  # the part of the weights that stays on disk, and is not in the total
    # The most that a server adds as it keeps earlier prompts. They are not in the total either.
    prompt_cache_mib: float
    checkpoints_mib: float
    tight: bool


@dataclass(frozen=True)
class Memory:
    """Memory in MiB.

    Attributes:
        gpus: This computer's cards and then the other computers'. Each has a `name`, its
            `computer`, `weights_mib`, `context_mib`, `compute_mib` and `overhead_mib`, their sum
            `total_mib` with its range `low_mib` to `high_mib`, `capacity_mib` and `spilled_mib`.
            It is `tight` if it may or may not hold its total.
        host: This computer's RAM, likewise. Its `lazy_mib` of weights stay on the drive.
            A server can add up to `prompt_cache_mib` and `checkpoints_mib` to the total.
        disk_mib: All that stays on the drive.
        remote_hosts: The RAM of each other computer.
    """

    gpus: list[GpuMemory]
    host: HostMemory
    disk_mib: float
    remote_hosts: list[HostMemory]


@dataclass(frozen=True)
class Speculation:
    """Decode speed with the draft over that without."""

    gain: float
    gain_all_on_gpu: float | None


@dataclass(frozen=True, repr=False)
class Prediction(Noted):
    """The result of `predict`.

    Attributes:
        model, machine: Their names.
        outcome: "ok", "spill" (into shared memory), "paging" (from the drive) or "oom".
        tight: Whether the range of a device's total straddles its capacity, on either side.
        fit_chance: The chance, from 0 to 1, that it loads without spilling or paging.
        needed_context: The least context that would hold the depth, prompt and workload of every
            sequence, or None if this one does.
        verdict: Those in a word: "too_large", or else "short_context", "tight" or "fits".
        flags: What the engine ends up using, quoted for a POSIX shell.
        decode, prefill: Each a `Speed`, at the stated depth.
        decode_full, prefill_full: The same with the context full.
        first_token_s, first_token_full_s: Seconds for the prompt, in those two cases.
        memory: A `Memory`.
        expert_cache_hit_rate: From 0 to 1, or None without that cache.
        speculation: Its `gain` and `gain_all_on_gpu` as factors, or None without a draft.
        workload: With one, the seconds of its `first_turn_s`, a cached `turn_s`, its last turn with
            nothing cached (`cache_miss_s`), and `total_s`, from `total_low_s` to `total_high_s`.
        assumptions, warnings: Sentences for people.
    """

    model: str
    machine: str
    outcome: str
    tight: bool
    fit_chance: float
    needed_context: int | None
    verdict: MemoryVerdict | Literal["short_context"]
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
    workload: Waiting | None
    _assumptions: list[AnyNote]
    _warnings: list[AnyNote]
    _loaded: Loaded

    @cached_property
    def nearest_runs(self) -> list[MeasuredRun]:
        """The shipped measurements most like this setup."""
        return nearest_runs(self._loaded)


@with_options_help
def predict(
    model: ModelLike, machine: Machine, flags: Flags = "", **options: Unpack[Options]
) -> Prediction:
    """Does it fit, how fast is it, and what holds it back?

    Args:
        model: A name such as "gpt-oss-120b:Q4_K_M", a GGUF path, or a result of `load_model`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own, such as "-ngl 99 -ncmoe 24 -c 4096". It chooses what they omit.
        place: Rules WHAT[:BLOCKS]=WHERE, such as ["experts:0-11=nvme", "cache=ram"]. The first
            that matches wins. WHAT is experts, shared_experts, ffn, attention, embeddings,
            output, cache, all or /pattern/. WHERE is gpu, gpu1..., ram, stream, shared or nvme.

    Returns:
        A `Prediction`: speeds in tok/s, and memory in MiB. A model that does not fit is an
        answer, with the outcome "oom".

    Raises:
        InputError: For input that cannot be used.
    """
    return predict_job(make_job(model, machine, flags, **options))


def predict_job(job: Job) -> Prediction:
    return prediction_of(load(job))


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
    sureness, needed = sureness_of(loaded), needed_context(loaded)
    return Prediction(
        model=job.model.label,
        machine=job.machine.label,
        outcome=loaded.footprint.outcome,
        tight=sureness.tight,
        fit_chance=sureness.chance,
        needed_context=needed,
        verdict="short_context" if needed and sureness.verdict != "too_large" else sureness.verdict,
        flags=quote(flags_of(loaded)),
        decode=decode,
        prefill=prefill,
        decode_full=decode_full,
        prefill_full=prefill_full,
        first_token_s=prompt / prefill.tok_s,
        first_token_full_s=prompt / prefill_full.tok_s,
        memory=_memory(loaded, sureness.tight_devices),
        expert_cache_hit_rate=cache and float(job.model.hit_rate(cache.residency.max())),
        speculation=_speculation(loaded, decode.tok_s) if job.draft else None,
        workload=waiting_for(loaded, talk) if (talk := job.workload.conversation) else None,
        _assumptions=assumptions_of(loaded),
        _warnings=prediction_warnings(loaded),
        _loaded=loaded,
    )


def gpu_busy(step: Step) -> Quantity:
    """What a GPU monitor shows: it also counts kernels that wait on shared memory."""
    return sum(step.seconds[term] for term in (*GPU_TERMS, "shared_memory", "draft")) / step.total


def _speeds(phase: Phase, *cases: tuple[Loaded, int]) -> list[Speed]:
    doubts = doubts_of(cases[0][0], phase)
    return [_speed(step_of(loaded, phase, depth), phase, depth, doubts) for loaded, depth in cases]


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


def _memory(loaded: Loaded, tight_devices: list[int]) -> Memory:
    held, machine, devices = loaded.footprint, loaded.job.machine, loaded.job.machine.devices
    columns = (*held.buffers[:3], held.overhead, held.total, held.capacity, held.spilled)
    weights, context, compute, overhead, total, capacity, spilled = (
        np.array(columns) / MIB
    ).tolist()

    def card(n: int, gpu: Gpu) -> GpuMemory:
        low, high = vram_range_mib(loaded, n)
        sizes = (weights[n], context[n], compute[n], overhead[n], total[n], capacity[n], spilled[n])
        return GpuMemory(gpu.name, *sizes, low, high, devices.computer[n], n in tight_devices)

    def host(n: int, lazy: float = 0.0, kept: tuple[float, float] = (0.0, 0.0)) -> HostMemory:
        sizes = (weights[n] + lazy, context[n], compute[n], total[n], capacity[n])
        return HostMemory(*sizes, lazy, *kept, n in tight_devices)

    caches = server_caches(loaded.schedule)
    kept = caches.prompt_bytes / MIB, caches.checkpoints * caches.checkpoint_bytes / MIB

    return Memory(
        gpus=[card(*numbered) for numbered in enumerate(machine.all_gpus)],
        host=host(devices.host, lazy_bytes(loaded.schedule.layout) / MIB, kept),
        disk_mib=total[devices.drive],
        remote_hosts=list(map(host, range(devices.host + 1, devices.drive))),
    )


def _speculation(loaded: Loaded, tok_s: float) -> Speculation:
    """Beside it the gain with everything in VRAM, where the extra experts cost far less."""
    job = replace(loaded.job, settings=loaded.settings)

    def speed(job: Job) -> float:
        return float(step_of(load(job), "decode").tok_s)

    gain = tok_s / speed(replace(job, draft=None))
    if not job.machine.gpus:
        return Speculation(gain, None)
    roomy = replace(
        job.machine,
        gpus=tuple(replace(gpu, vram_gib=1e5, free_mib=None) for gpu in job.machine.gpus),
    )
    resident = replace(job, machine=roomy, settings=job.engine.all_on_gpus(job.settings))
    return Speculation(gain, speed(resident) / speed(replace(resident, draft=None)))
