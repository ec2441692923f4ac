"""How a hot set divides a batch's experts into hits and misses, and who computes each."""

from typing import NamedTuple

import numpy as np

from simulator.domain.model import Model
from simulator.domain.routing import Policy
from simulator.domain.schedule import HotExperts, Layout
from simulator.physics.traffic.records import Batch
from simulator.units import Floats, Ints, Mask, Quantity

SMALL_BATCH = 32  # the most tokens that a pool serves
_TINY = 1e-12


class Split(NamedTuple):
    """All are by tensor. A tensor without hot experts is all misses, and stays where it runs."""

    running: Ints  # the device that computes with it, apart from what is left to the CPU
    visited: Ints  # the device that the hidden state goes to for it
    is_moved: Mask  # to the GPU of its hot experts
    cold: Floats  # the share of its experts that are not in VRAM
    missed: Floats  # the share of those that the batch touches
    missed_uses: Floats  # the share of the tokens' choices
    left_to_cpu: Floats  # the share of the misses
    size_ratio: Floats


def split_of(layout: Layout, hot: HotExperts | None, running: Ints, batch: Batch) -> Split:
    """No step waits for a cache to admit a miss that the CPU has computed."""
    none, every = np.zeros(len(running)), np.ones(len(running))
    if hot is None or not hot.blocks:
        return Split(running, running, none > 0, every, every, every, none, every)
    model, host, gpus = layout.model, layout.devices.host, hot.gpus(layout)
    shares = hot.by_tensor(layout, hot.shares)
    is_full, is_on_cpu = shares == 1, running == host
    is_served = hot.by_tensor(layout, np.ones(len(hot.blocks))) > 0
    if hot.is_pooled and batch.tokens > SMALL_BATCH:
        is_served &= is_full | ~is_on_cpu
    is_moved = is_full | (is_served & is_on_cpu & (shares + hot.uploaded_share > 0))

    missed = np.where(is_served, hot.by_tensor(layout, _missed(layout, hot, batch)), 1)
    missed[is_full] = 0
    missed_uses = missed
    if hot.policy is Policy.STATIC:  # Its hits are the experts that most of the tokens share.
        missed_uses = np.where(is_served, 1 - hot.by_tensor(layout, hot.hit_rates(layout)), 1)
        missed_uses[is_full] = 0
    left_to_cpu = (is_moved & is_on_cpu) * (1.0 - hot.uploaded_share)

    # The host must see a block's choices unless every expert is hot, so the visit remains.
    is_away_from_home = layout.home[model.table.layer] == host
    visited = np.where(is_full | (is_moved & is_away_from_home), gpus, running)
    return Split(
        running=np.where(is_moved, gpus, running),
        visited=visited,
        is_moved=is_moved,
        cold=1 - shares,
        missed=missed,
        missed_uses=missed_uses,
        left_to_cpu=left_to_cpu,
        size_ratio=np.where(is_served, hot.size_ratio, 1.0),
    )


def _missed(layout: Layout, hot: HotExperts, batch: Batch) -> Floats:
    """Give each of the set's blocks the share of the experts it touches that are not in VRAM."""
    by_token = 1 - hot.hit_rates(layout)
    if hot.policy is None or batch.tokens == 1:
        return by_token
    model, blocks = layout.model, np.array(hot.blocks)
    shares = np.zeros(model.n_blocks + 1)
    shares[blocks] = hot.shares
    if hot.is_pooled:
        by_chance = np.maximum(1 - shares[blocks], by_token)  # A batch does no worse than that.
        missed: Floats = by_token * batch_factor(model, blocks, shares, batch)
        return missed.clip(max=by_chance)
    return _missed_of_touched(model, hot.policy, shares, batch).take(blocks)


def batch_factor(model: Model, blocks: Ints, shares: Quantity, batch: Batch) -> float:
    """A pool misses more of a batch than of a token, by the factor of a cache for each block."""
    if batch.tokens == 1:
        return 1.0
    alone, together = (
        float(_missed_of_touched(model, Policy.LRU, shares, one)[blocks].mean())
        for one in (Batch(1, 1, 1), batch)
    )
    return together / max(alone, _TINY)


def _missed_of_touched(model: Model, policy: Policy, shares: Quantity, batch: Batch) -> Floats:
    touched = model.touched_shares(batch.tokens, batch.sequences)
    missed = model.missed_shares(policy, shares, batch.tokens, batch.sequences)
    return np.minimum(missed / np.maximum(touched, _TINY), 1)
