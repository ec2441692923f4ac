"""Draw pictures of results, with plotly."""

from collections.abc import Iterable
from functools import singledispatch

from plotly.graph_objects import Figure

from simulator.presentation.plots.buying import comparison_figures, upgrades_figures
from simulator.presentation.plots.experts import experts_figures
from simulator.presentation.plots.measured import (
    calibrated_figures,
    diagnosis_figures,
    validation_figures,
)
from simulator.presentation.plots.prediction import plan_figures, prediction_figures
from simulator.presentation.plots.recommendation import recommendation_figures
from simulator.presentation.plots.routing import routing_figures
from simulator.presentation.plots.sweep import sweep_figures
from simulator.presentation.plots.what_ifs import sensitivity_figures, solution_figures


@singledispatch
def _figures(result: object) -> Iterable[Figure]:
    return []


# Each is chosen by the type of its argument.
for figures in (
    prediction_figures, plan_figures, sweep_figures, comparison_figures, upgrades_figures,
    sensitivity_figures, solution_figures, calibrated_figures, diagnosis_figures,
    validation_figures, routing_figures, experts_figures, recommendation_figures,
):  # fmt: skip
    _figures.register(figures)


def figures_of(result: object) -> list[Figure]:
    """The main picture comes first."""
    return list(_figures(result))
