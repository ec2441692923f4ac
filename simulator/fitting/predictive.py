"""What the model of errors says about predictions: a speed's range, and the ratio of two."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simulator.domain.corrections import Corrections
from simulator.domain.store import cached_per_object
from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.fitting.components import PARTS
from simulator.fitting.effects import Effect, Situation, effects_in, kind_of, situation_for
from simulator.fitting.fitted import Scatter, shipped_scatter
from simulator.fitting.posterior import UNCALIBRATED, Posterior
from simulator.fitting.robust import REACH, student_cdf
from simulator.physics.step import Step
from simulator.units import Floats, Quantity

_LEAST_DOUBT = 0.005  # whatever a file's covariance says
# No effect belongs to a flag, so a ratio has two further doubts. Pairs of shipped runs set them.
_GAIN_DOUBT = 0.2  # of the predicted gain
_PAIR_NOISE = 0.03  # in any case


class Belief(NamedTuple):
    """What is known of the effects: their spreads, and what a machine's own runs have shown."""

    scatter: Scatter
    posterior: Posterior = UNCALIBRATED

    def prior_covariance(self, effects: Sequence[Effect]) -> Floats:
        return np.diag([self.scatter.spreads[kind_of(effect)] ** 2 for effect in effects])

    def covariance(self, effects: Sequence[Effect]) -> Floats:
        covariance = self.prior_covariance(effects)
        row_of = {effect: row for row, effect in enumerate(self.posterior.means)}
        if learnt := [number for number, effect in enumerate(effects) if effect in row_of]:
            rows = [row_of[effects[number]] for number in learnt]
            covariance[np.ix_(learnt, learnt)] = self.posterior.covariance[np.ix_(rows, rows)]
        return covariance


@cached_per_object
def _belief_of(entry: Corrections | None) -> Belief:
    """Only the covariance is needed here: the means have already corrected the step."""
    if not entry:
        return Belief(shipped_scatter())
    effects = sorted(entry.covariance, key=lambda effect: len(entry.covariance[effect]))
    covariance = np.zeros((len(effects), len(effects)))
    for row, effect in enumerate(effects):
        covariance[row, : row + 1] = covariance[: row + 1, row] = entry.covariance[effect]
    return Belief(shipped_scatter(), Posterior(dict.fromkeys(effects, 0.0), covariance))


def _portions(situation: Situation) -> dict[Effect, Floats]:
    """Give the portion of each part's time that each effect acts on."""
    portions: dict[Effect, Floats] = defaultdict(lambda: np.zeros(len(PARTS)))
    card_shares = dict(situation.cards)
    for component, effects in effects_in(situation).items():
        column = list(PARTS).index(component.part)
        for effect, portion in effects.items():
            portions[effect][column] += portion * card_shares.get(component.gpu, 1)
    return portions


def _shares(step: Step) -> Floats:
    """Give each part's share of the time, along a last axis."""
    shares = np.empty((*np.shape(step.total), len(PARTS)))
    for column, terms in enumerate(PARTS.values()):
        shares[..., column] = sum([step.seconds[term] for term in terms]) / step.total
    return shares


# A speed's range


def part_covariances(belief: Belief, situation: Situation) -> Floats:
    """Give the covariance of the parts' log times, noise included: before any runs, and after."""
    portions = _portions(situation)
    effects, matrix = list(portions), np.array(list(portions.values()))
    both = np.array([belief.prior_covariance(effects), belief.covariance(effects)])
    covariances: Floats = matrix.T @ both @ matrix + belief.scatter.spreads[situation.noise] ** 2
    return covariances


@cached_per_object
def _shipped_covariances(entry: Corrections | None, situation: Situation) -> Floats:
    return part_covariances(_belief_of(entry), situation)


def covariances_for(loaded: Loaded, phase: Phase) -> Floats:
    return _shipped_covariances(loaded.job.corrections, situation_for(loaded, phase))


def range_within(
    covariances: Floats, phase: Phase, step: Step, scatter: Scatter | None = None
) -> tuple[Quantity, Quantity]:
    """Return the low and high tok/s. Leading axes of the covariances broadcast with the step."""
    shares = _shares(step)
    before, after = np.einsum("...kij,...i,...j->k...", covariances, shares, shares)
    fast, slow = _distances((scatter or shipped_scatter()).reach[phase], before, after)
    return step.tok_s * np.exp(-slow), step.tok_s * np.exp(fast)


