"""Predictions beside measurements, and the figures that sum them up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simulator.fitting.pipeline import KINDS
from simulator.fitting.points import equal_weights, weighted_quantile
from simulator.readers.runs.record import Run

CALIBRATED_DECODE = "decode, calibrated on 3 runs"
QUANTITIES = ("decode", "prefill", "vram", CALIBRATED_DECODE)


@dataclass(frozen=True)
class Trial:
    """One measured value with its prediction. An unanswered run has none, and is a miss."""

    run: Run
    quantity: str
    kind: str
    measured: float
    predicted: float = math.nan
    low: float = math.nan
    high: float = math.nan
    roofline: float = math.nan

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


def scores(trials: Sequence[Trial]) -> list[Score]:
    found = []
    for quantity in QUANTITIES:
        for kind in ("all", *KINDS):
            own = [t for t in trials if t.quantity == quantity and kind in ("all", t.kind)]
            if own:
                found.append(_score(quantity, kind, own))
    return found


def _score(quantity: str, kind: str, trials: Sequence[Trial]) -> Score:
    weights = equal_weights(trial.run.rig for trial in trials)
    errors = [trial.error for trial in trials]
    plain = [_error(trial.roofline, trial.measured) for trial in trials]
    covered = [trial.low <= trial.measured <= trial.high for trial in trials]
    return Score(
        quantity,
        kind,
        len({trial.run.rig for trial in trials}),
        len({id(trial.run) for trial in trials}),
        weighted_quantile(errors, weights, 0.5),
        weighted_quantile(errors, weights, 0.9),
        float(weights @ covered / weights.sum()),
        weighted_quantile(plain, weights, 0.5),
        weighted_quantile(plain, weights, 0.9),
    )
