"""What a plan does not choose by itself: other trade-offs, and ways to make a model fit."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.studies.planning import notes
from simulator.studies.planning.best import Planned, rough_plan
from simulator.studies.planning.candidate import Candidate, best_of
from simulator.studies.planning.choice import LEVEL, first_choice
from simulator.studies.planning.goal import (
    LONG_PROMPT,
    Goal,
    holds_workload,
    least_context_for,
    longest_context,
    tokens_needed,
)
from simulator.studies.planning.least_loss import in_other_quants, may_quantise_cache
from simulator.studies.planning.search import Search
from simulator.studies.waiting import Leg, ratio_of
from simulator.units import GIB, MIB

_WORTH_OTHER_FLAGS = 1.05  # at the low end, for a use that the plan was not made for
_SHORTEST_CONTEXT = 1024


def alternatives(planned: Planned) -> Iterator[tuple[Note, Candidate]]:
    """Yield other trade-offs, each with a note on what it gains and what it asks of the user."""
    best = planned.best
    usable = [one for one in planned.found if one.fits_memory]

    fastest = max(usable, key=lambda one: one.speed)
    if fastest.untried and fastest.speed > best.speed * LEVEL:
        chance = fastest.ratio_to(best).chance
        yield notes.Untried(fastest.gain_over(best), fastest.untried, True, chance), fastest
    checked = [one for one in usable if not one.untried]
    if best.untried and checked:
        careful = best_of(checked)
        chance = careful.ratio_to(best).chance
        yield notes.Untried(careful.gain_over(best), best.untried, False, chance), careful

    known = [one for one in usable if {*one.untried} <= {*best.untried}]
    by_batching = defaultdict(list)
    for one in known:
        by_batching[one.settings.ubatch, one.settings.op_offload].append(one)
    choices = map(first_choice, by_batching.values())
    reading = min(choices, key=lambda one: one.on_long_prompt.seconds)
    if prefill_gain := _clear_gain(reading.on_long_prompt, best.on_long_prompt):
        yield notes.FasterPrefill(reading.gain_over(best), prefill_gain, best.long_prompt), reading

    deep = min(known, key=lambda one: one.when_full.seconds)
    if decode_gain := _clear_gain(deep.when_full, best.when_full):
        yield notes.FasterWhenFull(deep.gain_over(best), decode_gain), deep

    for cost, changes in _sacrifices(best):
        other = _placed_again(best, changes)
        if other.fits and other.ratio_to(best).low > LEVEL:
            lost = other.points_lost - best.points_lost
            yield notes.Sacrifice(other.gain_over(best), cost, lost), other


def _clear_gain(one: Leg, other: Leg) -> float | None:
    is_clear = ratio_of(one, other).low > _WORTH_OTHER_FLAGS
    return other.seconds / one.seconds - 1 if is_clear else None


def _sacrifices(best: Candidate) -> Iterator[tuple[Literal["cache", "context"], dict[str, object]]]:
    job, context = best.loaded.job, best.loaded.schedule.context
    if may_quantise_cache(job):
        yield "cache", {"cache_type_k": "q8_0", "cache_type_v": "q8_0"}
    if context.cells // 2 >= LONG_PROMPT:
        yield "context", {"ctx": best.loaded.ctx // 2}


def _placed_again(best: Candidate, changes: dict[str, object]) -> Candidate:
    """Make these changes, keep the plan's other options, and find the placement that then fits."""
    names = ("ubatch", "batch", "op_offload", "threads", "draft_tokens")
    options = {name: getattr(best.settings, name) for name in names if best.settings.states(name)}
    search = Search(best.loaded.job.stating(**options, **changes), best.goal, asked=best.asked)
    return search.placed(search.base)


def ways_to_fit(job: Job, goal: Goal, best: Candidate) -> list[Note]:
    """Say what is wrong with the closest attempt, and which changes to the job would mend it."""
    if not holds_workload(best.loaded, goal):
        return _ways_to_hold_workload(job, goal, best.loaded.job)
    problem = notes.NothingFits(best.vram_short / MIB, best.ram_short / GIB)
    mends = list(_smaller_that_fit(job, goal, best.loaded.ctx))
    return [problem, *mends] if mends else [problem, notes.NothingSmallerFits()]


def _ways_to_hold_workload(job: Job, goal: Goal, planned: Job) -> list[Note]:
    needed = tokens_needed(planned, goal)
    if needed > longest_context(job):
        return [notes.WorkloadBeyondModel(needed, job.model.name, job.model.training_context)]
    ctx = least_context_for(planned, goal)
    fits = rough_plan(job.stating(ctx=ctx), goal).fits
    return [notes.WorkloadBeyondContext(needed), notes.OtherContext(ctx, fits)]


def _smaller_that_fit(job: Job, goal: Goal, ctx: int) -> Iterator[Note]:
    """Each is tried as the user would follow it, with all else as they gave it."""
    for model in in_other_quants(job):
        is_smaller = model.file_bytes < 0.98 * job.model.file_bytes
        if is_smaller and rough_plan(replace(job, model=model), goal).fits:
            yield notes.SmallerQuant(model.quant, model.file_bytes / GIB)
            break
    while ctx >= 2 * _SHORTEST_CONTEXT:
        ctx = ctx // 2 // _SHORTEST_CONTEXT * _SHORTEST_CONTEXT
        if rough_plan(job.stating(ctx=ctx), goal).fits:
            yield notes.OtherContext(ctx, fits=True)
            break
