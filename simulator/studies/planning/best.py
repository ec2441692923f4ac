"""The best way to run a job: each variant is screened, and the leaders are searched further."""

from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from simulator.engines.job import Job
from simulator.errors import RefusedError
from simulator.studies.planning.candidate import Candidate, Goal, best_of
from simulator.studies.planning.layouts import Sizes
from simulator.studies.planning.search import Search
from simulator.studies.planning.variants import variants
from simulator.units import GIB

Effort: TypeAlias = Literal["rough", "tuned", "thorough"]
LONG_PROMPT = 4096
_LEADERS, _IN_THE_RUNNING = {"tuned": 1, "thorough": 2}, 1.15
_WORTH_A_VARIANT = 1.002
_NEAR_MISS = 4 * GIB  # which a finer cut may close


class Planned(NamedTuple):
    best: Candidate
    search: Search  # that found it
    plain: Search  # of the job as it was given


def best_plan(job: Job, goal: Goal, effort: Effort, sizes: Sizes | None = None) -> Planned:
    sizes = {} if sizes is None else sizes
    own, *others = variants(job, goal.validated_only, skips_spares=effort != "thorough")
    plain = Search(own, goal, sizes)
    found = {plain: plain.rough()}
    for other in others:
        with suppress(RefusedError):
            search = Search(other, goal, sizes)
            found[search] = search.rough()
    if effort != "rough":
        top = best_of(found.values())
        close = [s for s, c in found.items() if not top.beats(c, _IN_THE_RUNNING) or c.rank < 2]
        leaders = sorted(close, key=lambda s: (found[s] is not top, -found[s].speed))
        leaders = leaders[: _LEADERS[effort]] + [plain] * (effort == "thorough")  # it has --fit's
        found = {s: getattr(s, effort)() for s in found if s in leaders}
    if effort == "tuned" and _misses_narrowly(best_of(found.values())):
        return best_plan(job, goal, "thorough", sizes)
    winner, *rest = found
    for search in rest:
        winner = search if found[search].beats(found[winner], _WORTH_A_VARIANT) else winner
    return Planned(found[winner], winner, plain)


def _misses_narrowly(found: Candidate) -> bool:
    return not found.fits and found.vram_short + found.ram_short < _NEAR_MISS


def tuned_prefill(job: Job, goal: Goal, effort: Effort, sizes: Sizes | None = None) -> float:
    """What a plan for prefill reaches: on the stated prompt, or else on a long one."""
    workload = job.workload
    prompt = workload.prompt
    if "prompt" not in workload.model_fields_set:
        prompt = min(LONG_PROMPT, job.settings.ctx or LONG_PROMPT)
    aim = goal.model_copy(update={"objective": "prefill"})
    own = job.with_workload(prompt=prompt, conversation=None)
    if effort == "rough":
        return Search(own, aim, sizes).rough().prefill
    return best_plan(own, aim, effort, sizes).best.prefill
