"""Ranked speeds, and speed against price."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import plotly.graph_objects as go

from simulator.presentation.plots.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    styled,
    text,
)
from simulator.presentation.reports.buying import differing, leading
from simulator.studies.compare import Comparison

if TYPE_CHECKING:
    from simulator.studies.buying.upgrades import Option, Upgrades

_KIND_COLOURS = {
    "gpu": BLUE,
    "second gpu": SKY,
    "more ram": GREEN,
    "faster ram": ORANGE,
    "more channels": RED,
    "build": PURPLE,
}
_MOST_LABELS = 20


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
    names = [", ".join(parts) for parts in zip(*differing(result).values(), strict=True)]
    names = [
        name + f" ({e.prediction.outcome})" * (e.prediction.outcome != "ok")
        for name, e in zip(names, result.entries, strict=True)
    ]
    speeds = [
        (e.prediction.decode.tok_s, e.prediction.decode.low, e.prediction.decode.high)
        for e in result.entries
    ]
    yield _bars(
        names,
        speeds,
        [BLUE if entry.fits else GREY for entry in result.entries],
        "Each at its best placement",
    )


def upgrades_figures(result: "Upgrades") -> Iterator[go.Figure]:
    priced = [option for option in result.options if option.price is not None]
    shown = leading(result)
    bars = _bars(
        [o.name for o in shown],
        [(o.tok_s, o.low, o.high) for o in shown],
        [_KIND_COLOURS[o.kind] for o in shown],
        "Purchases",
    )
    if result.current:
        bars.add_vline(
            result.current.tok_s,
            line={"color": BLACK, "dash": "dash"},
            annotation_text="now",
            annotation_position="top",
        )
    if priced:
        yield _against_price(result, priced, "your price")
    yield bars
    if not priced and (launched := [option for option in result.options if option.launch_usd]):
        yield _against_price(
            result, launched, "launch price in USD, which is not what it costs today"
        )


def _against_price(result: "Upgrades", options: Sequence["Option"], label: str) -> go.Figure:
    figure = go.Figure()
    for kind, colour in _KIND_COLOURS.items():
        if own := [option for option in options if option.kind == kind]:
            figure.add_scatter(
                x=[option.launch_usd if option.price is None else option.price for option in own],
                y=[option.tok_s for option in own],
                text=[text(option.name) for option in own],
                mode="markers+text" if len(options) <= _MOST_LABELS else "markers",
                textposition="top center",
                cliponaxis=False,
                name=kind,
                marker={"color": colour, "size": 9},
            )
    if result.current:
        figure.add_hline(
            result.current.tok_s, line={"color": BLACK, "dash": "dash"}, annotation_text="now"
        )
    figure.update_xaxes(title=label, rangemode="tozero").update_yaxes(
        title="decode tok/s", rangemode="tozero"
    )
    return styled(figure, "Speed against price", 480)
