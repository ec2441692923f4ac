"""Routing as a formula, with popularity apart from locality in time.

In the long run a token chooses an expert with the chance f: its popularity. The share `repeat` of
tokens' choices are carried over from the token before, and the passing subject scales each expert's
rate by a gamma-distributed factor with mean 1 and variance `drift`. So T tokens leave it untouched
with the chance

    (1 - f) * (1 + drift * h * (1 - repeat) * (T - 1) / n) ** (-n / drift),    h = -ln(1 - f),

where n is the number of subjects that they pass through. With neither kind of locality that is
(1 - f) ** T. W(T) is the share of experts that are touched.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simulator.domain.model_notes import TypicalRouting
from simulator.domain.notes import Note
from simulator.domain.routing.base import SPANS, Choice, Policy, Routing, hazard, hottest_first
from simulator.domain.store import cached
from simulator.units import Floats

_LEAST_DRIFT = 1e-9
_SUBJECT_TOKENS = 4000  # how long a subject lasts; docs/routing.md has the evidence


class Locality(NamedTuple):
    """What only a cache gains. The defaults make tokens independent."""

    repeat: float = 0.0
    drift: float = 0.0


class Formula(Routing):
    locality: Locality

    @abstractmethod
    def weights(self, n_experts: int) -> Floats:
        """By block and expert, its popularity in any unit."""

    def popularity(self, choice: Choice) -> Floats:
        return _chances(self, choice) / choice.used

    def touched(self, choice: Choice, tokens: float, sequences: int) -> Floats:
        if tokens == 1:
            return np.array([choice.share]).repeat(len(_chances(self, choice)))
        return touched_by(_chances(self, choice), self.locality, tokens, sequences)

    def hit_curves(self, choice: Choice, policy: Policy) -> Floats:
        return _hit_curves(self, choice, policy)


@dataclass(frozen=True)
class Analytical(Formula):
    """Popularity follows Zipf's law, the same in every block."""

    skew: float = 0.0
    locality: Locality = field(default_factory=Locality)
    note: Note = field(default_factory=TypicalRouting)

    def weights(self, n_experts: int) -> Floats:
        return np.arange(1.0, n_experts + 1)[np.newaxis] ** -self.skew


def touched_by(chances: Floats, locality: Locality, tokens: float, sequences: int = 1) -> Floats:
    """Give W(tokens) by block. Each sequence has subjects of its own."""
    drift, rates = max(locality.drift, _LEAST_DRIFT), hazard(chances)
    sequences = max(min(sequences, int(tokens)), 1)
    later_tokens = max(tokens / sequences - 1, 0)
    subjects = 1 + later_tokens / _SUBJECT_TOKENS
    fresh_tokens = (1 - locality.repeat) * later_tokens / subjects
    of_one_sequence = rates + subjects * np.log1p(drift * rates * fresh_tokens) / drift
    return np.asarray(-np.expm1(-sequences * of_one_sequence).mean(axis=1))


@cached
def _chances(routing: Formula, choice: Choice) -> Floats:
    """By block and expert, the chance that a token chooses it.

    No token chooses an expert twice, so what a weight asks beyond that goes to the others.
    """
    weights = routing.weights(choice.n_experts)
    is_always = np.zeros(weights.shape, dtype=bool)
    for _ in range(choice.used):
        others = np.where(is_always, 0, weights)
        left = choice.used - is_always.sum(axis=1, keepdims=True)
        chances = np.where(is_always, 1, left * others / others.sum(axis=1, keepdims=True))
        is_always = is_always | (chances > 1 + 1e-9)
    return np.minimum(chances, 1)


@cached
def _hit_curves(routing: Formula, choice: Choice, policy: Policy) -> Floats:
    """LFU learns the popularity from the text, so it needs no known hot set.

    An LRU cache holds the last T tokens' experts, W(T), and misses as often as W grows there. An
    oracle has the same misses with less: it does not hold an expert that will miss anyway.
    """
    shares = np.linspace(0, 1, choice.n_experts + 1)
    chances = _chances(routing, choice)
    if policy is Policy.STATIC and not routing.is_own:
        return shares[np.newaxis]
    if policy in (Policy.STATIC, Policy.LFU):
        curves = hottest_first(routing.popularity(choice))
    else:
        held, next_held = (
            np.array([touched_by(chances, routing.locality, tokens) for tokens in spans]).T
            for spans in (SPANS, SPANS + 1)
        )
        missed = next_held - held
        if policy is Policy.ORACLE:
            held = np.maximum.accumulate(held - SPANS * missed, axis=1)
        hits = 1 - missed / choice.share
        curves = np.array(
            [
                np.interp(shares, np.r_[0, block_held, 1], np.r_[0, block_hits, 1])
                for block_held, block_hits in zip(held, hits, strict=True)
            ]
        )
    if policy is Policy.ORACLE:
        for other in (Policy.LRU, Policy.LFU):
            curves = np.maximum(curves, _hit_curves(routing, choice, other))
    curves[:, 0], curves[:, -1] = 0, 1
    return np.maximum.accumulate(np.clip(curves, shares, 1), axis=1)
