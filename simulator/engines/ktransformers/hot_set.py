"""KTransformers' GPU experts, as kt_ep_wrapper.py of sglang-kt (commit 04653fa88) picks them.

It starts the CPU's experts on a stream of their own, and computes the GPU's meanwhile.
"""

import numpy as np

from simulator.domain.routing import Policy
from simulator.domain.schedule import HotExperts, Layout, Schedule
from simulator.engines.hot_experts import blocks_of, shares_by_use
from simulator.engines.ktransformers.settings import KTransformersSettings
from simulator.engines.ktransformers.weights import gpu_expert_bytes
from simulator.engines.settings import HOT_SETTINGS

_PROFILE = "<path to expert counts>.pt"


def hot_set_of(layout: Layout, settings: KTransformersSettings) -> HotExperts | None:
    """Only "frequency" with a file of counts picks experts by their use, and across the blocks."""
    model = layout.model
    blocks = blocks_of(
        model, layout.cold_experts & (layout.computed.tensors == layout.devices.host)
    )
    if layout.first_gpu is None or not blocks:
        return None
    share, policy = settings.gpu_share(model), None
    shares = (share,) * len(blocks)
    if settings.picks_by_use:
        count = round(share * len(blocks) * model.n_experts)
        shares, policy = shares_by_use(model, blocks, count), Policy.STATIC
    elif settings.expert_strategy == "front-loading":
        shares = tuple(np.clip(share * len(blocks) - np.arange(len(blocks)), 0, 1).tolist())
    in_ram = float(model.table.n_bytes[model.table.is_expert].sum())
    return HotExperts(blocks, shares, policy, size_ratio=gpu_expert_bytes(model, settings) / in_ram)


def hot_set_flags(asked: Schedule, settings: KTransformersSettings) -> KTransformersSettings | None:
    """Its set is static, and its misses are the CPU's. Counts help only if the routing is known."""
    hot, model = asked.hot, asked.model
    if hot is None or not hot.blocks or (hot.policy, hot.uploaded_share) != (Policy.STATIC, 0):
        return None
    count = round(settings.hot_experts * model.n_experts)
    if not count or hot.blocks != model.moe_blocks:
        return None
    flags = settings.unstating(HOT_SETTINGS - {"prefetch"} | {"gpu_expert_ratio"})
    flags = flags.stating(gpu_experts=count)
    if not model.routing.is_own or flags.states("expert_strategy"):
        return flags
    return flags.stating(
        expert_strategy="frequency", expert_profile=flags.expert_profile or _PROFILE
    )
