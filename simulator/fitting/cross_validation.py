"""Cross-validation with whole rigs left out, and the ranges that its errors give."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simulator.domain.progress import Progress, silently
from simulator.domain.workload import PHASES
from simulator.errors import InputError
from simulator.fitting.calibration import fit_factors, observe
from simulator.fitting.fit import fit_constants
from simulator.fitting.pipeline import KINDS, Loaded, load
from simulator.fitting.points import Point, equal_weights, points_of, weighted_quantile
from simulator.fitting.ranges import CALIBRATED, doubts_of, widening
from simulator.fitting.roofline import fit_efficiencies, roofline_tok_s
from simulator.fitting.scores import CALIBRATED_DECODE, Trial
from simulator.physics.timing.constants import Constants
from simulator.readers.runs.record import Run, job_of
from simulator.units import MIB, Floats

FOLDS = 10
CALIBRATION_RUNS, CALIBRATION_DRAWS = 3, 5
# 80% with a point to spare, set low: the unhealthy machines that are not scored all lie below.
_BOUNDS = (0.06, 0.87)
_POOLING_RIGS = 10  # a kind with this many rigs gets half its range from its own errors
_CALIBRATED_PREFILL = "prefill, calibrated"
_CALIBRATED_QUANTITY = {"decode": CALIBRATED_DECODE, "prefill": _CALIBRATED_PREFILL}


class _Miss(NamedTuple):
    """A held-out error in the units that its range is kept in, and what it was divided by."""

    trial: Trial
    fold: int
    error: float
    widening: float = 1.0


class CrossValidation(NamedTuple):
    trials: list[Trial]
    ranges: dict[str, Any]
    points: list[Point]  # all that constants are fitted to


def load_runs(runs: Iterable[Run]) -> list[tuple[Run, Loaded | None]]:
    loaded: list[tuple[Run, Loaded | None]] = []
    for run in runs:
        try:
            loaded.append((run, load(job_of(run))))
        except InputError:
            loaded.append((run, None))
    return loaded


def unanswered(run: Run) -> list[Trial]:
    values = {"decode": run.tg, "prefill": run.pp, "vram": sum(run.vram_mib)}
    return [Trial(run, quantity, "", value) for quantity, value in values.items() if value]


def vram_trial(run: Run, loaded: Loaded) -> Trial:
    """Readings are summed over cards. Its plain estimate is the weights alone."""
    footprint, cards = loaded.footprint, loaded.job.machine.devices.gpus_in(0)
    held = (footprint.total - footprint.spilled)[cards].sum() / MIB
    weights = footprint.buffers.weights[cards].sum() / MIB
    return Trial(run, "vram", loaded.kind, sum(run.vram_mib), held, roofline=weights)


def cross_validate(runs: Sequence[Run], progress: Progress = silently) -> CrossValidation:
    """Constants are fitted to every engine's healthy runs; llama.cpp's are scored."""
    healthy = load_runs(run for run in runs if run.is_healthy)
    points = [point for run, loaded in healthy if loaded for point in points_of(run, loaded)]
    rigs = sorted({run.rig for run, _ in healthy}, key=lambda rig: zlib.crc32(rig.encode()))
    fold_of = {rig: position % FOLDS for position, rig in enumerate(rigs)}
    misses = [
        _Miss(trial := vram_trial(run, loaded), fold_of[run.rig], trial.measured - trial.predicted)
        for run, loaded in healthy
        if loaded and run.is_scored and sum(run.vram_mib)
    ]
    for fold in progress(range(FOLDS), "Fitting without each group of rigs"):
        training = [point for point in points if fold_of[point.run.rig] != fold]
        held_out = [p for p in points if fold_of[p.run.rig] == fold and p.run.is_scored]
        constants = fit_constants(training)
        misses += _speed_misses(held_out, training, constants, fold)
        misses += _calibrated_misses(held_out, constants, fold)

    trials = [t for run, loaded in healthy if not loaded and run.is_scored for t in unanswered(run)]
    for fold in range(FOLDS):  # a rig's own errors do not set the range that it is scored on
        ranges = _ranges([miss for miss in misses if miss.fold != fold])
        trials += [_with_range(miss, ranges) for miss in misses if miss.fold == fold]
    return CrossValidation(
        [t for t in trials if t.quantity != _CALIBRATED_PREFILL], _ranges(misses), points
    )


def roofline_efficiencies(points: Sequence[Point]) -> dict[str, list[float]]:
    return {phase: fit_efficiencies([p for p in points if p.phase == phase]) for phase in PHASES}


def _speed_misses(
    held_out: Sequence[Point], training: Sequence[Point], constants: Constants, fold: int
) -> Iterator[_Miss]:
    efficiencies = roofline_efficiencies(training)
    for point in held_out:
        step = point.loaded.step(point.phase, constants=constants)
        plain = roofline_tok_s(point, efficiencies[point.phase])
        trial = Trial(
            point.run,
            point.phase,
            point.loaded.kind,
            point.tok_s,
            float(step.tok_s),
            roofline=plain,
        )
        wide = float(widening(doubts_of(point.loaded, point.phase), step))
        yield _Miss(trial, fold, np.log(point.tok_s / trial.predicted) / wide, wide)


def _calibrated_misses(
    held_out: Sequence[Point], constants: Constants, fold: int
) -> Iterator[_Miss]:
    """Calibrate on three runs drawn at random, and predict the rig's others; five draws a rig."""
    by_rig = defaultdict(list)
    for point in held_out:
        by_rig[point.run.rig, point.phase].append(point)
    for (rig, phase), own in by_rig.items():
        if len(own) <= CALIBRATION_RUNS:
            continue
        seen = [observe(point, constants) for point in own]
        random = np.random.RandomState(zlib.crc32(rig.encode()))
        for _ in range(CALIBRATION_DRAWS):
            order = random.permutation(len(own))
            factors = fit_factors([seen[index] for index in order[:CALIBRATION_RUNS]])
            for index in order[CALIBRATION_RUNS:]:
                point = own[index]
                seconds = sum(
                    time * factors.get(c, 1.0) for c, time in seen[index].predicted.items()
                )
                predicted = seen[index].step.tokens / seconds
                trial = Trial(
                    point.run,
                    _CALIBRATED_QUANTITY[phase],
                    point.loaded.kind,
                    point.tok_s,
                    predicted,
                )
                yield _Miss(trial, fold, np.log(point.tok_s / predicted))


