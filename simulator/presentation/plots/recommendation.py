"""Draw quality against speed."""

from collections.abc import Iterator

import plotly.graph_objects as go

from simulator.presentation.blocks import figure as rounded
from simulator.presentation.plots.style import BLACK, BLUE, GREY, RED, styled, text
from simulator.presentation.reports.recommendation import name_of
from simulator.presentation.wording.quality import USES
from simulator.studies.recommending.option import ModelOption
from simulator.studies.recommending.recommend import Recommendation


def recommendation_figures(result: Recommendation) -> Iterator[go.Figure]:
    """The markers are numbered and the names are in the legend, so that no labels overlap."""
    figure = go.Figure()
    for number, option in enumerate(result.options, 1):
        figure.add_trace(_marker(number, option, RED if option is result.pick else BLUE))
    line = {"color": BLACK, "dash": "dash", "width": 1}
    figure.add_vline(result.min_tok_s, line=line, annotation_text="least speed")
    figure.update_xaxes(title="decode tok/s", rangemode="tozero")
    figure.update_yaxes(title=f"quality for {USES[result.task]}, in points")
    legend = {"x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
    title, height = "Quality against speed, with 80% ranges", 420 + 20 * len(result.options)
    yield styled(figure, title, height).update_layout(legend=legend, showlegend=True)


def _marker(number: int, option: ModelOption, colour: str) -> go.Scatter:
    rating = option.quality_parts.points
    assert rating is not None
    return go.Scatter(
        x=[option.user_tok_s],
        y=[rating.value],
        error_x=_whiskers(*option.user_speeds),
        error_y=_whiskers(rating.value, rating.low, rating.high),
        text=[str(number)],
        name=text(f"{number}: {name_of(option)}, {rounded(option.download_gib)} GiB"),
        mode="markers+text",
        textfont={"color": "white", "size": 11},
        marker={"color": colour, "size": 19},
        hovertemplate="%{fullData.name}<br>%{x:,.1f} tok/s, %{y:.1f} points<extra></extra>",
    )


def _whiskers(value: float, low: float, high: float) -> dict[str, object]:
    return {"array": [high - value], "arrayminus": [value - low], "thickness": 1, "color": GREY}
