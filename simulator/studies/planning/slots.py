"""How many of the users should a plan serve at once?"""

import math
from collections.abc import Set
from dataclasses import replace

from simulator.engines.job import Job
from simulator.studies.evictions import set_aside_bytes
from simulator.studies.planning.candidate import Candidate, best_of
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.search import Search
from simulator.studies.stages import load
from simulator.units import GIB, MIB

_WORTH_A_QUEUE = 1.25  # since whoever has no slot waits for whole replies


def with_slots(job: Job, goal: Goal, asked: Set[str]) -> Job:
    """Give each user a slot, unless their contexts do not fit or push weights out of VRAM."""
    if not job.workload.users:
        return job

    def tried(count: int) -> tuple[Job, Candidate]:
        own = _serving(job, count)
        return own, best_of(Search(own, goal, asked).rough())

    count = job.workload.parallel
    chosen = _serving(job, count)
    if count == 1 or job.workload.slots or chosen.settings == job.settings:
        return chosen
    chosen, best = tried(count)
    if not best.fits and not tried(1)[1].fits:
        return chosen
    while count > 1 and (best.loaded.uses_host or not best.fits):
        count = math.ceil(count / 2)
        fewer, found = tried(count)
        lead = _WORTH_A_QUEUE if chosen.workload.parallel == job.workload.users else 1
        if found.fits and (not best.fits or found.beats(best, lead)):
            chosen, best = fewer, found
        elif best.fits and best.speed > found.speed:
            break
    return chosen


def _serving(job: Job, count: int) -> Job:
    """Those who wait for a slot need a prompt cache that holds their conversations."""
    job = replace(job, settings=job.engine.with_slots(job.settings, count))
    workload, talk = job.workload, job.workload.conversation
    if not talk or workload.parallel == workload.users or job.settings.states("cache_ram_mib"):
        return job
    loaded = load(job)
    needed = set_aside_bytes(loaded, talk).max(initial=0)
    if 0 < loaded.schedule.runtime.prompt_cache_bytes < needed:
        return job.stating(cache_ram_mib=math.ceil(needed / GIB) * GIB // MIB)
    return job
