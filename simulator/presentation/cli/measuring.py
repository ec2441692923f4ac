"""measure, calibrate, diagnose and validate."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from simulator.engines.shells import quote, usual_shell
from simulator.errors import InputError
from simulator.fitting.fitted import fitted_path
from simulator.presentation.blocks import Code
from simulator.presentation.cli import options, wiring
from simulator.readers.calibration import (
    DEFAULT_RIG,
    Calibration,
    calibration_to_add_to,
    load_calibration,
)
from simulator.readers.files import write_atomically
from simulator.readers.jobs import make_job
from simulator.readers.model.load import load_model
from simulator.readers.runs.reading import Measured, read_measured
from simulator.readers.runs.record import Run
from simulator.studies.calibrate import calibrated_on, write_calibration
from simulator.studies.diagnosis.diagnose import diagnose
from simulator.studies.measuring import notes
from simulator.studies.measuring.probes import teaching_command
from simulator.studies.validate import refit, score

_RUN_FILE_ENDINGS = (".jsonl", ".json", ".csv", ".tsv", ".md", ".log", ".txt", "-")
_MEASURE_KEYWORDS = (
    "llama_bench", "minutes", "disk_gib", "scratch", "output", "share", "replace", "dry_run",
)  # fmt: skip
_EXAMPLE_MODEL = "gpt-oss-120b"
_setup_options = options.together(
    options.machine_options,
    options.engine_option,
    options.build_option,
    options.file_size_option,
    options.rig_option,
    options.expert_options,
)
_model_option = click.option("--model", metavar="MODEL", help="For runs that do not name theirs.")

_share_option = click.option(
    "--share", metavar="FILE", help="Also add the runs to records with no path or user's name."
)
_replace_option = click.option(
    "--replace", is_flag=True, help="Drop this machine's earlier runs from the files."
)


def _sources(paths: tuple[str, ...]) -> list[str]:
    return [wiring.text_of(path) + "\n" if path == "-" else path for path in paths]


def _setup(given: wiring.Given) -> dict[str, Any]:
    """Collect what completes the runs of a file."""
    return {
        "model": given["model"] and load_model(given["model"], file_gib=given["file_gib"]),
        "machine": wiring.hardware_from(given).machine_if_any(),
        "flags": wiring.engine_words(),
        **{name: given[name] for name in ("engine", "build", "rig")},
        **wiring.expert_keywords(given),
    }


@click.command("measure")
@click.argument("model", required=False)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help=f"The calibration to write or add to.  [default: {DEFAULT_RIG}.json]",
)
@click.option(
    "--llama-bench", metavar="PATH", help="The program or its folder, if not on the PATH."
)
@click.option("--minutes", default="5", show_default=True, help="The time for everything.")
@click.option("--disk-gib", default="8", show_default=True, help="The most disk for stand-ins.")
@click.option(
    "--scratch", metavar="FOLDER", help="Where stand-ins go.  [default: a temporary folder on disk]"
)
@click.option("--dry-run", is_flag=True, help="Only show what would be run, and write nothing.")
@_replace_option
@_share_option
@options.machine_options
@options.output_options
def measure_command(**given: Any) -> None:
    """How fast is MODEL here? Measure it with your llama-bench, even before you download it.

    A local GGUF is run as it is. For any other model, short stand-ins with random weights are
    written, timed and deleted. With no MODEL, three unlike ones measure the machine itself.

    Without a machine, this computer is detected and written beside the calibration, as TOML.
    """
    from simulator.studies.measuring.measure import measure

    given["output"] = given["output"] or f"{DEFAULT_RIG}.json"
    result = measure(
        given["model"],
        wiring.hardware_from(given).machine_if_any(),
        wiring.engine_words(),
        announce=wiring.announce,
        progress=wiring.progress_bar,
        **{name: given[name] for name in _MEASURE_KEYWORDS},
    )
    wiring.show(result, given)
    if result.runs:
        wiring.announce(f"Saved in {given['output']}. Other commands take it too, as in:")
        wiring.announce(f"  {_next_command(given)}")


def _next_command(given: wiring.Given) -> str:
    from simulator.studies.measuring.session import machine_file_beside

    machine = wiring.hardware_words(given)
    machine = machine or ["--machine", str(machine_file_beside(given["output"]))]
    words = ["moesim", "plan", given["model"] or _EXAMPLE_MODEL, *machine]
    words += ["--calibration", given["output"], "--workload", "agent"]
    return quote(words, usual_shell(""))


@click.command("calibrate")
@click.argument("runs", nargs=-1)
@click.option("-o", "--output", metavar="FILE", help="The calibration to write or add to.")
@_model_option
@_setup_options
@click.option("--calibration", metavar="FILE", help="Another calibration to start from.")
@click.option(
    "--suggest", is_flag=True, help="Print the llama-bench command that would teach most."
)
@_replace_option
@_share_option
@options.shell_option
@options.output_options
def calibrate_command(**given: Any) -> None:
    """Fit your own machine to measured RUNS.

    RUNS are llama-bench output, server logs, Ollama's timing lines, run records or a typed table.
    """
    setup, output = _setup(given), given["output"]
    if given["suggest"]:
        if setup["model"] is None:
            raise InputError("--suggest needs --model and a machine")
        job = make_job(setup["model"], wiring.hardware_from(given).machine(), build=given["build"])
        command = teaching_command(job, given["shell"] or usual_shell(job.machine.os))
        if given["markdown"]:
            wiring.print_markdown([Code(command)])
        else:
            print(json.dumps({"command": command}) if given["as_json"] else command)
        return
    if not given["runs"]:
        raise InputError("give a file of runs, or --suggest for a command that makes one")
    measured, warnings = read_measured(_sources(given["runs"]), **setup)
    stored = calibration_to_add_to(output)
    if other := given["calibration"]:
        rigs = load_calibration(other).rigs
        warnings += [
            notes.OutputKeepsEntry(output, name, other)
            for name, entry in rigs.items()
            if stored.rigs.get(name, entry) != entry
        ]
        stored = Calibration(rigs=rigs | stored.rigs)
    result = calibrated_on(
        measured, warnings, stored, replace=given["replace"], progress=wiring.progress_bar
    )
    if output:
        write_calibration(result.calibration, output)
    if given["share"]:
        result.share(given["share"], given["replace"])
    wiring.show(result, given)
    if not output:
        wiring.warn(["Nothing was saved; pass -o FILE."])


@click.command("diagnose")
@click.argument("model", required=False)
@click.option("--tg", metavar="TOK/S", help="The measured decode speed.")
@click.option("--pp", metavar="TOK/S", help="The measured prefill speed.")
@click.option(
    "--runs", "--log", multiple=True, metavar="FILE", help="A sweep or a server log; - is stdin."
)
@_setup_options
@options.depth_options
@options.pasted_options
@options.calibration_option
@options.output_options
def diagnose_command(**given: Any) -> None:
    """Is my measured speed normal, and if not, why?

    Give MODEL, a machine, flags and --tg; or a file of runs or a server log, also in MODEL's place.
    """
    runs, first = given["runs"], given["model"]
    if first and not runs and first.lower().endswith(_RUN_FILE_ENDINGS):
        runs, given["model"] = (first,), None
    typed = {name: given[name] for name in ("tg", "pp", "depth", "prompt", "calibration")}
    sources: Any = _sources(runs) or None
    if command := wiring.pasted_text(given):
        if runs:
            raise InputError(
                "a pasted command goes with --tg or --pp; with a file, put its flags after `--`"
            )
        sources = [
            {
                "command": command,
                "entry": given["entry"],
                "tg": typed.pop("tg"),
                "pp": typed.pop("pp"),
                "depth": typed["depth"],
                "prompt_tokens": typed["prompt"],
            }
        ]
    wiring.show(
        diagnose(runs=sources, progress=wiring.progress_bar, **typed, **_setup(given)), given
    )


@click.command("validate")
@click.argument("runs", nargs=-1)
@_model_option
@_setup_options
@options.calibration_option
@click.option("--docs", metavar="FOLDER", help="Write the accuracy and constants pages there.")
@click.option(
    "--refit", "store", is_flag=True, help="Store the refitted constants in measurements/."
)
@options.output_options
def validate_command(**given: Any) -> None:
    """How far can I trust it?

    Cross-validates on the shipped runs with whole sources left out, or scores your own RUNS.
    """
    if given["runs"]:
        if given["docs"] or given["store"]:
            raise InputError(
                "--docs and --refit work on the shipped runs; add yours to measurements/"
            )
        unanswered: list[Run] = []
        measured, warnings = read_measured(
            _sources(given["runs"]), unanswered=unanswered, **_setup(given)
        )
        if given["calibration"]:
            entry_for = load_calibration(given["calibration"]).entry_for
            measured = [
                Measured(run, replace(job, corrections=entry_for(run.rig, job.machine)))
                for run, job in measured
            ]
            warnings.append(notes.CalibrationInSample())
        wiring.show(score(measured, unanswered, warnings), given)
        return
    if given["calibration"]:
        raise InputError("a calibration is scored on runs of its machine; name a file of them")
    result, stored = refit(wiring.progress_bar)
    if given["store"]:
        write_atomically(fitted_path(), json.dumps(stored, indent=1) + "\n")
    if given["docs"]:
        from simulator.presentation.accuracy_page import write_pages

        write_pages(result, stored, Path(given["docs"]))
    wiring.show(result, given)
