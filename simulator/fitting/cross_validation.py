"""Cross-validation with whole sources left out, and the ranges that its errors give."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simulator.domain.progress import Progress, silently
from simulator.domain.workload import PHASES
from simulator.engines.loaded import KINDS, Loaded
from simulator.fitting.features import features_of
from simulator.fitting.fit import Fitter
from simulator.fitting.folds import ASSIGNMENTS, FOLDS, folds_by_rig, source_groups
from simulator.fitting.points import Point, equal_weights, points_of, weighted_quantile
from simulator.fitting.ranges import (
    CALIBRATED,
    CARRIED,
    CHANGED,
    PERCENTILES,
    doubts_of,
    reading_widening,
    widening,
)
from simulator.fitting.roofline import fit_efficiencies, roofline_tok_s
from simulator.fitting.scores import CALIBRATED_DECODE, OTHER_MODEL, OTHER_PARTS, Trial
from simulator.fitting.transfer import calibrated_trials, speculation_trials
from simulator.physics.timing.constants import Constants
from simulator.readers.runs.record import Run
from simulator.units import MIB, Floats

_POOLING_RIGS = 10  # a kind with this many rigs gets half its range from its own errors

_CALIBRATED_RANGES = {CALIBRATED_DECODE: CALIBRATED, OTHER_PARTS: CHANGED, OTHER_MODEL: CARRIED}


class _Miss(NamedTuple):
    """A held-out error is kept in the units of its range, with what it was divided by."""

    trial: Trial
    table: str  # a phase, or "vram"
    entry: str  # a kind of placement, or of calibration
    error: float
    widening: float = 1.0


class CrossValidation(NamedTuple):
    trials: list[Trial]
    ranges: dict[str, Any]
    fitter: Fitter  # with all that constants are fitted to


def unanswered(run: Run) -> list[Trial]:
    values = {"decode": run.tg, "prefill": run.pp, "vram": sum(run.vram_mib)}
    return [Trial(run, quantity, "", value) for quantity, value in values.items() if value]


def vram_trial(run: Run, loaded: Loaded) -> Trial:
    """Readings are summed over cards. Its plain estimate is the weights alone."""
    footprint, cards = loaded.footprint, loaded.job.machine.devices.gpus_in(0)
    held = (footprint.total - footprint.spilled)[cards].sum() / MIB
    weights = footprint.buffers.weights[cards].sum() / MIB
    return Trial(run, "vram", loaded.kind, sum(run.vram_mib), held, roofline=weights)


def _vram_miss(run: Run, loaded: Loaded) -> _Miss:
    trial, wide = vram_trial(run, loaded), reading_widening(loaded)
    return _Miss(trial, "vram", "", (trial.measured - trial.predicted) / wide, wide)


def cross_validate(
    runs: Sequence[tuple[Run, Loaded | None]], progress: Progress = silently
) -> CrossValidation:
    """Constants are fitted to every engine's healthy runs; llama.cpp's are scored."""
    ran = [(run, loaded) for run, loaded in runs if run.is_healthy or run.is_reference]
    points = [point for run, loaded in ran if loaded for point in points_of(run, loaded)]
    fitter = Fitter([point for point in points if point.run.is_healthy])
    groups = source_groups(run for run, _ in ran)
    assignments = [folds_by_rig(groups, number) for number in range(ASSIGNMENTS)]
    readings = [_vram_miss(r, one) for r, one in ran if one and r.is_scored and sum(r.vram_mib)]
    misses = [list(readings) for _ in assignments]
    trials = [t for run, one in ran if not one and run.is_reference for t in unanswered(run)]
    work = [(number, fold) for number in range(ASSIGNMENTS) for fold in range(FOLDS)]
    for number, fold in progress(work, "Fitting without each group of sources"):
        fold_of = assignments[number]
        is_used = np.array([fold_of[point.run.rig] != fold for point in fitter.points])
        training = [point for point, used in zip(fitter.points, is_used, strict=True) if used]
        held_out = [p for p in points if fold_of[p.run.rig] == fold and p.run.is_reference]
        constants = fitter.fit(is_used)
        misses[number] += _speed_misses(held_out, training, constants)
        for (_, phase), own in _by_rig_and_phase(held_out).items():
            if phase == "decode":
                trials += speculation_trials(own, constants)
            if number == 0:
                misses[number] += _calibrated_misses(own, constants)
    for fold_of, own_misses in zip(assignments, misses, strict=True):
        trials += _with_ranges_of_other_folds(own_misses, fold_of)
    return CrossValidation(trials, _ranges([miss for own in misses for miss in own]), fitter)


def _with_ranges_of_other_folds(
    misses: Sequence[_Miss], fold_of: dict[str, int]
) -> Iterator[Trial]:
    """A source's own errors do not set the range that it is scored on."""
    for fold in range(FOLDS):
        ranges = _ranges([miss for miss in misses if fold_of[miss.trial.run.rig] != fold])
        for miss in misses:
            is_calibrated_prefill = miss.table == "prefill" and miss.entry not in KINDS
            if fold_of[miss.trial.run.rig] == fold and not is_calibrated_prefill:
                yield _with_range(miss, ranges)


