"""What the engine is asked to do, and what else takes memory beside it."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from simulator.domain.validation import Count, Mebibytes, Positive, PositiveCount, Share, Validated

Phase: TypeAlias = Literal["decode", "prefill"]
PHASES: tuple[Phase, ...] = ("decode", "prefill")


class Workload(Validated):
    depth: Count = 0
    prompt: PositiveCount = 512
    parallel: Annotated[PositiveCount, Field(le=4096)] = 1  # sequences decoded at once
    prefill_from_empty: bool = False  # depth then applies to decode alone
    acceptance: Share = 0.7
    cache_bits: Annotated[Positive, Field(le=32)] | None = None
    projector_mib: Mebibytes = 0
    reserve_mib: Mebibytes = 0