def _percentiles(misses: Sequence[_Miss]) -> Floats:
    weights = equal_weights(miss.trial.run.rig for miss in misses)
    low, high = (weighted_quantile([miss.error for miss in misses], weights, q) for q in _BOUNDS)
    return np.array([min(low, 0), max(high, 0)])


def _ranges(misses: Sequence[_Miss]) -> dict[str, Any]:
    def of(quantity: str) -> list[_Miss]:
        return [miss for miss in misses if miss.trial.quantity == quantity]

    ranges: dict[str, Any] = {"vram_mib": _percentiles(of("vram")).round().tolist()}
    for phase in PHASES:
        pooled = _percentiles(of(phase))
        table = {CALIBRATED: _percentiles(of(_CALIBRATED_QUANTITY[phase]))}
        for kind in KINDS:
            own = [miss for miss in of(phase) if miss.trial.kind == kind]
            rigs = len({miss.trial.run.rig for miss in own})
            trust = rigs / (rigs + _POOLING_RIGS)
            table[kind] = trust * _percentiles(own) + (1 - trust) * pooled if own else pooled
        ranges[phase] = {kind: bounds.round(3).tolist() for kind, bounds in table.items()}
    return ranges


def _with_range(miss: _Miss, ranges: dict[str, Any]) -> Trial:
    trial, phase = miss.trial, miss.trial.quantity.partition(",")[0]
    if phase == "vram":
        low, high = trial.predicted + np.array(ranges["vram_mib"])
    else:
        bounds = ranges[phase][trial.kind if phase == trial.quantity else CALIBRATED]
        low, high = trial.predicted * np.exp(np.array(bounds) * miss.widening)
    return replace(trial, low=float(low), high=float(high))