def roofline_efficiencies(points: Sequence[Point]) -> dict[str, list[float]]:
    return {phase: fit_efficiencies([p for p in points if p.phase == phase]) for phase in PHASES}


def _by_rig_and_phase(points: Sequence[Point]) -> dict[tuple[str, str], list[Point]]:
    groups = defaultdict(list)
    for point in (point for point in points if point.run.is_healthy):
        groups[point.run.rig, str(point.phase)].append(point)
    return groups


def _speed_misses(
    held_out: Sequence[Point], training: Sequence[Point], constants: Constants
) -> Iterator[_Miss]:
    efficiencies = roofline_efficiencies(training)
    for point in held_out:
        loaded, phase = point.loaded, point.phase
        step = point.step(constants)
        trial = Trial(
            point.run,
            phase,
            loaded.kind,
            point.tok_s,
            float(step.tok_s),
            roofline=roofline_tok_s(point, efficiencies[phase]),
            features=tuple(features_of(loaded)),
        )
        wide = float(widening(doubts_of(loaded, phase), step))
        yield _Miss(trial, phase, trial.kind, np.log(point.tok_s / trial.predicted) / wide, wide)


def _calibrated_misses(points: Sequence[Point], constants: Constants) -> Iterator[_Miss]:
    for trial in calibrated_trials(points, constants):
        entry = _CALIBRATED_RANGES[trial.quantity]
        yield _Miss(trial, points[0].phase, entry, np.log(trial.measured / trial.predicted))


def _percentiles(misses: Sequence[_Miss]) -> Floats:
    if not misses:
        return np.zeros(2)
    weights = equal_weights(miss.trial.run.rig for miss in misses)
    low, high = (
        weighted_quantile([miss.error for miss in misses], weights, q) for q in PERCENTILES
    )
    return np.array([min(low, 0), max(high, 0)])


def _ranges(misses: Sequence[_Miss]) -> dict[str, Any]:
    of = defaultdict(list)
    for miss in (miss for miss in misses if miss.trial.run.is_healthy):
        of[miss.table, miss.entry].append(miss)
    ranges: dict[str, Any] = {"vram_mib": _percentiles(of["vram", ""]).round().tolist()}
    for phase in PHASES:
        pooled = _percentiles([miss for kind in KINDS for miss in of[phase, kind]])
        table = {entry: _percentiles(of[phase, entry]) for entry in (CALIBRATED, CARRIED)}
        fallbacks: dict[str, Floats] = dict.fromkeys(KINDS, pooled)
        fallbacks[CHANGED] = table[CARRIED]
        for kind, wider in fallbacks.items():
            rigs = len({miss.trial.run.rig for miss in of[phase, kind]})
            trust = rigs / (rigs + _POOLING_RIGS)
            table[kind] = trust * _percentiles(of[phase, kind]) + (1 - trust) * wider
        ranges[phase] = {entry: bounds.round(3).tolist() for entry, bounds in table.items()}
    return ranges


def _with_range(miss: _Miss, ranges: dict[str, Any]) -> Trial:
    trial = miss.trial
    if miss.table == "vram":
        low, high = trial.predicted + np.array(ranges["vram_mib"]) * miss.widening
    else:
        bounds = np.array(ranges[miss.table][miss.entry])
        low, high = trial.predicted * np.exp(bounds * miss.widening)
    return replace(trial, low=float(low), high=float(high))
