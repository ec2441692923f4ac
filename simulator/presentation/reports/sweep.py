"""Report a sweep."""

from collections.abc import Iterator

import numpy as np

from simulator.presentation.blocks import (
    BRACKETS,
    Block,
    Line,
    Table,
    bracketed,
    figure,
    percent,
    span,
    whole,
)
from simulator.presentation.reports.assumed import assumed
from simulator.studies.sweeping.sweep import Sweep, fastest_row, loadable_speeds, ranked_by

_MOST_ROWS, _BEST_ROWS = 130, 10
_COLUMNS = ("Outcome", "Decode", "80% range", "Prefill", "VRAM MiB", "RAM MiB", "Bottleneck")
_USERS_COLUMNS = (
    "Outcome",
    "Slots",
    "Each tok/s",
    "80% range",
    "All tok/s",
    "Wait s",
    "Bad wait s",
)


def sweep_report(result: Sweep) -> Iterator[Block]:
    yield Line(f"{result.model} on {result.machine}", strong=True)
    speeds, has_users = loadable_speeds(result, ranked_by(result)), "slots" in result.columns
    title, shown = "", np.arange(len(result))
    if len(result) > _MOST_ROWS:
        title = (
            f"The fastest {_BEST_ROWS} of {len(result):,} points; --csv and --json give them all"
        )
        shown = np.argsort(-speeds, kind="stable")[:_BEST_ROWS]
    rows = [_row(result, row) for row in shown.tolist()]
    names = _USERS_COLUMNS if has_users else _COLUMNS
    headings, hit_rates = [*result.axes, *names], result["expert_cache_hit_rate"][shown]
    if not np.isnan(hit_rates).all():
        headings.append("Hit rate")
        rows = [[*row, percent(rate)] for row, rate in zip(rows, hit_rates, strict=True)]
    yield Table(title, headings, rows, is_listing=True)
    if (best := fastest_row(result)) is not None:
        where = ", ".join(f"{name}={_value(result[name][best])}" for name in result.axes)
        unit = "tok/s in all" if has_users else "tok/s"
        runs = "may run" if result["tight"][best] else "is sure to run"
        runs = "fits, as a what-if," if result["what_if"][best] else runs
        yield Line(f"The fastest that {runs} is {where}: {figure(speeds[best])} {unit}.")
    if not speeds[shown].all():
        yield BRACKETS
    yield assumed(result._assumptions)


def _value(cell: str | float) -> str:
    return cell if isinstance(cell, str) else f"{cell:.10g}"


def _row(result: Sweep, row: int) -> list[str]:
    point = {name: column[row] for name, column in result.columns.items()}
    outcome = point["outcome"]
    if not point["holds_context"]:
        outcome += ", short -c"
    elif point["tight"]:
        outcome += ", tight"
    if point["what_if"]:
        outcome += ", what-if"
    start = [*(_value(point[name]) for name in result.axes), outcome]
    if "slots" in point:
        each, *others = (
            bracketed(figure(point[name]), point["outcome"])
            for name in ("user_tok_s", "throughput_tok_s", "wait_s", "wait_p90_s")
        )
        return [
            *start,
            whole(point["slots"]),
            each,
            span(point["user_low"], point["user_high"]),
            *others,
        ]
    return [
        *start,
        bracketed(figure(point["decode_tok_s"]), point["outcome"]),
        span(point["decode_low"], point["decode_high"]),
        bracketed(figure(point["prefill_tok_s"]), point["outcome"]),
        whole(point["vram_mib"]),
        whole(point["ram_mib"]),
        point["decode_bottleneck"],
    ]
