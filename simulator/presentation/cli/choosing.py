"""The commands that choose a model, flags and hardware."""

from typing import Any

import click

from simulator.domain.quantities import number
from simulator.errors import InputError
from simulator.presentation.blocks import printable
from simulator.presentation.cli import options, wiring
from simulator.presentation.csv_files import price_template
from simulator.presentation.request import MachineRequest
from simulator.readers.machine.figures import with_card_named
from simulator.readers.outputs import PRICE_SHEET, write_output
from simulator.readers.prices import agreed, amount_in, currency_in, currency_named
from simulator.studies.buying.upgrades import every_item, upgrades
from simulator.studies.compare import compare
from simulator.studies.experts.study import experts_job
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.plan import plan_job
from simulator.studies.quality import USABLE_TOK_S
from simulator.studies.recommending.recommend import recommend


@click.command("recommend")
@options.task_option
@click.option(
    "--min-speed",
    default=f"{USABLE_TOK_S:g}",
    show_default=True,
    metavar="TOK/S",
    help="The least decode speed.",
)
@options.machine_options
@options.engine_option
@options.workload_options
@options.margin_option
@options.shell_option
@options.output_options
def recommend_command(**given: Any) -> None:
    """What is the best model that I can run? Without a machine, it detects this one."""
    result = recommend(
        wiring.hardware_from(given).machine() if wiring.hardware_words(given) else None,
        wiring.engine_words(),
        task=given["task"],
        min_tok_s=given["min_speed"],
        margin_mib=given["margin"],
        shell=given["shell"],
        progress=wiring.progress_bar,
        **wiring.job_keywords(given),
    )
    wiring.show(result, given)


@click.command("plan")
@options.job_options
@options.objective_options
@click.option(
    "--min-speed",
    metavar="TOK/S",
    help="Take the best quantisation and cache that decode this fast.",
)
@options.margin_option
@options.shell_option
@options.output_options
def plan_command(**given: Any) -> None:
    """Which flags should I use? Any that follow `--` are kept."""
    goal = Goal.asked(**_aim(given), margin_mib=given["margin"])
    job = wiring.request_from(given).job()
    wiring.show(plan_job(job, goal, given["shell"], given["min_speed"]), given)


@click.command("experts")
@options.job_options
@options.margin_option
@options.shell_option
@options.output_options
def experts_command(**given: Any) -> None:
    """For the same VRAM, do whole blocks or hot experts win?"""
    job = wiring.request_from(given).job()
    wiring.show(experts_job(job, given["margin"], given["shell"]), given)


def _aim(given: wiring.Given) -> dict[str, Any]:
    if (given["workload"] or given["users"]) and (given["objective"] or given["reply"]):
        raise InputError(
            "a workload is ranked by its total time; leave out --objective and --reply"
        )
    return {"objective": given["objective"], "reply": given["reply"]}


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
@options.task_option
@options.workload_options
@options.objective_options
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
        task=given["task"],
        margin_mib=given["margin"],
        **_aim(given),
        progress=wiring.progress_bar,
        **wiring.job_keywords(given),
    )
    wiring.show(result, given)


@click.command("upgrade")
@click.argument("models", nargs=-1)
@options.machine_options
@click.option(
    "--prices", metavar="FILE", help="Your price sheet, which overrides the starter prices."
)
@click.option("--write-prices", metavar="FILE", help="Write an empty price sheet, and stop.")
@click.option("--force", is_flag=True, help="Let --write-prices replace a file.")
@click.option("--budget", metavar="PRICE", help="The most to spend, in the sheet's currency.")
@click.option("--target", metavar="TOK/S", help="The decode speed that every model must reach.")
@click.option("--builds", is_flag=True, help="Let a whole new machine be the pick.")
@click.option(
    "--currency", metavar="CODE", help="Of your prices; any but USD needs --rate or --prices."
)
@click.option("--rate", metavar="N", help="Units of --currency to the dollar, for starter prices.")
@click.option("--kwh-price", metavar="PRICE", help="Count electricity, and rank by cost of owning.")
@click.option("--hours-a-day", metavar="N", help="At full power.  [default: 8]")
@click.option("--years", metavar="N", help="Of owning it.  [default: 3]")
@click.option(
    "--sell",
    multiple=True,
    metavar="PART=PRICE",
    help="What a card, ram, cpu or the machine sells for; repeat it.",
)
@click.option(
    "--candidate",
    multiple=True,
    metavar="FILE[=PRICE]",
    help="Also consider this machine; repeat it.",
)
@options.task_option
@options.engine_option
@options.workload_options
@options.objective_options
@options.output_options
def upgrade_command(**given: Any) -> None:
    """What should I buy for these MODELS, or with none, to run a better one?

    Without a machine, it ranks whole builds.
    """
    machine = wiring.hardware_from(given).machine_if_any()
    if sheet := given["write_prices"]:
        template = price_template(every_item(machine, given["builds"]))
        write_output(sheet, PRICE_SHEET, template, given["force"])
        if given["as_json"]:
            wiring.print_json({"written": sheet})
        else:
            advice = "Fill in the prices that you can get, and pass it as --prices."
            print(f"Wrote {printable(sheet)}. {advice}")
        return
    asking_prices = " ".join(text.partition("=")[2] for text in given["candidate"])
    currency = given["currency"] and currency_named(given["currency"])
    result = upgrades(
        given["models"] or None,
        machine,
        wiring.engine_words(),
        prices=given["prices"],
        budget=given["budget"],
        target_tok_s=given["target"],
        builds=given["builds"],
        currency=agreed(currency_in(asking_prices), currency),
        **{name: given[name] for name in ("rate", "kwh_price", "hours_a_day", "years")},
        sell=_sales(given["sell"]),
        candidates=[_candidate(text) for text in given["candidate"]],
        os=given["os"],
        task=given["task"],
        **_aim(given),
        progress=wiring.progress_bar,
        **wiring.job_keywords(given),
    )
    wiring.show(result, given)


def _sales(texts: tuple[str, ...]) -> dict[str, Any]:
    sales = {}
    for text in texts:
        part, equals, price = text.partition("=")
        if not equals or part in sales:
            raise InputError(f"--sell takes PART=PRICE, once for each part, not {text!r}")
        sales[part] = price
    return sales


def _candidate(text: str) -> Any:
    file, equals, price = text.partition("=")
    machine = MachineRequest({}, file).machine()
    return (machine, number(amount_in(price))) if equals else machine
