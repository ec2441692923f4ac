"""The commands inspect, routing, list and detect describe models and machines."""

from typing import Any

import click
import tomli_w

from simulator.presentation.blocks import Code
from simulator.presentation.cli import options, wiring
from simulator.presentation.wording import sentence
from simulator.presentation.wording.machines import not_found
from simulator.readers.model.load import load_model
from simulator.readers.model.spec import spec_text
from simulator.readers.outputs import MACHINE, MODEL_SPEC, write_output
from simulator.studies.inspect import CATALOGUES, inspect, listing
from simulator.studies.routing import routing

_force_option = click.option("--force", is_flag=True, help="Replace the file, whatever it holds.")


@click.command("inspect")
@click.argument("model")
@options.file_size_option
@options.like_option
@click.option(
    "--save", metavar="FILE.toml", help="Save it as a model spec, which loads without the GGUF."
)
@_force_option
@options.format_options
def inspect_command(**given: Any) -> None:
    """What is in this model: its tensors by role, and its caches."""
    model = load_model(given["model"], file_gib=given["file_gib"], like=given["like"])
    if given["save"]:
        if not given["save"].lower().endswith(".toml"):
            raise click.BadParameter("a model spec's name must end in .toml", param_hint="--save")
        text = model.derived_spec or spec_text(model)
        write_output(given["save"], MODEL_SPEC, text, given["force"])
    wiring.show(inspect(model), given)


@click.command("routing")
@click.argument("model")
@options.routing_option
@options.file_size_option
@options.like_option
@options.output_options
def routing_command(**given: Any) -> None:
    """How do tokens spread over the experts, and what would a cache hit?"""
    model = load_model(given["model"], file_gib=given["file_gib"], like=given["like"])
    wiring.show(routing(model, given["routing"]), given)


@click.command("list")
@click.argument("catalogue", type=click.Choice(CATALOGUES, case_sensitive=False), default="models")
@click.argument("search", default="")
@options.format_options
def list_command(**given: Any) -> None:
    """What is in the catalogues, or the part whose names hold SEARCH."""
    wiring.show(listing(given["catalogue"], given["search"]), given)


@click.command("detect")
@click.option(
    "-o", "--output", metavar="FILE", help="The machine file to write; otherwise it is printed."
)
@click.option(
    "--measure/--no-measure", default=True, help="Measure RAM bandwidth, for a few seconds."
)
@_force_option
@options.format_options
def detect_command(**given: Any) -> None:
    """Write a machine file for this computer. Close other programs first."""
    from simulator.readers.machine.detect import detected  # psutil is slow to import

    machine, missing = detected(given["measure"])
    if given["output"]:
        write_output(given["output"], MACHINE, tomli_w.dumps(machine), given["force"])
    if given["as_json"]:
        wiring.print_json({"machine": machine, "not_found": list(map(not_found, missing))})
    elif given["markdown"]:
        wiring.print_markdown([Code(tomli_w.dumps(machine).rstrip())])
    else:
        print(tomli_w.dumps(machine), end="")
    wiring.warn(map(sentence, missing))
