"""The waits of users who share a server, against a simulation of every step."""

import random
from collections import deque
from dataclasses import dataclass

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
