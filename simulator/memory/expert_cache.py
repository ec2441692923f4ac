"""llama.cpp's cache of host experts in VRAM: what it takes, and what it holds."""

from typing import NamedTuple

import numpy as np

from simulator.inputs.job import Job
from simulator.placement.assign import Placement, split_shares
from simulator.units import MIB, Floats, Mask


class ExpertCache(NamedTuple):
    n_bytes: Floats  # by device
    serves: Mask  # the tensors whose experts it holds
    residency: Floats  # by device: the share of those experts that fit


def expert_cache(job: Job, placement: Placement, free_bytes: Floats) -> ExpertCache | None:
    """A block qualifies if its slot is on a GPU and all its experts are on the host."""
    model, settings, host = job.model, placement.settings, placement.host
    if not settings.moe_cache_mib or not placement.gpus or not model.n_experts:
        return None
    table = model.table
    experts = table.is_expert & table.is_matrix
    home = placement.slot_device[table.slot]
    split_blocks = table.slot[experts & (placement.tensor_device != host)]
    serves = table.is_expert & (home != host) & ~np.isin(table.slot, split_blocks)
    served_bytes = np.bincount(home[serves], table.n_bytes[serves], host + 1)

    shares = np.zeros(host + 1)
    shares[list(placement.gpus)] = split_shares(settings, placement.gpus, free_bytes)
    budget = settings.moe_cache_mib * MIB * shares / shares.sum()

    blocks = np.bincount(placement.slot_device[np.unique(table.slot[serves])], minlength=host + 1)
    n_experts = np.maximum(blocks, 1) * model.n_experts
    slot_bytes = np.maximum(served_bytes / n_experts, 1)
    spare = 1 + model.experts_used * (settings.moe_cache_cpu_share > 0)
    slots = np.minimum(budget // slot_bytes - spare, n_experts)
    is_kept = (served_bytes > 0) & (slots >= model.experts_used)
    if not is_kept.any():
        return None
    return ExpertCache(
        is_kept * (slots + spare) * slot_bytes, serves & is_kept[home], is_kept * slots / n_experts
    )
