"""plan, compare and upgrade."""

from typing import Any

import click

from simulator.errors import InputError
from simulator.presentation.cli import options, wiring
from simulator.presentation.csv_files import price_template
from simulator.readers.files import write_atomically
from simulator.readers.machine.figures import with_card_named
from simulator.studies.buying.upgrades import purchases_for, upgrades
from simulator.studies.compare import compare
from simulator.studies.planning.plan import plan_job
from simulator.studies.planning.search import Goal


@click.command("plan")
@options.job_options
@click.option(
    "--objective",
    type=click.Choice(["decode", "prefill", "request"]),
    help="What to make fastest.  [default: decode]",
)
@click.option("--reply", metavar="TOKENS", help="The reply's length in a request.  [default: 256]")
@options.margin_option
@options.shell_option
@options.output_options
def plan_command(**given: Any) -> None:
    """Which flags should I use? Any that follow `--` are kept."""
    objective = given["objective"] or ("request" if given["reply"] else None)
    goal = Goal.parse(
        {"objective": objective, "margin_mib": given["margin"], "reply": given["reply"]}
    )
    wiring.show(plan_job(wiring.request_from(given).job(), goal, given["shell"]), given)


@click.command("compare")
@click.argument("models", nargs=-1)
@click.option(
    "--machine",
    "machines",
    multiple=True,
    metavar="FILE",
    help="A machine file; repeat it to compare.",
)
@options.part_options
@click.option(
    "--each-gpu", multiple=True, metavar="NAME", help="Try this card in the machine; repeat it."
)
@click.option("--quant", "quants", multiple=True, metavar="QUANT", help="Repeat it to compare.")
@click.option("--engine", "engines", multiple=True, metavar="NAME", help="Repeat it to compare.")
@click.option("--min-speed", type=float, metavar="TOK/S", help="Show only what decodes this fast.")
@options.workload_options
@options.margin_option
@options.output_options
def compare_command(**given: Any) -> None:
    """Models, machines, quantisations or engines side by side. No MODELS means them all."""
    machines = [wiring.hardware_from(given, file).machine() for file in given["machines"] or [None]]
    if given["each_gpu"]:
        machines = [
            with_card_named(machine, name) for machine in machines for name in given["each_gpu"]
        ]
    result = compare(
        given["models"] or None,
        machines,
        wiring.engine_words(),
        quants=given["quants"],
        engines=given["engines"],
        min_tok_s=given["min_speed"],
        margin_mib=given["margin"],
        progress=wiring.progress_bar,
        **wiring.job_keywords(given),
    )
    wiring.show(result, given)


@click.command("upgrade")
@click.argument("models", nargs=-1)
@options.machine_options
@click.option("--prices", metavar="FILE", help="Your price sheet.")
@click.option("--write-prices", metavar="FILE", help="Write an empty price sheet, and stop.")
@click.option("--force", is_flag=True, help="Let --write-prices replace a file.")
@click.option("--budget", metavar="PRICE", help="The most to spend, in the sheet's currency.")
@click.option("--target", metavar="TOK/S", help="The decode speed that every model must reach.")
@click.option("--builds", is_flag=True, help="Also consider whole new machines.")
@options.engine_option
@options.workload_options
@options.output_options
def upgrade_command(**given: Any) -> None:
    """What should I buy for these MODELS? Without a machine, it ranks whole builds."""
    machine = wiring.hardware_from(given).machine_if_any()
    if sheet := given["write_prices"]:
        wiring.refuse_to_replace(sheet, given["force"])
        write_atomically(sheet, price_template(purchases_for(machine, given["builds"])))
        wiring.say_written(
            sheet, given, "Fill in the prices that you can get, and pass it as --prices."
        )
        return
    if not given["models"]:
        raise InputError("name at least one model to buy for")
    result = upgrades(
        given["models"],
        machine,
        wiring.engine_words(),
        prices=given["prices"],
        budget=given["budget"],
        target_tok_s=given["target"],
        builds=given["builds"],
        progress=wiring.progress_bar,
        **wiring.job_keywords(given),
    )
    wiring.show(result, given)
