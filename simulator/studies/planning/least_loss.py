"""The quantisation and cache that lose the least, of those that reach a speed."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.model import Model
from simulator.domain.quality import Quality
from simulator.engines.job import Job
from simulator.errors import RefusedError
from simulator.readers.model.from_spec import requantised
from simulator.studies.planning import notes
from simulator.studies.planning.best import best_plan, rough_plan
from simulator.studies.planning.goal import Goal
from simulator.studies.quality import quality_with

QUANTS = (
    "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "IQ4_XS", "Q3_K_M", "IQ3_XXS", "Q2_K", "IQ2_M", "IQ2_XXS",
    "IQ1_S",
)  # fmt: skip
QUANTISED_CACHES = ("q8_0", "q4_0")  # CUDA builds have fast kernels only for these
_IN_THE_RUNNING = 1.3  # a rough plan this close to the speed is searched thoroughly
_AS_CLOSE = 1.05  # where nothing reaches the speed, no quality is given up for less


def may_quantise_cache(job: Job) -> bool:
    is_open = not job.settings.states("cache_type_k", "cache_type_v")
    return is_open and job.settings.flash_attn != "off" and job.engine.takes.quantised_cache


def least_loss_reaching(job: Job, goal: Goal, min_tok_s: float) -> tuple[Job, notes.LeastLoss]:
    """Find the best that fits and gives each user so much, or else the one that comes closest."""
    ways = sorted(_ways_to_store(job), key=lambda way: _quality(way).points_lost)
    tried, refusals = {}, []
    for way in ways:
        try:
            best = rough_plan(way, goal)
        except RefusedError as refusal:
            refusals.append(refusal)
            continue
        if best.user_decode * _IN_THE_RUNNING >= min_tok_s:
            best = best_plan(way, goal).best
        if best.fits and best.user_decode >= min_tok_s:
            return way, _note(way, job, min_tok_s, is_reached=True)
        tried[best] = way
    if not tried:
        raise refusals[0]
    usable = [one for one in tried if one.fits] or list(tried)
    top = max(one.decode for one in usable)
    closest = next(tried[one] for one in usable if one.decode * _AS_CLOSE >= top)
    return closest, _note(closest, job, min_tok_s, is_reached=False)


def in_other_quants(job: Job) -> Iterator[Model]:
    """Yield the model in each usual quantisation of the job's engine, from the largest down."""
    own = job.engine.takes.quants
    for quant in own or QUANTS:
        model = requantised(job.model, quant)
        yield job.engine.as_loaded(model, job.settings) if own else model


def _ways_to_store(job: Job) -> Iterator[Job]:
    caches = QUANTISED_CACHES if may_quantise_cache(job) else ()
    for model in dict.fromkeys([job.model, *in_other_quants(job)]):
        way = replace(job, model=model)
        yield way
        for cache in caches:
            yield way.stating(cache_type_k=cache, cache_type_v=cache)


def _quality(job: Job) -> Quality:
    return quality_with(job.model, job.settings)


def _note(way: Job, asked: Job, min_tok_s: float, is_reached: bool) -> notes.LeastLoss:
    is_cache_chosen = way.settings.cache_type != asked.settings.cache_type
    cache = way.settings.cache_type if is_cache_chosen else ""
    return notes.LeastLoss(way.model.quant, cache, min_tok_s, is_reached)
