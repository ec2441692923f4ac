"""llama-benchy's results, which it measures through a server's API, as Markdown, CSV or JSON.

The meaning of its figures is from src/llama_benchy/results.py and runner.py, at commit ae09cab.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pydantic import ConfigDict

from simulator.domain.validation import Count, PositiveCount, Validated
from simulator.readers.runs.formats.log_timings import asked_for, request_timing, with_timing
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found

_TEST = re.compile(r"(ctx_)?(pp|tg)(\d{0,9})(?: ?@ ?d(\d{1,9}))?(?: ?\(c(\d{1,4})\))?")
_OWN_COLUMNS = ("t/s_(total)", "peak_t/s", "ttfr_(ms)", "est_ppt_(ms)", "t_s_mean")
# The time of several requests includes each other's prompts. Their best second shows how much.
_LEAST_OF_PEAK = 2 / 3


class _Test(NamedTuple):
    prompt: int  # all that the server has to read
    cached: int
    reply: int
    sequences: int


class _Figure(Validated):
    model_config = ConfigDict(extra="ignore")
    mean: float


class _Benchmark(Validated):
    model_config = ConfigDict(extra="ignore")
    concurrency: PositiveCount
    context_size: Count = 0
    prompt_size: Count
    response_size: Count
    is_context_prefill_phase: bool = False
    pp_throughput: _Figure | None = None
    tg_throughput: _Figure | None = None
    peak_throughput: _Figure | None = None


def is_header(columns: Collection[str]) -> bool:
    has_test = "test" in columns or "test_name" in columns
    return has_test and any(column in columns for column in _OWN_COLUMNS)


def from_tables(output: Output) -> list[Found]:
    found = []
    for table in output.printed_tables(is_header):
        total = next((c for c in ("t/s_(total)", "t_s_mean") if c in table.columns), "t/s")
        peak = "peak_t/s" if "peak_t/s" in table.columns else "peak_ts_mean"
        rows = output.whole_rows(table)
        names = [row.cells.get("test") or row.cells.get("test_name", "") for row in rows]
        is_caching = any(name.startswith("ctx_") for name in names)
        prompt = 0  # A reply's row does not name its prompt, which is that of the row above.
        for row, name in zip(rows, names, strict=True):
            named, tok_s = _TEST.fullmatch(name.lower()), output.speed(table, row, total)
            if not named:
                output.leave_out(row.line, "unknown test")
                continue
            size, depth, sequences = (int(number or 0) for number in named.group(3, 4, 5))
            if named[2] == "pp":
                prompt = size
            if not tok_s:
                output.leave_out(row.line, "no speed")
                continue
            test = _test(prompt, depth, size, sequences or 1, is_caching and not named[1])
            setup = asked_for(output.setup, row.cells.get("model"))._replace(line=table.line)
            best = output.speed(table, row, peak)
            found += _runs(setup, test, named[2], tok_s, best, row.line, output)
    return found


def from_json(report: Mapping[str, Any], line: int, output: Output) -> list[Found] | None:
    if "prefix_caching_enabled" not in report or not isinstance(report.get("benchmarks"), list):
        return None
    setup, found = asked_for(output.setup, report.get("model"))._replace(line=line), []
    for listed in report["benchmarks"]:
        one = _Benchmark.parse(listed, output.where(line))
        prompt = 0 if one.is_context_prefill_phase else one.prompt_size
        is_cached = bool(prompt and report.get("prefix_caching_enabled"))
        test = _test(prompt, one.context_size, one.response_size, one.concurrency, is_cached)
        best = one.peak_throughput.mean if one.peak_throughput else None
        for phase, speed in (("pp", one.pp_throughput), ("tg", one.tg_throughput)):
            if speed:
                found += _runs(setup, test, phase, speed.mean, best, line, output)
    return found


def _test(prompt: int, depth: int, reply: int, sequences: int, is_cached: bool) -> _Test:
    """Unlike llama-bench, it times the depth along with the prompt, unless it cached that first."""
    cached = depth if is_cached else 0
    return _Test(prompt + depth - cached, cached, reply, sequences)


def _runs(
    setup: Found,
    test: _Test,
    phase: str,
    tok_s: float,
    peak_tok_s: float | None,
    line: int,
    output: Output,
) -> list[Found]:
    """`tok_s` is the sum over the sequences, and leaves out a reply's first token."""
    if phase == "pp":
        timing = {"pp": tok_s, "prompt_tokens": test.prompt, "cached_tokens": test.cached}
    elif test.sequences > 1 and tok_s < _LEAST_OF_PEAK * (peak_tok_s or 0):
        output.leave_out(line, "mixed with prompts")
        return []
    else:
        timing = request_timing(tok_s, test.prompt + test.cached, test.reply)
    setup = setup._replace(where=output.where(line))
    return [with_timing(setup, timing | {"parallel": test.sequences})]
