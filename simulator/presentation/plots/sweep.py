"""Draw speed and VRAM along one axis, time by resource, and a heat map for two long axes."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from simulator.presentation.plots.chosen import chosen_figure
from simulator.presentation.plots.style import BLACK, BLUE, GREEN, RED, RESOURCE_LOOKS, styled, text
from simulator.presentation.reports.headline import OUTCOMES
from simulator.studies.sweeping.axes import Column
from simulator.studies.sweeping.sweep import Sweep

_MOST_POINTS = 200  # on each axis
_MOST_LINES = 8


def sweep_figures(result: Sweep) -> Iterator[go.Figure]:
    axes = result.axes
    drawn = [name for name in axes if len(axes[name]) > 1] or [next(iter(axes))]
    is_dense = all(len(axes[n]) > _MOST_LINES and axes[n].dtype != object for n in drawn)
    if len(drawn) > 2 or (len(drawn) == 2 and not is_dense):
        yield chosen_figure(result)
        return
    shape = [len(values) for values in axes.values()]
    cut = tuple(
        slice(None, None, math.ceil(len(values) / _MOST_POINTS)) if name in drawn else 0
        for name, values in axes.items()
    )
    columns = {name: column.reshape(shape)[cut] for name, column in result.columns.items()}
    if "slots" in columns:
        columns |= {f"decode_{end}": columns[f"user_{end}"] for end in ("tok_s", "low", "high")}
    for name in drawn:
        if columns[name].dtype == object:
            columns[name] = np.vectorize(text, otypes=[object])(columns[name])
    held = [f"{name}={values[0]}" for name, values in axes.items() if name not in drawn]
    title = ", ".join([f"{result.model} on {result.machine}", *held])
    if len(drawn) == 2:
        yield styled(_heat_map(columns, *drawn), title, 480)
        return
    if columns[drawn[0]].dtype != object:
        order = np.argsort(columns[drawn[0]])
        columns = {name: column[order] for name, column in columns.items()}
    yield styled(_curves(columns, drawn[0], result), title, 560)
    yield styled(_stacked(columns, drawn[0]), "Decode time per token, by resource", 380)


def _curves(columns: dict[str, Column], axis: str, result: Sweep) -> go.Figure:
    x, runs = columns[axis], columns["outcome"] != "oom"
    figure = make_subplots(
        rows=2, cols=1, shared_xaxes=True, row_heights=[0.62, 0.38], vertical_spacing=0.05
    )
    _add_predicted(figure, x, columns)
    if not runs.all():
        unreal = np.where(runs, np.nan, columns["decode_tok_s"])
        ring = {"color": BLUE, "symbol": "circle-open", "size": 5}
        figure.add_scatter(x=x, y=unreal, mode="markers", name="with enough memory", marker=ring)
    if result._measured:
        at, measured = zip(*result._measured, strict=True)
        diamond = {"color": BLACK, "symbol": "diamond", "size": 9}
        figure.add_scatter(x=at, y=measured, mode="markers", name="measured", marker=diamond)
    needed, capacity = columns["vram_mib"] / 1024, columns["vram_capacity_mib"] / 1024
    mode, dashed = "markers" if x.dtype == object else "lines", {"color": RED, "dash": "dash"}
    figure.add_scatter(x=x, y=needed, mode=mode, name="VRAM needed", line_color=GREEN, row=2, col=1)
    figure.add_scatter(x=x, y=capacity, mode="lines", name="capacity", line=dashed, row=2, col=1)
    _shade_overflow(figure, np.arange(len(x)) if x.dtype == object else x, columns["outcome"])
    speed = "tok/s for each user" if "slots" in columns else "decode tok/s"
    figure.update_yaxes(title=speed, rangemode="tozero", row=1, col=1)
    figure.update_yaxes(title="VRAM, GiB", rangemode="tozero", row=2, col=1)
    return figure.update_xaxes(title=axis, row=2, col=1)


def _add_predicted(figure: go.Figure, x: Column, columns: dict[str, Column]) -> None:
    runs = columns["outcome"] != "oom"
    low, high, speed = (
        np.where(runs, columns[f"decode_{name}"], np.nan) for name in ("low", "high", "tok_s")
    )
    if x.dtype == object:
        ends, name = {"array": high - speed, "arrayminus": speed - low}, "predicted, 80% range"
        figure.add_scatter(x=x, y=speed, error_y=ends, mode="markers", name=name, marker_color=BLUE)
        return
    figure.add_scatter(
        x=np.r_[x[runs], x[runs][::-1]],
        y=np.r_[high[runs], low[runs][::-1]],
        fill="toself",
        fillcolor="rgba(0,114,178,0.15)",
        mode="none",
        name="80% range",
        hoverinfo="skip",
    )
    figure.add_scatter(
        x=x, y=speed, mode="lines+markers", name="predicted", line_color=BLUE, marker_size=5
    )


def _shade_overflow(figure: go.Figure, x: Column, outcomes: Column) -> None:
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    for outcome, members in groupby(range(len(x)), key=outcomes.__getitem__):
        if outcome == "ok":
            continue
        rows = list(members)
        left, right = float(edges[rows[0]]), float(edges[rows[-1] + 1])
        figure.add_vrect(left, right, fillcolor=RED, opacity=0.1, line_width=0, row="all", col=1)
        corner = {"x": left, "y": 1, "yref": "y domain", "xanchor": "left"}
        figure.add_annotation(corner, text=OUTCOMES[outcome], showarrow=False, font_color=RED)


def _stacked(columns: dict[str, Column], axis: str) -> go.Figure:
    figure = go.Figure()
    faded = np.where(columns["outcome"] == "oom", 0.3, 1.0)
    for resource, (label, colour) in RESOURCE_LOOKS.items():
        ms, marker = columns[f"{resource}_ms"], {"color": colour, "opacity": faded}
        if ms.any():
            figure.add_bar(x=columns[axis], y=ms, name=label, marker=marker)
    title = f"{axis} (pale bars do not fit)" if "oom" in columns["outcome"] else axis
    figure.update_xaxes(title=title, type="category")
    return figure.update_layout(barmode="stack").update_yaxes(title="ms")


def _heat_map(columns: dict[str, Column], first: str, second: str) -> go.Figure:
    speeds = np.where(columns["outcome"] == "oom", np.nan, columns["decode_tok_s"])
    hover = f"{first} %{{x}}<br>{second} %{{y}}<br>%{{z:.1f}} tok/s, %{{text}}<extra></extra>"
    figure = go.Figure().add_heatmap(
        x=columns[first][:, 0],
        y=columns[second][0],
        z=speeds.T,
        text=columns["outcome"].T,
        colorscale="Viridis",
        colorbar_title="decode tok/s",
        hoverongaps=False,
        hovertemplate=hover,
    )
    title = f"{first} (blank cells do not fit)" if "oom" in columns["outcome"] else first
    figure.update_xaxes(title=title, type="category", showgrid=False)
    return figure.update_yaxes(title=second, type="category", showgrid=False)
