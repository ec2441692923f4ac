"""Draw the pictures of `sensitivity` and `solve`."""

from collections.abc import Iterator

import plotly.graph_objects as go

from simulator.presentation.plots.chosen import chosen_figure
from simulator.presentation.plots.style import BLACK, BLUE, ORANGE, styled
from simulator.studies.sweeping.axes import axis_of
from simulator.studies.what_ifs.sensitivity import Sensitivity
from simulator.studies.what_ifs.solve import Solution


def sensitivity_figures(result: Sensitivity) -> Iterator[go.Figure]:
    figure, names = go.Figure(), [one.name for one in result.figures]
    for phase, colour in (("decode", BLUE), ("prefill", ORANGE)):
        gains = [getattr(one, f"{phase}_gain") for one in result.figures]
        figure.add_bar(x=gains, y=names, orientation="h", name=phase, marker_color=colour)
    figure.update_xaxes(title="gain", tickformat="+.0%").update_yaxes(autorange="reversed")
    yield styled(figure, f"{result.model}, with {result.improvement:.0%} more of each figure")


def solution_figures(result: Solution) -> Iterator[go.Figure]:
    figure = chosen_figure(result._curve)
    line = {"color": BLACK, "dash": "dash"}
    figure.add_hline(result.target_tok_s, line=line, annotation_text="target")
    if result.value is not None:
        marker = {"color": ORANGE, "size": 12}
        name = "most" if result.axis == "users" else "least"
        figure.add_scatter(x=[result.value], y=[result.decode_tok_s], marker=marker, name=name)
    is_linear = axis_of(result.axis).from_zero or axis_of(result.axis).takes is int
    yield figure.update_xaxes(type="linear" if is_linear else "log")
