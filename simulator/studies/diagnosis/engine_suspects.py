"""Causes in the request, the engine's settings and its build."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.engines.loaded import Loaded
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.physics.timing.step import TERMS
from simulator.studies.diagnosis.suspect import (
    Change,
    Severity,
    Suspect,
    option_for,
    restarted,
    slowing,
    with_job,
    with_settings,
)
from simulator.studies.stages import load, load_settled, step_of

_DEPTHS = (8192, 32768, 131072, 262144)
_LONG_UBATCH = 2048
_OLD_YEARS = 0.4


def engine_suspects(loaded: Loaded, reprocesses: bool) -> Iterator[Suspect]:
    job = loaded.job
    is_depth_open = not job.workload.depth and not job.engine.is_benchmark
    most = loaded.schedule.context.cells if job.settings.ctx else job.model.training_context
    depths = sorted({min(depth, most) for depth in _DEPTHS}) if is_depth_open else []
    if depths:
        yield Suspect(
            "a deep context",
            5,
            [Severity(f"at {depth:,}", _at_depth(depth)) for depth in depths],
            "no depth was given, and each token in the context costs time",
            "Time the first reply of a new conversation, or give --depth.",
            "Keep conversations shorter, and their attention on the GPU.",
        )
    yield from _cache_types(loaded, depths or [job.workload.depth])
    yield from _speculation(loaded)
    if loaded.kind == "offloaded" and job.model.n_experts:
        yield from _uploads(loaded)
    forgets = any(cache.kind in ("recurrent", "sliding-window") for cache in job.model.caches)
    if reprocesses or (forgets and not job.engine.is_benchmark):
        rereading = [
            Severity(f"if {n} times as many tokens were read", slowed=list(TERMS), prefill_factor=n)
            for n in (2, 5, 15)
        ]
        yield Suspect(
            "a prompt being reprocessed",
            30 if reprocesses else 0.3,
            [Severity()] if reprocesses else rereading,
            "the log says so" if reprocesses else "this model's cache cannot be rolled back",
            "Look for 'full prompt re-processing' in the log.",
            "Keep the start of the prompt unchanged from turn to turn.",
            is_stated=reprocesses,
            is_certain=reprocesses,
        )
    build = job.engine.build
    if not build.stated or build.age_years > _OLD_YEARS:
        yield Suspect(
            "an old build",
            0.5 if build.stated else 0.15,
            slowing("each step", list(TERMS), (1.2, 1.5, 2)),
            f"it is {build.age_years * 12:.0f} months old"
            if build.stated
            else "the prediction takes a current one",
            f"See which version of {job.engine.title} it is.",
            "Update it.",
        )


def _at_depth(depth: int) -> Change:
    """A context that was not stated was at least that long."""
    return lambda loaded: load(loaded.job.with_workload(depth=depth))


def _attending_on_cpu(depth: int) -> Change:
    def change(loaded: Loaded) -> Loaded:
        settings = loaded.settings.stating(kv_offload=False, op_offload=False)
        job = loaded.job.with_workload(depth=depth, prefill_from_empty=False)
        return load_settled(job, settings)

    return change


def _cache_types(loaded: Loaded, depths: list[int]) -> Iterator[Suspect]:
    job, keys, values = loaded.job, loaded.settings.cache_type_k, loaded.settings.cache_type_v
    name = "attention on the CPU"
    if not loaded.gpus:
        return
    if not loaded.settings.kv_offload:
        fact, check = "the cache is kept off the GPU", "Look for a CPU KV buffer in the log."
        fix, mend = "Let the GPU hold the cache.", restarted(kv_offload=True)
        yield Suspect(name, 10, [Severity()], fact, check, fix, mend, is_stated=True)
    elif job.machine.backend in ("cuda", "rocm") and (
        keys != values or keys not in ("f16", "bf16", "q8_0", "q4_0")
    ):
        yield Suspect(
            name,
            6,
            [Severity(f"at a depth of {n:,}", _attending_on_cpu(n)) for n in depths],
            f"the usual builds have no GPU kernel for a {keys} and {values} cache",
            "The CPU is then busy and the GPU nearly idle, more so as the context grows.",
            f"Use {option_for(job, cache_type_k='q8_0', cache_type_v='q8_0')}.",
            restarted(cache_type_k="q8_0", cache_type_v="q8_0"),
        )


def without_draft(loaded: Loaded) -> Loaded:
    return load_settled(replace(loaded.job, draft=None), loaded.settings)


def _speculation(loaded: Loaded) -> Iterator[Suspect]:
    job = loaded.job
    if not job.draft:
        return

    def accepting(chance: float) -> Severity:
        change = with_job(lambda own: own.with_workload(acceptance=chance))
        return Severity(f"if a drafted token stands {chance:.0%} of the time", change)

    is_known = "acceptance" in job.workload.model_fields_set
    is_loss = bool(step_of(loaded, "decode").tok_s < step_of(without_draft(loaded), "decode").tok_s)
    yield Suspect(
        "poor speculation",
        20 if is_known and is_loss else 1.5,
        [
            *[Severity()] * is_loss,
            *slowing("drafting", ("draft",), (3, 10), prefill_power=0),
            *([] if is_known else map(accepting, (0.4, 0.15))),
        ],
        f"{job.workload.reported_acceptance(loaded.settings.draft_tokens):.0%} of the drafted "
        f"tokens {'were' if is_known else 'are assumed to be'} accepted",
        "Time the same request without the draft.",
        "Draft fewer tokens, or none.",
        without_draft,
        is_stated=is_loss,
    )


def _uploads(loaded: Loaded) -> Iterator[Suspect]:
    job, settings = loaded.job, loaded.settings
    if not settings.op_offload:
        return

    def slower(*factors: float) -> list[Severity]:
        return [
            Severity(f"with uploads {n:g} times as slow", slowed=("pcie",), prefill_factor=n)
            for n in factors
        ]

    has_room = loaded.footprint.ram_left > COMFORTABLE_RAM
    if settings.mmap and job.engine.takes_load_mode and has_room:
        yield Suspect(
            "uploads from mapped memory",
            1.5,
            [Severity(), *slower(1.6)],
            "a prompt uploads the host's experts, which is slower from a mapped file",
            "Time the same prompt with the fix.",
            f"Use {option_for(job, load_mode='none')}.",
            with_settings(load_mode="none"),
            is_stated=True,
        )
    if settings.ubatch < _LONG_UBATCH:
        wide = {"ubatch": _LONG_UBATCH, "batch": max(settings.batch, _LONG_UBATCH)}
        on_cpu = with_settings(op_offload=False)
        is_cpu_better = step_of(on_cpu(loaded), "prefill").tok_s > step_of(loaded, "prefill").tok_s
        yield Suspect(
            "a small micro-batch",
            1,
            [Severity(), *slower(1.6)],
            f"the host's experts are uploaded again for every {settings.ubatch} tokens",
            "Time a prompt of a few thousand tokens with the fix.",
            f"Use {option_for(job, **wide)}"
            + f", or {option_for(job, op_offload=False)} for short prompts" * bool(is_cpu_better)
            + ".",
            on_cpu if is_cpu_better else with_settings(**wide),
            is_stated=True,
        )
