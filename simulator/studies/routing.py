"""How a model's tokens spread over its experts, and what each policy would gain from that."""

from dataclasses import dataclass

import numpy as np

from simulator.domain.model import Model
from simulator.domain.model_notes import RoutingDoubt
from simulator.domain.notes import Note
from simulator.domain.routing import Analytical, Policy
from simulator.domain.routing.base import at_shares, hottest_first
from simulator.domain.routing.counts import Counts
from simulator.readers.files import PathLike
from simulator.readers.model.load import load_model
from simulator.readers.routing.sources import require_experts, with_routing
from simulator.studies.result import Noted
from simulator.units import GIB, Floats

SHARES = tuple(step / 20 for step in range(21))
BATCHES = tuple(2**power for power in range(13))


@dataclass(frozen=True)
class HitRate:
    policy: str
    share: float  # of each block's experts
    hit_rate: float
    vram_gib: float


@dataclass(frozen=True)
class Hottest:
    share: float
    traffic_share: float


@dataclass(frozen=True)
class Distinct:
    """So many experts of a block are touched by consecutive tokens."""

    tokens: int
    experts: float
    experts_if_uniform: float


@dataclass(frozen=True, repr=False)
class RoutingReport(Noted):
    """What `routing` gives.

    Attributes:
        source: What was given as routing, or None for the shipped figures.
        blocks, experts, experts_used: The blocks with experts, and the experts of each.
        hit_rates: For each policy and share, the share of a token's experts that is in VRAM.
        hottest: The share of the traffic that the hottest experts of each block took.
        distinct: The experts of a block that a batch touches.
    """

    model: str
    source: str | None
    blocks: int  # those with experts
    experts: int
    experts_used: int
    hit_rates: list[HitRate]
    hottest: list[Hottest]
    distinct: list[Distinct]
    _popularity: Floats  # by block and expert; NaN where a block has no experts or no counts
    _knows_experts: bool  # otherwise the columns of that are ranks
    _assumptions: list[Note]
    _warnings: list[Note]


def routing(model: Model | PathLike, routing: PathLike | None = None) -> RoutingReport:
    """How do tokens spread over the experts, and what would each policy gain from that?

    Args:
        model: A name such as "gpt-oss-120b:Q4_K_M", a GGUF path, or a result of `load_model`.
        routing: A trace (.npz), counts (an imatrix file or CSV), "uniform" or "zipf:S". The
            model's own figures by default.

    Returns:
        A `RoutingReport`, with `hit_rates` for each policy and share of the experts in VRAM.
    """
    model = load_model(model)
    if routing:
        model = with_routing(model, routing)
    require_experts(model)
    popularity = model.routing.popularity(model.choice)
    traffic = hottest_first(popularity).mean(axis=0, keepdims=True)
    return RoutingReport(
        model=model.label,
        source=model.routing_source or None,
        blocks=len(model.moe_blocks),
        experts=model.n_experts,
        experts_used=model.experts_used,
        hit_rates=[_hit_rate(model, policy, share) for policy in Policy for share in SHARES],
        hottest=[Hottest(share, at_shares(traffic, np.array(share)).item()) for share in SHARES],
        distinct=[_distinct(model, tokens) for tokens in BATCHES],
        _popularity=_by_block(model, popularity),
        _knows_experts=not isinstance(model.routing, Analytical),
        _assumptions=[model.routing.note],
        _warnings=[note for note in model.cautions if isinstance(note, RoutingDoubt)],
    )


def _hit_rate(model: Model, policy: Policy, share: float) -> HitRate:
    hit_rate = model.hit_rates(policy, share)[list(model.moe_blocks)].mean()
    expert_bytes = model.table.n_bytes @ model.table.is_expert
    held = model.routing.as_scored(np.array(share))
    return HitRate(policy.value, share, float(hit_rate), float(held * expert_bytes / GIB))


def _distinct(model: Model, tokens: int) -> Distinct:
    if_uniform = 1 - (1 - model.routed_share) ** tokens
    touched = model.touched_share(tokens)
    return Distinct(tokens, touched * model.n_experts, if_uniform * model.n_experts)


def _by_block(model: Model, popularity: Floats) -> Floats:
    if isinstance(model.routing, Counts):
        popularity = np.where(model.routing.counts.any(axis=1, keepdims=True), popularity, np.nan)
    by_block = np.full((model.n_running_blocks, model.n_experts), np.nan)
    by_block[list(model.moe_blocks)] = popularity
    return by_block
