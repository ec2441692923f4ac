"""From parsed options to inputs, and from results to output."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import click

from simulator.errors import InputError
from simulator.inputs.engine.engines import find_engine
from simulator.inputs.engine.flags import ParsedFlags
from simulator.inputs.engine.values import read_value
from simulator.inputs.files import MAX_TEXT_BYTES, decode, read_text
from simulator.inputs.job import Job, Options, job_with_options, read_flags
from simulator.inputs.machine import catalogue
from simulator.inputs.machine.load import load_machine, machine
from simulator.inputs.machine.parts import Machine
from simulator.inputs.model.load import load_model
from simulator.inputs.model.model import Model
from simulator.inputs.quantities import count
from simulator.inputs.validation import plain_key
from simulator.presentation.blocks import printable
from simulator.presentation.reports import report_of, warnings_of
from simulator.studies.progress import Item
from simulator.studies.result import Result

Given: TypeAlias = Mapping[str, Any]
_BENCH_AXES = {
    "-ngl": "n_gpu_layers", "-ncmoe": "n_cpu_moe", "-ub": "ubatch", "-b": "batch", "-t": "threads",
    "-d": "depth", "-p": "prompt", "-fa": "flash_attn", "-ctk": "cache_type_k",
    "-ctv": "cache_type_v", "-lm": "load_mode",
}  # fmt: skip
_PARTS = ("gpu", "cpu", "ram", "unified", "drive", "pcie", "os", "backend")


def engine_words() -> list[str]:
    """What followed `--`."""
    return list(click.get_current_context().obj or [])


def text_of(path: str) -> str:
    return (
        decode(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "standard input")
        if path == "-"
        else read_text(path)
    )


def name_and_value(text: str, option: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
    return plain_key(name), value


def machine_from(given: Given, file: str | None = None) -> Machine | None:
    """A file, changed by any parts that are given beside it; or the parts alone."""
    file = file or given.get("machine")
    changes = {name: given[name] for name in _PARTS if given[name]}
    changes |= dict(name_and_value(text, "--set") for text in given["figures"])
    if file and not Path(file).exists() and catalogue.index("unified").get(file):
        changes["unified"] = file
    elif file:
        return load_machine(file, **changes)
    return machine(**changes) if changes.keys() & {"gpu", "cpu", "ram", "unified"} else None


def required_machine(given: Given, file: str | None = None) -> Machine:
    found = machine_from(given, file)
    if found is None:
        raise InputError(
            "describe the machine with --gpu, --cpu and --ram, "
            "or give --machine FILE (`moesim detect` writes one)"
        )
    return found


def job_keywords(given: Given) -> Any:
    return {
        name: given[name] for name in Options.__annotations__ if given.get(name) not in (None, ())
    }


def pasted_text(given: Given) -> str | None:
    if given["command"] and given["command_file"]:
        raise InputError("give --command or --command-file, not both")
    typed: str | None = given["command"]
    return text_of(given["command_file"]) if given["command_file"] else typed


def job_from(given: Given, takes_lists: bool = False) -> tuple[Job, dict[str, list[Any]]]:
    """The job, and with `takes_lists` the axes that a llama-bench command asks for."""
    options, source = job_keywords(given), given["model"]
    engine = find_engine(given["engine"], given["build"])
    model: Model | None = load_model(source, file_gib=given["file_gib"]) if source else None
    if (text := pasted_text(given)) is None:
        parsed = read_flags(engine_words(), engine)
    else:
        from simulator.inputs.pasted.command import read_command

        pasted = read_command(text, engine if given["engine"] else None, engine_words())
        parsed, engine = pasted.flags, replace(pasted.engine, build=engine.build)
    if model is None and parsed.extras.keys() & {"model", "hf"}:
        from simulator.inputs.pasted.command import Pasted

        model = Pasted(parsed, engine).load_model()
    if model is None:
        raise InputError("name a model: one from `moesim list models`, or a GGUF file")
    axes = _bench_axes(parsed) if takes_lists else {}
    return job_with_options(model, required_machine(given), engine, parsed, options), axes


def _bench_axes(parsed: ParsedFlags) -> dict[str, list[Any]]:
    """Take the llama-bench lists that a sweep can vary out of the parsed flags."""
    axes = {}
    for flag in [flag for flag in parsed.lists if flag in _BENCH_AXES]:
        name, texts = _BENCH_AXES[flag], parsed.lists.pop(flag)
        if flag in ("-fa", "-ctk", "-ctv", "-lm"):
            axes[name] = [read_value(name, text)[name] for text in texts]
        else:
            axes[name] = [count(text) for text in texts if (flag, text) != ("-p", "0")]
    return axes


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def show(result: Result, given: Given, **extra_json: Any) -> None:
    if given.get("html"):
        result.save_html(given["html"])
    if given["as_json"]:
        print_json(result.to_dict() | extra_json)
    else:
        from simulator.presentation.terminal import draw

        draw(report_of(result), sys.stdout)
    sys.stdout.flush()
    warn(warnings_of(result))


def refuse_to_replace(path: str, force: bool) -> None:
    """For files that people edit after they are written."""
    if Path(path).is_file() and Path(path).stat().st_size and not force:
        raise InputError(f"{path} exists; choose another name, or pass --force")


def say_written(path: str, given: Given, advice: str) -> None:
    print(
        json.dumps({"written": path}) if given["as_json"] else f"Wrote {printable(path)}. {advice}"
    )


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def progress_bar(items: Sequence[Item], description: str, /) -> Iterable[Item]:
    """On standard error, and only where someone is watching."""
    if not sys.stderr.isatty() or len(items) < 2:
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)
