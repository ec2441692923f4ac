"""Runs from a server's log, or from the timing lines of `ollama run --verbose`."""

import re
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from typing import Any

from simulator.engines.secrets import without_secrets
from simulator.readers.runs.formats.found import Found
from simulator.readers.runs.formats.log_setup import failure_in, setup_in
from simulator.readers.runs.formats.log_timings import ollama_timing, timed_runs, with_timing
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.formats.typed_commands import SERVERS, typed_commands, with_command
from simulator.readers.runs.notes import OnlyLastRequests
from simulator.readers.tables import MAX_ROWS

_OLLAMA = re.compile(r"(prompt )?eval (count|rate): *(\d{1,12}(?:[.,]\d+)?)")
_START = re.compile(
    r"load_model: loading model|msg=\"starting (?:llama server|runner)\"|\bollama run \w"
)
_MOST_STARTS = 200
_HEAD_LETTERS, _SETUP_LETTERS = 200_000, 5_000_000  # of a log, and of each start in it


def from_log(output: Output) -> list[Found]:
    """Each start of the server has its own setup. A log without timings gives its last start."""
    log = without_secrets(output.text)
    starts = [match.start() for match in islice(_START.finditer(log), _MOST_STARTS)] or [0]
    parts = [log[start:end] for start, end in pairwise([0, *starts[1:], len(log)])]
    lines_before = accumulate(log.count("\n", start, end) for start, end in pairwise([0, *starts]))
    commands = typed_commands(log, SERVERS, [count + 1 for count in lines_before], output.warnings)
    found: list[Found] = []
    for part, command in zip(parts, commands, strict=True):
        timings = list(timed_runs(part)) or list(_ollama_timings(part))
        if timings or (part is parts[-1] and not found):
            setup = setup_in(part[:_SETUP_LETTERS], output.origin, log[:_HEAD_LETTERS])
            setup = with_command(setup, command)
            found += [with_timing(setup, timing) for timing in timings] or _untimed(setup, part)
    if len(found) > MAX_ROWS:
        output.warnings.append(OnlyLastRequests(MAX_ROWS))
    return found[-MAX_ROWS:]


def _untimed(setup: Found, log: str) -> list[Found]:
    if failure := failure_in(log):
        return [setup._replace(record=setup.record | failure)]
    says_anything = (setup.model and setup.model.title) or setup.record["flags"]
    return [setup] if says_anything else []


def _ollama_timings(log: str) -> Iterator[dict[str, Any]]:
    seen: dict[str, float] = {}
    for prompt, what, value in _OLLAMA.findall(log):
        seen[f"{prompt}{what}"] = float(value.replace(",", "."))
        if "rate" in seen:
            tokens = int(seen.get("prompt count", 0))
            yield ollama_timing(seen["rate"], seen.get("prompt rate") or None, tokens)
            seen = {}
