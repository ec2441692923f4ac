"""Pictures of results, with plotly."""

from importlib import import_module

from plotly.graph_objects import Figure

_PLOTS = {
    "Prediction": "prediction", "Plan": "prediction", "Sweep": "sweep",
    "Comparison": "buying", "Upgrades": "buying",
    "Sensitivity": "what_ifs", "Solution": "what_ifs",
    "Calibrated": "measured", "Diagnosis": "measured", "Validation": "measured",
}  # fmt: skip


def figures_of(result: object) -> list[Figure]:
    """The main picture first."""
    name = type(result).__name__
    if name not in _PLOTS:
        return []
    module = import_module(f"{__name__}.{_PLOTS[name]}")
    return list(getattr(module, f"{name.lower()}_figures")(result))
