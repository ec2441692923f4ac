"""A whole conversation: an opening prompt, and turns at a growing depth."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field

from simulator.domain.names import suggestion
from simulator.domain.validation import Count, PositiveCount, Validated, plain_key
from simulator.errors import InputError

# Judgements of typical use, in tokens.
PRESETS = {
    "chat": {"opening": 500, "turns": 10, "prompt": 100, "reply": 500},
    "agent": {"opening": 24_000, "turns": 20, "prompt": 2000, "reply": 400},
    "document": {"opening": 30_000, "turns": 3, "prompt": 100, "reply": 600},
}
_MOST_TOKENS = 2**26


class Conversation(Validated):
    name: str
    opening: Count
    turns: Annotated[PositiveCount, Field(le=10_000)]
    prompt: PositiveCount  # new tokens in each turn
    reply: PositiveCount

    @classmethod
    def read(cls, given: Any) -> Self:
        """Read 'agent', 'agent:turns=5,reply=1k', or a mapping with the `name` and any numbers."""
        if isinstance(given, Mapping):
            values = {plain_key(key): value for key, value in given.items() if value is not None}
        else:
            name, _, changes = str(given).partition(":")
            pairs = [change.partition("=") for change in changes.split(",") if change.strip()]
            values = {"name": name} | {plain_key(key): value for key, _, value in pairs}
        name = str(values.get("name", "chat")).strip().lower()
        if name not in PRESETS:
            raise InputError(
                f"unknown workload {name!r}.{suggestion(name, PRESETS, 1)} Use chat, agent or "
                "document, with any changes as in agent:opening=8k,turns=5,prompt=500,reply=200"
            )
        conversation = cls.parse(PRESETS[name] | values | {"name": name}, "workload")
        if conversation.tokens > _MOST_TOKENS:
            raise InputError(f"the workload is over the limit of {_MOST_TOKENS:,} tokens")
        return conversation

    def within(self, tokens: int) -> Self:
        """Cut it down to a context of so many tokens: first fewer turns, then shorter ones."""
        if self.tokens <= tokens:
            return self
        turn = self.prompt + self.reply
        if self.opening + turn <= tokens:
            return self.model_copy(update={"turns": (tokens - self.opening) // turn})
        share = tokens / (self.opening + turn)
        lengths = {"opening": self.opening, "prompt": self.prompt, "reply": self.reply}
        shorter = {name: max(int(length * share), 1) for name, length in lengths.items()}
        return self.model_copy(update={"turns": 1, **shorter})

    def depth_before(self, turn: float) -> int:
        """Turns count from 0."""
        return round(self.opening + turn * (self.prompt + self.reply))

    @property
    def tokens(self) -> int:
        return self.depth_before(self.turns)

    @property
    def usual_depth(self) -> int:
        """The turns after the first start at this depth on average."""
        return self.depth_before(self.turns / 2)
