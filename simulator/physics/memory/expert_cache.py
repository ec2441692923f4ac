"""A cache of host experts in VRAM: what it takes, and what it holds."""

from typing import NamedTuple

import numpy as np

from simulator.domain.memo import memoised
from simulator.domain.schedule import CacheBudget, Layout, Schedule
from simulator.units import Floats, Mask


class ExpertCache(NamedTuple):
    n_bytes: Floats  # by device
    serves: Mask  # the tensors whose experts it holds
    residency: Floats  # by device: the share of those experts that fit


def expert_cache(schedule: Schedule) -> ExpertCache | None:
    if schedule.expert_cache is None or not schedule.model.n_experts:
        return None
    return cache_within(schedule.layout, schedule.expert_cache)


@memoised
def cache_within(layout: Layout, budget: CacheBudget) -> ExpertCache | None:
    """A block qualifies if its home is a GPU and the CPU would compute all its experts from RAM."""
    model, table, devices = layout.model, layout.model.table, layout.devices
    home = layout.home[table.layer]
    on_host = (layout.stored.tensors == devices.host) & (layout.computed.tensors == devices.host)
    split_blocks = table.layer[table.is_expert & table.is_matrix & ~on_host]
    serves = table.is_expert & np.isin(home, devices.gpus_in(0))
    serves &= ~np.isin(table.layer, split_blocks)
    served_bytes = np.bincount(home[serves], table.n_bytes[serves], devices.size)

    blocks = np.bincount(layout.home[np.unique(table.layer[serves])], minlength=devices.size)
    n_experts = np.maximum(blocks, 1) * model.n_experts
    entry_bytes = np.maximum(served_bytes / n_experts, 1)
    spare = 1 + model.experts_used * (budget.cpu_share > 0)
    entries = np.minimum(np.array(budget.n_bytes) // entry_bytes - spare, n_experts)
    is_kept = (served_bytes > 0) & (entries >= model.experts_used)
    if not is_kept.any():
        return None
    return ExpertCache(
        is_kept * (entries + spare) * entry_bytes,
        serves & is_kept[home],
        is_kept * entries / n_experts,
    )
