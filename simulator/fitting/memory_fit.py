"""Fit the spreads of memory's effects to readings of VRAM, and check them on other sources."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simulator.engines.loaded import Loaded
from simulator.fitting.effects import FREEDOM
from simulator.fitting.fitted import fitted
from simulator.fitting.folds import FOLDS, folds_by_rig, source_groups
from simulator.fitting.memory_errors import PRIORS, Spreads, touched_bytes
from simulator.fitting.outcomes import Outcomes, outcomes_of
from simulator.fitting.points import equal_weights
from simulator.fitting.robust import REACH, student_loss
from simulator.fitting.scores import Trial
from simulator.readers.runs.record import Run
from simulator.units import MIB, Floats

_PRIOR_LOG_SD = 0.7  # a prior is thought to be right within a factor of two


class MemoryCheck(NamedTuple):
    trials: list[Trial]  # these and the outcomes are judged by spreads from other sources
    outcomes: Outcomes
    spreads: Spreads  # from all the readings


def check_memory(runs: Sequence[tuple[Run, Loaded]]) -> MemoryCheck:
    readings = [(run, loaded) for run, loaded in runs if run.is_healthy and any(run.vram_mib)]
    fold_of = folds_by_rig(source_groups(run for run, _ in runs), 0)
    by_fold = [
        fit_spreads([(run, loaded) for run, loaded in readings if fold_of[run.rig] != fold])
        for fold in range(FOLDS)
    ]
    by_rig = {rig: by_fold[fold] for rig, fold in fold_of.items()}
    trials = [vram_trial(run, loaded, by_rig[run.rig]) for run, loaded in readings if run.is_scored]
    return MemoryCheck(trials, outcomes_of(runs, by_rig), fit_spreads(readings))


def vram_trial(run: Run, loaded: Loaded, spreads: Spreads | None = None) -> Trial:
    """Readings are summed over cards. The plain estimate of one is the weights alone."""
    spreads = spreads or fitted()["memory"]
    held, cards = _held_mib(loaded), loaded.job.machine.devices.gpus_in(0)
    reach = REACH * float(np.linalg.norm(_touched_mib(loaded) * [spreads[e] for e in PRIORS]))
    weights = loaded.footprint.buffers.weights[cards].sum() / MIB
    low, high = max(held - reach, 0), held + reach
    return Trial(run, "vram", loaded.kind, sum(run.vram_mib), held, low, high, weights)


def fit_spreads(readings: Sequence[tuple[Run, Loaded]]) -> Spreads:
    """Find the likeliest spreads, with each rig counting as one reading."""
    from scipy.optimize import minimize

    errors = np.array([sum(run.vram_mib) - _held_mib(loaded) for run, loaded in readings])
    touched = np.array([_touched_mib(loaded) for _, loaded in readings])
    weights = equal_weights(run.rig for run, _ in readings)
    priors = np.log(list(PRIORS.values()))

    def loss(log_spreads: Floats) -> float:
        scales = np.linalg.norm(touched * np.exp(log_spreads), axis=1)
        surprise = student_loss(errors, scales, FREEDOM) + np.log(scales)
        return float(weights @ surprise + np.sum(((log_spreads - priors) / _PRIOR_LOG_SD) ** 2) / 2)

    spreads = np.exp(minimize(loss, priors, method="L-BFGS-B").x)
    return dict(zip(PRIORS, spreads.round(3).tolist(), strict=True))


def _held_mib(loaded: Loaded) -> float:
    footprint, cards = loaded.footprint, loaded.job.machine.devices.gpus_in(0)
    return float((footprint.total - footprint.spilled)[cards].sum() / MIB)


def _touched_mib(loaded: Loaded) -> Floats:
    """Over the cards, a shared effect adds up, and the cards' own add in quadrature."""
    job, footprint = loaded.job, loaded.footprint
    used = [gpu for gpu in job.machine.devices.gpus_in(0) if footprint.total[gpu]]
    cards = [touched_bytes(job, footprint.buffers, gpu, loaded.is_self_placed) for gpu in used]
    touched = {effect: sum(card[effect] for card in cards) for effect in PRIORS}
    touched["card"] = float(np.linalg.norm([card["card"] for card in cards]))
    return np.array([n_bytes / MIB for n_bytes in touched.values()])
