"""A cache of host experts in VRAM: what it takes, and what it holds."""

from typing import NamedTuple

import numpy as np

from simulator.domain.schedule import CacheBudget, Layout
from simulator.units import Floats


class ExpertCache(NamedTuple):
    n_bytes: Floats  # by device
    residency: Floats  # by tensor: the share of its experts that fit, or 0 if it is not served


def expert_cache_of(layout: Layout, budget: CacheBudget | None) -> ExpertCache | None:
    """A GPU holds its budget / the bytes of one expert, less the entries kept for arrivals.

    It serves the blocks whose home it is, if the CPU would compute all their experts from RAM.
    """
    model, table, devices = layout.model, layout.model.table, layout.devices
    if budget is None or not model.n_experts:
        return None
    on_host = (layout.stored.tensors == devices.host) & (layout.computed.tensors == devices.host)
    split_blocks = table.layer[table.is_expert & table.is_matrix & ~on_host]
    qualifies = table.is_expert & ~np.isin(table.layer, split_blocks)
    spare = 1 + model.experts_used if budget.cpu_share else 1

    n_bytes, residency = np.zeros(devices.size), np.zeros(len(table.names))
    for gpu in devices.gpus_in(0):
        served = qualifies & (layout.home[table.layer] == gpu)
        if not served.any():
            continue
        n_experts = len(np.unique(table.layer[served])) * model.n_experts
        entry_bytes = max(table.n_bytes[served].sum() / n_experts, 1)
        entries = min(budget.n_bytes[gpu] // entry_bytes - spare, n_experts)
        if entries >= model.experts_used:
            n_bytes[gpu] = (entries + spare) * entry_bytes
            residency[served] = entries / n_experts
    return ExpertCache(n_bytes, residency) if n_bytes.any() else None
