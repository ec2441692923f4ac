"""One machine's entry of a calibration: the posterior from its runs, as a file holds it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from simulator.domain.corrections import LEAST_FACTOR, MOST_FACTOR, Corrections, GpuCorrection
from simulator.domain.store import cached_per_object
from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.errors import InputError
from simulator.fitting.components import Component
from simulator.fitting.effects import (
    MACHINE_KINDS,
    Effect,
    Situation,
    effects_in,
    kind_of,
    situation_for,
)
from simulator.fitting.fitted import fingerprint, shipped_scatter
from simulator.fitting.points import Point, points_of
from simulator.fitting.posterior import Observation, observe, posterior_from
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


def learnt_from(
    measured: Sequence[Measured], points: Sequence[Point]
) -> tuple[Corrections, list[Observation]]:
    """The machine's own effects become its factors, and the others are kept by name."""
    jobs = [job for _, job in measured]
    hosts = {job.machine.cpu.name for job in jobs if "cpu" not in job.machine.assumed}
    host = hosts.pop() if len(hosts) == 1 else ""
    seen = [observe(point, host=host) for point in points]
    means, covariance = posterior_from(seen, shipped_scatter().spreads)
    own: dict[Component, set[Effect]] = defaultdict(set)
    for situation in {one.situation for one in seen}:
        for component, effects in _effects_by_factor(situation).items():
            own[component] |= {e for e in effects if e in means and kind_of(e) in MACHINE_KINDS}
    factors = {
        component: _factor(sum(means[effect] for effect in sorted(own[component])))
        for component in sorted(own)
        if own[component]
    }
    entry = Corrections(
        runs=len(measured),
        cpu=host,
        effects={e: _factor(mean) for e, mean in means.items() if kind_of(e) not in MACHINE_KINDS},
        covariance={e: covariance[n, : n + 1].round(5).tolist() for n, e in enumerate(means)},
        constants=fingerprint(),
        machines=tuple(sorted({job.machine.label for job in jobs})),
        models=tuple(sorted({job.model.shapes_name for job in jobs})),
        measured=tuple(record_of(one) for one in measured),
    )
    return _times(entry, factors), seen


def _effects_by_factor(situation: Situation) -> dict[Component, dict[Effect, float]]:
    """The host's factor covers its attention too, whose own factor holds only the rest."""
    effects = effects_in(situation)
    host, attention = (Component.of(part, situation.phase) for part in ("host", "host attention"))
    rest = {e: portion for e, portion in effects[attention].items() if e not in effects[host]}
    return effects | {attention: rest}


def _factor(log: float) -> float:
    return round(min(max(math.exp(log), LEAST_FACTOR), MOST_FACTOR), 3)


def _times(entry: Corrections, factors: Mapping[Component, float]) -> Corrections:
    cards, shared = dict(entry.gpus), {}
    for (_, name, gpu), factor in factors.items():
        if gpu:
            card = cards.get(gpu) or GpuCorrection()
            cards[gpu] = card.model_copy(update={name: (getattr(card, name) or 1) * factor})
        else:
            shared[name] = (getattr(entry, name) or 1) * factor
    return entry.model_copy(update={"gpus": cards, **shared})


def corrections_for(loaded: Loaded, phase: Phase) -> Corrections | None:
    """Give the factors for one step: the machine's, times those of this model and engine on it."""
    entry = loaded.job.corrections
    if not entry or not entry.effects:
        return entry
    return _with_effects(entry, entry.is_of_host(loaded.job.machine), situation_for(loaded, phase))


@cached_per_object
def _with_effects(entry: Corrections, has_same_host: bool, situation: Situation) -> Corrections:
    factors = {
        component: math.prod(entry.effects.get(e, 1) ** portion for e, portion in effects.items())
        for component, effects in _effects_by_factor(situation).items()
    }
    if not has_same_host:  # A computer that helps over RPC may still be the one that was measured.
        factors = {component: factor for component, factor in factors.items() if component.gpu}
    return _times(entry, factors)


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
    fresh, _ = learnt_from(measured, points)
    return fresh.model_copy(update={"cpu": stale.cpu, "machines": stale.machines})
