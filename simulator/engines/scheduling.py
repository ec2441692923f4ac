"""From a job to its schedule: let the engine choose what was left open, and then lay it out."""

from dataclasses import replace
from functools import partial

import numpy as np

from simulator.domain.sandbox import check_time
from simulator.domain.schedule import Schedule
from simulator.engines.job import Job
from simulator.engines.llama_cpp.runtime import cache_budget, context_of
from simulator.engines.settings import ALL_LAYERS, AUTO, HandRule, Override, Settings
from simulator.errors import RefusedError
from simulator.physics.memory.buffers import buffers_of, lazy_bytes
from simulator.physics.memory.capacity import Capacity, capacity_of
from simulator.units import Floats, Ints

_BENCH_REPLY_TOKENS, _CONTEXT_STEP = 128, 4096


def capacity_for(job: Job) -> Capacity:
    return capacity_of(job.machine, job.engine.overhead_mib, job.workload.reserve_mib)


def schedule_of(job: Job, settings: Settings) -> Schedule:
    """`settings` are settled: nothing in them is left for the engine to choose."""
    check_time()
    engine, free_bytes = job.engine, capacity_for(job).free
    layout = engine.layout(job, settings, free_bytes)
    if settings.by_hand:
        from simulator.engines.by_hand import placed_by_hand

        layout = placed_by_hand(layout, settings.by_hand)
    context = context_of(job, settings, layout)
    budget = cache_budget(settings, layout, free_bytes)
    schedule = Schedule(layout, context, engine.runtime(job, settings), budget)
    if job.draft is None:
        return schedule
    # An MTP head is the model's last block, so -cmoe reaches it too.
    is_lean = job.draft.is_mtp_head and Override.cpu_moe() in settings.overrides
    layers = ALL_LAYERS if settings.draft_layers == AUTO else settings.draft_layers
    own = settings.stating(
        n_gpu_layers=layers if settings.n_gpu_layers or not job.draft.is_mtp_head else 0,
        overrides=(Override.cpu_moe(),) if is_lean else settings.draft_overrides,
        by_hand=(),
        ctx=context.n_ctx,
        ubatch=settings.draft_ubatch or settings.ubatch,
        cache_type_k=settings.draft_cache_type_k,
        cache_type_v=settings.draft_cache_type_v,
        moe_cache_mib=0,
    )
    draft = replace(
        job.with_workload(projector_mib=0, cache_bits=None), model=job.draft, draft=None
    )
    return schedule._replace(draft=schedule_of(draft, own), draft_tokens=settings.draft_tokens)


def measure(job: Job, settings: Settings) -> Floats:
    """The bytes on each device, as the engine counts them for settled settings."""
    schedule = schedule_of(job, settings)
    total = buffers_of(schedule, job.machine).total
    total[job.machine.devices.host] += lazy_bytes(schedule.layout)
    return total


def context_needed(job: Job, depth: int | Ints) -> Ints:
    """The least context that a sequence gets when the user gave none."""
    if job.engine.is_benchmark:
        longest = depth + max(job.workload.prompt, _BENCH_REPLY_TOKENS)
        return np.asarray((longest + 255) // 256 * 256)
    longest = np.maximum(depth, job.workload.prompt)
    return np.asarray(np.maximum(2 ** np.ceil(np.log2(longest)), job.settings.fit_ctx), np.int64)


def _with_sequences_for_workload(job: Job) -> Settings:
    settings, sequences = job.settings, job.workload.parallel
    if sequences <= settings.parallel:
        return settings
    # A stated -np would end the server's unified cache, so that is stated with it.
    return settings.stating(
        parallel=sequences, **{"kv_unified": True} if settings.kv_unified else {}
    )


def least_context(job: Job) -> int:
    """The -c that holds the workload, as far as the engine would start with it."""
    holding = _context_holding_workload(job)
    if job.engine.refuses_long_context:
        return int(min(holding, job.model.longest_context))
    return holding


def _context_holding_workload(job: Job) -> int:
    settings, depth = _with_sequences_for_workload(job), job.workload.depth
    sharing = job.workload.parallel if settings.kv_unified else settings.parallel
    if conversation := job.workload.conversation:
        return -(-max(conversation.tokens, depth) // _CONTEXT_STEP) * _CONTEXT_STEP * sharing
    return min(int(context_needed(job, depth)), max(job.model.training_context, depth)) * sharing


def rules_without_flags(job: Job, settings: Settings) -> list[HandRule]:
    """The rules of --place that the other settings do not carry out."""
    from simulator.engines.by_hand import unmet_rules

    return unmet_rules(job.engine.layout(job, settings, capacity_for(job).free), settings.by_hand)


def _with_rules_as_flags(job: Job, settings: Settings) -> Settings:
    """Where the engine has flags for a placement by hand, the answer is that of those flags."""
    is_open = settings.n_gpu_layers == AUTO or not settings.states("n_gpu_layers")
    if is_open and job.machine.has_more_than_host:
        settings = settings.stating(n_gpu_layers=ALL_LAYERS)
    lay_out = partial(job.engine.layout, job, free_bytes=capacity_for(job).free)
    settings = job.engine.nearest_flags(job, settings, settings.by_hand, lay_out)
    return settings if rules_without_flags(job, settings) else settings.stating(by_hand=())


def _check_that_it_starts(job: Job, settings: Settings) -> None:
    model = job.model
    if job.lacks_head and model.location and not model.entry:  # the file itself was read
        raise RefusedError(
            f"{model.location} has no MTP block, so the server would not start; "
            "name a separate head with -md, or leave MTP out"
        )
    if refusal := next(job.engine.refusals(job, settings), None):
        raise RefusedError(refusal)


def settle(job: Job) -> Settings:
    """Settings with the context and every placement choice filled in."""
    engine = job.engine
    settings = engine.in_common_terms(job, _with_sequences_for_workload(job))
    if not job.was_run:
        _check_that_it_starts(job, settings)
    if settings.by_hand:
        settings = _with_rules_as_flags(job, settings)
    if settings.ctx is None:
        least = least_context(job)
        # A benchmark sizes its own context, and to llama-bench a -fitc means "place it yourself".
        if least // settings.streams > settings.fit_ctx and not engine.is_benchmark:
            settings = settings.stating(fit_ctx=least // settings.streams)
        has_small_default = engine.is_benchmark or not engine.has("fit")
        if not engine.chooses_context and (has_small_default or not engine.can_fit(settings)):
            settings = settings.stating(ctx=least if has_small_default else 0)
    elif settings.ctx and not settings.states("ctx"):
        settings = settings.stating(ctx=max(settings.ctx, least_context(job)))
    return engine.choose(job, settings, capacity_for(job).free, lambda trial: measure(job, trial))
