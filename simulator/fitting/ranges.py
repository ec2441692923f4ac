"""80% ranges: cross-validated errors by kind of placement, widened by what was assumed."""

import math
from typing import NamedTuple

import numpy as np

from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.fitting.components import learnt_factors, terms_by_factor
from simulator.fitting.features import VALIDATED, features_of
from simulator.fitting.fitted import fitted
from simulator.fitting.pipeline import Loaded
from simulator.physics.memory.capacity import ram_reserve_bytes
from simulator.physics.step import Step
from simulator.physics.timing.step import GPU_TERMS, HOST_TERMS
from simulator.units import MIB, Floats, Quantity

# The ranges of a calibration: for what it saw, for that model on other parts, and for others.
CALIBRATED, CHANGED, CARRIED = "calibrated", "changed", "carried"

# 80% with a point to spare, set low: most unhealthy machines, which are not scored, lie below.
PERCENTILES = (0.07, 0.88)
# The system may take this share more or less RAM than is kept for it. It is a judgement.
_SYSTEM_DOUBT = 0.5

# How much each guess adds, in quadrature and in units of the plain range, when the terms that it
# touches fill the step. These are judgements; the percentiles are taken after dividing by them.
_GUESSES = {
    "cpu": (0.8, (*HOST_TERMS, "handover", "pcie")),
    "ram_speed": (0.6, HOST_TERMS),
    "ram_channels": (0.8, HOST_TERMS),
    "gpu": (0.8, GPU_TERMS),
    "drive": (1.0, ("nvme",)),
    "network": (2.0, ("network",)),
    "link": (0.8, ("pcie", "activations", "all_reduce", "shared_memory")),
    "server": (0.8, HOST_TERMS),  # how well it is tuned, which no specification says
}
_SMALL_DOUBT = 0.12  # any guess, whatever it touches
_UNVALIDATED_DOUBT, _FEATURE_DOUBT = 1.5, 0.6
_OTHER_ENGINE_DOUBT = 0.7
_RUNS_FOR_FULL_TRUST = 3


class Doubts(NamedTuple):
    """What a range depends on beside the step's time. Like a step, it can be stacked."""

    low: Quantity  # bounds of log(measured / predicted) for this kind of placement
    high: Quantity
    variance: Quantity
    calibrated_low: Quantity
    calibrated_high: Quantity
    guessed: tuple[Quantity, ...]  # for each topic of _GUESSES, 1 if it was assumed
    trusted: tuple[Quantity, ...]  # for each factor of a calibration, how far it is trusted


def doubts_of(loaded: Loaded, phase: Phase) -> Doubts:
    job, kind, features = loaded.job, loaded.kind, features_of(loaded)
    machine, n_unvalidated = job.machine, sum(feature not in VALIDATED for feature in features)
    guesses = {*machine.assumed, *["link"] * loaded.guesses_link}
    guesses |= (
        {"server"} if machine.cpu.kind == "server" and not machine.ram.measured_gbs else set()
    )
    others = (
        job.model.estimated_mix,
        not job.engine.build.stated,
        job.draft is not None and "acceptance" not in job.workload.model_fields_set,
    )
    variance = 1 + _UNVALIDATED_DOUBT**2 * n_unvalidated + _FEATURE_DOUBT**2 * len(features)
    variance += _SMALL_DOUBT**2 * (len(guesses) + sum(others))
    variance += _OTHER_ENGINE_DOUBT**2 * (not job.engine.is_reference)
    trusted: tuple[float, ...] = ()
    ranges, calibrated = fitted()["ranges"][phase], CARRIED
    if corrections := job.corrections:
        trust = math.sqrt(min(corrections.runs / _RUNS_FOR_FULL_TRUST, 1))
        trust *= kind != "overflowing" and not n_unvalidated
        trusted = tuple(trust * learnt for learnt in learnt_factors(corrections, machine, phase))
        if job.model.shapes_name in corrections.models:
            calibrated = CALIBRATED if machine.label in corrections.machines else CHANGED
    (low, high), guessed = ranges[kind], tuple([topic in guesses for topic in _GUESSES])
    least, most = ranges[calibrated]
    return Doubts(low, high, variance, least, most, guessed, trusted)


def _share(step: Step, terms: tuple[str, ...]) -> Quantity:
    return sum([step.seconds[term] for term in terms]) / step.total


def widening(doubts: Doubts, step: Step) -> Quantity:
    variance = doubts.variance
    for is_guessed, (doubt, terms) in zip(doubts.guessed, _GUESSES.values(), strict=True):
        if is_guessed is not False:
            variance = variance + is_guessed * (doubt * _share(step, terms)) ** 2
    return variance**0.5


def range_within(doubts: Doubts, phase: Phase, step: Step) -> tuple[Quantity, Quantity]:
    """The low and high tok/s. A calibration narrows them as far as it knows the step."""
    factors = zip(doubts.trusted, terms_by_factor(phase).values(), strict=False)
    trust = sum(trusted * _share(step, terms) for trusted, terms in factors)
    plain = (1 - trust) * widening(doubts, step)
    low, high = doubts.calibrated_low, doubts.calibrated_high
    return (
        step.tok_s * np.exp(plain * doubts.low + trust * low),
        step.tok_s * np.exp(plain * doubts.high + trust * high),
    )


def speed_range(loaded: Loaded, phase: Phase, step: Step) -> tuple[Quantity, Quantity]:
    return range_within(doubts_of(loaded, phase), phase, step)


class MemoryErrors(NamedTuple):
    """By device, the bytes by which its true total may lie below and above the predicted one."""

    below: Floats  # negative
    above: Floats


def memory_errors(job: Job) -> MemoryErrors:
    machine = job.machine
    card = [bound * MIB for bound in fitted()["ranges"]["vram_mib"]]
    doubts = [_SYSTEM_DOUBT * ram_reserve_bytes(computer) for computer in machine.computers]
    hosts = [[-doubt, doubt] for doubt in doubts]
    drive = [0.0, 0.0]
    return MemoryErrors(*np.array([*[card] * machine.devices.n_gpus, *hosts, drive]).T)


def sure_headroom(job: Job) -> Floats:
    """By device, the bytes of a footprint's `room` from which on it is not tight."""
    return memory_errors(job).above


def vram_range_mib(total_mib: float) -> tuple[float, float]:
    """Errors come from the desktop, the runtime and the mix, so they hardly grow with size."""
    below, above = fitted()["ranges"]["vram_mib"]
    return (max(total_mib + below, 0.0), total_mib + above) if total_mib else (0.0, 0.0)
