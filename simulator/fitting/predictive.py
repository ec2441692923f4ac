"""What the model of errors says about predictions: a speed's range, and the ratio of two."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.fitting import ranges
from simulator.fitting.effects import PARTS, Effect, rough_effects
from simulator.physics.step import Step
from simulator.units import Quantity


class Effects(NamedTuple):
    """The effects that some work is subject to."""

    weights: dict[Effect, float]  # the share of its time that each touches
    spreads: dict[Effect, float]
    seconds: float


class Ratio(NamedTuple):
    low: float
    high: float
    chance: float  # that the true ratio is over 1


def speed_range(loaded: Loaded, phase: Phase, step: Step) -> tuple[Quantity, Quantity]:
    return ranges.speed_range(loaded, phase, step)


def effects_of(loaded: Loaded, phase: Phase, step: Step) -> Effects:
    spreads = rough_effects(loaded, phase)
    weights = {
        effect: float(sum(step.seconds[term] for term in PARTS[effect.kind]) / step.total)
        for effect in spreads
    }
    return Effects(weights, spreads, float(step.total))


def summed(steps: Iterable[tuple[float, Effects]]) -> Effects:
    """Join so many of each step into one piece of work."""
    seconds: dict[Effect, float] = defaultdict(float)
    spreads: dict[Effect, float] = {}
    total = 0.0
    for count, step in steps:
        total += count * step.seconds
        spreads |= step.spreads
        for effect, weight in step.weights.items():
            seconds[effect] += count * step.seconds * weight
    return Effects({effect: own / total for effect, own in seconds.items()}, spreads, total)


def log_sd(effects: Effects) -> float:
    return math.hypot(0.08, *(w * effects.spreads[e] for e, w in effects.weights.items()))


def speed_ratio(ratio: float, one: Effects, other: Effects) -> Ratio:
    """`ratio` is the predicted speed of `one` over that of `other`. What they share cancels."""
    spreads = one.spreads | other.spreads
    apart = (s * (one.weights.get(e, 0) - other.weights.get(e, 0)) for e, s in spreads.items())
    sd = math.hypot(0.02, *apart)
    reach = math.exp(1.28 * sd)
    return Ratio(ratio / reach, ratio * reach, NormalDist().cdf(math.log(ratio) / sd))
