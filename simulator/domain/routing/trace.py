"""Routing that is replayed from the experts that each token chose."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from simulator.domain.notes import Note
from simulator.domain.routing import replay, windows
from simulator.domain.routing.analytical import Analytical, Locality, touched_by
from simulator.domain.routing.base import (
    SPANS,
    Choice,
    Policy,
    Routing,
    at_shares,
    hazard,
    hottest_first,
    running_totals,
)
from simulator.domain.routing.replay import Ids
from simulator.domain.store import Function, cached
from simulator.units import Floats, Ints

_BATCHES = 256  # how many, evenly spaced, stand for all that could start in the second half


@dataclass(frozen=True, eq=False)
class Trace(Routing):
    experts: Ids  # by token, block with experts, and choice
    n_experts: int
    starts: Ints  # each prompt's first token
    note: Note
    stand_in: Analytical  # for what the trace is too short to show
    replays: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def blocks(self) -> Ids:
        return self.experts.swapaxes(0, 1)

    @property
    def used(self) -> int:
        return int(self.experts.shape[2])

    def for_other_blocks(self) -> Routing:
        return self.stand_in

    def popularity(self, choice: Choice) -> Floats:
        return _popularity(self, len(self.experts))

    def hit_curves(self, choice: Choice, policy: Policy) -> Floats:
        if policy is Policy.ORACLE:
            # A static set starts full. On a short trace that can beat any cache that starts empty.
            return np.maximum(replayed(self, policy), replayed(self, Policy.STATIC))
        return replayed(self, policy)

    def learnt_curves(self, choice: Choice) -> Floats:
        return hottest_first(_popularity(self, len(self.experts) // 2))

    def as_scored(self, shares: Floats) -> Floats:
        """A replay holds whole experts."""
        return np.rint(shares * self.n_experts) / self.n_experts

    def touched(self, choice: Choice, tokens: float, sequences: int) -> Floats:
        return _touched(self, choice, tokens, sequences)

    def missed(
        self, choice: Choice, policy: Policy, shares: Floats, tokens: float, sequences: int
    ) -> Floats:
        """Replay batches of one sequence, if they fit in the scored half. Others are estimated."""
        estimate = super().missed(choice, policy, shares, tokens, sequences)
        if sequences > 1 or not 1 < tokens <= len(self.experts) // 2:
            return estimate
        if policy is Policy.ORACLE:  # Its replay does not name the experts that it holds.
            static = self.missed(choice, Policy.STATIC, shares, tokens, sequences)
            return np.minimum(estimate, static)
        found = at_shares(_found_by_batches(self, policy, tokens), self.as_scored(shares))
        return np.asarray(self.touched(choice, tokens, sequences) * (1 - found))


def _kept(compute: Function) -> Function:
    """Keep a small, slow result with its trace. A long trace alone would empty the store."""

    def recall(trace: Trace, *arguments: Hashable) -> Any:
        key = compute.__name__, arguments
        if key not in trace.replays:
            trace.replays[key] = compute(trace, *arguments)
        return trace.replays[key]

    return cast(Function, recall)


@_kept
def replayed(trace: Trace, policy: Policy) -> Floats:
    """By block and slots, the hit rate on the second half. Room for all experts never misses."""
    n_tokens, _, used = trace.experts.shape
    if policy is Policy.ORACLE:
        hits = replay.oracle_hits(trace.experts, trace.n_experts)
    elif policy is Policy.STATIC:
        hits = np.array([replay.static_hits(block, trace.n_experts) for block in trace.blocks])
    else:
        hits = np.array([replay.cache_hits(b, trace.n_experts, policy) for b in trace.blocks])
    curves = running_totals(hits) / ((n_tokens - n_tokens // 2) * used)
    curves[:, -1] = 1
    return np.asarray(np.minimum(curves, 1))


@_kept
def _popularity(trace: Trace, n_tokens: int) -> Floats:
    counts = np.array([replay.counted(b[:n_tokens], trace.n_experts) for b in trace.blocks])
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


@_kept
def _touched_curves(trace: Trace) -> tuple[Ints, Floats]:
    """Give spans, and by block the shares that they touch. Only a long one crosses prompts."""
    spans = np.unique(np.minimum(SPANS, len(trace.experts))).astype(int)
    curves = []
    for block in trace.blocks:
        curve = windows.touched_in_windows(block, trace.n_experts, trace.starts, spans)
        if np.isnan(curve).any():
            across = windows.touched_in_windows(block, trace.n_experts, trace.starts[:1], spans)
            curve = np.where(np.isnan(curve), across, curve)
        curves.append(curve)
    return spans, np.maximum.accumulate(curves, axis=1)


@cached
def _touched(trace: Trace, choice: Choice, tokens: float, sequences: int) -> Floats:
    spans, curves = _touched_curves(trace)
    traced = Choice(trace.n_experts, trace.used)
    sequences = max(min(sequences, int(tokens)), 1)
    each = tokens / sequences
    touched = np.array([np.interp(each, spans, curve) for curve in curves])
    if sequences > 1:  # Each counts as the independent tokens that would touch as much as it does.
        independent = _independent_curves(trace)
        for block, curve in enumerate(independent):
            draws = min(np.interp(touched[block], curve, SPANS), each)
            touched[block] = max(np.interp(sequences * draws, SPANS, curve), touched[block])
    # The formula says what more tokens, or more experts a token, would add to what was traced.
    asked = trace.stand_in.touched(choice, tokens, sequences)
    seen = trace.stand_in.touched(traced, min(tokens, len(trace.experts)), sequences)
    return np.asarray(-np.expm1(-hazard(touched) * hazard(asked) / hazard(seen)))


@_kept
def _independent_curves(trace: Trace) -> Floats:
    """By block and span, what tokens from unrelated places of the trace touch."""
    chances = _popularity(trace, len(trace.experts)) * trace.used
    return np.array([touched_by(chances, Locality(), tokens) for tokens in SPANS]).T


@_kept
def _batch_states(trace: Trace, policy: Policy) -> tuple[Ints, list[tuple[Ids, Ids]]]:
    n_tokens = len(trace.experts)
    firsts = np.unique(np.linspace(n_tokens // 2, n_tokens - 1, _BATCHES).astype(int))
    return firsts, [windows.state_at(b, trace.n_experts, policy, firsts) for b in trace.blocks]


@cached
def _found_by_batches(trace: Trace, policy: Policy, tokens: float) -> Floats:
    """By block and slots, the share of a batch's experts that are resident when it starts."""
    firsts, states = _batch_states(trace, policy)
    fits = (firsts + tokens <= len(trace.experts))[:, np.newaxis]
    by_depth = [
        replay.counted(depths[fits & (waits < tokens)], trace.n_experts) for waits, depths in states
    ]
    found = running_totals(np.array(by_depth, dtype=float))
    return np.asarray(found / found[:, -1:])
