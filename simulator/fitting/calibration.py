"""Make one machine's entry of a calibration from its measured runs."""

from collections.abc import Callable, Iterable, Sequence

from simulator.domain.corrections import Corrections
from simulator.domain.store import cached_per_object
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.errors import InputError
from simulator.fitting.factors import Observation, fit_factors, observe
from simulator.fitting.fitted import fingerprint
from simulator.fitting.points import Point, points_of
from simulator.readers.runs.reading import Measured
from simulator.readers.runs.record import Run, job_of
from simulator.readers.runs.writing import record_of

_SHORTEST_TELLING_PROMPT = 128  # tokens; about where a server's latency stops dominating


def telling_points(runs: Iterable[tuple[Run, Loaded]]) -> list[Point]:
    """A server's short prompt times its latency, not prefill, so it counts only if alone."""

    def tells(point: Point) -> bool:
        job = point.loaded.job
        is_long = job.workload.prompt >= _SHORTEST_TELLING_PROMPT
        return point.phase == "decode" or is_long or job.engine.is_benchmark

    points = [point for run, loaded in runs for point in points_of(run, loaded)]
    return list(filter(tells, points)) or points


def corrections_from(measured: Sequence[Measured], seen: Sequence[Observation]) -> Corrections:
    cards: dict[str, dict[str, float]] = {}
    shared: dict[str, float] = {}
    for component, factor in fit_factors(seen).items():
        own = cards.setdefault(component.gpu, {}) if component.gpu else shared
        own[component.factor] = factor
    jobs = [job for _, job in measured]
    hosts = {job.machine.cpu.name for job in jobs if "cpu" not in job.machine.assumed}
    return Corrections.parse(
        {
            "runs": len(measured),
            "cpu": hosts.pop() if len(hosts) == 1 else "",
            "gpus": cards,
            **shared,
            "constants": fingerprint(),
            "machines": sorted({job.machine.label for job in jobs}),
            "models": sorted({job.model.shapes_name for job in jobs}),
            "measured": [record_of(one) for one in measured],
        }
    )


def stored_runs(corrections: Corrections) -> list[Measured]:
    runs = [Run.parse(record, "a run of the calibration") for record in corrections.measured]
    return [Measured(run, job_of(run)) for run in runs]


def is_stale(corrections: Corrections) -> bool:
    """Whether it was fitted for other constants, and holds the runs to fit it again."""
    return bool(corrections.measured) and corrections.constants != fingerprint()


@cached_per_object
def refitted(stale: Corrections, load: Callable[[Job], Loaded]) -> Corrections:
    """Fit it again to its own runs, for today's constants."""
    try:
        measured = stored_runs(stale)
    except InputError:
        return stale
    if not (points := telling_points((run, load(job)) for run, job in measured)):
        return stale
    fresh = corrections_from(measured, [observe(point) for point in points])
    return fresh.model_copy(update={"cpu": stale.cpu, "machines": stale.machines})
