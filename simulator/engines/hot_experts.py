"""Single experts in VRAM, as the options ask for them, whether or not an engine can do it."""

import numpy as np

from simulator.domain.model import Model
from simulator.domain.routing import Policy
from simulator.domain.schedule import HotExperts, Layout
from simulator.domain.store import cached
from simulator.engines.patterns import matched_by
from simulator.engines.settings import Settings
from simulator.errors import InputError
from simulator.units import Ints, Mask


def with_options(layout: Layout, settings: Settings, own: HotExperts | None) -> HotExperts | None:
    """Lay the options over the hot set that the engine's `own` flags give, if they give one."""
    if not settings.states_hot_options:
        return own
    if own is None or not any(own.shares):
        return _asked_for(layout, settings, own)
    if settings.hot_experts:
        raise InputError(
            "--hot-experts and the engine's own flags both size the experts in VRAM; give one"
        )
    hot = own._replace(prefetched_share=settings.prefetch)
    if settings.states("expert_policy"):
        hot = hot._replace(policy=Policy(settings.expert_policy))
    if settings.states("expert_miss"):
        hot = hot._replace(uploaded_share=float(settings.expert_miss == "upload"))
    is_unchanged = (hot.policy, hot.uploaded_share) == (own.policy, own.uploaded_share)
    return hot._replace(is_pooled=own.is_pooled and is_unchanged)


def _asked_for(layout: Layout, settings: Settings, own: HotExperts | None) -> HotExperts | None:
    if layout.first_gpu is None:
        return None
    model, policy = layout.model, Policy(settings.expert_policy)
    blocks = blocks_of(model, layout.cold_experts)
    if not blocks and not settings.prefetch:
        return None
    asked = settings.hot_by_block or (settings.hot_experts,) * model.n_blocks
    return HotExperts(
        blocks,
        shares=tuple(round(asked[block] * model.n_experts) / model.n_experts for block in blocks),
        policy=policy,
        uploaded_share=float(settings.expert_miss == "upload"),
        prefetched_share=settings.prefetch,
        are_copies=own is not None or policy is not Policy.STATIC,
        size_ratio=own.size_ratio if own else 1,
    )


def blocks_of(model: Model, tensors: Mask) -> tuple[int, ...]:
    """List the blocks that have a matrix among these tensors."""
    return tuple(np.unique(model.table.layer[tensors & model.table.is_matrix]).tolist())


def shares_by_use(model: Model, blocks: tuple[int, ...], count: int) -> tuple[float, ...]:
    """Share out so many hot experts among the blocks, to those that were chosen most often.

    An expert saves its bytes each time that it is chosen, so these also save most for a byte.
    """
    counts = np.bincount(_ranking(model, blocks)[:count], minlength=len(blocks))
    return tuple((counts / model.n_experts).tolist())


@cached
def _ranking(model: Model, blocks: tuple[int, ...]) -> Ints:
    """List the experts from the most used to the least, each as the position of its block."""
    shares = np.linspace(0, 1, model.n_experts + 1)[:, np.newaxis]
    uses = np.diff(model.learnt_hit_rates(shares)[:, list(blocks)], axis=0)
    # Of experts that are used alike, every block gets one before any gets another.
    return np.argsort(-uses.round(12), axis=None, kind="stable") % len(blocks)


def with_experts_left_home(model: Model, settings: Settings) -> Settings:
    """Drop the overrides that send nothing but routed experts to the CPU."""
    kept = tuple(
        rule
        for rule in settings.overrides
        if rule.device != "CPU" or (matched_by(model, rule) & ~model.table.is_expert).any()
    )
    return settings.stating(overrides=kept)
