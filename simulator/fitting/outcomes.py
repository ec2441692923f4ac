"""Runs that loaded or ran out of memory, beside what was said of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from simulator.engines.loaded import Loaded
from simulator.fitting.fit_chance import Sureness, sureness_of
from simulator.fitting.memory_errors import Spreads
from simulator.physics.memory.footprint import can_spill
from simulator.readers.runs.record import Run

_CHANCE_EDGES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.0)


class Confusion(NamedTuple):
    """This counts the runs with one measured outcome that got each answer."""

    measured: str  # "ok" or "oom"
    fits: int
    tight: int
    overflows: int  # too large, but said to run by spilling or paging
    fails: int


class ChanceBand(NamedTuple):
    """A band holds the runs whose chance of fitting lies above `low`, up to `high`."""

    low: float
    high: float
    runs: int
    mean_chance: float
    loaded_share: float


class Outcomes(NamedTuple):
    confusion: list[Confusion]
    chances: list[ChanceBand]


def outcomes_of(
    runs: Iterable[tuple[Run, Loaded]], spreads_by_rig: Mapping[str, Spreads]
) -> Outcomes:
    answers: Counter[tuple[str, str]] = Counter()
    chances = []
    for run, loaded in runs:
        sureness = sureness_of(loaded, spreads_by_rig[run.rig])
        answers[run.outcome, _answer(loaded, sureness)] += 1
        if _shows_whether_it_fitted(loaded):
            chances.append((sureness.chance, run.outcome == "ok"))
    confusion = [
        Confusion(measured, *(answers[measured, answer] for answer in Confusion._fields[1:]))
        for measured in ("ok", "oom")
    ]
    return Outcomes(confusion, _bands(chances))


def _answer(loaded: Loaded, sureness: Sureness) -> str:
    if sureness.verdict != "too_large":
        return sureness.verdict
    return "fails" if loaded.footprint.outcome == "oom" else "overflows"


def _shows_whether_it_fitted(loaded: Loaded) -> bool:
    """A run that spilled or paged is recorded as one that loaded, so it shows nothing."""
    may_spill = can_spill(loaded.job.machine, loaded.schedule.runtime)
    return not may_spill and loaded.footprint.outcome != "paging"


def _bands(chances: Sequence[tuple[float, bool]]) -> list[ChanceBand]:
    bands = []
    for low, high in pairwise(_CHANCE_EDGES):
        within = [pair for pair in chances if low < pair[0] <= high or pair[0] == low == 0]
        if within:
            predicted, has_loaded = zip(*within, strict=True)
            bands.append(ChanceBand(low, high, len(within), fmean(predicted), fmean(has_loaded)))
    return bands
