"""Measured speeds, counted once and stacked so that many constants can be timed together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.inputs.runs.record import Run
from simulator.studies.pipeline import Loaded
from simulator.timing.constants import Constants
from simulator.timing.rates import GpuRates, Rates
from simulator.timing.step import step_seconds
from simulator.traffic.records import Traffic, Work
from simulator.units import Floats


@dataclass(frozen=True, eq=False)
class Point:
    run: Run
    loaded: Loaded
    phase: str
    tok_s: float


def points_of(run: Run, loaded: Loaded) -> list[Point]:
    speeds = {"decode": run.tg, "prefill": run.pp}
    return [Point(run, loaded, phase, tok_s) for phase, tok_s in speeds.items() if tok_s]


def equal_weights(groups: Iterable[object]) -> Floats:
    """Weights that give each group, such as a rig, the same total."""
    listed = list(groups)
    sizes = Counter(listed)
    return np.array([1 / sizes[group] for group in listed])


def weighted_quantile(values: Sequence[float] | Floats, weights: Floats, share: float) -> float:
    order = np.argsort(values, kind="stable")
    position = np.searchsorted(np.cumsum(weights[order]), share * weights.sum() - 1e-9)
    return float(np.asarray(values)[order][position])


class Stacked:
    """Points grouped by how many kinds of card they have, each group as one record of arrays."""

    def __init__(self, points: Sequence[Point]):
        counted = [_merge_like_cards(*point.loaded.counted(point.phase)) for point in points]
        self.log_measured = np.log(
            [t.tokens / p.tok_s for (t, _), p in zip(counted, points, strict=True)]
        )
        sizes = np.array([len(traffic.gpus) for traffic, _ in counted])
        members = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._groups = [(rows, _stack([counted[row] for row in rows])) for rows in members]

    def log_errors(self, constants: Constants, trials: int) -> Floats:
        """log(measured / predicted speed) by trial and point; each constant is (trials, 1)."""
        seconds = np.empty((trials, len(self.log_measured)))
        for rows, (traffic, rates) in self._groups:
            seconds[:, rows] = sum(step_seconds(traffic, rates, constants).values())
        errors: Floats = np.log(seconds) - self.log_measured
        return errors


def _merge_like_cards(traffic: Traffic, rates: Rates) -> tuple[Traffic, Rates]:
    """Time is linear in work, spill apart, so identical cards can be timed as one."""
    if any(work.spilled_bytes for work in traffic.gpus):
        return traffic, rates
    merged: dict[GpuRates, list[Work]] = {}
    for work, gpu in zip(traffic.gpus, rates.gpus, strict=True):
        merged.setdefault(gpu, []).append(work)
    works = tuple(_stack(alike, np.sum) for alike in merged.values())
    return traffic._replace(gpus=works), rates._replace(gpus=tuple(merged))


def _stack(records: Sequence[Any], combine: Any = np.array) -> Any:
    """Combine the leaves of nested tuples that have the same shape."""
    if not isinstance(records[0], tuple):
        return combine(records)
    fields = [_stack(column, combine) for column in zip(*records, strict=True)]
    return type(records[0])(*fields) if hasattr(records[0], "_fields") else tuple(fields)
