"""The seconds that a conversation takes. Time grows evenly with depth, so means will do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from simulator.domain.conversation import Conversation
from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.fitting.ranges import speed_range
from simulator.physics.step import Step
from simulator.studies.stages import step_of
from simulator.units import Quantity

Rate: TypeAlias = Callable[[Loaded, Phase, Step], Quantity]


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


def predicted(loaded: Loaded, phase: Phase, step: Step) -> Quantity:
    return step.tok_s


def low_end(loaded: Loaded, phase: Phase, step: Step) -> Quantity:
    return speed_range(loaded, phase, step)[0]


def high_end(loaded: Loaded, phase: Phase, step: Step) -> Quantity:
    return speed_range(loaded, phase, step)[1]


def turn_seconds(
    loaded: Loaded, depth: int, prompt: int, reply: int, rate: Rate = predicted
) -> float:
    """With several sequences, each takes the same turn at once."""
    job = loaded.job
    own = replace(loaded, job=job.with_workload(prompt=prompt, prefill_from_empty=False))
    reading = prompt / rate(own, "prefill", step_of(own, "prefill", depth))
    writing = reply / rate(own, "decode", step_of(own, "decode", depth + prompt + reply // 2))
    return float(reading + writing) * job.workload.parallel


def _turns(loaded: Loaded, talk: Conversation, rate: Rate) -> tuple[float, float, float]:
    first = turn_seconds(loaded, 0, talk.opening + talk.prompt, talk.reply, rate)
    later = turn_seconds(loaded, talk.usual_depth, talk.prompt, talk.reply, rate)
    return first, later, first + (talk.turns - 1) * later


def total_seconds(loaded: Loaded, talk: Conversation, rate: Rate) -> float:
    return _turns(loaded, talk, rate)[-1]


def waiting_for(loaded: Loaded, talk: Conversation) -> Waiting:
    first, later, total = _turns(loaded, talk, predicted)
    return Waiting(
        talk.name,
        talk.tokens,
        first,
        later,
        turn_seconds(loaded, 0, talk.tokens - talk.reply, talk.reply),
        total,
        total_seconds(loaded, talk, high_end),
        total_seconds(loaded, talk, low_end),
    )
