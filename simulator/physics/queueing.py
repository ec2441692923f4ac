"""Users who share a server. Each sends a request as soon as the reply to the last one ends.

A request takes a slot, and the server reads prompts one after another. Meanwhile the replies in
the other slots get one token for each batch, so they almost stand still.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from simulator.units import Floats

_REPLY_VARIANCE = 1 / 12  # Replies are taken to run evenly from 0.5 to 1.5 times their length.
_MOST_TAKEN = 0.9
_LEAST_CASES = 100


class Queue(NamedTuple):
    """The arrays have a value for each of one user's turns."""

    users: int
    slots: int  # in use, so no more than the users
    prompt_s: Floats
    batches: Floats  # of the prompt
    step_s: Floats  # of one decode step, with every slot in use
    steps: float  # in a reply


def writing_seconds(queue: Queue) -> float:
    """Sum the seconds from first token to last over one user's replies.

    During each, every other slot takes one new prompt. Only the first wave of openings does less
    harm, since a user is then stalled by those behind it alone.
    """
    stalls = (queue.slots - 1) * queue.prompt_s
    spared = stalls[0] * queue.slots / queue.users / 2
    return float((queue.steps * queue.step_s + stalls).sum() - spared)


def first_token_waits(queue: Queue) -> Floats:
    """Give the seconds to the first token of each turn (rows) in equally likely cases (columns).

    All open at once, so the kth user waits for k openings, and beyond the slots for replies too.
    """
    cases = queue.users * math.ceil(_LEAST_CASES / queue.users)
    share = (np.arange(cases) + 0.5) / cases
    waits = _in_a_slot(queue, share) + _for_a_slot(queue, share)
    place, reply_s = np.ceil(share * queue.users), queue.steps * queue.step_s[0]
    waits[0] = place * queue.prompt_s[0] + (place - queue.slots).clip(0) * reply_s / queue.slots
    return waits


def _in_a_slot(queue: Queue, share: Floats) -> Floats:
    """A request comes at the end of a step, and few steps hold a batch of another prompt.

    If a share u of them does, u / (2 - 2u) prompts are ahead of it on average, as in an M/D/1
    queue. Their number is taken to be geometric.
    """
    if queue.slots == 1:
        return np.outer(queue.prompt_s, np.ones_like(share))
    taken = (queue.slots - 1) * queue.batches / (queue.steps + queue.batches)
    taken = taken.clip(max=_MOST_TAKEN)
    ahead = np.floor(np.log(1 - share) / np.log(taken / (2 - taken))[:, None])
    reading = queue.prompt_s + queue.batches * queue.step_s
    return np.asarray(reading[:, None] * (1 + ahead))


def _for_a_slot(queue: Queue, share: Floats) -> Floats:
    """Wait for users - slots replies to end. One ends every prompt + reply / slots seconds."""
    queued = queue.users - queue.slots
    writing = (queue.steps * queue.step_s / queue.slots)[:, None]
    gap = queue.prompt_s[:, None] + writing
    level = np.floor(share * queue.users).clip(max=queued)  # The others ahead are a turn behind.
    mean = level * gap + (queued - level) * np.vstack([gap[:1], gap[:-1]])
    # Slots that run side by side end at scattered times, which adds 1/6 of a reply for each.
    variance = queued * _REPLY_VARIANCE + min(queued, (queue.slots - 1) / 6)
    chance = np.array([NormalDist().inv_cdf(one) for one in share.tolist()])
    return np.asarray((mean + writing * variance**0.5 * chance).clip(0))
