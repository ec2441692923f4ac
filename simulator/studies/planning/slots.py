"""How many of the users should a plan serve at once?"""

import math
from collections.abc import Set
from dataclasses import replace

from simulator.engines.job import Job
from simulator.studies.evictions import cached_turns, set_aside_bytes
from simulator.studies.planning.candidate import Candidate, best_of
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.search import Search
from simulator.units import GIB, MIB

_WORTH_A_QUEUE = 1.25  # since whoever has no slot waits for whole replies
_CROWDING = 0.25  # of the VRAM in use: contexts that take less cannot cost that much speed


def search_with_slots(job: Job, goal: Goal, asked: Set[str]) -> Search:
    """Give each user a slot, unless their contexts do not fit or push weights out of VRAM."""
    count = job.workload.parallel
    search = _serving(job, count, goal, asked)
    is_open = job.engine.with_slots(job.settings, count) != job.settings
    if count == 1 or job.workload.slots or not is_open:
        return search
    best = best_of(search.rough())
    if not best.fits and not best_of(_serving(job, 1, goal, asked).rough()).fits:
        return search
    while count > 1 and (not best.fits or _is_crowded(best)):
        count = math.ceil(count / 2)
        fewer = _serving(job, count, goal, asked)
        found = best_of(fewer.rough())
        lead = _WORTH_A_QUEUE if search.job.workload.parallel == job.workload.users else 1
        if found.fits and (not best.fits or found.beats(best, lead)):
            search, best = fewer, found
        elif best.fits and best.speed > found.speed:
            break
    return search


def _is_crowded(plan: Candidate) -> bool:
    """Do the slots take memory that weights, or the waiting users' prompts, could use?"""
    loaded, talk = plan.loaded, plan.loaded.job.workload.conversation
    if talk and cached_turns(loaded, talk) < talk.turns - 1:
        return True
    contexts = loaded.footprint.buffers.context.sum()
    return bool(loaded.gpus and loaded.uses_host and contexts > _CROWDING * loaded.vram_bytes)


def _serving(job: Job, count: int, goal: Goal, asked: Set[str]) -> Search:
    """Those who wait for a slot need a prompt cache that holds their conversations."""
    job = replace(job, settings=job.engine.with_slots(job.settings, count))
    search, workload = Search(job, goal, asked), job.workload
    is_open = "cache_ram_mib" not in asked and job.engine.has_option_for(
        "cache_ram_mib", job.settings
    )
    if not is_open or not workload.conversation or workload.parallel == workload.users:
        return search
    loaded = search.timed(search.base).loaded
    needed = set_aside_bytes(loaded, workload.conversation).max(initial=0)
    if 0 < loaded.schedule.runtime.prompt_cache_bytes < needed:
        return Search(job.stating(cache_ram_mib=math.ceil(needed / GIB) * GIB // MIB), goal, asked)
    return search
