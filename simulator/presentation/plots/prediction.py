"""The pictures of a prediction and of a plan."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from simulator.physics.timing.step import RESOURCES
from simulator.presentation.plots.placement import placement_map
from simulator.presentation.plots.style import (
    RESOURCE_LOOKS,
    styled,
)
from simulator.studies.predict import Prediction

if TYPE_CHECKING:
    from simulator.studies.planning.plan import Plan


def prediction_figures(result: Prediction) -> Iterator[go.Figure]:
    yield _time_by_resource(result)
    yield placement_map(result._loaded)


def plan_figures(result: "Plan") -> Iterator[go.Figure]:
    yield placement_map(result.best._loaded)
    yield _time_by_resource(result.best)


def _time_by_resource(result: Prediction) -> go.Figure:
    phases = {
        "Decode": (result.decode, result.decode_full),
        "Prefill": (result.prefill, result.prefill_full),
    }
    figure = make_subplots(rows=2, cols=1, subplot_titles=list(phases), vertical_spacing=0.25)
    for resource, (label, colour) in RESOURCE_LOOKS.items():
        times = [
            [
                1000 * sum(s.seconds[t] for t in RESOURCES[resource]) / s.tokens_per_step
                for s in pair
            ]
            for pair in phases.values()
        ]
        for row, (pair, ms) in (
            enumerate(zip(phases.values(), times, strict=True), 1) if np.any(times) else ()
        ):
            depths = [f"depth {pair[0].depth:,}", "context full"]
            bar = go.Bar(
                x=ms,
                y=depths,
                orientation="h",
                name=label,
                legendgroup=resource,
                showlegend=row == 1,
                marker_color=colour,
            )
            figure.add_trace(bar, row=row, col=1)
    figure.update_layout(barmode="stack").update_yaxes(autorange="reversed").update_xaxes(
        ticksuffix=" ms"
    )
    return styled(figure, f"Time per token: {result.model}", 380).update_layout(margin_t=75)
