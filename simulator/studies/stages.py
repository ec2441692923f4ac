"""The stages of a prediction, for the studies that need only some: memory, traffic and time."""

from collections.abc import Iterable
from dataclasses import replace

from simulator.domain.schedule import Schedule
from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.scheduling import capacity_for, places_itself, schedule_of, settle
from simulator.engines.settings import Settings
from simulator.fitting.calibration import corrections_for, is_stale, refitted, telling_points
from simulator.fitting.fitted import fitted_for
from simulator.fitting.points import Point
from simulator.physics.memory.footprint import footprint_of
from simulator.physics.step import Counted, Step, count_step, time_step
from simulator.readers.runs.reading import Measured
from simulator.units import Quantity


def load(job: Job) -> Loaded:
    """Let the engine choose what was left open, and size the memory."""
    loaded = load_settled(job, settle(job))
    loaded.is_self_placed = places_itself(job)
    return loaded


def load_settled(job: Job, settings: Settings) -> Loaded:
    """Place every tensor by settings that leave nothing open, and size the memory."""
    return with_memory(job, settings, schedule_of(job, settings))


def with_memory(job: Job, settings: Settings, schedule: Schedule) -> Loaded:
    """Size the memory, and bring the job's calibration and the lanes of its cards up to date."""
    if job.corrections and is_stale(job.corrections):
        job = replace(job, corrections=refitted(job.corrections, load))
    if len(job.machine.gpus) > 1:
        machine = job.machine.using(schedule.layout.group)
        job = job if machine is job.machine else replace(job, machine=machine)
    return Loaded(job, settings, schedule, footprint_of(schedule, job.machine, capacity_for(job)))


def traffic_of(loaded: Loaded, phase: Phase, depth: Quantity | None = None) -> Counted:
    """Count the bytes and operations of one decode step, or of the prompt's mean micro-batch."""
    job = loaded.job
    depth = job.workload.depth if depth is None else depth
    corrections = corrections_for(loaded, phase)
    return count_step(
        loaded.schedule, job.machine, loaded.footprint, job.workload, phase, depth, corrections
    )


def time_of(traffic: Counted, job: Job) -> Step:
    """Turn traffic into seconds, with the constants that were fitted for the job's engine."""
    return time_step(traffic, fitted_for(job.engine.about.speed_family))


def step_of(loaded: Loaded, phase: Phase, depth: Quantity | None = None) -> Step:
    return time_of(traffic_of(loaded, phase, depth), loaded.job)


def measured_points(measured: Iterable[Measured]) -> list[Point]:
    """Load each run's job, and keep the speeds that tell something about its machine."""
    return telling_points((run, load(job)) for run, job in measured)
