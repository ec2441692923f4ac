"""Runs from a server's log, or from the timing lines that an engine prints after a reply."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from simulator.engines.parser import parse_flags
from simulator.engines.registry import find_engine
from simulator.engines.secrets import without_secrets, words_without_secrets
from simulator.readers.runs.formats import koboldcpp, lm_studio
from simulator.readers.runs.formats.log_setup import failure_in, setup_in
from simulator.readers.runs.formats.log_timings import (
    NUMBER,
    Timing,
    matches_by_line,
    number,
    ollama_timing,
    timed_runs,
    with_timing,
)
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.formats.router_log import Child, children_in
from simulator.readers.runs.found import Found
from simulator.readers.runs.notes import OnlyFirstStarts, OnlyLastRequests, RowCutOff
from simulator.readers.runs.precedence import Command, with_command
from simulator.readers.tables import MAX_ROWS

_OLLAMA = re.compile(rf"(prompt )?eval (count|rate): *({NUMBER})")
_OF_CLI = re.compile(rf"\[ Prompt: [\d.,]+ t/s \| Generation: ({NUMBER}) t/s \]")
_START = re.compile(
    r"load_model: loading model|msg=\"starting (?:llama server|runner)\"|\bollama run \w|"
    r"Welcome to KoboldCpp"
)
_OF_BENCHMARKS = re.compile(r"llama_(?:perf_\w+|print_timings):.*")  # their own sums, at the end
_MOST_STARTS = 2000
_HEAD_LETTERS, _SETUP_LETTERS = 200_000, 5_000_000  # of a log, and of each start in it


def from_log(output: Output, is_alone: bool) -> list[Found]:
    """Each start of a server has its own setup. A log without timings gives its last start.

    `is_alone` says that the text holds no other results.
    """
    log = without_secrets(output.text if is_alone else _OF_BENCHMARKS.sub("", output.text))
    output.warnings += [RowCutOff(output.origin, line) for line in koboldcpp.cut_off_lines(log)]
    children = children_in(output.text)  # Cleaned as text, its lists of arguments would break.
    starts = children or list(_starts(log, output))
    head = setup_in(log[:_HEAD_LETTERS], output.origin) if len(starts) > 1 or children else None
    found: list[Found] = []
    for start in starts:
        part = "\n".join(start.lines)
        part = without_secrets(part) if children else part
        timings = _timings(part)
        if not timings and not (start is starts[-1] and is_alone and not found):
            continue
        setup = setup_in(part[:_SETUP_LETTERS], output.origin, head)
        if start.arguments:
            engine = find_engine()
            words = words_without_secrets(start.arguments[1:])
            command = Command.of(parse_flags(words, engine, {}, True), engine)
            setup = with_command(setup, command)._replace(program=None)
            output.warnings += command.warnings
        found += [with_timing(_at(setup, start, line), timing) for line, timing in timings]
        if not timings:
            found += _untimed(_at(setup, start, -1), part)
    if len(found) > MAX_ROWS:
        output.warnings.append(OnlyLastRequests(MAX_ROWS))
    return found[-MAX_ROWS:]


def _starts(log: str, output: Output) -> Iterator[Child]:
    lines = log.split("\n")
    firsts = [line for line, _ in islice(matches_by_line(_START, log), _MOST_STARTS + 1)]
    end = len(lines)
    if len(firsts) > _MOST_STARTS:
        output.warnings.append(OnlyFirstStarts(_MOST_STARTS))
        end = firsts.pop()
    for first, following in pairwise([0, *firsts[1:], end]):
        yield Child([], lines[first:following], list(range(first + 1, following + 1)))


def _at(setup: Found, start: Child, lines_before: int) -> Found:
    return setup._replace(line=start.numbers[lines_before]) if start.numbers else setup


def _timings(log: str) -> Sequence[Timing]:
    """An engine that is built on llama.cpp may print its timings too, so one kind is enough."""
    for read in (koboldcpp.timings, timed_runs, _of_ollama, lm_studio.timings, _of_cli):
        if timings := list(read(log)):
            return timings
    return []


def _untimed(setup: Found, log: str) -> list[Found]:
    if failure := failure_in(log):
        return [setup._replace(record=setup.record | failure)]
    says_anything = (setup.model and setup.model.title) or setup.record["flags"]
    return [setup] if says_anything else []


def _of_ollama(log: str) -> Iterator[Timing]:
    seen: dict[str, float] = {}
    for line, match in matches_by_line(_OLLAMA, log):
        seen[f"{match[1] or ''}{match[2]}"] = number(match[3])
        if "rate" in seen:
            tokens = int(seen.get("prompt count", 0))
            yield line, ollama_timing(seen["rate"], seen.get("prompt rate") or None, tokens)
            seen = {}


def _of_cli(log: str) -> Iterator[Timing]:
    """llama-cli does not print the prompt's length, without which its speed says nothing."""
    for line, match in matches_by_line(_OF_CLI, log):
        yield line, {"tg": number(match[1]) or None, "tool": "cli"}
