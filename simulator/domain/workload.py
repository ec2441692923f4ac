"""What the engine is asked to do, and what else takes memory beside it."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, InstanceOf

from simulator.domain.conversation import Conversation
from simulator.domain.validation import Count, Mebibytes, Positive, PositiveCount, Share, Validated

Phase: TypeAlias = Literal["decode", "prefill"]
PHASES: tuple[Phase, ...] = ("decode", "prefill")
MOST_USERS = 1024


class Workload(Validated):
    depth: Count = 0
    prompt: PositiveCount = 512
    parallel: Annotated[PositiveCount, Field(le=4096)] = 1  # sequences decoded at once
    users: Annotated[PositiveCount, Field(le=MOST_USERS)] | None = None  # each has the conversation
    slots: PositiveCount | None = None  # the most of the users that may be served at once
    prefill_from_empty: bool = False  # depth then applies to decode alone
    cached: Count = 0  # and the prompt follows these tokens
    acceptance: Share = 0.7
    cache_bits: Annotated[Positive, Field(le=32)] | None = None
    projector_mib: Mebibytes = 0
    reserve_mib: Mebibytes = 0
    conversation: InstanceOf[Conversation] | None = None

    def having(self, talk: Conversation) -> Self:
        """Take up this conversation, with its usual lengths wherever none is stated."""
        usual = {"depth": talk.usual_depth, "prompt": talk.prompt}
        lengths = {name: size for name, size in usual.items() if name not in self.model_fields_set}
        return self.model_copy(update=lengths | {"conversation": talk, "prefill_from_empty": False})

    def reported_acceptance(self, drafted: int) -> float:
        """Give accepted over drafted tokens, as an engine's log has it."""
        return (tokens_per_step(self.acceptance, drafted) - 1) / drafted


def tokens_per_step(acceptance: float, drafted: int) -> float:
    """A step yields 1 + p + ... + p^n tokens: a drafted one counts only after all before it."""
    return sum(acceptance**position for position in range(drafted + 1))


def chance_from_share(share: float, drafted: int) -> float:
    """Engines report accepted over drafted tokens, which counts all after a wrong one as wrong."""
    low, high = share, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        is_low = tokens_per_step(middle, drafted) < 1 + share * drafted
        low, high = (middle, high) if is_low else (low, middle)
    return low
