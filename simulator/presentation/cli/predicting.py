"""The commands predict, batch, sweep, sensitivity and solve take the flags as they are given."""

from pathlib import Path
from typing import Any

import click

from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.presentation.cli import options, wiring
from simulator.presentation.reports.entries import batch_table
from simulator.readers.calibration import load_calibration
from simulator.studies.batch import batch
from simulator.studies.entries import check_entries
from simulator.studies.predict import predict_job
from simulator.studies.result import plain
from simulator.studies.sweeping.sweep import sweep_job
from simulator.studies.what_ifs.sensitivity import sensitivity_of
from simulator.studies.what_ifs.solve import solve_job

_MOST_JSON_POINTS = 500_000


@click.command("predict")
@options.job_options
@options.place_option
@options.output_options
def predict_command(**given: Any) -> None:
    """Does it fit, how fast is it, and what holds it back?

    MODEL is name[:quant] from the catalogue, a GGUF file, or hf://owner/repo:QUANT.
    The engine's flags follow `--`. Lists in a llama-bench command make it a sweep.
    """
    request = wiring.request_from(given)
    if request.entry == "all":
        each = request.each_alone()
        if "all" not in each:  # An entry may really be called that.
            wiring.show(check_entries(each, request.text().sets_under(request.flags)), given)
            return
    job, axes = request.job_and_axes()
    if axes:
        _sweep(job, axes, given)
    else:
        result = predict_job(job)
        extra = {"nearest_runs": plain(result.nearest_runs)} if given["as_json"] else {}
        wiring.show(result, given, **extra)


@click.command("batch")
@click.argument("runs")
@options.calibration_option
@options.place_option
@options.expert_options
@options.format_options
def batch_command(**given: Any) -> None:
    """Predict each run record of a file, as one line of JSON each. - is standard input."""
    calibration = load_calibration(given["calibration"]) if given["calibration"] else None
    text, folder = wiring.text_of(given["runs"]), Path(given["runs"]).parent
    results = batch(text, calibration, given["place"], folder, **wiring.expert_keywords(given))
    if given["markdown"]:
        wiring.print_markdown([batch_table(results)])
    else:
        for result in results:
            wiring.print_json(result)


@click.command("sweep")
@options.job_options
@options.place_option
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=VALUES",
    help="first:last[:step] or a,b,c; several make a grid.",
)
@click.option("--csv", metavar="FILE", help="Write every point.")
@options.output_options
def sweep_command(**given: Any) -> None:
    """How does speed change with N, context or RAM speed?

    NAME is n_cpu_moe, n_gpu_layers, ctx, depth, ubatch, threads, parallel, users, acceptance,
    draft_tokens, hot_experts, expert_policy, expert_miss, prefetch, skew, model, quant, cpu, gpu,
    cards, drive_count, vram_gib, ram_gib, ram_mts, ram_channels; a bandwidth: vram_gbs, ram_gbs,
    pcie_gbs, nvlink_gbs, shared_gbs, nvme_gbs or network_gbs; or tier_gib, tier_gbs or
    tier_latency_us, for one tier as in tier_gbs:cxl.
    """
    varied = dict(wiring.name_and_value(text, "--vary") for text in given["vary"])
    given["model"] = given["model"] or varied.get("model", "").partition(",")[0]
    job, axes = wiring.request_from(given).job_and_axes()
    if len(varied) < len(given["vary"]):
        raise InputError("--vary names one variable twice")
    _sweep(job, {**axes, **varied}, given)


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
    "--for",
    "axis",
    required=True,
    metavar="NAME",
    help="An axis of `sweep`, such as ram_gbs or users.",
)
@click.option("--target", required=True, metavar="TOK/S", help="The decode speed to reach.")
@options.output_options
def solve_command(**given: Any) -> None:
    """How much of one figure does a decode speed take?"""
    wiring.show(solve_job(wiring.request_from(given).job(), given["axis"], given["target"]), given)


def _sweep(job: Job, axes: dict[str, Any], given: wiring.Given) -> None:
    result = sweep_job(job, axes, wiring.progress_bar)
    if given["as_json"] and len(result) > _MOST_JSON_POINTS:
        raise InputError(f"--json takes up to {_MOST_JSON_POINTS:,} points; use --csv for more")
    if given.get("csv"):
        result.to_csv(given["csv"])
    wiring.show(result, given)
