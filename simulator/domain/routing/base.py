"""What every kind of routing answers, and what follows from those answers.

An array has a row for each block with experts, or one row that stands for them all.
"""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from simulator.domain.model_notes import FittedRouting, TypicalRouting
from simulator.domain.notes import Note
from simulator.domain.store import cached
from simulator.units import Floats

# The numbers of tokens at which a curve over time is worked out.
SPANS = np.array(sorted({round(2 ** (step / 5)) for step in range(101)}), dtype=float)
NEARLY_ALL = 1 - 1e-12  # keeps the logarithm of what is left finite


class Policy(StrEnum):
    """How the experts that stay in fast memory are chosen."""

    STATIC = "static"
    LRU = "lru"
    LFU = "lfu"
    ORACLE = "oracle"


class Choice(NamedTuple):
    """In each block, a token chooses `used` of `n_experts`."""

    n_experts: int
    used: int

    @property
    def share(self) -> float:
        return self.used / self.n_experts


class Routing(ABC):
    note: Note  # where it comes from, and what stands in

    @property
    def is_own(self) -> bool:
        """Whether the user gave it, so that a static set can know which experts are hot."""
        return not isinstance(self.note, FittedRouting | TypicalRouting)

    @abstractmethod
    def popularity(self, choice: Choice) -> Floats:
        """By block and expert, the share of the block's traffic."""

    @abstractmethod
    def touched(self, choice: Choice, tokens: float, sequences: int) -> Floats:
        """By block, the share of its experts that so many tokens, of so many sequences, choose."""

    @abstractmethod
    def hit_curves(self, choice: Choice, policy: Policy) -> Floats:
        """By block, the hit rate with 0, 1, ... up to all of its experts resident."""

    def learnt_curves(self, choice: Choice) -> Floats:
        """The static curves as they look to whoever picks the set, before it is scored."""
        return self.hit_curves(choice, Policy.STATIC)

    def for_other_blocks(self) -> "Routing":
        """The routing of blocks that this one knows nothing of, such as an MTP head."""
        return self

    def as_scored(self, shares: Floats) -> Floats:
        """The resident shares that the answers for these are really of."""
        return shares

    def hit_rates(self, choice: Choice, policy: Policy, shares: Floats) -> Floats:
        return at_shares(self.hit_curves(choice, policy), self.as_scored(shares))

    def missed(
        self, choice: Choice, policy: Policy, shares: Floats, tokens: float, sequences: int
    ) -> Floats:
        """By block, the share of its experts that a batch touches and that are not resident.

        The batch touches as many experts as some number of independent tokens would. Each of
        those draws takes the same share of the absent experts as one token misses.
        """
        touched = self.touched(choice, tokens, sequences)
        by_one_token = choice.share * (1 - self.hit_rates(choice, policy, shares))
        absent = np.maximum(1 - shares, 1 - NEARLY_ALL)
        draws = np.maximum(hazard(touched) / hazard(choice.share), 1)
        missed = (1 - shares) * -np.expm1(-draws * hazard(by_one_token / absent))
        return np.asarray(np.clip(missed, touched - shares, touched))


def hazard(chance: Floats | float) -> Floats:
    """Give -ln(1 - chance), which adds up over independent draws."""
    return np.asarray(-np.log1p(-np.minimum(chance, NEARLY_ALL)))


def at_shares(curves: Floats, shares: Floats) -> Floats:
    """Read each block's curve at its share. The last axis of `shares` is the blocks."""
    n_experts = curves.shape[1] - 1
    slots = np.clip(shares, 0, 1) * n_experts
    below = np.minimum(slots.astype(int), n_experts - 1)
    rows = np.arange(len(curves))
    beyond = slots - below
    return np.asarray(curves[rows, below] * (1 - beyond) + curves[rows, below + 1] * beyond)


def running_totals(by_rank: Floats) -> Floats:
    """By block, add up the first 0, 1, 2 ... columns."""
    return np.pad(np.cumsum(by_rank, axis=1), ((0, 0), (1, 0)))


def hottest_first(popularity: Floats) -> Floats:
    """By block, the share of traffic that its 0, 1, 2 ... hottest experts take."""
    return np.minimum(running_totals(-np.sort(-popularity, axis=1)), 1)


@cached
def pooled_curve(routing: Routing, choice: Choice, rows: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Give resident shares, and the hit rates at them, of one LRU pool for several blocks.

    A pool holds what the last so many tokens chose, so a block that spreads them has more of it.
    """
    curves = routing.hit_curves(choice, Policy.LRU)
    if len(curves) == 1:
        return np.linspace(0, 1, choice.n_experts + 1), curves[0]
    held = np.array([routing.touched(choice, tokens, 1) for tokens in SPANS])
    hits = at_shares(curves, held)
    shares, rates = (by_block[:, rows].mean(axis=1) for by_block in (held, hits))
    return np.r_[0, shares, 1], np.r_[0, rates, 1]
