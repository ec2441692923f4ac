"""Measured speeds, counted once and stacked so that many constants can be timed together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from simulator.domain.arrays import stacked
from simulator.domain.corrections import Corrections
from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.fitting.fitted import for_engine
from simulator.physics.merging import with_like_cards_merged
from simulator.physics.step import Counted, Step, count_step, time_step
from simulator.physics.timing.constants import Constants
from simulator.readers.runs.record import Run
from simulator.units import Floats


@dataclass(frozen=True, eq=False)
class Point:
    run: Run
    loaded: Loaded
    phase: Phase
    tok_s: float

    def step(self, constants: Constants, corrections: Corrections | None = None) -> Step:
        return step_on_trial(self.loaded, self.phase, constants, corrections)


def counted_for(loaded: Loaded, phase: Phase, corrections: Corrections | None = None) -> Counted:
    """Count the step with these corrections in place of the job's own."""
    machine, workload = loaded.job.machine, loaded.job.workload
    return count_step(
        loaded.schedule, machine, loaded.footprint, workload, phase, workload.depth, corrections
    )


def step_on_trial(
    loaded: Loaded, phase: Phase, constants: Constants, corrections: Corrections | None = None
) -> Step:
    """Time the step with constants and corrections that are being fitted."""
    own = for_engine(constants, loaded.job.engine.about.speed_family)
    return time_step(counted_for(loaded, phase, corrections), own)


def points_of(run: Run, loaded: Loaded) -> list[Point]:
    speeds: dict[Phase, float | None] = {"decode": run.tg, "prefill": run.pp}
    return [Point(run, loaded, phase, tok_s) for phase, tok_s in speeds.items() if tok_s]


def equal_weights(groups: Iterable[object]) -> Floats:
    """Return weights that give each group, such as a rig, the same total."""
    listed = list(groups)
    sizes = Counter(listed)
    return np.array([1 / sizes[group] for group in listed])


def weighted_quantile(values: Sequence[float] | Floats, weights: Floats, share: float) -> float:
    order = np.argsort(values, kind="stable")
    position = np.searchsorted(np.cumsum(weights[order]), share * weights.sum() - 1e-9)
    return float(np.asarray(values)[order][position])


class Stacked:
    """Points of one engine and with the same kinds of card are timed together, as arrays."""

    def __init__(self, points: Sequence[Point]):
        self.measured = np.array([point.tok_s for point in points])
        groups: dict[tuple[str, object], dict[int, Counted]] = defaultdict(dict)
        for row, point in enumerate(points):
            counted = with_like_cards_merged(counted_for(point.loaded, point.phase))
            groups[point.loaded.job.engine.about.speed_family, counted.shape][row] = counted
        self._groups = [
            (family, list(own), stacked(list(own.values()))) for (family, _), own in groups.items()
        ]

    def log_errors(self, constants: Constants, trials: int) -> Floats:
        """Return log(measured / predicted) by trial and point. Each constant is (trials, 1)."""
        predicted = np.empty((trials, len(self.measured)))
        for family, rows, counted in self._groups:
            predicted[:, rows] = time_step(counted, for_engine(constants, family)).tok_s
        errors: Floats = np.log(self.measured / predicted)
        return errors
