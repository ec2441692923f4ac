"""The report of `measure`."""

from collections.abc import Iterator

from simulator.presentation.blocks import Block, Detail, Line
from simulator.presentation.reports.measured import calibrated_report
from simulator.presentation.reports.plan import plan_report
from simulator.studies.measuring.measurement import Measurement


def measurement_report(result: Measurement) -> Iterator[Block | Detail]:
    """A stand-in is far faster than its model, so its own speeds are left to the details."""
    if result.stand_ins and result.runs:
        yield Line(f"Calibrated on {len(result.runs)} runs of stand-ins with random weights.")
        yield Detail(Line("The speeds in this table are the stand-ins', not a whole model's."))
        yield from map(Detail, calibrated_report(result))
    else:
        yield from calibrated_report(result)
    if result.plan:
        yield from plan_report(result.plan)
