"""Draw any column against any other, with colours and panels. No axis is dropped in silence."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from simulator.domain.names import suggestion
from simulator.errors import InputError
from simulator.presentation.columns import columns_of
from simulator.presentation.plots.style import SERIES_COLOURS, styled, text
from simulator.studies.buying.upgrades import Upgrades
from simulator.studies.compare import Comparison
from simulator.studies.sweeping.axes import Column
from simulator.studies.sweeping.sweep import Sweep

_DASHES = ("solid", "dash", "dot", "dashdot")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up")
_MOST_VALUES, _MOST_LINES, _MOST_POINTS, _PANELS_ACROSS = 12, 48, 400, 3


class Data(NamedTuple):
    title: str
    columns: Mapping[str, Column]
    axes: Sequence[str]  # the columns that tell rows apart, the best for x first


def _data(result: object) -> Data:
    if isinstance(result, Sweep):
        axes = result.axes
        order = sorted(
            axes, key=lambda n: (len(axes[n]) < 2, axes[n].dtype == object, -len(axes[n]))
        )
        return Data(f"{result.model} on {result.machine}", result.columns, order)
    if isinstance(result, Comparison):
        title, names = "Each at its best placement", ["machine", "model", "quant", "engine"]
    elif isinstance(result, Upgrades):
        title, names = "Purchases", ["price"]
    else:
        raise InputError("x, y, color and facet go with a sweep, a comparison or purchases")
    if not (columns := columns_of(result)):
        raise InputError("there is nothing to draw")
    return Data(title, columns, names)


def _distinct(column: Column) -> list[Any]:
    return list(dict.fromkeys(column.tolist()))


def _label(name: str, value: Any) -> str:
    return text(value) if isinstance(value, str) else f"{name}={value:g}"


def chosen_figure(
    result: object,
    x: str | None = None,
    y: str | None = None,
    color: str | None = None,
    facet: str | None = None,
) -> go.Figure:
    title, columns, axes = _data(result)
    for name in (x, y, color, facet):
        if name and name not in columns:
            hint = suggestion(name, columns, 1) or f" They are {', '.join(columns)}"
            raise InputError(f"there is no column {name!r}.{hint}")
    free = [n for n in axes if n not in (x, y, color, facet) and len(_distinct(columns[n])) > 1]
    x = x or (free.pop(0) if free else axes[0])
    if x not in axes and free:  # a result against a result: the first axis runs along each line
        del free[0]
    free.sort(key=lambda name: -len(_distinct(columns[name])))
    if free and not color:
        color = free.pop(0)
    if free and not facet:
        facet = free.pop(0)
    kept, notes = _thinned(columns, [name for name in (color, facet, *free) if name], free)
    shown = {name: column[kept] for name, column in columns.items()}
    dashed = [name for name in free if len(_distinct(shown[name])) > 1]
    usual = "user_tok_s" if "user_tok_s" in columns else "decode_tok_s"
    figure = _panels(shown, x, y or usual, color, facet, dashed)
    rows = math.ceil(len(_distinct(shown[facet])) / _PANELS_ACROSS) if facet else 1
    return styled(figure, "; ".join([title, *notes]), 160 + 300 * rows).update_layout(margin_t=80)


def _thinned(
    columns: Mapping[str, Column], grouping: Sequence[str], extra: Sequence[str]
) -> tuple[Column, list[str]]:
    """Choose the rows to draw, and give words for whatever is left out."""
    kept, notes, lines = np.ones(len(next(iter(columns.values()))), bool), [], 1
    for name in grouping:
        values = _distinct(columns[name])
        most = min(len(_DASHES), _MOST_LINES // lines) if name in extra else _MOST_VALUES
        count = min(len(values), max(most, 1))
        picked = [values[n] for n in np.linspace(0, len(values) - 1, count).round().astype(int)]
        if count < len(values):
            kept &= np.isin(columns[name], picked)
            some = f"{count} of {len(values)} values of {name}"
            notes.append(some if count > 1 else f"{name} held at {picked[0]}")
        lines *= count
    return kept, notes


def _panels(
    columns: Mapping[str, Column],
    x: str,
    y: str,
    color: str | None,
    facet: str | None,
    rest: Sequence[str],
) -> go.Figure:
    def values(name: str | None) -> list[Any]:
        return _distinct(columns[name]) if name else [None]

    panels, across = values(facet), min(len(values(facet)), _PANELS_ACROSS)
    figure = make_subplots(
        math.ceil(len(panels) / across),
        across,
        shared_yaxes="all",
        subplot_titles=[_label(facet, value) for value in panels] if facet else None,
    )
    names = [facet, color, *rest]
    # A line's key is its panel, its colour, and then the values that set its dashes.
    groups: dict[tuple[Any, ...], list[int]] = {}
    for row in range(len(columns[x])):
        key = tuple(columns[name][row] if name else None for name in names)
        groups.setdefault(key, []).append(row)
    styles = list(dict.fromkeys(key[2:] for key in groups))
    listed = set()
    is_text = columns[x].dtype == object
    has_gaps = y.endswith("_s") and "oom" in columns.get("outcome", ())
    for key, members in groups.items():
        rows = np.array(members[:: math.ceil(len(members) / _MOST_POINTS)])
        if not is_text:
            rows = rows[np.argsort(columns[x][rows], kind="stable")]
        name = ", ".join(_label(n, v) for n, v in zip(names[1:], key[1:], strict=True) if n)
        heights, style = columns[y][rows], styles.index(key[2:]) % len(_DASHES)
        if has_gaps:
            heights = np.where(columns["outcome"][rows] == "oom", np.nan, heights)
        down, along = divmod(panels.index(key[0]), across)
        figure.add_scatter(
            x=[text(v) for v in columns[x][rows]] if is_text else columns[x][rows],
            y=[text(v) for v in heights] if heights.dtype == object else heights,
            name=name or y,
            legendgroup=name,
            showlegend=bool(name) and name not in listed,
            mode="markers" if is_text else "lines+markers",
            line={"color": SERIES_COLOURS[values(color).index(key[1])], "dash": _DASHES[style]},
            marker={"size": 10 if is_text else 5, "symbol": _SYMBOLS[style]},
            row=down + 1,
            col=along + 1,
        )
        listed.add(name)
    figure.update_xaxes(title=f"{x} (gaps do not fit)" if has_gaps else x, matches="x")
    return figure.update_yaxes(rangemode="tozero").update_yaxes(title=y, col=1)
