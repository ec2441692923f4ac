"""Predictions beside measurements, and the figures that sum them up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simulator.engines.loaded import KINDS
from simulator.fitting.features import SCORED
from simulator.fitting.folds import source_groups
from simulator.fitting.points import equal_weights, weighted_quantile
from simulator.readers.runs.record import Run
from simulator.units import Floats

SAME_MODEL, OTHER_MODEL = "calibrated on 3 runs", "on 3 runs of another model"
OTHER_MODELS, OTHER_PARTS = "on the rig's other models", "on 3 runs with other parts"
SPECULATION_GAIN = "gain from speculation"
WITH_GRADE_C = "with grade C"
_MAIN = ("all", "offloaded")
# What is scored, and for which kinds of placement and features.
_ROWS = {
    "decode": ("all", *KINDS, *SCORED),
    f"decode, {WITH_GRADE_C}": _MAIN,
    SPECULATION_GAIN: ("all",),
    "prefill": ("all", *KINDS),
    f"prefill, {WITH_GRADE_C}": _MAIN,
    "decode, MLX": ("all",),
    "prefill, MLX": ("all",),
    "vram": ("all", *KINDS),
    f"decode, {SAME_MODEL}": _MAIN,
    f"decode, {OTHER_MODEL}": _MAIN,
    f"decode, {OTHER_MODELS}": _MAIN,
    f"decode, {OTHER_MODELS}, {WITH_GRADE_C}": ("all",),
    f"decode, {OTHER_PARTS}": ("all",),
    f"prefill, {SAME_MODEL}": ("all",),
    f"prefill, {OTHER_MODEL}": ("all",),
    f"prefill, {OTHER_MODELS}": ("all",),
}
_RESAMPLES, _INTERVAL = 400, (0.05, 0.95)


@dataclass(frozen=True)
class Trial:
    """This is a measured value with its prediction. An unanswered run has none, and is a miss."""

    run: Run
    quantity: str
    kind: str
    measured: float
    predicted: float = math.nan
    low: float = math.nan
    high: float = math.nan
    # What it is compared with: a plain roofline, or the same prediction without its extra.
    roofline: float = math.nan
    features: tuple[str, ...] = ()

    @property
    def error(self) -> float:
        return _error(self.predicted, self.measured)


def _error(predicted: float, measured: float) -> float:
    return max(predicted / measured, measured / predicted) - 1 if predicted > 0 else math.inf


class Score(NamedTuple):
    quantity: str
    placement: str
    rigs: int
    runs: int
    median: float
    p90: float
    coverage: float
    roofline_median: float
    roofline_p90: float
    sources: int
    # Where the median lies for nine in ten samples of the sources.
    median_low: float
    median_high: float
    # The mean absolute log error, over the runs that were answered.
    mean_log: float
    roofline_mean_log: float


def scores(trials: Sequence[Trial]) -> list[Score]:
    groups = source_groups({id(t.run): t.run for t in trials}.values())
    found = []
    for quantity, kinds in _ROWS.items():
        counted = _counted_in(quantity, trials)
        for kind in kinds:
            if own := [t for t in counted if kind in ("all", t.kind, *t.features)]:
                found.append(_score(quantity, kind, own, [groups[t.run.rig] for t in own]))
    return found


def _counted_in(row: str, trials: Sequence[Trial]) -> list[Trial]:
    """A row with grade C is left out where it would only repeat the row without."""
    quantity = row.removesuffix(f", {WITH_GRADE_C}")
    every = [trial for trial in trials if trial.quantity == quantity]
    healthy = [trial for trial in every if trial.run.grade != "C"]
    if quantity == row:
        return healthy
    return every if len(every) > len(healthy) else []


def _score(quantity: str, kind: str, trials: Sequence[Trial], sources: list[str]) -> Score:
    weights = equal_weights(trial.run.rig for trial in trials)
    errors = np.array([trial.error for trial in trials])
    plain = [_error(trial.roofline, trial.measured) for trial in trials]
    covered = [trial.low <= trial.measured <= trial.high for trial in trials]
    has_range = any(trial.low > 0 for trial in trials)
    return Score(
        quantity,
        kind,
        len({trial.run.rig for trial in trials}),
        len({id(trial.run) for trial in trials}),
        weighted_quantile(errors, weights, 0.5),
        weighted_quantile(errors, weights, 0.9),
        float(weights @ covered / weights.sum()) if has_range else math.nan,
        weighted_quantile(plain, weights, 0.5),
        weighted_quantile(plain, weights, 0.9),
        len(set(sources)),
        *_median_interval(errors, weights, sources),
        _mean_log(errors, weights),
        _mean_log(np.array(plain), weights),
    )


def _mean_log(errors: Floats, weights: Floats) -> float:
    is_answered = np.isfinite(errors)
    if not is_answered.any():
        return math.nan
    return float(np.average(np.log1p(errors[is_answered]), weights=weights[is_answered]))


def _median_interval(errors: Floats, weights: Floats, sources: list[str]) -> tuple[float, float]:
    order = np.argsort(errors)
    names, source = np.unique(np.array(sources)[order], return_inverse=True)
    draws = np.random.RandomState(0).multinomial(
        len(names), [1 / len(names)] * len(names), _RESAMPLES
    )
    below = np.cumsum(draws[:, source] * weights[order], axis=1)
    medians = errors[order][(below < below[:, -1:] / 2 - 1e-9).sum(axis=1)]
    low, high = np.quantile(medians, _INTERVAL, method="nearest")
    return float(low), float(high)
