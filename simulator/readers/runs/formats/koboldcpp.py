"""KoboldCpp's line after each request, and the results of its --benchmark, printed or saved.

The meaning of its figures is from gpttype_adapter.cpp and koboldcpp.py.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from simulator.readers.machine.completion import Seen
from simulator.readers.model.labels import label_in
from simulator.readers.model.named import Named
from simulator.readers.runs.formats.log_timings import (
    NUMBER,
    Timing,
    matches_by_line,
    number,
    request_timing,
    with_timing,
)
from simulator.readers.runs.formats.named_hardware import backend_named
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found
from simulator.readers.tables import Row, Table

_ENGINE = {"engine": {"name": "koboldcpp"}}
_PHASE = rf": ?(?:[\d/]+ in )?({NUMBER})s\s\((?:[\d.,]+ms/T = )?({NUMBER}|inf) ?T/s\)"
_REQUEST = re.compile(
    rf"CtxLimit: ?(\d{{1,9}})/(\d{{1,9}}),(?: Amt: ?(\d{{1,9}}))?[^P]{{0,60}}"
    rf"Process(?:ed)?{_PHASE},\s+Generated?{_PHASE}"
)
_OF_A_BENCHMARK = {"layers", "model", "maxctx", "genamount", "processingspeed", "generationspeed"}
_PRINTED = re.compile(rf"^({'|'.join(_OF_A_BENCHMARK)}|flags|backend): (.*)", re.I | re.MULTILINE)
_LIST = re.compile(r"=\[[^\[\]\n]*\]")  # whose commas its CSV does not quote
_FLAGS = {
    "--threads": r"\bThreads=(\d+)",
    "--blasbatchsize": r"BatchSize=(\d+)",
    "--quantkv": r"KvCache=(\w+)",
}


def timings(log: str) -> Iterator[Timing]:
    """`CtxLimit` starts with the tokens held at the end. Only those not cached are processed."""
    for line, match in matches_by_line(_REQUEST, log):
        held, limit, amount, prompt_s, pp, reply_s, tg = map(number, match.groups("0"))
        tokens = amount or round(min(reply_s * tg, held))
        before = max(held - tokens, 0)
        timing = _ENGINE | request_timing(tg if tokens > 1 and reply_s else None, before, tokens)
        processed = round(min(prompt_s * pp, before)) if prompt_s else 0
        if processed > 1:
            timing |= {"pp": pp, "prompt_tokens": processed, "cached_tokens": before - processed}
        # The limit is that of the request, which may ask for less than the server has.
        yield line, timing | {"guessed": f"--contextsize {limit:.0f}"}


def cut_off_lines(log: str) -> list[int]:
    starts = matches_by_line(re.compile("CtxLimit:"), log)
    return [line + 1 for line, start in starts if not _REQUEST.match(log, start.start())]


def from_benchmarks(output: Output) -> list[Found]:
    """The console has a request's line for each benchmark too, which is then read instead."""
    if "genamount" not in output.text.lower() or "CtxLimit:" in output.text:
        return []
    saved = replace(output, text=_LIST.sub("=", output.text))
    found = []
    for table in saved.printed_tables(_OF_A_BENCHMARK.issubset) or [_printed(output)]:
        for row in table.rows:
            pp, tg = (output.speed(table, row, f"{n}speed") for n in ("processing", "generation"))
            if tg and row.cells.keys() >= {"model", "layers", "maxctx", "genamount"}:
                found.append(_benchmark(table, row, pp, tg, output))
            else:
                output.leave_out(row.line, "no speed")
    return found


def _printed(output: Output) -> Table:
    """Each benchmark is a list of names and values, which ends with its speed of generation."""
    rows, cells = [], {}
    for lines_before, match in matches_by_line(_PRINTED, output.text):
        cells[match[1].lower()] = match[2].strip()
        if "generationspeed" in cells:
            rows.append(Row(lines_before + 1, cells))
            cells = {}
    return Table(output.origin, [], rows, ",", 0)


def _benchmark(table: Table, row: Row, pp: float | None, tg: float, output: Output) -> Found:
    """Its prompt fills the context, but for the reply."""
    layers, ctx, tokens = (round(table.number(row, n)) for n in ("layers", "maxctx", "genamount"))
    prompt, name, shown = max(ctx - tokens, 0), row.cells["model"], row.cells.get("flags", "")
    flags = [f"--contextsize {ctx}"]
    if layers >= 0:
        flags.append(f"--gpulayers {layers}")
    for flag, pattern in _FLAGS.items():
        if value := re.search(pattern, shown):
            flags.append(f"{flag} {value[1]}")
    if "FlashAttention=True" in shown:
        flags.append("--flashattention")
    setup = Found(
        output.where(row.line),
        {"flags": " ".join(flags)},
        Named(name=name, quant=label_in(name) or ""),
        Seen(backend=backend_named(row.cells.get("backend", ""))),
        "server",
        row.line,
        hides_placement=True,
        may_hide_n=True,
    )
    timing = _ENGINE | request_timing(tg, prompt, tokens)
    return with_timing(setup, timing | {"pp": pp, "prompt_tokens": prompt})
