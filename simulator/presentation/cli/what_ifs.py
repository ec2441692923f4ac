"""sensitivity and solve."""

from typing import Any

import click

from simulator.presentation.cli import options, wiring
from simulator.studies.what_ifs.sensitivity import sensitivity_of
from simulator.studies.what_ifs.solve import solve_job


@click.command("sensitivity")
@options.job_options
@options.place_option
@options.output_options
def sensitivity_command(**given: Any) -> None:
    """Which figure of the machine would gain most?"""
    wiring.show(sensitivity_of(wiring.request_from(given).job()), given)


@click.command("solve")
@options.job_options
@options.place_option
@click.option(
    "--for", "axis", required=True, metavar="NAME", help="An axis of `sweep`, such as ram_gbs."
)
@click.option("--target", required=True, metavar="TOK/S", help="The decode speed to reach.")
@options.output_options
def solve_command(**given: Any) -> None:
    """How much of one figure does a decode speed take?"""
    wiring.show(solve_job(wiring.request_from(given).job(), given["axis"], given["target"]), given)
