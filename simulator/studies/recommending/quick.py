"""Quick plans for decode alone, in the context that the workload needs."""

from dataclasses import replace

from simulator.engines.job import Job
from simulator.engines.limits import inexpressible
from simulator.studies.planning.best import rough_plan
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.goal import Goal, longest_context, tokens_needed, with_context
from simulator.studies.planning.search import SMALLER_UBATCHES, Search

_SHORT_PROMPT = 512  # which asks for no larger micro-batch


def plain_plan(job: Job, goal: Goal) -> Candidate | None:
    """Keep the engine's usual batching. Give None if it does not fit."""
    if tokens_needed(job, goal) > longest_context(job):
        return None
    decoding = job
    if not job.workload.users:  # Users wait for each other's prompts, so prefill counts too.
        prompt = min(job.workload.prompt, _SHORT_PROMPT)
        decoding = with_context(job, goal).with_workload(conversation=None, prompt=prompt)
    plan = rough_plan(decoding, goal)
    if not plan.fits:
        return None
    if decoding is job:
        return plan
    whole = replace(plan.loaded.job, workload=job.workload)
    return replace(plan, loaded=replace(plan.loaded, job=whole))


def leanest(job: Job) -> Job:
    """Shrink the buffers for prompts. That leaves the most VRAM for weights, whatever it costs."""
    if not job.machine.all_gpus or job.workload.users:
        return job
    for name, value in {"ubatch": min(SMALLER_UBATCHES), "op_offload": False}.items():
        leaner = job.stating(**{name: value})
        if not job.settings.states(name) and not inexpressible(job.engine, leaner.settings):
            job = leaner
    return job


def tuned_tok_s(plan: Candidate) -> float:
    """Give its decode speed with the threads and the draft length that suit that best."""
    if plan.loaded.job.workload.users:
        return plan.user_decode
    job = plan.loaded.job.with_workload(conversation=None)
    plan = replace(plan, loaded=replace(plan.loaded, job=job))
    for option in list(Search(job, plan.goal).options_for(plan)):
        plan = plan.stating(**option)
    return plan.user_decode
