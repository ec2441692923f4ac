"""One routing model for batches, the expert cache and paging.

A token picks a share q of the experts, and a share `REUSE` of those were picked by the token
before. Popularity is gamma-distributed with shape s, so T tokens touch the share

    W(T) = 1 - (1 - q) * (1 + a * (T - 1)) ** -s,    a = q * (1 - REUSE) / (s * (1 - q)).

A cache that holds the share r keeps about the last T tokens' experts, where W(T) = r, and it
misses as often as W grows there. It does not hold for a router that has collapsed on a few experts.
"""

from simulator.domain.arrays import larger, smaller
from simulator.units import Quantity

REUSE = 0.45  # Qwen3-30B-A3B, kekzl/imp thread 1359
_SHAPE = 0.3  # matches the LRU hit rates of ggml-org/llama.cpp thread 27861
_SKEWED_FROM = 64  # no source covers fewer experts; training balances those more evenly


def _shape(n_experts: int) -> float:
    return _SHAPE * max(1.0, _SKEWED_FROM / n_experts)


def touched_share(n_experts: int, used: int, tokens: float, sequences: int = 1) -> float:
    """Only tokens of one sequence reuse each other's experts."""
    if not n_experts or used == n_experts:
        return 1.0
    picked, shape = used / n_experts, _shape(n_experts)
    fresh_tokens = sequences - 1 + (tokens - sequences) * (1 - REUSE)
    growth = picked / (shape * (1 - picked))
    return float(1 - (1 - picked) * (1 + growth * fresh_tokens) ** -shape)


def hit_rate(n_experts: int, used: int, residency: Quantity) -> Quantity:
    """The share of a token's experts found in a cache that holds `residency` of them all."""
    if not n_experts or used == n_experts:
        return residency
    picked = used / n_experts
    absent = smaller((1 - residency) / (1 - picked), 1)
    warm = 1 - (1 - REUSE) * absent ** (1 + 1 / _shape(n_experts))
    return larger(warm * smaller(residency / picked, 1), residency)
