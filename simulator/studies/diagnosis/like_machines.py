"""How the healthy shipped runs that are like a measured one compare with their predictions."""

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from simulator.domain.store import cached
from simulator.fitting.points import Point, points_of
from simulator.readers.runs.record import job_of, shipped_runs
from simulator.studies.stages import load, step_of


class _Likeness(NamedTuple):
    phase: str
    placement: str
    backend: str
    architectures: frozenset[str]  # of the cards


def share_of_prediction(point: Point) -> float:
    return point.tok_s / float(step_of(point.loaded, point.phase).tok_s)


def shares_on_like_machines(point: Point) -> list[float]:
    """Give the usual share of its prediction for each other rig that ran this model alike."""
    model, own = point.loaded.job.model, _likeness(point)
    by_rig = defaultdict(list)
    for rig, likeness, share in _shipped_shares(model.entry or model.name):
        if likeness == own and rig != point.run.rig:
            by_rig[rig].append(share)
    return [median(shares) for shares in by_rig.values()]


def _likeness(point: Point) -> _Likeness:
    machine = point.loaded.job.machine
    architectures = frozenset(gpu.architecture for gpu in machine.gpus)
    return _Likeness(point.phase, point.loaded.kind, machine.backend, architectures)


@cached
def _shipped_shares(model: str) -> tuple[tuple[str, _Likeness, float], ...]:
    runs = [run for run in shipped_runs() if run.is_healthy and run.model.name == model]
    points = [point for run in runs for point in points_of(run, load(job_of(run)))]
    return tuple((p.run.rig, _likeness(p), share_of_prediction(p)) for p in points)
