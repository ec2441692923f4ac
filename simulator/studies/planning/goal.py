"""What a plan aims for, and the use that it assumes where none is stated."""

import math
from dataclasses import replace
from typing import Annotated, Literal, TypeAlias

from simulator.domain.conversation import Conversation
from simulator.domain.validation import LOWER_CASE, Mebibytes, PositiveCount, Validated
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.scheduling import (
    CONTEXT_STEP,
    context_for_all,
    least_context,
    shares_of_context,
)
from simulator.studies.planning import notes

Objective: TypeAlias = Literal["decode", "prefill", "request"]
USUAL_CONTEXT = 16_384
LONG_PROMPT = 4096


class Goal(Validated):
    """A job's workload, if it has one, replaces the objective."""

    objective: Annotated[Objective, LOWER_CASE] = "decode"
    margin_mib: Mebibytes = 1024
    reply: PositiveCount = 256
    trusted: frozenset[str] = frozenset()  # unvalidated features that count at their full speed

    @classmethod
    def asked(cls, objective: object, reply: object, margin_mib: object = None) -> "Goal":
        """None stands for what was not stated. Only a request has a reply."""
        if objective is None and reply is not None:
            objective = "request"
        return cls.parse({"objective": objective, "reply": reply, "margin_mib": margin_mib})


def objective_of(job: Job, goal: Goal) -> str:
    return "workload" if job.workload.conversation else goal.objective


def with_usual_workload(job: Job, goal: Goal) -> Job:
    """Plan for a chat, unless the user has said anything else about the use."""
    workload = job.workload
    has_lengths = bool(workload.model_fields_set & {"depth", "prompt", "conversation"})
    if has_lengths or "objective" in goal.model_fields_set or job.engine.is_benchmark:
        return job
    chat = Conversation.read("chat").within(_room_for_each_user(job))
    return replace(job, workload=workload.having(chat))


def _room_for_each_user(job: Job) -> int:
    if not job.settings.states("ctx") or not job.settings.ctx:
        return job.model.training_context
    return min(job.settings.ctx // shares_of_context(job), job.model.training_context)


def tokens_needed(job: Job, goal: Goal) -> int:
    """Return the context that each user needs."""
    workload = job.workload
    if workload.conversation:
        return max(workload.conversation.tokens, workload.depth)
    if goal.objective == "request":
        return workload.depth + workload.prompt + goal.reply
    if goal.objective == "prefill":
        return workload.depth + workload.prompt
    return max(workload.depth, workload.prompt if "prompt" in workload.model_fields_set else 0)


def least_context_for(job: Job, goal: Goal) -> int:
    """Return the -c that holds the workload for every user, as far as the model allows."""
    steps = math.ceil(max(tokens_needed(job, goal), 1) / CONTEXT_STEP)
    return context_for_all(job, int(min(steps * CONTEXT_STEP, longest_context(job))))


def with_context(job: Job, goal: Goal) -> Job:
    """Give the job a context that people would run, if it states none."""
    if job.settings.ctx is not None and job.settings.states("ctx"):
        return job
    if job.engine.is_benchmark:
        ctx = least_context(job)
    else:
        usual = min(USUAL_CONTEXT, context_for_all(job, job.model.training_context))
        if job.workload.users and job.engine.takes.context_per_sequence:
            usual //= job.workload.parallel
        ctx = max(usual, least_context_for(job, goal))
    note = notes.PlannedContext(ctx)
    return replace(job.stating(ctx=ctx), assumptions=(*job.assumptions, note))


def holds_workload(loaded: Loaded, goal: Goal) -> bool:
    room = min(loaded.cells_for_each_user, longest_context(loaded.job))
    return tokens_needed(loaded.job, goal) <= room


def longest_context(job: Job) -> float:
    """Return the model's own length, unless the user's flags stretch it."""
    is_stretched = any(word.startswith(("--rope-", "--yarn-")) for word in job.other_flags)
    return math.inf if is_stretched else job.model.longest_context
