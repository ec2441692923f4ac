"""One routing curve for batches, speculation, the expert cache and paging.

A token picks a share q of the experts, and the share `reuse` of those were picked by the token
before. Popularity is gamma-distributed with shape s, so T tokens touch the share

    W(T) = 1 - (1 - q) * (1 + a * (T - 1)) ** -s,    a = q * (1 - reuse) / (s * (1 - q)).

A cache that holds the share r keeps about the last T tokens' experts, where W(T) = r, and it
misses as often as W grows there. It does not hold for a router that has collapsed on a few experts.
"""

from typing import NamedTuple

from simulator.domain.arrays import larger, smaller
from simulator.units import Quantity


class Routing(NamedTuple):
    """The defaults are for a model that no reader has matched with a trace."""

    reuse: float = 0.4
    shape: float = 0.5  # a small one means that a few experts take most tokens

    def touched_share(self, picked: float, tokens: float, sequences: int = 1) -> float:
        """Give W(tokens). Only tokens of one sequence reuse each other's experts."""
        if picked >= 1:
            return 1.0
        fresh_tokens = sequences - 1 + (tokens - sequences) * (1 - self.reuse)
        growth = picked / (self.shape * (1 - picked))
        return float(1 - (1 - picked) * (1 + growth * fresh_tokens) ** -self.shape)

    def hit_rate(self, picked: float, residency: Quantity) -> Quantity:
        """Give the share of a token's experts that a cache with `residency` of them all holds."""
        if picked >= 1:
            return residency
        absent = smaller((1 - residency) / (1 - picked), 1)
        warm = 1 - (1 - self.reuse) * absent ** (1 + 1 / self.shape)
        return larger(warm * smaller(residency / picked, 1), residency)
