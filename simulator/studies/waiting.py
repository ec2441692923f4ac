"""The seconds that a conversation takes. Time grows evenly with depth, so means will do."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from simulator.domain.conversation import Conversation
from simulator.domain.workload import Phase, tokens_per_step
from simulator.engines.loaded import Loaded
from simulator.fitting.predictive import (
    Effects,
    Ratio,
    effects_of,
    speed_range,
    speed_ratio,
    summed,
)
from simulator.physics.queueing import Queue, first_token_waits, writing_seconds
from simulator.physics.step import Step
from simulator.studies.evictions import cached_turns
from simulator.studies.stages import step_of

USER_FIGURES = (
    "slots", "user_tok_s", "user_low", "user_high", "throughput_tok_s", "wait_s", "wait_p90_s",
)  # fmt: skip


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


class Pace(NamedTuple):
    tok_s: float
    low: float
    high: float


@dataclass(frozen=True)
class SharedWaiting(Waiting):
    """With `users`, the seconds above are one user's, among the others."""

    users: int
    slots: int  # the users that are served at once
    user_tok_s: float  # while a reply is written, with the stalls for others' prompts
    user_low: float
    user_high: float
    throughput_tok_s: float  # all replies, over the whole time
    wait_s: float  # for a first token: the median
    wait_p90_s: float
    wait_longest_s: float
    evicted_turns: int  # of each user, whose whole conversation is read again

    @property
    def served(self) -> Pace:
        """Count the queue for a slot too. A target is held against this, which no queue meets."""
        share = self.slots / self.users
        return Pace(self.user_tok_s * share, self.user_low * share, self.user_high * share)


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


def seconds_range(legs: Iterable[Leg]) -> tuple[float, float]:
    least = most = 0.0
    for leg in legs:
        low, high = speed_range(leg.loaded, leg.phase, leg.step)
        least += float(leg.tokens / high)
        most += float(leg.tokens / low)
    return least, most


def effects_on(legs: Iterable[Leg]) -> Effects:
    return summed(
        (leg.seconds / float(leg.step.total), effects_of(leg.loaded, leg.phase, leg.step))
        for leg in legs
    )


def ratio_of(one: Leg, other: Leg) -> Ratio:
    """How many times as fast is `one`?"""
    return speed_ratio(other.seconds / one.seconds, effects_on([one]), effects_on([other]))


def turn_legs(loaded: Loaded, depth: int, prompt: int, reply: int, turns: int = 1) -> list[Leg]:
    """Every user takes these turns, or else every sequence."""
    job = loaded.job
    times = turns * (job.workload.users or job.workload.parallel)
    own = replace(loaded, job=job.with_workload(prompt=prompt, prefill_from_empty=False))
    return [
        Leg(times * prompt, own, "prefill", step_of(own, "prefill", depth)),
        Leg(times * reply, own, "decode", step_of(own, "decode", depth + prompt + reply // 2)),
    ]


def conversation_legs(loaded: Loaded, talk: Conversation) -> list[Leg]:
    """The first turn's two come first."""
    legs = []
    for turns, is_cached in _stretches(loaded, talk):
        middle = (turns[0] + turns[-1]) / 2
        legs += _legs_at(loaded, talk, middle, is_cached, len(turns))
    return legs


def _stretches(loaded: Loaded, talk: Conversation) -> list[tuple[range, bool]]:
    """Split the turns into the first, those that are cached, and those that were evicted."""
    evicted = 1 + cached_turns(loaded, talk)
    stretches = [(range(1), False), (range(1, evicted), True), (range(evicted, talk.turns), False)]
    return [(turns, is_cached) for turns, is_cached in stretches if turns]


def _legs_at(
    loaded: Loaded, talk: Conversation, turn: float, is_cached: bool, turns: int = 1
) -> list[Leg]:
    depth = talk.depth_before(turn)
    cached = depth if is_cached else 0
    return turn_legs(loaded, cached, depth - cached + talk.prompt, talk.reply, turns)


def waiting_for(loaded: Loaded, talk: Conversation) -> Waiting:
    legs = conversation_legs(loaded, talk)
    least, most = seconds_range(legs)
    waiting = Waiting(
        talk.name,
        talk.tokens,
        seconds_of(legs[:2]),
        seconds_of(turn_legs(loaded, talk.usual_depth, talk.prompt, talk.reply)),
        seconds_of(turn_legs(loaded, 0, talk.tokens - talk.reply, talk.reply)),
        seconds_of(legs),
        least,
        most,
    )
    return _shared(waiting, loaded, talk) if loaded.job.workload.users else waiting


def sharing_of(loaded: Loaded) -> SharedWaiting | None:
    """Give the figures of the job's users, if it has any."""
    workload = loaded.job.workload
    if not workload.users or not workload.conversation:
        return None
    return cast(SharedWaiting, waiting_for(loaded, workload.conversation))


def _shared(waiting: Waiting, loaded: Loaded, talk: Conversation) -> SharedWaiting:
    queue, written = _queue_of(loaded, talk), talk.turns * talk.reply
    waits = first_token_waits(queue)
    typical, bad = np.quantile(waits, [0.5, 0.9], method="higher").tolist()
    user_tok_s = written / writing_seconds(queue)
    return SharedWaiting(
        **vars(waiting),
        users=queue.users,
        slots=queue.slots,
        user_tok_s=user_tok_s,
        user_low=user_tok_s * waiting.total_s / waiting.total_high_s,
        user_high=user_tok_s * waiting.total_s / waiting.total_low_s,
        throughput_tok_s=queue.users * written / waiting.total_s,
        wait_s=typical,
        wait_p90_s=bad,
        wait_longest_s=float(waits.max()),
        evicted_turns=talk.turns - 1 - cached_turns(loaded, talk),
    )


def _queue_of(loaded: Loaded, talk: Conversation) -> Queue:
    """Time the ends of each stretch of turns, and draw a line between them."""
    workload = loaded.job.workload
    users, slots = workload.users or 1, workload.parallel
    steps = talk.reply / tokens_per_step(workload.acceptance, loaded.schedule.draft_tokens)
    figures = {}
    for turns, is_cached in _stretches(loaded, talk):
        for turn in {turns[0], turns[-1]}:
            reading, writing = _legs_at(loaded, talk, turn, is_cached)
            batches = math.ceil(reading.tokens / users / loaded.settings.batch)
            figures[turn] = (reading.seconds / users, batches, float(writing.step.total))
    timed = sorted(figures)
    columns = np.array([figures[turn] for turn in timed]).T
    prompt_s, n_batches, step_s = (np.interp(range(talk.turns), timed, own) for own in columns)
    return Queue(users, slots, prompt_s, n_batches, step_s, steps)
