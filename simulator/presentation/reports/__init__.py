"""What each result says, as blocks of text and tables."""

from importlib import import_module

from simulator.presentation.blocks import Block, Detail, Line

# By result class, so that showing one result does not import every study.
_REPORTS = {
    "Prediction": "prediction", "Plan": "plan", "Sweep": "sweep",
    "Comparison": "comparison", "Upgrades": "buying",
    "Sensitivity": "what_ifs", "Solution": "what_ifs",
    "Calibrated": "measured", "Diagnosis": "measured", "Validation": "measured",
    "Inspection": "catalogue", "Listing": "catalogue", "Entries": "entries",
}  # fmt: skip
_MORE = "--details gives the rest."


def report_of(result: object, details: bool = True) -> list[Block]:
    name = type(result).__name__
    module = import_module(f"{__name__}.{_REPORTS[name]}")
    parts = list(getattr(module, f"{name.lower()}_report")(result))
    if details:
        return [part.block if isinstance(part, Detail) else part for part in parts]
    short = [part for part in parts if not isinstance(part, Detail)]
    return short if len(short) == len(parts) else [*short, Line(_MORE)]


def warnings_of(result: object) -> list[str]:
    return list(getattr(getattr(result, "best", result), "warnings", []))
