"""Check the range of a ratio, and the chance of being faster, on pairs of one rig's runs."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simulator.fitting.fitted import Scatter
from simulator.fitting.points import Point, equal_weights, weighted_quantile
from simulator.fitting.predictive import Belief, Ratio, effects_of, speed_ratio
from simulator.fitting.trials import HeldOut

PLACEMENTS, PARTS, MODELS = "two sets of flags", "other parts", "two models"
_MOST_PAIRS = 30  # of each kind, for one rig and phase
_CHANCE_EDGES = (0.5, 0.6, 0.75, 0.9, 0.97, 1.0)


class Pair(NamedTuple):
    """The run that was predicted to be the faster is set over the other."""

    rig: str
    phase: str
    kind: str
    measured: float
    predicted: float
    stated: Ratio


class PairScore(NamedTuple):
    """Each rig counts equally."""

    pairs: str
    rigs: int
    n_pairs: int
    median_error: float  # of the ratio
    coverage: float  # of its 80% range
    mean_chance: float  # that was given to the one predicted to be faster
    was_faster: float  # the share in which it was


def pairs_of(held_out: Sequence[HeldOut], scatter: Scatter) -> Iterator[Pair]:
    """Neither the constants nor the spreads may have seen these runs."""
    by_rig = defaultdict(list)
    for one in held_out:
        if one.point.run.is_scored:
            by_rig[one.point.run.rig, one.point.phase].append(one)
    for (rig, phase), own in by_rig.items():
        own.sort(key=lambda one: -float(one.seen.step.tok_s))
        speeds = [float(one.seen.step.tok_s) for one in own]
        effects = [effects_of(o.point.loaded, phase, o.seen.step, Belief(scatter)) for o in own]
        by_kind = defaultdict(list)
        for a, b in itertools.combinations(range(len(own)), 2):
            if speeds[a] > speeds[b] and (kind := _difference(own[a].point, own[b].point)):
                by_kind[kind].append((a, b))
        for kind, found in by_kind.items():
            for a, b in random.Random(0).sample(found, min(len(found), _MOST_PAIRS)):
                measured, predicted = own[a].point.tok_s / own[b].point.tok_s, speeds[a] / speeds[b]
                stated = speed_ratio(predicted, effects[a], effects[b])
                yield Pair(rig, phase, kind, measured, predicted, stated)


def _difference(one: Point, other: Point) -> str | None:
    """Only runs of the same lengths are a choice that someone could make."""
    if (one.run.depth, one.run.prompt_tokens) != (other.run.depth, other.run.prompt_tokens):
        return None
    if one.loaded.job.model.label != other.loaded.job.model.label:
        return MODELS
    return PLACEMENTS if one.run.hardware == other.run.hardware else PARTS


def pair_scores(pairs: Sequence[Pair]) -> list[PairScore]:
    """Score each phase and kind of pair, and then each band of the chance that was given."""
    rows = {
        f"{phase}, {kind}": [pair for pair in pairs if (pair.phase, pair.kind) == (phase, kind)]
        for phase in ("decode", "prefill")
        for kind in (PLACEMENTS, PARTS, MODELS)
    }
    for low, high in itertools.pairwise(_CHANCE_EDGES):
        within = [pair for pair in pairs if low < pair.stated.chance <= high]
        rows[f"a chance of {100 * low:.0f}-{high:.0%}"] = within
    return [_score(name, own) for name, own in rows.items() if own]


def _score(name: str, pairs: Sequence[Pair]) -> PairScore:
    weights = equal_weights(pair.rig for pair in pairs)

    def mean(values: Sequence[float]) -> float:
        return float(np.average(values, weights=weights))

    errors = [max(p.measured / p.predicted, p.predicted / p.measured) - 1 for p in pairs]
    return PairScore(
        name,
        len({pair.rig for pair in pairs}),
        len(pairs),
        weighted_quantile(errors, weights, 0.5),
        mean([pair.stated.low <= pair.measured <= pair.stated.high for pair in pairs]),
        mean([pair.stated.chance for pair in pairs]),
        mean([0.5 if pair.measured == 1 else pair.measured > 1 for pair in pairs]),
    )
