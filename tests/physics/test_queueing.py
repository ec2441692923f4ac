"""The waits of users who share a server, against a simulation of every step."""

import random
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest

from simulator.physics.queueing import Queue, first_token_waits, writing_seconds

BATCH = 2048


@dataclass
class Request:
    turn: int
    sent: float
    unread: int
    unwritten: int
    started: float | None = None


def simulate(prompts, reply, users, slots, prefill_s, step_s, seed):
    """Each step writes a token for every sequence, and reads one batch of the oldest prompt.

    Give every wait for a first token, the seconds that replies took, their tokens, and the end.
    """
    rng, now, waits, writing, written = random.Random(seed), 0.0, [], 0.0, 0

    def request(turn):
        return Request(turn, now, prompts[turn], round(reply * rng.uniform(0.5, 1.5)))

    queue, running = deque(request(0) for _ in range(users)), []
    while queue or running:
        while queue and len(running) < slots:
            running.append(queue.popleft())
        decoding = [one for one in running if not one.unread]
        reading = next((one for one in running if one.unread), None)
        steps = 1 if reading else min(one.unwritten for one in decoding)
        now += steps * step_s(len(decoding)) if decoding else 0
        if reading:
            read = min(reading.unread, BATCH)
            now += read * prefill_s
            reading.unread -= read
            if not reading.unread:
                reading.started = now
                waits.append(now - reading.sent)
        for one in decoding:
            one.unwritten -= steps
            written += steps
            if not one.unwritten:
                writing += now - one.started
                running.remove(one)
                if one.turn + 1 < len(prompts):
                    queue.append(request(one.turn + 1))
    return waits, writing, written, now


CHAT = ([600] + [100] * 9, 500)
AGENT = ([26_000] + [2000] * 19, 400)
DOCUMENT = ([30_100, 100, 100], 600)
EVICTED_AGENT = ([26_000 + 2400 * turn for turn in range(20)], 400)
SERVERS = [(2, 2), (8, 8), (32, 32), (2, 1), (8, 1), (8, 4), (32, 4)]
CASES = [(*use, *server) for use in (CHAT, AGENT, DOCUMENT) for server in SERVERS]
CASES += [(*EVICTED_AGENT, users, slots) for users, slots in SERVERS if slots < users]


@pytest.mark.parametrize(("prompts", "reply", "users", "slots"), CASES)
def test_waits_and_speeds_are_those_of_a_simulated_server(prompts, reply, users, slots):
    def step_s(sequences):
        return 0.02 + 0.012 * sequences

    runs = [simulate(prompts, reply, users, slots, 1 / 400, step_s, seed) for seed in range(6)]
    waits, writing, written, _ = zip(*runs, strict=True)
    sizes = np.array(prompts)
    steps = np.full(len(sizes), step_s(slots))
    queue = Queue(users, slots, sizes / 400, np.ceil(sizes / BATCH), steps, reply)

    def typical_and_bad(seconds):
        return np.quantile(seconds, [0.5, 0.9], method="higher")

    predicted = first_token_waits(queue)
    assert typical_and_bad(predicted) == pytest.approx(typical_and_bad(waits), rel=0.2)
    assert predicted.mean() == pytest.approx(np.mean(waits), rel=0.1)
    tok_s = len(prompts) * reply / writing_seconds(queue)
    assert tok_s == pytest.approx(sum(written) / sum(writing), rel=0.1)


def test_many_agents_meet_each_others_prompts_as_in_the_simulation():
    prompts, reply = [2000] * 20, 100
    waits = simulate(prompts, reply, 24, 24, 1 / 400, lambda _: 0.05, seed=0)[0][24:]
    queue = Queue(24, 24, np.full(20, 5.0), np.ones(20), np.full(20, 0.05), reply)
    assert np.quantile(waits, 0.9) > 10
    assert first_token_waits(queue)[1:].mean() == pytest.approx(np.mean(waits), rel=0.15)
