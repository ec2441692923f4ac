"""Draw price against time for the best purchase of each family."""

import math
from collections.abc import Sequence

import plotly.graph_objects as go

from simulator.presentation.plots import style
from simulator.presentation.plots.style import BLACK, GREY, styled, text
from simulator.presentation.reports.contest import FAMILIES
from simulator.presentation.wording.buying import money
from simulator.studies.buying.contest import Contender
from simulator.studies.buying.upgrades import Upgrades

_COLOURS = (
    GREY, style.BROWN, style.BLUE, style.SKY, style.OLIVE, style.PURPLE, style.RED, style.GREEN,
    style.VIOLET, style.ORANGE,
)  # fmt: skip
_TICKS = [step * 10**power for power in range(-2, 7) for step in (1, 2, 3, 5)]
_NEAR_ACROSS, _NEAR_UP = 0.18, 0.05  # of an axis: about a label


def drawable(result: Upgrades) -> list[Contender]:
    return [one for one in result.contenders if one.fits and not one.unpriced_parts]


def contest_figure(result: Upgrades) -> go.Figure:
    shown, is_timed = drawable(result), result.objective in ("workload", "request")
    is_owning = any(one.owning_cost is not None for one in shown)
    costs = [(one.owning_cost if is_owning else one.price) or 0 for one in shown]
    spans = [[one._speed, *one._speed_range] for one in shown]
    if is_timed:
        spans = [[1 / speed for speed in own] for own in spans]
    sides = _sides(costs, [math.log(own[0]) for own in spans], spans)
    colours = dict(zip(FAMILIES, _COLOURS, strict=True))
    figure = go.Figure()
    for one, cost, (middle, *ends), side in zip(shown, costs, spans, sides, strict=True):
        family, is_winner = FAMILIES[one.kind], one.why_not is None
        whiskers = {"array": [max(ends) - middle], "arrayminus": [middle - min(ends)]}
        figure.add_scatter(
            x=[cost],
            y=[middle],
            error_y={**whiskers, "thickness": 1.2, "width": 3},
            name=text(f"{family}: {one.why_not or 'the pick'}"),
            text=[f"<b>{family}</b>" if is_winner else family],
            textposition=side,
            textfont_color=colours[one.kind],
            mode="markers+text",
            marker={"color": colours[one.kind], "size": 17 if is_winner else 10},
            marker_symbol="star" if is_winner else "circle",
            cliponaxis=False,
            hovertext=[f"{text(one.name)}<br>{money(cost, result.currency)}: {middle:,.1f}"],
            hoverinfo="text",
        )
    budget = None if is_owning else result._verdict.budget
    if budget:
        line = {"color": BLACK, "dash": "dot", "width": 1}
        figure.add_vline(budget, line=line, annotation_text="budget")
    cost_name = "cost of owning" if is_owning else "price"
    most = max(*costs, budget or 0, 1)
    reach = [min(0, *costs) - 0.04 * most, 1.2 * most]
    figure.update_xaxes(title=f"{cost_name} in {result.currency}", range=reach, tickformat=",")
    unit = f"seconds for the {result.objective}" if is_timed else f"{result.objective} tok/s"
    figure.update_yaxes(title=f"{unit}, with 80% range", type="log", tickvals=_TICKS)
    title = f"{'Time' if is_timed else 'Speed'} against {cost_name}"
    legend = {"x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
    return styled(figure, title, 440 + 20 * len(shown)).update_layout(legend=legend)


def _sides(x: Sequence[float], y: Sequence[float], spans: Sequence[Sequence[float]]) -> list[str]:
    """A label goes to the right, unless another marker is there."""
    across = _NEAR_ACROSS * max(*x, 1)
    up = _NEAR_UP * math.log(max(map(max, spans)) / min(map(min, spans)))
    points = list(zip(x, y, strict=True))

    def near(own: tuple[float, float]) -> list[tuple[float, float]]:
        return [p for p in points if abs(p[0] - own[0]) < across and abs(p[1] - own[1]) < up]

    on_the_left = [own for own in points if max(near(own)) > own]
    sides = []
    for own in points:
        heights = [p[1] for p in near(own) if p in on_the_left]
        if own not in on_the_left:
            sides.append("middle right")
        elif len(heights) == 1:
            sides.append("middle left")
        else:
            sides.append("top left" if own[1] == max(heights) else "bottom left")
    return sides