def _distances(reach: Iterable[float], before: Quantity, after: Quantity) -> list[Quantity]:
    """Give how far log speed may lie up and down, from its variance before any runs and after.

    An unknown machine is far more often slow than fast. That fades as runs explain its variance.
    """
    after = np.maximum(after, _LEAST_DOUBT**2)
    unexplained = after / np.maximum(before, after)
    return [np.sqrt(after) * (REACH + (side - REACH) * unexplained) for side in reach]


def speed_range(loaded: Loaded, phase: Phase, step: Step) -> tuple[Quantity, Quantity]:
    return range_within(covariances_for(loaded, phase), phase, step)


# The ratio of two speeds


class Effects(NamedTuple):
    """The effects that some work is subject to."""

    weights: Mapping[Effect, float]  # the share of its time that each touches
    seconds: float
    belief: Belief
    reach: Floats  # of its range, to the fast end and the slow one


class Ratio(NamedTuple):
    low: float
    high: float
    chance: float  # that the true ratio is over 1


def effects_of(loaded: Loaded, phase: Phase, step: Step, belief: Belief | None = None) -> Effects:
    """Noise is dealt to the terms, so that two steps share it as far as they are alike."""
    situation, shares = situation_for(loaded, phase), _shares(step)
    weights = {effect: float(own @ shares) for effect, own in _portions(situation).items()}
    for term, seconds in step.seconds.items():
        if seconds > 0:
            weights[f"{situation.noise}: {term}"] = math.sqrt(seconds / step.total)
    belief = belief or _belief_of(loaded.job.corrections)
    return Effects(weights, float(step.total), belief, np.array(belief.scatter.reach[phase]))


def summed(steps: Iterable[tuple[float, Effects]]) -> Effects:
    """Join so many of each step, all on one machine, into one piece of work."""
    counted = [(count * step.seconds, step) for count, step in steps]
    total = sum(seconds for seconds, _ in counted)
    weights: dict[Effect, float] = defaultdict(float)
    for seconds, step in counted:
        for effect, weight in step.weights.items():
            weights[effect] += weight * seconds / total
    reach = np.sum([step.reach * seconds / total for seconds, step in counted], axis=0)
    return Effects(dict(weights), total, counted[0][1].belief, reach)


def log_scales(effects: Effects) -> list[Quantity]:
    """Give the scales of Student's t that the error of its log speed follows, up and down."""
    names, weights = list(effects.weights), np.array(list(effects.weights.values()))
    before = weights @ effects.belief.prior_covariance(names) @ weights
    after = weights @ effects.belief.covariance(names) @ weights
    return [distance / REACH for distance in _distances(effects.reach, before, after)]


def speed_ratio(ratio: float, one: Effects, other: Effects) -> Ratio:
    """`ratio` is the predicted speed of `one` over that of `other`. What they share cancels.

    The rest leans as a speed's range does: the side with more doubt of its own may lose more.
    """
    effects = list({**one.weights, **other.weights})
    apart = np.array([one.weights.get(e, 0) - other.weights.get(e, 0) for e in effects])
    belief = one.belief if one.belief.posterior.means else other.belief
    prior, covariance = belief.prior_covariance(effects), belief.covariance(effects)
    reach = (one.reach + other.reach) / 2
    fast, slow = _distances(reach, apart @ prior @ apart, apart @ covariance @ apart)
    variances = apart**2 * np.diag(covariance)
    ones_share = variances[apart > 0].sum() / variances.sum() if variances.any() else 0.5

    gain = math.log(ratio)
    further = (REACH * math.hypot(_GAIN_DOUBT * gain, _PAIR_NOISE)) ** 2
    down = math.sqrt(ones_share * slow**2 + (1 - ones_share) * fast**2 + further)
    up = math.sqrt(ones_share * fast**2 + (1 - ones_share) * slow**2 + further)
    chance = student_cdf(REACH * gain / (down if gain > 0 else up))
    return Ratio(ratio * math.exp(-down), ratio * math.exp(up), chance)
