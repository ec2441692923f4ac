"""Time per token by resource, and a map of the placement."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from simulator.domain.tensors import Role, split_name
from simulator.fitting.pipeline import Loaded
from simulator.physics.timing.step import RESOURCES
from simulator.presentation.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RESOURCE_LOOKS,
    SKY,
    styled,
    text,
)
from simulator.studies.predict import Prediction

if TYPE_CHECKING:
    from simulator.studies.planning.plan import Plan

_CARD_COLOURS = (BLUE, GREEN, SKY, PURPLE, GREY)
_ROW_NAMES = {Role.MIXER: "attention or recurrent", Role.LOOKUP: "look-up table"}


def prediction_figures(result: Prediction) -> Iterator[go.Figure]:
    yield _time_by_resource(result)
    yield _placement_map(result._loaded)


def plan_figures(result: "Plan") -> Iterator[go.Figure]:
    yield _placement_map(result.best._loaded)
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


def _placement_map(loaded: Loaded) -> go.Figure:
    model, placement, table = loaded.job.model, loaded.schedule.layout, loaded.job.model.table
    cells: dict[str, dict[int, int]] = {
        "cache": {b: placement.stored.caches[b] for blocks in model.caches.values() for b in blocks}
    }
    for index in np.flatnonzero(table.is_matrix | (table.layer < 0)):
        role, stem = Role(table.role[index]), split_name(table.names[index])[1]
        name = (
            stem.removesuffix(".weight")
            if role == Role.EXPERT
            else _ROW_NAMES.get(role, role.name.lower().replace("_", " "))
        )
        cells.setdefault(name, {})[int(table.layer[index])] = placement.stored.tensors[index]
    layers = list(range(-1, model.n_blocks + 1))
    devices = [f"GPU {index}: {gpu.name}" for index, gpu in enumerate(loaded.job.machine.gpus)] + [
        "host"
    ]
    figure = go.Figure()
    for device, name in enumerate(devices):
        colour = (
            ORANGE
            if device == placement.devices.host
            else _CARD_COLOURS[device % len(_CARD_COLOURS)]
        )
        owned = [
            [1 if row.get(layer) == device else None for layer in layers] for row in cells.values()
        ]
        figure.add_heatmap(
            x=layers,
            y=[text(row) for row in cells],
            z=owned,
            name=text(name),
            colorscale=[colour, colour],
            showscale=False,
            showlegend=True,
            xgap=1,
            ygap=2,
            hoverongaps=False,
            hoverinfo="x+y+name",
        )
    figure.update_xaxes(
        title="block (the inputs come first, the output layer last)", showgrid=False, zeroline=False
    )
    figure.update_yaxes(autorange="reversed", showgrid=False)
    return styled(figure, "Where each tensor lives", 150 + 26 * len(cells))
