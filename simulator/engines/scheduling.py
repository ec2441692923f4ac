"""From a job to its schedule: make room for the workload, and let the engine choose the rest."""

import math
from collections.abc import Iterator

import numpy as np

from simulator.domain.notes import Note
from simulator.domain.sandbox import check_time
from simulator.domain.schedule import Schedule
from simulator.engines import notes
from simulator.engines.by_hand import unmet_rules
from simulator.engines.devices import naming_notes
from simulator.engines.hot_experts import with_experts_left_home
from simulator.engines.job import Job
from simulator.engines.runtime import counted_bytes
from simulator.engines.settings import ALL_LAYERS, HandRule, Override, Settings
from simulator.errors import RefusedError
from simulator.physics.memory.capacity import Capacity
from simulator.units import Ints

CONTEXT_STEP = 4096
_BENCH_REPLY_TOKENS = 128


def settle(job: Job) -> Settings:
    """Return the settings with the context and every choice of placement filled in."""
    if (backend := job.machine.backend) in job.engine.takes.lacks_backends:
        raise RefusedError(f"{job.engine.about.title} does not run on {backend}; llama.cpp does")
    settings = _with_sequences_for_workload(job)
    if not job.was_run:
        _check_that_it_starts(job, settings)
    settings = _with_context_for_workload(job, settings)
    if not settings.hot_experts:
        return job.engine.settle(job, settings)
    return with_hot_flags(job, _settled_around_hot_set(job, settings))


def with_hot_flags(job: Job, settings: Settings) -> Settings:
    """Where the engine has flags for the hot set that was asked for, the answer is theirs."""
    if not settings.hot_experts:
        return settings
    if settings.hot_experts == 1:
        settings = with_experts_left_home(job.model, settings)
    return job.engine.hot_flags(job, settings) or settings


def _settled_around_hot_set(job: Job, settings: Settings) -> Settings:
    """An engine that places the model gives whole blocks the room that the hot set leaves.

    If it leaves too little for the rest, the experts are all in RAM, and it may not fit.
    """
    settled = job.engine.settle(job, settings)
    if not (places_itself(job) and job.engine.takes.overrides and job.model.n_experts):
        return settled
    schedule = schedule_of(job, settled)
    layout, cards = schedule.layout, list(schedule.layout.group)
    over = counted_bytes(schedule, job.machine) > capacity_for(job).free
    if not cards or not (over[cards].any() or layout.devices.host in layout.home):
        return settled
    lean = settings.stating(n_gpu_layers=ALL_LAYERS, overrides=(Override.cpu_moe(),))
    return job.engine.settle(job, lean)


def schedule_of(job: Job, settings: Settings) -> Schedule:
    """`settings` are settled: nothing in them is left for the engine to choose."""
    check_time()
    return job.engine.schedule(job, settings)


def capacity_for(job: Job) -> Capacity:
    return job.capacity(job.engine.about.overhead_mib)


def places_itself(job: Job) -> bool:
    """Tell whether the engine will place the model by the memory that it finds free."""
    settings = job.settings
    if settings.by_hand or settings.is_placed(len(job.machine.all_gpus)):
        return False
    return job.engine.takes.fit and settings.allows_fit


def engine_warnings(job: Job, settings: Settings) -> Iterator[Note]:
    """Yield what the user should know about how the engine takes these settled settings."""
    engine, own_mode = job.engine, job.engine.takes.tensor_split_mode
    yield from naming_notes(job.machine, settings, job.other_variables)
    if job.lacks_head:
        yield notes.NoMtpBlock(job.model.label)
    if job.was_run:
        yield from map(notes.WouldRefuse, engine.refusals(job, settings))
    if settings.splits_tensors and settings.split_mode != own_mode:
        yield notes.OtherSplitMode(settings.split_mode, engine.about.title, own_mode)
    yield from engine.own_warnings(job, settings)


def rules_without_flags(job: Job, settings: Settings) -> list[HandRule]:
    """Return the rules of --place that the other settings do not carry out."""
    return unmet_rules(schedule_of(job, settings.stating(by_hand=())).layout, settings.by_hand)


def context_needed(job: Job, depth: int | Ints) -> Ints:
    """Return the least context that a sequence gets when the user gave none."""
    if job.engine.is_benchmark:
        longest = depth + max(job.workload.prompt, _BENCH_REPLY_TOKENS)
        return np.asarray((longest + 255) // 256 * 256)
    longest = np.maximum(depth, job.workload.prompt)
    return np.asarray(np.maximum(2 ** np.ceil(np.log2(longest)), job.settings.fit_ctx), np.int64)


def least_context(job: Job) -> int:
    """Return the -c that holds the workload, as far as the engine would start with it."""
    workload = job.workload
    if workload.conversation:
        tokens = max(workload.conversation.tokens, workload.depth)
        each = math.ceil(tokens / CONTEXT_STEP) * CONTEXT_STEP
    else:
        longest = max(job.model.training_context, workload.depth)
        each = min(int(context_needed(job, workload.depth)), longest)
    return context_for_all(job, each)


def context_for_all(job: Job, each: int) -> int:
    """Return the -c that gives every sequence so many tokens, as far as the engine takes it."""
    total = each * shares_of_context(job)
    return total if job.engine.takes.long_context else int(min(total, job.model.longest_context))


def shares_of_context(job: Job) -> int:
    """A unified cache is shared by the sequences in use, and any other is cut up by its slots."""
    if job.engine.takes.context_per_sequence:
        return 1
    sequences = job.workload.parallel
    return sequences if job.settings.kv_unified else max(job.settings.parallel, sequences)


def _with_sequences_for_workload(job: Job) -> Settings:
    settings, sequences = job.settings, job.workload.parallel
    lacks_slots = sequences > settings.parallel and job.engine.has_option_for("parallel", settings)
    if job.workload.users and (lacks_slots or job.workload.slots):
        settings = job.engine.with_slots(settings, sequences)
    if sequences <= settings.parallel:
        return settings
    if settings.kv_unified:  # a stated -np alone would end the server's unified cache
        return settings.stating(parallel=sequences, kv_unified=True)
    return settings.stating(parallel=sequences)


def _with_context_for_workload(job: Job, settings: Settings) -> Settings:
    """A context that the user did not state is at least long enough for the workload."""
    if settings.ctx is not None and settings.states("ctx"):
        return settings
    least, is_total = least_context(job), not job.engine.takes.context_per_sequence
    if is_total and job.workload.conversation and least > job.model.training_context:
        return settings.stating(ctx=least)  # The engine would choose no more than the model's own.
    if settings.ctx == 0:
        return settings
    if settings.ctx:
        return settings.stating(ctx=max(settings.ctx, least))
    each = least // settings.streams if is_total else least
    # To llama-bench, a -fitc would mean "place it yourself".
    if each > settings.fit_ctx and not job.engine.is_benchmark:
        settings = settings.stating(fit_ctx=each)
    return settings if job.engine.takes.open_context else settings.stating(ctx=least)


def _check_that_it_starts(job: Job, settings: Settings) -> None:
    model = job.model
    if job.lacks_head and job.has_real_file:
        raise RefusedError(
            f"{model.location} has no MTP block, so the server would not start; "
            "name a separate head with -md, or leave MTP out"
        )
    for message in job.engine.refusals(job, settings):
        raise RefusedError(message)
