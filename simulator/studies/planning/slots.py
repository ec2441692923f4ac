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
        if found.fits and (not best.fits or found.beats(best, _WORTH_A_QUEUE)):
            chosen, best = fewer, found
        elif best.fits and best.speed > found.speed:
            break
    return chosen


def _serving(job: Job, count: int) -> Job:
    """Those who wait for a slot need a prompt cache that holds their conversations."""
    job = replace(job, settings=job.engine.with_slots(job.settings, count))
    settings, workload, talk = job.settings, job.workload, job.workload.conversation
    is_open = not settings.states("cache_ram_mib")
    if not (is_open and talk and workload.parallel != workload.users):
        return job
    if not job.engine.has_option_for("cache_ram_mib", settings):
        return job
    needed = set_aside_bytes(load(job), talk).max(initial=0)
    mib = math.ceil(needed / GIB) * GIB // MIB
    return job.stating(cache_ram_mib=mib) if mib > settings.cache_ram_mib else job
