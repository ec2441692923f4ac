"""Draw the pictures of a prediction and of a plan."""

from collections.abc import Iterator

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from simulator.physics.timing.step import RESOURCES
from simulator.presentation.plots.placement import placement_map
from simulator.presentation.plots.style import RESOURCE_LOOKS, styled
from simulator.studies.planning.plan import Plan
from simulator.studies.prediction.record import Prediction
from simulator.studies.prediction.speed import Speed


def prediction_figures(result: Prediction) -> Iterator[go.Figure]:
    yield _time_by_resource(result)
    yield placement_map(result._loaded)


def plan_figures(result: Plan) -> Iterator[go.Figure]:
    yield placement_map(result.best._loaded)
    yield _time_by_resource(result.best)


def _ms(speed: Speed, resource: str) -> float:
    return 1000 * sum(speed.seconds[term] for term in RESOURCES[resource]) / speed.tokens_per_step


def _time_by_resource(result: Prediction) -> go.Figure:
    phases = {
        "Decode": (result.decode, result.decode_full),
        "Prefill": (result.prefill, result.prefill_full),
    }
    figure = make_subplots(rows=2, cols=1, subplot_titles=list(phases), vertical_spacing=0.25)
    for resource, (label, colour) in RESOURCE_LOOKS.items():
        times = {name: [_ms(speed, resource) for speed in pair] for name, pair in phases.items()}
        if not np.any(list(times.values())):
            continue
        for row, (phase, (stated, _)) in enumerate(phases.items(), 1):
            figure.add_bar(
                x=times[phase],
                y=[f"depth {stated.depth:,}", "context full"],
                orientation="h",
                name=label,
                legendgroup=resource,
                showlegend=row == 1,
                marker_color=colour,
                row=row,
                col=1,
            )
    figure.update_layout(barmode="stack")
    figure.update_yaxes(autorange="reversed").update_xaxes(ticksuffix=" ms")
    return styled(figure, f"Time per token: {result.model}", 380).update_layout(margin_t=75)
