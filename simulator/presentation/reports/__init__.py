"""A report is what a result says, as blocks of text and tables."""

from collections.abc import Iterable
from functools import singledispatch

from simulator.presentation.blocks import Block, Code, Detail, Line
from simulator.presentation.reports.buying import upgrades_report
from simulator.presentation.reports.catalogue import inspection_report, listing_report
from simulator.presentation.reports.comparison import comparison_report
from simulator.presentation.reports.entries import entries_report
from simulator.presentation.reports.experts import experts_report
from simulator.presentation.reports.measured import (
    calibrated_report,
    diagnosis_report,
    validation_report,
)
from simulator.presentation.reports.measurement import measurement_report
from simulator.presentation.reports.plan import plan_report
from simulator.presentation.reports.prediction import prediction_report
from simulator.presentation.reports.recommendation import recommendation_report
from simulator.presentation.reports.routing import routing_report
from simulator.presentation.reports.sweep import sweep_report
from simulator.presentation.reports.what_ifs import sensitivity_report, solution_report
from simulator.studies.measuring.measurement import Measurement

_MORE = "--details gives the rest."


@singledispatch
def _parts(result: object) -> Iterable[Block | Detail]:
    raise TypeError(f"{type(result).__name__} has no report")


# Each is chosen by the type of its argument.
for report in (
    prediction_report, plan_report, sweep_report, comparison_report, upgrades_report,
    sensitivity_report, solution_report, calibrated_report, diagnosis_report, validation_report,
    inspection_report, listing_report, entries_report, routing_report, experts_report,
    measurement_report, recommendation_report,
):  # fmt: skip
    _parts.register(report)


def report_of(result: object, details: bool = True) -> list[Block]:
    # An engine may need no flags at all.
    parts = [part for part in _parts(result) if not isinstance(part, Code) or part.text]
    if details:
        return [part.made() if isinstance(part, Detail) else part for part in parts]
    short = [part for part in parts if not isinstance(part, Detail)]
    return short if len(short) == len(parts) else [*short, Line(_MORE)]


def warnings_of(result: object) -> list[str]:
    own = list(getattr(getattr(result, "best", result), "warnings", []))
    return own + warnings_of(result.plan) if isinstance(result, Measurement) else own
