"""Cross-validation with whole sources left out: of constants, spreads and calibration alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simulator.domain.progress import Progress, silently
from simulator.domain.workload import PHASES
from simulator.engines.base import About
from simulator.engines.loaded import Loaded
from simulator.fitting.fit import Fitter
from simulator.fitting.fitted import Scatter
from simulator.fitting.folds import ASSIGNMENTS, FOLDS, folds_by_rig, source_groups
from simulator.fitting.pairs import Pair, pairs_of
from simulator.fitting.points import Point, points_of
from simulator.fitting.posterior import observe
from simulator.fitting.roofline import fit_efficiencies, roofline_tok_s
from simulator.fitting.scores import Trial
from simulator.fitting.spreads import SpreadFitter
from simulator.fitting.trials import HeldOut, calibrated_trials, plain_trial, speculation_trials
from simulator.readers.runs.record import Run


class CrossValidation(NamedTuple):
    trials: list[Trial]
    pairs: list[Pair]
    scatter: Scatter  # from the held-out errors of every source
    fitter: Fitter  # with all that constants are fitted to


def unanswered(run: Run) -> list[Trial]:
    values = {"decode": run.tg, "prefill": run.pp, "vram": sum(run.vram_mib)}
    return [Trial(run, quantity, "", value) for quantity, value in values.items() if value]


def cross_validate(
    runs: Sequence[tuple[Run, Loaded | None]], progress: Progress = silently
) -> CrossValidation:
    """Constants are fitted to every engine's healthy runs; llama.cpp's and MLX's are scored.

    The spreads describe ordinary machines, so llama.cpp's runs of grade C inform them too.
    """
    ran = [(run, loaded) for run, loaded in runs if run.is_healthy or run.is_reference]
    points = [point for run, loaded in ran if loaded for point in points_of(run, loaded)]
    fitter = Fitter([point for point in points if point.run.is_healthy])
    # An engine that is scored apart is dealt to the folds apart, and so changes no other's figures.
    apart = {run.rig for run, one in ran if one and one.job.engine.about.is_scored_apart}
    groups = source_groups(run for run, _ in ran if run.rig not in apart)
    groups_apart = source_groups(run for run, _ in ran if run.rig in apart)
    trials = [t for run, one in ran if not one and run.is_reference for t in unanswered(run)]
    pairs: list[Pair] = []
    for number in progress(range(ASSIGNMENTS), "Fitting without each group of sources"):
        fold_of = folds_by_rig(groups, number) | folds_by_rig(groups_apart, number)
        held_out = [
            one for fold in range(FOLDS) for one in _held_out(points, fitter, fold_of, fold)
        ]
        ordinary = [one for one in held_out if not _about(one).is_scored_apart]
        rigs = [one.point.run.rig for one in ordinary]
        spread_fitter = SpreadFitter(rigs, [one.seen for one in ordinary])
        for fold in range(FOLDS):
            scatter = spread_fitter.fit(np.array([fold_of[rig] != fold for rig in rigs]))
            own = [one for one in held_out if fold_of[one.point.run.rig] == fold]
            trials += _trials(own, scatter, seed=number)
            if number == 0:
                pairs += pairs_of(own, scatter)
    shipped = spread_fitter.fit(np.ones(len(rigs), dtype=bool))
    return CrossValidation(trials, pairs, shipped, fitter)


def _about(one: HeldOut) -> About:
    return one.point.loaded.job.engine.about


def _held_out(
    points: Sequence[Point], fitter: Fitter, fold_of: dict[str, int], fold: int
) -> Iterator[HeldOut]:
    is_used = np.array([fold_of[point.run.rig] != fold for point in fitter.points])
    constants = fitter.fit(is_used)
    efficiencies = roofline_efficiencies([p for p in fitter.points if fold_of[p.run.rig] != fold])
    for point in (point for point in points if fold_of[point.run.rig] == fold):
        plain = roofline_tok_s(point, efficiencies[point.phase])
        yield HeldOut(point, observe(point, constants), plain)


def _trials(held_out: Sequence[HeldOut], scatter: Scatter, seed: int) -> Iterator[Trial]:
    for one in held_out:
        if _about(one).is_scored_apart:
            trial = plain_trial(one, scatter)
            yield replace(trial, quantity=f"{trial.quantity}, {_about(one).title}")
    groups = defaultdict(list)
    for one in (one for one in held_out if one.point.run.is_reference):
        yield plain_trial(one, scatter)
        groups[one.point.run.rig, one.point.phase, one.point.run.is_healthy].append(one)
    for (_, phase, is_healthy), own in groups.items():
        yield from calibrated_trials(own, scatter, seed)
        if phase == "decode" and is_healthy:
            yield from speculation_trials(own)


def roofline_efficiencies(points: Sequence[Point]) -> dict[str, list[float]]:
    points = [p for p in points if not p.loaded.job.engine.about.is_scored_apart]
    return {phase: fit_efficiencies([p for p in points if p.phase == phase]) for phase in PHASES}
