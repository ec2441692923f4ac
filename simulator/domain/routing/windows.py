"""What windows of consecutive tokens touch in one block of a trace, and what they find resident."""

import numpy as np

from simulator.domain.routing.base import Policy
from simulator.domain.routing.replay import Ids, counted
from simulator.units import Floats, Ints


def touched_in_windows(chosen: Ids, n_experts: int, starts: Ints, spans: Ints) -> Floats:
    """Give the mean share of experts in a window of each span, or NaN where no window fits.

    A window stays within one prompt, and `starts` are their first tokens. An expert that idles for
    n tokens is absent from n - span + 1 windows, so one count of idle times serves every span.
    """
    n_tokens = len(chosen)
    # Each expert gets a line of time, with a mark at each use and an extra one before each prompt.
    borders = starts + np.arange(len(starts))
    length = n_tokens + len(starts)
    times = np.delete(np.arange(length), borders)
    at_uses = chosen.astype(np.int64) * length + times[:, np.newaxis]
    at_borders = np.arange(n_experts)[:, np.newaxis] * length + borders
    marks = np.sort(np.r_[at_uses.ravel(), at_borders.ravel(), n_experts * length])
    absent = _windows_in(np.diff(marks) - 1, spans)
    windows = _windows_in(np.diff(np.r_[starts, n_tokens]), spans)
    return np.asarray(1 - absent / np.where(windows, windows, np.nan) / n_experts)


def _windows_in(lengths: Ints, spans: Ints) -> Ints:
    """By span, how many windows fit in stretches of these lengths."""
    longest_first = np.bincount(lengths, minlength=spans.max() + 1)[::-1]
    return np.asarray(longest_first.cumsum().cumsum()[::-1][spans])


def state_at(chosen: Ids, n_experts: int, policy: Policy, tokens: Ints) -> tuple[Ids, Ids]:
    """By given token and expert: the wait until its next use, and its depth in the policy's order.

    An expert that a cache has never seen lies below every depth.
    """
    n_tokens = len(chosen)
    uses = np.sort(chosen.astype(np.int64) * n_tokens + np.arange(n_tokens)[:, np.newaxis], None)
    origins = np.arange(n_experts) * n_tokens
    now = origins + tokens[:, np.newaxis]
    following = np.searchsorted(uses, now)
    # A wait that runs into the next expert's uses is longer than the rest of the trace.
    waits = np.minimum(np.r_[uses, n_experts * n_tokens][following] - now, n_tokens)
    n_uses = following - np.searchsorted(uses, origins)
    last_use = uses[following - 1] - origins
    if policy is Policy.STATIC:
        priorities = np.broadcast_to(counted(chosen[: n_tokens // 2], n_experts), now.shape)
    else:
        frequency = n_uses * n_tokens if policy is Policy.LFU else 0
        priorities = np.where(n_uses, frequency + last_use, -1)
    depths = np.argsort(np.argsort(-priorities, axis=1), axis=1)
    depths[priorities < 0] = n_experts - 1
    return waits.astype(np.int32), depths.astype(np.int16)
