"""Replay a trace through every size of cache at once.

LRU, LFU and the oracle are stack algorithms (Mattson and others, 1970): a cache holds all that a
smaller one does. So each look-up has a depth, and it hits in every cache with more slots than that.
A cache starts empty and is scored on the second half. A token's experts are all looked up before
any is loaded, and a newcomer may be the one that is dropped.

`chosen` is one block's experts, by token and choice.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simulator.domain.routing.base import Policy
from simulator.units import Floats, Ints

Ids: TypeAlias = NDArray[np.integer[Any]]
_CHUNK = 512  # tokens whose comparisons fit in a processor's cache


def counted(chosen: Ids, n_experts: int) -> Ints:
    return np.bincount(chosen.ravel(), minlength=n_experts)


def static_hits(chosen: Ids, n_experts: int) -> Floats:
    """By rank in the first half, the look-ups of the second. Experts that tie share theirs."""
    half = len(chosen) // 2
    learnt, scored = counted(chosen[:half], n_experts), counted(chosen[half:], n_experts)
    _, tie, n_tied = np.unique(-learnt, return_inverse=True, return_counts=True)
    return np.repeat(np.bincount(tie, scored) / n_tied, n_tied)


def cache_hits(chosen: Ids, n_experts: int, policy: Policy) -> Floats:
    """By depth, the look-ups of LRU or LFU. A depth is how many experts have a higher priority."""
    half = len(chosen) // 2
    priorities = _priorities(chosen, n_experts, policy)
    latest = np.zeros(n_experts, priorities.dtype)  # 0 until an expert is first chosen
    np.maximum.at(latest, chosen[:half].ravel(), priorities[:half].ravel())
    hits = np.zeros(n_experts)
    for start in range(half, len(chosen), _CHUNK):
        experts = chosen[start : start + _CHUNK].T
        tokens = np.arange(experts.shape[1])
        # By expert, its priority before each token.
        standing = np.zeros((n_experts, len(tokens) + 1), priorities.dtype)
        standing[:, 0] = latest
        standing[experts, tokens + 1] = priorities[start : start + _CHUNK].T
        np.maximum.accumulate(standing, axis=1, out=standing)
        own = np.ascontiguousarray(standing[experts, tokens])
        depths = (standing[:, np.newaxis, :-1] > own).sum(axis=0, dtype=np.uint16)
        hits += counted(depths[own > 0], n_experts)
        latest = standing[:, -1]
    return hits


def _priorities(chosen: Ids, n_experts: int, policy: Policy) -> Ids:
    """Give each expert's priority just after it is chosen. A token's own are in random order."""
    in_turn = np.arange(1, chosen.size + 1, dtype=np.int32).reshape(chosen.shape)
    recency = np.random.default_rng(0).permuted(in_turn, axis=1)
    if policy is Policy.LRU:
        return recency
    totals = counted(chosen, n_experts)
    earlier_uses = np.empty(chosen.size, np.int64)
    firsts = np.repeat(totals.cumsum() - totals, totals)
    earlier_uses[np.argsort(chosen, axis=None, kind="stable")] = np.arange(chosen.size) - firsts
    return np.asarray(earlier_uses.reshape(chosen.shape) * chosen.size + recency)


def oracle_hits(experts: Ids, n_experts: int) -> Floats:
    """By block and depth, the look-ups of Belady's rule: keep whatever is needed soonest.

    A slot knows only the token that next needs its expert. It keeps the soonest of that and of
    what the slot above passes down, and passes down the rest. Slot d works on the token d steps
    behind slot 0's, so one step can move every slot of every block.
    """
    n_tokens, n_blocks, used = experts.shape
    never = np.iinfo(np.int32).max
    needed = np.full((n_tokens + n_experts, used, n_blocks), never, np.int32)
    upcoming = np.full((n_blocks, n_experts), never, np.int32)
    blocks = np.arange(n_blocks)
    for token in reversed(range(n_tokens)):
        needed[token] = upcoming[blocks, experts[token].T]
        upcoming[blocks, experts[token].T] = token

    held = np.full((n_experts, n_blocks), never, np.int32)
    passed = np.full((used, n_experts + 1, n_blocks), never, np.int32)
    tokens = -np.arange(n_experts, dtype=np.int32)[:, np.newaxis]
    hits = np.zeros((n_experts, n_blocks), np.int32)
    for newcomers in needed:
        is_hit = held == tokens
        hits += is_hit & (tokens >= n_tokens // 2)
        held[is_hit] = never
        passed[:, 0] = newcomers
        for offered in passed:
            later = np.maximum(held, offered[:-1])
            np.minimum(held, offered[:-1], out=held)
            offered[1:] = later
        tokens += 1
    return hits.T.astype(float)
