"""What a plan does not choose by itself: other trade-offs, and ways to make a model fit."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from simulator.engines.job import Job
from simulator.readers.model.from_spec import requantised
from simulator.studies.planning.best import Planned, best_plan, rough_plan
from simulator.studies.planning.candidate import Candidate, best_of
from simulator.studies.planning.choice import first_choice
from simulator.studies.planning.goal import (
    LONG_PROMPT,
    Goal,
    holds_workload,
    least_context_for,
    longest_context,
    tokens_needed,
)
from simulator.studies.planning.search import Search
from simulator.studies.planning.written import written_down
from simulator.units import GIB, MIB

_WORTH_SAYING = 1.02
_WORTH_OTHER_FLAGS = 1.1  # for a use that the plan was not made for
_SHORTEST_CONTEXT = 1024
_QUANTS = (
    "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "IQ4_XS", "Q3_K_M", "IQ3_XXS", "Q2_K", "IQ2_XXS", "IQ1_S",
)  # fmt: skip


def alternatives(planned: Planned) -> Iterator[tuple[str, Candidate]]:
    """Each with what it gains and what it asks of the user."""
    best = planned.best
    usable = [one for one in planned.found if one.fits_memory]

    def gain(other: Candidate) -> str:
        return f"{other.speed / best.speed - 1:+.0%}"

    fastest = max(usable, key=lambda one: one.speed)
    if fastest.untried and fastest.speed > best.speed * _WORTH_SAYING:
        features = " and ".join(fastest.untried)
        yield f"{gain(fastest)} with {features}, which few runs check", written_down(fastest)
    checked = [one for one in usable if not one.untried]
    if best.untried and checked:
        careful, features = best_of(checked), " or ".join(best.untried)
        yield f"{gain(careful)} without {features}, which few runs check", written_down(careful)

    known = [one for one in usable if {*one.untried} <= {*best.untried}]
    by_batching = defaultdict(list)
    for one in known:
        by_batching[one.settings.ubatch, one.settings.op_offload].append(one)
    reading = max(map(first_choice, by_batching.values()), key=lambda one: one.long_prefill)
    if (faster := reading.long_prefill / best.long_prefill) > _WORTH_OTHER_FLAGS:
        note = f"{faster - 1:+.0%} prefill on a {best.long_prompt:,}-token prompt"
        yield f"{gain(reading)} overall, but {note}", written_down(reading)

    deep = max(known, key=lambda one: one.full_decode)
    if (faster := deep.full_decode / best.full_decode) > _WORTH_OTHER_FLAGS:
        note = f"{faster - 1:+.0%} decode with the context full"
        yield f"{gain(deep)} overall, but {note}", written_down(deep)

    for cost, cheaper in _sacrifices(best).items():
        other = _placed_again(best, cheaper)
        if other.fits and other.speed > best.speed * _WORTH_SAYING:
            yield f"{gain(other)} with {cost}", written_down(other)


def _sacrifices(best: Candidate) -> dict[str, dict[str, object]]:
    job, context = best.loaded.job, best.loaded.schedule.context
    found: dict[str, dict[str, object]] = {}
    is_open = not job.settings.states("cache_type_k", "cache_type_v")
    if is_open and job.settings.flash_attn != "off" and job.engine.takes_block_quantised_cache:
        cache: dict[str, object] = {"cache_type_k": "q8_0", "cache_type_v": "q8_0"}
        found["a q8_0 cache, which lowers quality a little"] = cache
    if context.cells // 2 >= LONG_PROMPT:
        found["half the context"] = {"ctx": context.n_ctx // 2}
    return found


def _placed_again(best: Candidate, changes: dict[str, object]) -> Candidate:
    """With these changes and the plan's other options, in whatever placement then fits."""
    names = ("ubatch", "batch", "op_offload", "threads", "draft_tokens")
    options = {name: getattr(best.settings, name) for name in names if best.settings.states(name)}
    search = Search(best.loaded.job.stating(**options, **changes), best.goal, asked=best.asked)
    return search.placed(search.base)


def ways_to_fit(job: Job, goal: Goal, best: Candidate) -> list[str]:
    """What is wrong with the closest attempt, and the changes to the job that would mend it."""
    if not holds_workload(best.loaded, goal):
        return _ways_to_hold_workload(job, goal, best)
    missing = []
    if best.vram_short > 0:
        missing.append(f"VRAM is {best.vram_short / MIB:,.0f} MiB short")
    if best.ram_short > 0:
        missing.append(f"RAM is {best.ram_short / GIB:,.1f} GiB short")
    problem = f"Nothing fits with the margin: at best, {' and '.join(missing)} of it."
    return [problem, *_smaller_that_fit(job, goal, best.loaded.schedule.context.n_ctx)]


def _ways_to_hold_workload(job: Job, goal: Goal, best: Candidate) -> list[str]:
    planned = best.loaded.job
    needed = tokens_needed(planned, goal)
    if needed > longest_context(job):
        return [
            f"The workload reaches {needed:,} tokens, and {job.model.name} holds "
            f"{job.model.training_context:,}. Shorten it, or take another model."
        ]
    problem = f"The context is too small for a workload that reaches {needed:,} tokens."
    ctx = least_context_for(planned, goal)
    longer = job.stating(ctx=ctx)
    if rough_plan(longer, goal).fits:
        return [problem, f"A context of {ctx} tokens would fit."]
    return [problem, f"It takes a context of {ctx} tokens, for which memory is short."]


def _smaller_that_fit(job: Job, goal: Goal, n_ctx: int) -> list[str]:
    """Each is tried as the user would follow it, with all else as they gave it."""
    found = []
    for quant in _QUANTS:
        model = requantised(job.model, quant)
        is_smaller = model.file_bytes < 0.98 * job.model.file_bytes
        if is_smaller and rough_plan(replace(job, model=model), goal).fits:
            found.append(f"{model.quant} ({model.file_bytes / GIB:.1f} GiB) would fit.")
            break
    ctx = n_ctx
    while (ctx := ctx // 2 // _SHORTEST_CONTEXT * _SHORTEST_CONTEXT) > 0:
        if rough_plan(job.stating(ctx=ctx), goal).fits:
            found.append(f"A context of {ctx} tokens would fit.")
            break
    return found or ["No smaller quantisation or context would fit either."]


def largest_reaching(job: Job, goal: Goal, min_tok_s: float) -> tuple[Job, str]:
    """The job in the largest quantisation that fits and gives each user so much, and a sentence."""
    models = [job.model, *(requantised(job.model, quant) for quant in _QUANTS)]
    tried = {}
    for model in sorted(models, key=lambda model: -model.file_bytes):
        best = tried[model] = best_plan(replace(job, model=model), goal).best
        if best.fits and best.user_decode >= min_tok_s:
            note = f"{model.quant} is the largest quantisation that reaches {min_tok_s:g} tok/s."
            return replace(job, model=model), note
    closest = max(tried, key=lambda model: (tried[model].fits, tried[model].decode))
    note = f"No quantisation reaches {min_tok_s:g} tok/s; {closest.quant} comes closest."
    return replace(job, model=closest), note
