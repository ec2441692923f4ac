"""--moe-cache-mib: each GPU has one cache for the host's experts of all its blocks."""

import math

import numpy as np

from simulator.domain.routing import Policy
from simulator.domain.schedule import HotExperts, Layout, Schedule
from simulator.domain.store import cached
from simulator.engines.hot_experts import blocks_of
from simulator.engines.layout import split_weights
from simulator.engines.settings import HOT_SETTINGS, Settings
from simulator.units import MIB, Floats

_MOST_MISPLACED = 0.1  # of a hot set's bytes, for the cache to count as that set


def pool_of(layout: Layout, settings: Settings, free_bytes: Floats) -> HotExperts | None:
    """The MiB are divided, as layers are, among the cards whose blocks have host experts."""
    if not settings.moe_cache_mib or not layout.group or layout.cut:
        return None
    owners = set(layout.home[layout.model.table.layer[layout.host_experts]].tolist())
    split = split_weights(settings, layout.group, free_bytes)
    weights = [0.0] * layout.devices.size
    for device, weight in zip(layout.group, split, strict=True):
        if device in owners:
            weights[device] = weight
    if not any(weights):
        return None
    budgets = [settings.moe_cache_mib * MIB * weight / sum(weights) for weight in weights]
    return _pool(layout, tuple(budgets), settings.moe_cache_cpu_share)


@cached
def _pool(layout: Layout, budgets: tuple[float, ...], cpu_share: float) -> HotExperts | None:
    """A GPU holds its budget / the bytes of one expert, less the entries kept for arrivals.

    It serves the blocks whose home it is, if the CPU would compute all their experts from RAM.
    """
    model, table, devices = layout.model, layout.model.table, layout.devices
    on_host = (layout.stored.tensors == devices.host) & (layout.computed.tensors == devices.host)
    split_blocks = blocks_of(model, table.is_expert & ~on_host)
    qualifies = table.is_expert & ~np.isin(table.layer, split_blocks)
    spare = 1 + model.experts_used if cpu_share else 1

    shares: dict[int, float] = {}
    spare_bytes = [0.0] * devices.size
    for gpu in devices.gpus_in(0):
        served = qualifies & (layout.home[table.layer] == gpu)
        blocks = blocks_of(model, served)
        n_experts = len(blocks) * model.n_experts
        if not n_experts:
            continue
        entry_bytes = max(float(table.n_bytes[served].sum()) / n_experts, 1)
        entries = min(budgets[gpu] // entry_bytes - spare, n_experts)
        if entries >= model.experts_used:
            shares |= dict.fromkeys(blocks, entries / n_experts)
            spare_bytes[gpu] = spare * entry_bytes
    if not shares:
        return None
    return HotExperts(
        tuple(shares),
        tuple(shares.values()),
        Policy.LRU,
        uploaded_share=1 - cpu_share,
        is_pooled=True,
        spare_bytes=tuple(spare_bytes),
    )


def pool_flags(asked: Schedule, settings: Settings, free_bytes: Floats) -> Settings | None:
    """The cache is an LRU set whose misses are uploaded, if it falls on the same blocks."""
    layout, hot = asked.layout, asked.hot
    if hot is None or (hot.policy, hot.uploaded_share) != (Policy.LRU, 1):
        return None
    sizes, model = layout.model.table.n_bytes, layout.model
    wanted = hot.by_tensor(layout, hot.shares) * sizes
    if not wanted.any():
        return None
    spare = sizes[layout.cold_experts].sum() / (len(hot.blocks) * model.n_experts)
    mib = math.ceil((wanted.sum() + spare) / MIB)
    flags = settings.unstating(HOT_SETTINGS - {"prefetch"} | {"moe_cache_cpu_share"})
    flags = flags.stating(moe_cache_mib=mib)
    pool = pool_of(layout, flags, free_bytes)
    if pool is None:
        return None
    misplaced = np.abs(pool.by_tensor(layout, pool.shares) * sizes - wanted).sum() / 2
    return flags if misplaced <= _MOST_MISPLACED * wanted.sum() else None
