"""Draw predicted against measured speed."""

from collections.abc import Iterator, Mapping, Sequence

import plotly.graph_objects as go

from simulator.presentation.plots.style import BLUE, GREY, KIND_COLOURS, RED, styled, text
from simulator.studies.calibrate import Calibrated
from simulator.studies.diagnosis.diagnose import Diagnosis
from simulator.studies.validate import Validation

# Measured, predicted, and a label.
Dot = tuple[float, float, str]


def _against_measured(series: Mapping[tuple[str, str], Sequence[Dot]], title: str) -> go.Figure:
    values = [value for dots in series.values() for dot in dots for value in dot[:2]] or [1.0]
    ends = [min(values) / 1.2, max(values) * 1.2]
    figure = go.Figure(
        go.Scatter(x=ends, y=ends, mode="lines", line={"color": GREY, "width": 1}, name="exact")
    )
    for (name, colour), dots in series.items():
        if dots:
            measured, predicted, labels = zip(*dots, strict=True)
            hover, marker = list(map(text, labels)), {"color": colour, "opacity": 0.75, "size": 8}
            figure.add_scatter(
                x=measured, y=predicted, text=hover, mode="markers", name=name, marker=marker
            )
    ticks = [digit * 10.0**power for power in range(-2, 6) for digit in (1, 2, 5)]
    figure.update_xaxes(title="measured tok/s", type="log", tickvals=ticks)
    figure.update_yaxes(title="predicted tok/s", type="log", tickvals=ticks)
    return styled(figure, title, 500)


def validation_figures(result: Validation) -> Iterator[go.Figure]:
    for phase in ("decode", "prefill"):
        own = result._shown(phase)
        series = {
            look: [(t.measured, t.predicted, t.run.rig) for t in own if t.kind == look[0]]
            for look in KIND_COLOURS.items()
        }
        yield _against_measured(series, f"{phase.capitalize()}, by {result.method}")


def calibrated_figures(result: Calibrated) -> Iterator[go.Figure]:
    before = [(run.measured_tok_s, run.before_tok_s, run.flags) for run in result.runs]
    after = [(run.measured_tok_s, run.after_tok_s, run.flags) for run in result.runs]
    yield _against_measured(
        {("before", GREY): before, ("after, in-sample", BLUE): after}, "Calibration"
    )


def diagnosis_figures(result: Diagnosis) -> Iterator[go.Figure]:
    normal: list[Dot] = []
    slow: list[Dot] = []
    for rig in result.rigs:
        for run in rig.runs:
            dots = normal if run.is_normal else slow
            dots.append((run.measured_tok_s, run.predicted_tok_s, run.flags))
    yield _against_measured({("normal", BLUE): normal, ("slow", RED): slow}, "Diagnosis")
