"""The report of a sweep."""

from collections.abc import Iterator

import numpy as np

from simulator.presentation.blocks import Block, Line, Table, figure, span, whole
from simulator.presentation.reports.assumed import assumed
from simulator.studies.sweeping.sweep import Sweep

_MOST_ROWS, _BEST_ROWS = 130, 10


def _outcome(result: Sweep, row: int) -> str:
    outcome = str(result["outcome"][row])
    if not result["holds_context"][row]:
        return f"{outcome}, short -c"
    return f"{outcome}, tight" if result["tight"][row] else outcome


def sweep_report(result: Sweep) -> Iterator[Block]:
    yield Line(f"{result.model} on {result.machine}", strong=True)
    speeds = np.where(result["outcome"] == "oom", 0, result["decode_tok_s"])
    is_long = len(result) > _MOST_ROWS
    shown = np.argsort(-speeds, kind="stable")[:_BEST_ROWS] if is_long else range(len(result))

    def value(name: str, row: int) -> str:
        cell = result[name][row]
        return cell if isinstance(cell, str) else f"{cell:.10g}"

    def cells(row: int) -> list[str]:
        mark = "({})" if result["outcome"][row] == "oom" else "{}"
        return [
            *(value(name, row) for name in result.axes),
            _outcome(result, row),
            mark.format(figure(result["decode_tok_s"][row])),
            span(result["decode_low"][row], result["decode_high"][row]),
            mark.format(figure(result["prefill_tok_s"][row])),
            whole(result["vram_mib"][row]),
            whole(result["ram_mib"][row]),
            result["decode_bottleneck"][row],
        ]

    title = (
        f"The fastest {_BEST_ROWS} of {len(result):,} points; --csv and --json give them all"
        * is_long
    )
    columns = [
        *result.axes,
        "Outcome",
        "Decode",
        "80% range",
        "Prefill",
        "VRAM MiB",
        "RAM MiB",
        "Bottleneck",
    ]
    yield Table(title, columns, [cells(row) for row in shown], is_listing=True)
    usable = np.where(result["holds_context"], speeds, 0)
    sure = np.where(result["tight"], 0, usable)
    if usable.any():
        best = int(sure.argmax() if sure.any() else usable.argmax())
        where = ", ".join(f"{name}={value(name, best)}" for name in result.axes)
        runs = "is sure to run" if sure.any() else "may run"
        yield Line(f"The fastest that {runs} is {where}: {figure(speeds[best])} tok/s.")
    if not speeds[shown].all():
        yield Line("Speeds in brackets do not fit; they are what enough memory would give.")
    yield assumed(result._assumptions)
