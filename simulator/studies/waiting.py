"""The seconds that a conversation takes. Time grows evenly with depth, so means will do."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from simulator.domain.conversation import Conversation
from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.fitting.predictive import (
    Effects,
    Ratio,
    effects_of,
    speed_range,
    speed_ratio,
    summed,
)
from simulator.physics.step import Step
from simulator.studies.stages import step_of


@dataclass(frozen=True)
class Waiting:
    name: str
    tokens: int  # in the context at the end
    first_turn_s: float
    turn_s: float
    cache_miss_s: float
    total_s: float
    total_low_s: float
    total_high_s: float


class Leg(NamedTuple):
    """So many tokens, read or written at the pace of one step."""

    tokens: float
    loaded: Loaded
    phase: Phase
    step: Step

    @property
    def seconds(self) -> float:
        return float(self.tokens / self.step.tok_s)


def seconds_of(legs: Iterable[Leg]) -> float:
    return sum(leg.seconds for leg in legs)


def effects_on(legs: Iterable[Leg]) -> Effects:
    return summed(
        (leg.seconds / float(leg.step.total), effects_of(leg.loaded, leg.phase, leg.step))
        for leg in legs
    )


def ratio_of(one: Leg, other: Leg) -> Ratio:
    """How many times as fast is `one`?"""
    return speed_ratio(other.seconds / one.seconds, effects_on([one]), effects_on([other]))


def turn_legs(loaded: Loaded, depth: int, prompt: int, reply: int, turns: int = 1) -> list[Leg]:
    """With several sequences, each takes the same turn at once."""
    job, times = loaded.job, turns * loaded.job.workload.parallel
    own = replace(loaded, job=job.with_workload(prompt=prompt, prefill_from_empty=False))
    return [
        Leg(times * prompt, own, "prefill", step_of(own, "prefill", depth)),
        Leg(times * reply, own, "decode", step_of(own, "decode", depth + prompt + reply // 2)),
    ]


def conversation_legs(loaded: Loaded, talk: Conversation) -> list[Leg]:
    """The first turn's two come first."""
    first = turn_legs(loaded, 0, talk.opening + talk.prompt, talk.reply)
    return first + turn_legs(loaded, talk.usual_depth, talk.prompt, talk.reply, talk.turns - 1)


def waiting_for(loaded: Loaded, talk: Conversation) -> Waiting:
    legs = conversation_legs(loaded, talk)
    least = most = 0.0
    for leg in legs:
        low, high = speed_range(leg.loaded, leg.phase, leg.step)
        least += float(leg.tokens / high)
        most += float(leg.tokens / low)
    return Waiting(
        talk.name,
        talk.tokens,
        seconds_of(legs[:2]),
        seconds_of(turn_legs(loaded, talk.usual_depth, talk.prompt, talk.reply)),
        seconds_of(turn_legs(loaded, 0, talk.tokens - talk.reply, talk.reply)),
        seconds_of(legs),
        least,
        most,
    )
