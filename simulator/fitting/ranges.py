"""80% ranges: cross-validated errors by kind of placement, widened by what was assumed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.scheduling import capacity_for
from simulator.fitting.components import learnt_factors, terms_by_factor
from simulator.fitting.features import VALIDATED, features_of
from simulator.fitting.fitted import fitted
from simulator.physics.memory.capacity import ram_reserve_bytes
from simulator.physics.step import Step
from simulator.physics.timing.step import GPU_TERMS, HOST_TERMS
from simulator.units import GIB, MIB, Floats, Quantity

# The ranges of a calibration: for what it saw, for that model on other parts, and for others.
CALIBRATED, CHANGED, CARRIED = "calibrated", "changed", "carried"

# 80% with a point to spare, set low: most unhealthy machines, which are not scored, lie below.
PERCENTILES = (0.07, 0.88)
# The system may take this share more or less RAM than is kept for it. It is a judgement.
_SYSTEM_DOUBT = 0.5
# So many bytes of an estimated mix add as much doubt as all else on a card. The shipped readings
# are likeliest with 8 to 16 GiB.
_MIX_DOUBT_BYTES = 16 * GIB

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
    """A range depends on these beside the step's time. Like a step, they can be stacked."""

    low: Quantity  # bounds of log(measured / predicted) for this kind of placement
    high: Quantity
    variance: Quantity
    calibrated_low: Quantity
    calibrated_high: Quantity
    guessed: tuple[Quantity, ...]  # for each topic of _GUESSES, 1 if it was assumed
    trusted: tuple[Quantity, ...]  # for each factor of a calibration, how far it is trusted


def doubts_of(loaded: Loaded, phase: Phase) -> Doubts:
    job, features = loaded.job, features_of(loaded)
    n_unvalidated = sum(feature not in VALIDATED for feature in features)
    guesses = _guesses(loaded)
    guesses_acceptance = job.draft is not None and "acceptance" not in job.workload.model_fields_set
    n_small = len(guesses) + job.model.estimated_mix + guesses_acceptance
    if not job.engine.build.stated:
        n_small += 1
    variance = 1 + _UNVALIDATED_DOUBT**2 * n_unvalidated + _FEATURE_DOUBT**2 * len(features)
    variance += _SMALL_DOUBT**2 * n_small
    if not job.engine.about.is_reference:
        variance += _OTHER_ENGINE_DOUBT**2
    trusted: tuple[float, ...] = ()
    if job.corrections:
        trust = math.sqrt(min(job.corrections.runs / _RUNS_FOR_FULL_TRUST, 1))
        if loaded.kind == "overflowing" or n_unvalidated:
            trust = 0
        learnt = learnt_factors(job.corrections, job.machine, phase)
        trusted = tuple(trust if is_learnt else 0 for is_learnt in learnt)
    ranges = fitted()["ranges"][phase]
    low, high = ranges[loaded.kind]
    calibrated_low, calibrated_high = ranges[_kind_of_calibration(job)]
    guessed = tuple(topic in guesses for topic in _GUESSES)
    return Doubts(low, high, variance, calibrated_low, calibrated_high, guessed, trusted)


def _guesses(loaded: Loaded) -> set[str]:
    machine = loaded.job.machine
    topics: set[str] = set(machine.assumed)
    if loaded.guesses_link:
        topics.add("link")
    if machine.cpu.kind == "server" and not machine.ram.measured_gbs:
        topics.add("server")
    return topics


def _kind_of_calibration(job: Job) -> str:
    if not job.corrections or job.model.shapes_name not in job.corrections.models:
        return CARRIED
    return CALIBRATED if job.machine.label in job.corrections.machines else CHANGED


def _share(step: Step, terms: tuple[str, ...]) -> Quantity:
    return sum([step.seconds[term] for term in terms]) / step.total


def widening(doubts: Doubts, step: Step) -> Quantity:
    variance = doubts.variance
    for is_guessed, (doubt, terms) in zip(doubts.guessed, _GUESSES.values(), strict=True):
        if is_guessed is not False:
            variance = variance + is_guessed * (doubt * _share(step, terms)) ** 2
    return variance**0.5


def range_within(doubts: Doubts, phase: Phase, step: Step) -> tuple[Quantity, Quantity]:
    """Return the low and high tok/s. A calibration narrows them as far as it knows the step."""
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
    """A device's true total may lie so many bytes below and above the predicted one."""

    below: Floats  # negative
    above: Floats


def vram_widening(job: Job, capacity: float, is_self_placed: bool) -> float:
    """Say how many times the plain range applies to a card with so many bytes.

    Where the mix of types is estimated, so is the way in which the file's bytes divide between
    this card and the rest. An engine that places the model itself sees the true sizes.
    """
    if is_self_placed or not job.model.estimated_mix:
        return 1.0
    elsewhere = max(job.model.file_bytes - capacity, 0)
    return math.hypot(1, min(capacity, elsewhere) / _MIX_DOUBT_BYTES)


def memory_errors(
    job: Job, is_self_placed: bool = False, vram_range_mib: Sequence[float] | None = None
) -> MemoryErrors:
    below, above = vram_range_mib or fitted()["ranges"]["vram_mib"]
    machine, sizes = job.machine, capacity_for(job).size
    errors = MemoryErrors(np.zeros(len(sizes)), np.zeros(len(sizes)))
    for gpu in machine.devices.gpus:
        scale = vram_widening(job, sizes[gpu], is_self_placed) * MIB
        errors.below[gpu], errors.above[gpu] = below * scale, above * scale
    for host in machine.devices.hosts:
        doubt = _SYSTEM_DOUBT * ram_reserve_bytes(machine.computers[machine.devices[host].computer])
        errors.below[host], errors.above[host] = -doubt, doubt
    return errors


def sure_headroom(job: Job) -> Floats:
    """Return the `room` in bytes that each device needs in order not to be tight."""
    return memory_errors(job).above


def reading_widening(loaded: Loaded) -> float:
    """Widen the range of a reading of VRAM, which is summed over the cards in use."""
    capacity = float(loaded.footprint.capacity[loaded.gpus].sum())
    return vram_widening(loaded.job, capacity, loaded.is_self_placed)


def vram_range_mib(loaded: Loaded, gpu: int) -> tuple[float, float]:
    """A cache that fills a claimed share of the card takes up any error that it has room for."""
    footprint, errors = loaded.footprint, memory_errors(loaded.job, loaded.is_self_placed)
    total = float(footprint.total[gpu])
    if not total:
        return 0.0, 0.0
    below, above = float(errors.below[gpu]), float(errors.above[gpu])
    runtime = loaded.schedule.runtime
    if runtime.claimed_share and footprint.buffers.context[gpu] < runtime.most_cache_bytes:
        room = float(footprint.room[gpu])
        below = max(below, min(room, 0))
        above = max(above - max(room, 0), 0)
    return max(total + below, 0) / MIB, (total + above) / MIB
