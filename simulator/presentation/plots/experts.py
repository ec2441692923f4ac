"""Draw the pictures of `experts`."""

from collections.abc import Iterator

import plotly.graph_objects as go

from simulator.presentation.blocks import figure as three_digits
from simulator.presentation.plots.style import BLUE, GREY, ORANGE, styled
from simulator.presentation.reports.experts import name_of
from simulator.studies.experts.study import Contender, ExpertChoice

_COLOURS = {"whole tensors": BLUE, "single experts": ORANGE, "what-if": GREY}


def _group_of(contender: Contender) -> str:
    if contender.what_if:
        return "what-if"
    return "single experts" if contender.policy else "whole tensors"


def experts_figures(result: ExpertChoice) -> Iterator[go.Figure]:
    figure = go.Figure()
    for group, colour in _COLOURS.items():
        own = [one for one in result.contenders if _group_of(one) == group]
        figure.add_bar(
            x=[one.decode_tok_s for one in own],
            y=[name_of(one) for one in own],
            text=[three_digits(one.decode_tok_s) for one in own],
            orientation="h",
            name=group,
            marker_color=colour,
        )
    figure.update_layout(barmode="overlay").update_xaxes(title="decode, tok/s")
    figure.update_yaxes(autorange="reversed")
    yield styled(figure, f"{result.model}: the same VRAM, spent in different ways")

    figure, blocks = go.Figure(), [one.block for one in result.blocks]
    whole = [one.whole_share for one in result.blocks]
    figure.add_bar(x=blocks, y=whole, name="whole blocks", marker_color=BLUE)
    hot = [one.hot_share for one in result.blocks]
    figure.add_scatter(x=blocks, y=hot, name="static set", mode="lines+markers", line_color=ORANGE)
    figure.update_xaxes(title="block").update_yaxes(title="experts in VRAM", tickformat=".0%")
    yield styled(figure, f"{result.model}: where the VRAM goes")
