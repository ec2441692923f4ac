"""The best way to run a job: each variant is screened, and the leaders are searched further."""

from contextlib import suppress
from typing import NamedTuple

from simulator.engines.job import Job
from simulator.errors import RefusedError
from simulator.studies.planning.candidate import Candidate, best_of
from simulator.studies.planning.choice import first_choice
from simulator.studies.planning.goal import LONG_PROMPT, Goal, with_usual_workload
from simulator.studies.planning.own_head import with_own_head, with_real_head
from simulator.studies.planning.search import Search
from simulator.studies.planning.slots import search_with_slots
from simulator.studies.planning.variants import variants
from simulator.studies.planning.written import written_down

_FINALISTS = 2
_IN_THE_RUNNING = 1.15  # a variant this close to the leader is searched further


class Planned(NamedTuple):
    best: Candidate
    found: list[Candidate]  # all that was timed
    plain: Search  # of the job as it was given


def best_plan(job: Job, goal: Goal) -> Planned:
    """Screen every variant, and search the job as it was given and the leaders thoroughly."""
    screened = _screened(job, goal, skips_spares=False)
    found = [candidate for own in screened.values() for candidate in own]
    plain = next(iter(screened))
    for search in dict.fromkeys([plain, *_finalists(screened)]):
        found += search.thorough()
    return Planned(written_down(first_choice(found)), found, plain)


def rough_plan(job: Job, goal: Goal) -> Candidate:
    """Stand in quickly for `best_plan`, which fits wherever this does and is at least as fast."""
    screened = _screened(job, goal, skips_spares=True)
    return best_of(candidate for own in screened.values() for candidate in own)


def _screened(job: Job, goal: Goal, skips_spares: bool) -> dict[Search, list[Candidate]]:
    """Find each variant's rough candidates. The job as it was given comes first."""
    job = with_real_head(with_usual_workload(job, goal))
    if job.settings.states("fit_target") and "margin_mib" not in goal.model_fields_set:
        goal = goal.model_copy(update={"margin_mib": job.settings.fit_target[0]})
    asked = job.settings.model_fields_set
    plain = search_with_slots(job, goal, asked) if job.workload.users else Search(job, goal, asked)
    _, *others = variants(plain.job if job.workload.users else job, skips_spares)
    screened = {plain: plain.rough()}

    def screen(variant: Job) -> None:
        with suppress(RefusedError):
            search = Search(variant, goal, asked)
            screened[search] = search.rough()

    for variant in others:
        screen(variant)
    if goal.objective != "prefill" or job.workload.conversation:
        for search in _finalists(screened):
            if drafting := with_own_head(search.job):
                screen(drafting)
    return screened


def _finalists(screened: dict[Search, list[Candidate]]) -> list[Search]:
    """Take the few variants whose best candidates lead, unless they are far behind the first."""
    leading = {best_of(own): search for search, own in screened.items()}
    top, finalists = best_of(leading), list[Search]()
    while leading and len(finalists) < _FINALISTS:
        best = best_of(leading)
        if top.fits_memory and top.beats(best, _IN_THE_RUNNING):
            break
        finalists.append(leading.pop(best))
    return finalists


def for_long_prompts(job: Job, goal: Goal) -> tuple[Job, Goal]:
    """Make prefill the aim, on the stated prompt, or else on a long one."""
    prompt = job.workload.prompt
    if "prompt" not in job.workload.model_fields_set:
        prompt = min(LONG_PROMPT, job.settings.ctx or LONG_PROMPT)
    return job.with_workload(prompt=prompt), goal.model_copy(update={"objective": "prefill"})
