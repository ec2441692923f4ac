"""What mlx_lm.generate and mlx_lm.benchmark print. Neither names its model or its machine."""

import re
from collections.abc import Iterator
from typing import Any

from simulator.readers.runs.formats.log_timings import (
    NUMBER,
    Timing,
    matches_by_line,
    number,
    request_timing,
    with_timing,
)
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found

_SPEED = rf"(\d{{1,9}}) tokens, ({NUMBER}) tokens-per-sec"
_REPLY = re.compile(
    rf"(\[batch_generate\] )?(?:Prompt: {_SPEED}\W+(?:\w+\] )?)?Generation: {_SPEED}"
)
_SIZES = re.compile(
    r"Timing with prompt_tokens=(\d{1,9})(?:,| and) generation_tokens=(\d{1,9})"
    r"(?:, batch_size=(\d{1,4}))?"
)
_TRIAL = re.compile(rf"(Trial \d+|Averages): +prompt_tps=({NUMBER}), generation_tps=({NUMBER})")
_SHORTEST_PROMPT = 128  # The time of a shorter one is mostly that of loading the weights.


def from_text(output: Output) -> list[Found]:
    found = []
    for line, timing in (*_replies(output), *_benchmarks(output)):
        setup = output.setup._replace(where=output.where(line + 1), line=line + 1)
        found.append(with_timing(setup, {"engine": {"name": "mlx"}} | timing))
    return found


def _replies(output: Output) -> Iterator[Timing]:
    for line, match in matches_by_line(_REPLY, output.text):
        prompt, pp, tokens, tg = (number(text or "0") for text in match.groups()[1:])
        if match[1]:
            output.leave_out(line + 1, "no batch size")
        elif tokens > 1 and tg:
            yield line, {"tool": "cli"} | _timing(int(prompt), pp, int(tokens), tg)
        else:
            output.leave_out(line + 1, "no speed")


def _benchmarks(output: Output) -> Iterator[Timing]:
    """Each test has its sizes, its trials and their average. The speeds of a batch are totals."""
    tests: list[tuple[re.Match[str], int, list[re.Match[str]]]] = []
    for line, text in enumerate(output.lines if "_tps=" in output.text else ()):
        if sizes := _SIZES.search(text):
            tests.append((sizes, line, []))
        elif trial := _TRIAL.search(text):
            if tests and not any(one[1] == "Averages" for one in tests[-1][2][-1:]):
                tests[-1][2].append(trial)
            elif trial[1] == "Averages":
                output.leave_out(line + 1, "no sizes")
    for sizes, line, trials in tests:
        counted = [trial for trial in trials if trial[1] == "Averages"] or trials
        if not counted:
            output.leave_out(line + 1, "no speed")
            continue
        pp, tg = (sum(number(trial[n]) for trial in counted) / len(counted) for n in (2, 3))
        prompt, tokens, batch = (int(text) for text in sizes.groups("1"))
        yield line, {"tool": "bench", "parallel": batch} | _timing(prompt, pp, tokens, tg)


def _timing(prompt: int, pp: float, tokens: int, tg: float) -> dict[str, Any]:
    timing = request_timing(tg or None, prompt, tokens)
    if pp and prompt >= _SHORTEST_PROMPT:
        timing |= {"pp": pp, "prompt_tokens": prompt}
    return timing
