"""Which engine to plan for, where the user named none and the machine has a second one."""

from collections.abc import Callable

from simulator.engines.job import Job
from simulator.engines.rivals import rival_of
from simulator.studies.commands import names_download
from simulator.studies.planning import notes
from simulator.studies.planning.best import best_plan
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.least_loss import least_loss_reaching

_WORTH_OTHER_ENGINE = 1.05  # whose quantisations lose a little more at one size


def on_best_engine(job: Job, planner: Callable[[Job], Candidate]) -> Candidate:
    """Rate a machine as its owners would use it, whichever quantisation was named."""
    own, rival = planner(job), rival_of(job)
    other = planner(rival) if rival else None
    return other if other and _is_better(other, own) else own


def chosen_engine(
    job: Job, goal: Goal, min_tok_s: float | None
) -> tuple[Job, list[notes.OtherEngine]]:
    """Give the job to plan, and say how the other engine does.

    The first command stays llama.cpp's if the user named its file, or if only that can be fetched.
    """
    rival = rival_of(job)
    if rival is None:
        return job, []
    own, other = (_planned(one, goal, min_tok_s) for one in (job, rival))
    is_better = _is_better(other, own)
    if min_tok_s:
        is_better = _standing(other, min_tok_s) > _standing(own, min_tok_s)
    is_open = job.model.has_default_quant or min_tok_s
    is_as_easy = names_download(other.loaded.job) or not names_download(own.loaded.job)
    if is_better and is_open and is_as_easy:
        return rival, _about(own, other)
    return job, _about(other, own)


def _is_better(other: Candidate, own: Candidate) -> bool:
    return other.fits and other.beats(own, _WORTH_OTHER_ENGINE)


def _planned(job: Job, goal: Goal, min_tok_s: float | None) -> Candidate:
    if min_tok_s:
        job, _ = least_loss_reaching(job, goal, min_tok_s)
    return best_plan(job, goal).best


def _standing(plan: Candidate, min_tok_s: float) -> tuple[bool, float, float]:
    return plan.fits, min(plan.user_decode, min_tok_s), -plan.points_lost


def _about(left: Candidate, taken: Candidate) -> list[notes.OtherEngine]:
    if not left.fits:
        return []
    job, gain = left.loaded.job, left.gain_over(taken) if taken.fits else None
    about, more_lost = job.engine.about, left.points_lost - taken.points_lost
    tok_s = left.user_decode if job.workload.users else left.decode
    return [notes.OtherEngine(about.name, about.title, job.model.quant, tok_s, gain, more_lost)]
