"""Ranked speeds, and speed against price."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from simulator.presentation.blocks import figure as rounded
from simulator.presentation.plots.style import (
    BLACK,
    BLUE,
    GREY,
    RED,
    styled,
    text,
)
from simulator.presentation.reports.buying import leading
from simulator.presentation.reports.comparison import best_prefill, differing, grid_of
from simulator.studies.buying.option import Option
from simulator.studies.buying.upgrades import Upgrades
from simulator.studies.compare import Comparison, Entry

_NEAR = 0.03  # of an axis: about a marker


def _bars(
    names: Sequence[str],
    speeds: Sequence[tuple[float, float, float]],
    colours: Sequence[str],
    title: str,
) -> go.Figure:
    whiskers = {
        "array": [high - mid for mid, _, high in speeds],
        "arrayminus": [mid - low for mid, low, _ in speeds],
        "thickness": 1,
    }
    rows = list(range(len(names)))
    figure = go.Figure(
        go.Bar(
            x=[mid for mid, _, _ in speeds],
            y=rows,
            orientation="h",
            error_x=whiskers,
            marker_color=colours,
        )
    )
    figure.update_yaxes(
        autorange="reversed", tickvals=rows, ticktext=[text(name) for name in names]
    )
    return styled(
        figure.update_xaxes(title="decode tok/s, with its 80% range"), title, 140 + 24 * len(names)
    )


def comparison_figures(result: Comparison) -> Iterator[go.Figure]:
    if result.entries:
        yield _grid(result)
    names = [", ".join(parts) for parts in zip(*differing(result).values(), strict=True)]
    names = [
        name + f" ({e.prediction.outcome})" * (e.prediction.outcome != "ok")
        for name, e in zip(names, result.entries, strict=True)
    ]
    speeds = [(s.tok_s, s.low, s.high) for s in (e.prediction.decode for e in result.entries)]
    colours = [BLUE if entry.fits else GREY for entry in result.entries]
    yield _bars(names, speeds, colours, "Each at its best placement")


def _grid(result: Comparison) -> go.Figure:
    """The longer side runs down. A darker cell is faster."""
    rows, columns, cells = grid_of(result)
    if len(columns) > len(rows):
        rows, columns, cells = columns, rows, [list(row) for row in zip(*cells, strict=True)]
    measures: dict[str, Callable[[Entry], float]] = {
        "Decode tok/s": lambda entry: entry.prediction.decode.tok_s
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
            text=[[rounded(value) if value else "no fit" for value in row] for row in values],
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
    for update, names in ((figure.update_xaxes, columns), (figure.update_yaxes, rows)):
        labels = [re.sub(", |:", "<br>", text(n)) if names is columns else text(n) for n in names]
        update(tickvals=list(range(len(names))), ticktext=labels, showgrid=False, zeroline=False)
    figure.update_yaxes(autorange="reversed")
    title = f"Each planned for {result.objective}; blank cells do not fit"
    return styled(figure, title, 210 + 32 * len(rows)).update_layout(margin_t=80)


def upgrades_figures(result: Upgrades) -> Iterator[go.Figure]:
    shown = leading(result)
    yield _against_price(result, shown)
    every = [*shown, *result.unpriced]
    speeds = [(option.tok_s, option.low, option.high) for option in every]
    colours = [GREY if option.price is None else BLUE for option in every]
    bars = _bars(
        [option.name for option in every], speeds, colours, "Purchases; grey ones lack a price"
    )
    if result.current:
        bars.add_vline(
            result.current.tok_s, line={"color": BLACK, "dash": "dash"}, annotation_text="now"
        )
    yield bars


def _against_price(result: Upgrades, options: Sequence[Option]) -> go.Figure:
    """The markers are numbered and the names are in the legend, so that no labels overlap."""
    is_timed = result.objective in ("workload", "request")

    def height(option: Option) -> float:
        return 1 / option._speed if is_timed else option._speed

    steps = [option for option in (result.current, *options) if option and option.fits]
    figure = go.Figure(
        go.Scatter(
            x=[option.price or 0 for option in steps],
            y=list(map(height, steps)),
            mode="lines",
            line={"shape": "hv", "color": GREY, "width": 1},
            showlegend=False,
            hoverinfo="skip",
        )
    )
    first = int(steps[:1] != [result.current])
    labels = _labels([(option.price or 0, height(option)) for option in steps], first)
    for (number, option), label in zip(enumerate(steps, first), labels, strict=True):
        is_pick = bool(result.pick and result.pick.name == option.name)
        name = "now" if option is result.current else option.name + " (pick)" * is_pick
        figure.add_scatter(
            x=[option.price or 0],
            y=[height(option)],
            text=[label],
            name=text(f"{number}: {name}"),
            mode="markers+text",
            textfont={"color": "white", "size": 11},
            marker={
                "color": RED if is_pick else BLUE if number else GREY,
                "size": 14 + 5 * max(len(label), 1),
            },
            cliponaxis=False,
            hovertemplate="%{fullData.name}<br>%{x:,.0f}: %{y:,.1f}<extra></extra>",
        )
    unit = f"seconds for the {result.objective}" if is_timed else f"{result.objective} tok/s"
    figure.update_xaxes(title=f"price in {result.currency}", rangemode="tozero")
    figure.update_yaxes(title=unit, rangemode="tozero")
    legend = {"x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
    return styled(figure, "Speed against price", 420 + 20 * len(steps)).update_layout(legend=legend)


def _labels(points: Sequence[tuple[float, float]], first: int) -> list[str]:
    """Markers that would cover each other share one label, on the last of them."""
    width, height = (max((point[n] for point in points), default=0) or 1 for n in (0, 1))
    labels, start = [], first
    for number, (point, following) in enumerate(itertools.zip_longest(points, points[1:]), first):
        is_covered = following and abs(following[0] - point[0]) < _NEAR * width
        if is_covered and abs(following[1] - point[1]) < 2 * _NEAR * height:
            labels.append("")
        else:
            labels.append(str(number) if start == number else f"{start}-{number}")
            start = number + 1
    return labels
