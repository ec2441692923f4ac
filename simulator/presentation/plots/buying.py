"""Draw ranked speeds, and speed against price."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from simulator.presentation.blocks import figure as rounded
from simulator.presentation.plots.contest import contest_figure, drawable
from simulator.presentation.plots.style import BLACK, BLUE, GREY, RED, styled, text
from simulator.presentation.reports.buying import leading, name_in
from simulator.presentation.reports.comparison import best_prefill, differing, grid_of
from simulator.presentation.reports.users import decode_shown
from simulator.studies.buying.option import Option
from simulator.studies.buying.upgrades import Upgrades
from simulator.studies.compare import Comparison, Entry
from simulator.studies.waiting import Pace

_NEAR = 0.03  # of an axis: about a marker


def _bars(
    names: Sequence[str], speeds: Sequence[Pace | Option], colours: Sequence[str], title: str
) -> go.Figure:
    whiskers = {
        "array": [speed.high - speed.tok_s for speed in speeds],
        "arrayminus": [speed.tok_s - speed.low for speed in speeds],
        "thickness": 1,
    }
    rows, lengths = list(range(len(names))), [speed.tok_s for speed in speeds]
    bars = go.Bar(x=lengths, y=rows, orientation="h", error_x=whiskers, marker_color=colours)
    figure = go.Figure(bars).update_xaxes(title="decode tok/s, with its 80% range")
    figure.update_yaxes(autorange="reversed", tickvals=rows, ticktext=list(map(text, names)))
    return styled(figure, title, 140 + 24 * len(names))


def comparison_figures(result: Comparison) -> Iterator[go.Figure]:
    if result.entries:
        yield _grid(result)
    names = []
    for entry, *parts in zip(result.entries, *differing(result).values(), strict=True):
        name, outcome = ", ".join(parts), entry.prediction.outcome
        names.append(name if outcome == "ok" else f"{name} ({outcome})")
    speeds = [decode_shown(entry.prediction) for entry in result.entries]
    colours = [BLUE if entry.fits else GREY for entry in result.entries]
    yield _bars(names, speeds, colours, "Each at its best placement")


def _in_a_cell(entry: Entry | None, value: float | None) -> str:
    if entry is None:
        return "not tried"
    return rounded(value) if value else "no fit"


def _grid(result: Comparison) -> go.Figure:
    """The longer side runs down. A darker cell is faster."""
    rows, columns, cells = grid_of(result, with_quant=False)
    loses_none = sum(entry is not None for row in cells for entry in row) == len(result.entries)
    if not (loses_none and "Engine" in differing(result)):  # where each has a format of its own
        rows, columns, cells = grid_of(result)
    if len(columns) > len(rows):
        rows, columns, cells = columns, rows, [list(row) for row in zip(*cells, strict=True)]
    measures: dict[str, Callable[[Entry], float]] = {
        "Decode tok/s": lambda entry: decode_shown(entry.prediction).tok_s
    }
    if result.entries[0].tuned_prefill_tok_s is None:
        measures |= {"Prefill tok/s": best_prefill, "Total seconds": lambda entry: 1 / entry._speed}
    else:
        measures["Tuned prefill tok/s"] = best_prefill
    figure = make_subplots(
        1, len(measures), shared_yaxes=True, subplot_titles=list(measures), horizontal_spacing=0.03
    )
    for number, (title, measure) in enumerate(measures.items(), 1):
        values = [
            [measure(e) if e and e.prediction.outcome != "oom" else None for e in row]
            for row in cells
        ]
        figure.add_heatmap(
            z=[[value and math.log(value) for value in row] for row in values],
            text=[list(map(_in_a_cell, *pair)) for pair in zip(cells, values, strict=True)],
            texttemplate="%{text}",
            hoverinfo="text",
            colorscale=["#DCECF7", BLUE],
            reversescale="seconds" in title,
            showscale=False,
            xgap=2,
            ygap=2,
            row=1,
            col=number,
        )
    across = [re.sub(", |:", "<br>", text(name)) for name in columns]
    down = [text(name) for name in rows]
    bare = {"showgrid": False, "zeroline": False}
    figure.update_xaxes(bare, tickvals=list(range(len(across))), ticktext=across)
    figure.update_yaxes(bare, tickvals=list(range(len(down))), ticktext=down, autorange="reversed")
    title = f"Each planned for {result.objective}; blank cells do not fit"
    return styled(figure, title, 210 + 32 * len(rows)).update_layout(margin_t=80)


def upgrades_figures(result: Upgrades) -> Iterator[go.Figure]:
    shown = leading(result)
    if drawable(result):
        yield contest_figure(result)
    yield _against_price(result, shown)
    every = [*shown, *result.unpriced]
    names = [option.name for option in every]
    colours = [GREY if option.price is None else BLUE for option in every]
    bars = _bars(names, every, colours, "Purchases; grey ones lack a price")
    if result.current:
        line = {"color": BLACK, "dash": "dash"}
        bars.add_vline(result.current.tok_s, line=line, annotation_text="now")
    yield bars


def _against_price(result: Upgrades, options: Sequence[Option]) -> go.Figure:
    """The markers are numbered and the names are in the legend, so that no labels overlap."""
    is_timed = result.objective in ("workload", "request")
    steps = [option for option in (result.current, *options) if option and option.fits]
    prices = [option.price or 0 for option in steps]
    heights = [1 / option._speed if is_timed else option._speed for option in steps]
    title = "Speed against price"
    unit = f"seconds for the {result.objective}" if is_timed else f"{result.objective} tok/s"
    if result.ranked_by == "quality":
        heights = [option.runs.quality for option in steps if option.runs]
        title, unit = "Quality against price", "points of the best model"
    line = {"shape": "hv", "color": GREY, "width": 1}
    figure = go.Figure(
        go.Scatter(x=prices, y=heights, mode="lines", line=line, showlegend=False, hoverinfo="skip")
    )
    first = 0 if result.current and result.current.fits else 1
    labels = _labels(prices, heights, first)
    for n, option in enumerate(steps):
        colour = GREY if option is result.current else BLUE
        if result.pick and result.pick.name == option.name:
            colour = RED
        figure.add_scatter(
            x=[prices[n]],
            y=[heights[n]],
            text=[labels[n]],
            name=text(f"{first + n}: {name_in(result, option)}"),
            mode="markers+text",
            textfont={"color": "white", "size": 11},
            marker={"color": colour, "size": 14 + 5 * max(len(labels[n]), 1)},
            cliponaxis=False,
            hovertemplate="%{fullData.name}<br>%{x:,.0f}: %{y:,.1f}<extra></extra>",
        )
    figure.update_xaxes(title=f"price in {result.currency}", rangemode="tozero")
    figure.update_yaxes(title=unit, rangemode="tozero")
    legend = {"x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
    return styled(figure, title, 420 + 20 * len(steps)).update_layout(legend=legend)


def _labels(x: Sequence[float], y: Sequence[float], first: int) -> list[str]:
    """Markers that would cover each other share one label, on the last of them."""

    def is_covered(n: int) -> bool:
        if n + 1 == len(x):
            return False
        is_beside = abs(x[n + 1] - x[n]) < _NEAR * (max(x) or 1)
        return is_beside and abs(y[n + 1] - y[n]) < 2 * _NEAR * max(y)

    labels, start = [], first
    for number in range(first, first + len(x)):
        if is_covered(number - first):
            labels.append("")
        else:
            labels.append(str(number) if start == number else f"{start}-{number}")
            start = number + 1
    return labels
