"""The requests of a server's log as runs. Those that overlap are one run of several sequences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_NUMBER = r"(\d{1,12}(?:[.,]\d+)?)"
_TIMING = re.compile(rf"(prompt )?eval time *= *{_NUMBER} ms */ *(\d{{1,9}}) (?:tokens|runs)")
_DRAFTED = re.compile(r"\( *(\d{1,9}) accepted / *(\d{1,9}) generated")
_HELD = re.compile(r"stop processing: n_(?:tokens|past) = (\d{1,9})")
_SLOT = re.compile(r"\bid +(\d+) \| task")
_CLOCK = re.compile(r"(\d{1,9})\.(\d\d)\.(\d{3})\.\d{3} [A-Z] ")  # minutes since the start
_TELLING = re.compile(r"eval time|\| task|accepted /|stop processing")


@dataclass
class _Request:
    first_line: int
    last_line: int
    prompt_tokens: int = 0
    prompt_s: float = 0
    tokens: int = 0
    decode_s: float = 0
    end_s: float | None = None
    held: int = 0  # tokens in its sequence at the end
    accepted: int = 0
    drafted: int = 0

    @property
    def depth(self) -> int:
        """Half way through its reply."""
        return max((self.held or self.prompt_tokens + self.tokens) - self.tokens // 2, 0)


def timed_runs(log: str) -> Iterator[dict[str, Any]]:
    for group in _overlapping(_requests(log)):
        sequences, seconds = _concurrency(group)
        if sequences > 1:  # their prompts' times include waiting for each other
            yield _decoding(group, seconds) | {"parallel": sequences}
            continue
        for request in group:
            record = _decoding([request], request.decode_s) if request.tokens > 1 else {}
            if request.prompt_tokens > 1 and request.prompt_s:
                cached = request.held - request.tokens - request.prompt_tokens
                record |= {"pp": request.prompt_tokens / request.prompt_s}
                record |= {"prompt_tokens": request.prompt_tokens, "cached_tokens": max(cached, 0)}
            if record:
                yield record


def _requests(log: str) -> list[_Request]:
    found: list[_Request] = []
    by_slot: dict[str, _Request] = {}
    slot = ""  # older builds name it on the line before the timings
    for number, line in enumerate(log.split("\n")):
        if not _TELLING.search(line):
            continue
        slot = named[1] if (named := _SLOT.search(line)) else slot
        timing, request = _TIMING.search(line), by_slot.get(slot)
        request = request or (None if timing else by_slot.get(""))  # timings that named no slot
        is_repeat = timing and request and (request.tokens or (timing[1] and request.prompt_tokens))
        if "processing task" in line or is_repeat or (timing and not request):
            request = by_slot[slot] = _Request(number, number)
            found.append(request)
        if request is None:
            continue
        if timing:
            seconds, tokens = float(timing[2].replace(",", ".")) / 1000, int(timing[3])
            request.last_line = number
            if timing[1]:
                request.prompt_s, request.prompt_tokens = seconds, tokens
            elif seconds:
                request.decode_s, request.tokens = seconds, tokens
                if clock := _CLOCK.search(line):
                    request.end_s = int(clock[1]) * 60 + float(f"{clock[2]}.{clock[3]}")
        elif drafted := _DRAFTED.search(line):
            request.accepted, request.drafted = int(drafted[1]), int(drafted[2])
        elif held := _HELD.search(line):
            request.held = int(held[1])
    return [request for request in found if request.tokens or request.prompt_tokens]


def _overlapping(requests: Sequence[_Request]) -> Iterator[list[_Request]]:
    group: list[_Request] = []
    end = -1
    for request in requests:
        if group and request.first_line > end:
            yield group
            group = []
        group.append(request)
        end = max(end, request.last_line)
    if group:
        yield group


def _concurrency(group: Sequence[_Request]) -> tuple[int, float]:
    """The mean number of sequences that were decoding, and the seconds in which any was."""
    total = sum(request.decode_s for request in group)
    spans = sorted((r.end_s - r.decode_s, r.end_s) for r in group if r.end_s is not None)
    if len(spans) == len(group):
        busy, reached = 0.0, spans[0][0]
        for start, end in spans:
            busy, reached = busy + max(end - max(start, reached), 0), max(reached, end)
    else:  # without a clock, those that were in progress together are taken to decode together
        edges = sorted(edge for r in group for edge in ((r.first_line, 1), (r.last_line + 0.5, -1)))
        most = now = 0
        for _, change in edges:
            now += change
            most = max(most, now)
        busy = max(total / most, *(request.decode_s for request in group))
    sequences = round(total / busy) if busy else 1
    return sequences, total / max(sequences, 1)


def _decoding(group: Sequence[_Request], seconds: float) -> dict[str, Any]:
    tokens = sum(request.tokens for request in group)
    depth = sum(request.depth * request.tokens for request in group) // tokens
    record: dict[str, Any] = {"tg": tokens / seconds, "depth": depth}
    accepted, drafted = sum(r.accepted for r in group), sum(r.drafted for r in group)
    return record | speculation(tokens, accepted, drafted)


def speculation(tokens: int, accepted: int, drafted: int) -> dict[str, Any]:
    """Each step yields one token of its own, which gives the number of steps."""
    if not drafted:
        return {}
    steps = max(tokens - accepted, 1)
    length = min(max(round(drafted / steps), 1), 256)
    return {"acceptance": min(accepted / steps / length, 1), "drafted_tokens": length}
