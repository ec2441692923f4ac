"""The requests of a server's log as runs. Those that overlap are one run of several sequences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeAlias

from simulator.readers.model.labels import label_in
from simulator.readers.model.named import Named
from simulator.readers.runs.found import Found

Timing: TypeAlias = tuple[int, dict[str, Any]]  # the lines before it, and its part of a record

NUMBER = r"\d{1,12}(?:[.,]\d+)?"
_TIMING = re.compile(rf"(prompt )?eval time *= *({NUMBER}) ms */ *(\d{{1,9}}) (?:tokens|runs)")
_DRAFTED = re.compile(r"\( *(\d{1,9}) accepted / *(\d{1,9}) generated")
_HELD = re.compile(r"stop processing: n_(?:tokens|past) = (\d{1,9})")
_SLOT = re.compile(r"\bid +(\d+) \| task")
_CLOCK = re.compile(r"(\d{1,9})\.(\d\d)\.(\d{3})\.\d{3} [A-Z] ")  # minutes since the start
_TELLING = re.compile(r"eval time|\| task|accepted /|stop processing")


def number(text: str) -> float:
    """A program prints its figures with the decimal mark of its user's language."""
    return float(text.replace(",", "."))


def matches_by_line(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield each match with the number of lines before it."""
    lines = position = 0
    for match in pattern.finditer(text):
        lines += text.count("\n", position, match.start())
        position = match.start()
        yield lines, match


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

    def read(self, line: str, position: int) -> None:
        if timing := _TIMING.search(line):
            seconds, tokens = number(timing[2]) / 1000, int(timing[3])
            self.last_line = position
            if timing[1]:
                self.prompt_s, self.prompt_tokens = seconds, tokens
            elif seconds:
                self.decode_s, self.tokens = seconds, tokens
                if clock := _CLOCK.search(line):
                    self.end_s = int(clock[1]) * 60 + float(f"{clock[2]}.{clock[3]}")
        elif drafted := _DRAFTED.search(line):
            self.accepted, self.drafted = int(drafted[1]), int(drafted[2])
        elif held := _HELD.search(line):
            self.held = int(held[1])

    @property
    def depth(self) -> int:
        """Its speed is that of the middle of its reply."""
        return max((self.held or self.prompt_tokens + self.tokens) - self.tokens // 2, 0)


def timed_runs(log: str) -> Iterator[Timing]:
    for group in _overlapping(_requests(log)):
        sequences, seconds = _concurrency(group)
        if sequences > 1:  # their prompts' times include waiting for each other
            yield group[0].last_line, _decoding(group, seconds) | {"parallel": sequences}
            continue
        for request in group:
            record = _decoding([request], request.decode_s) if request.tokens > 1 else {}
            if request.prompt_tokens > 1 and request.prompt_s:
                cached = request.held - request.tokens - request.prompt_tokens
                record |= {"pp": request.prompt_tokens / request.prompt_s}
                record |= {"prompt_tokens": request.prompt_tokens, "cached_tokens": max(cached, 0)}
            if record:
                yield request.last_line, record


def _requests(log: str) -> list[_Request]:
    found: list[_Request] = []
    by_slot: dict[str, _Request] = {}
    slot = ""  # older builds name it on the line before the timings
    for position, line in enumerate(log.split("\n")):
        if not _TELLING.search(line):
            continue
        if named := _SLOT.search(line):
            slot = named[1]
        request, starts = by_slot.get(slot), "processing task" in line
        if timing := _TIMING.search(line):  # A timing that it already has is the next request's.
            starts |= not request or bool(request.tokens or (timing[1] and request.prompt_tokens))
        else:
            request = request or by_slot.get("")  # Its timings may have named no slot.
        if starts:
            request = by_slot[slot] = _Request(position, position)
            found.append(request)
        if request:
            request.read(line, position)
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
    """Give the mean number of sequences that were decoding, and the seconds of each."""
    total = sum(request.decode_s for request in group)
    spans = sorted((r.end_s - r.decode_s, r.end_s) for r in group if r.end_s is not None)
    if len(spans) == len(group):
        busy, reached = 0.0, spans[0][0]
        for start, end in spans:
            busy += max(end - max(start, reached), 0)
            reached = max(reached, end)
    else:  # without a clock, those that were in progress together are taken to decode together
        changes = [(r.first_line, 1) for r in group] + [(r.last_line + 0.5, -1) for r in group]
        most = max(accumulate(change for _, change in sorted(changes)))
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


def ollama_timing(tg: float, pp: float | None, prompt_tokens: int) -> dict[str, Any]:
    sizes = {"prompt_tokens": prompt_tokens, "depth": prompt_tokens}
    return {"engine": {"name": "ollama"}, "tg": tg, "pp": pp, **sizes}


def with_timing(setup: Found, timing: dict[str, Any]) -> Found:
    record = setup.record | timing
    record["flags"] = f"{setup.record['flags']} {timing.get('flags', '')}".strip()
    guessed = record.pop("guessed", "")
    if length := record.pop("drafted_tokens", None):
        record["flags"] = f"{record['flags']} --spec-draft-n-max {length}".strip()
        # The log may not say what drafts. The model's own head is the cheapest that it can be.
        guessed += " --spec-type draft-mtp"
    return setup._replace(record=record, guessed=guessed.strip())


def request_timing(tg: float | None, prompt_tokens: float, tokens: float) -> dict[str, Any]:
    """A reply's speed is that of its middle."""
    return {"tg": tg, "depth": round(prompt_tokens + tokens // 2)}


def asked_for(setup: Found, name: Any) -> Found:
    """Add the model that a client asked for, unless the server's own log names one."""
    if not isinstance(name, str) or (setup.model and setup.model.title):
        return setup
    return setup._replace(model=Named(name=name, quant=label_in(name) or ""), is_model_hinted=True)
