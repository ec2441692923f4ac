"""Draw the pictures of `routing`."""

from collections.abc import Iterator

import numpy as np
import plotly.graph_objects as go

from simulator.presentation.plots.style import BLUE, GREY, SERIES_COLOURS, styled
from simulator.studies.routing import RoutingReport

_CHANCE = {"name": "by chance", "mode": "lines", "line": {"color": GREY, "dash": "dot"}}


def routing_figures(result: RoutingReport) -> Iterator[go.Figure]:
    for draw in (_hit_rates, _heat_map, _hottest, _distinct):
        yield draw(result)


def _hit_rates(result: RoutingReport) -> go.Figure:
    figure = go.Figure()
    policies = dict.fromkeys(one.policy for one in result.hit_rates)
    for policy, colour in zip(policies, SERIES_COLOURS, strict=False):
        own = [one for one in result.hit_rates if one.policy == policy]
        figure.add_scatter(
            x=[one.vram_gib for one in own],
            y=[one.hit_rate for one in own],
            customdata=[one.share for one in own],
            hovertemplate="%{customdata:.0%} of the experts, %{x:.1f} GiB: %{y:.1%}",
            name=policy,
            line={"color": colour, "dash": "dash" if policy == "oracle" else "solid"},
        )
    figure.add_scatter(x=[0, result.hit_rates[-1].vram_gib], y=[0, 1], **_CHANCE)
    figure.update_xaxes(title="VRAM for experts, GiB")
    figure.update_yaxes(title="hit rate", tickformat=".0%")
    return styled(figure, f"{result.model}: hit rate against VRAM")


def _heat_map(result: RoutingReport) -> go.Figure:
    times_even = result._popularity * result.experts
    heat_map = go.Heatmap(
        z=times_even.round(3),
        zmin=0,
        zmax=max(np.nanquantile(times_even, 0.99), 2),  # or one expert would take all the colour
        colorscale="Viridis",
        colorbar={"title": "times an<br>even share"},
        hovertemplate="block %{y}, expert %{x}: %{z:.2f}<extra></extra>",
        hoverongaps=False,
    )
    across = "expert" if result._knows_experts else "experts, hottest first (from the formula)"
    figure = go.Figure(heat_map).update_xaxes(title=across, showgrid=False, zeroline=False)
    figure.update_yaxes(title="block", autorange="reversed", showgrid=False, zeroline=False)
    return styled(figure, f"{result.model}: use of each expert")


def _hottest(result: RoutingReport) -> go.Figure:
    figure = go.Figure()
    figure.add_scatter(
        x=[one.share for one in result.hottest],
        y=[one.traffic_share for one in result.hottest],
        name="this routing",
        line_color=BLUE,
    )
    figure.add_scatter(x=[0, 1], y=[0, 1], **_CHANCE)
    figure.update_xaxes(title="hottest share of each block's experts", tickformat=".0%")
    figure.update_yaxes(title="share of the traffic", tickformat=".0%")
    return styled(figure, f"{result.model}: traffic of the hottest experts")


def _distinct(result: RoutingReport) -> go.Figure:
    figure, tokens = go.Figure(), [one.tokens for one in result.distinct]
    experts = [one.experts for one in result.distinct]
    figure.add_scatter(x=tokens, y=experts, name="this routing", line_color=BLUE)
    figure.add_scatter(x=tokens, y=[one.experts_if_uniform for one in result.distinct], **_CHANCE)
    figure.update_xaxes(title="tokens in the batch", type="log", tickvals=tokens)
    figure.update_yaxes(title=f"distinct experts of a block's {result.experts}", rangemode="tozero")
    return styled(figure, f"{result.model}: experts in a batch")
