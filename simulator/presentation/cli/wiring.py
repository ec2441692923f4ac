"""Turn parsed options into a request, and results into output."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import click

from simulator.domain.progress import Item
from simulator.domain.validation import plain_key
from simulator.errors import InputError
from simulator.presentation.blocks import Block, printable
from simulator.presentation.markdown import markdown_of
from simulator.presentation.reports import report_of, warnings_of
from simulator.presentation.request import MachineRequest, Request
from simulator.presentation.terminal import draw, wrapped
from simulator.readers import outputs
from simulator.readers.files import MAX_TEXT_BYTES, decode, read_text
from simulator.readers.jobs import ExpertOptions, Options
from simulator.studies.result import Result

Given: TypeAlias = Mapping[str, Any]
_PARTS = ("gpu", "cpu", "ram", "unified", "drive", "pcie", "network", "os", "backend")


def engine_words() -> list[str]:
    """Give the words that followed `--`."""
    return list(click.get_current_context().obj or [])


def text_of(path: str) -> str:
    if path == "-":
        return decode(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "standard input")
    return read_text(path)


def name_and_value(text: str, option: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
    figure, colon, tier = name.partition(":")
    return plain_key(figure) + colon + tier, value


def hardware_from(given: Given, file: str | None = None) -> MachineRequest:
    parts = {name: given[name] for name in _PARTS if given[name]}
    parts |= dict(name_and_value(text, "--set") for text in given["figures"])
    return MachineRequest(parts, file or given.get("machine"))


def hardware_words(given: Given) -> list[str]:
    """Spell the options that described the machine again."""
    words = []
    for name in ("machine", *_PARTS, "figures"):
        values = given[name] if isinstance(given[name], tuple) else [given[name]]
        for value in filter(None, values):
            words += ["--set" if name == "figures" else f"--{name}", value]
    return words


def job_keywords(given: Given) -> Any:
    return {
        name: given[name] for name in Options.__annotations__ if given.get(name) not in (None, ())
    }


def expert_keywords(given: Given) -> Any:
    return {name: given[name] for name in ExpertOptions.__annotations__ if given[name] is not None}


def pasted_text(given: Given) -> str | None:
    if given["command"] and given["command_file"]:
        raise InputError("give --command or --command-file, not both")
    typed: str | None = given["command"]
    file: str | None = given["command_file"]
    if not file:
        return typed
    if file.lower().endswith((".bat", ".cmd")):
        return f"@echo off\n{text_of(file)}"  # so that it is read as cmd would read it
    return text_of(file)


def request_from(given: Given) -> Request:
    return Request(
        given["model"],
        hardware_from(given),
        job_keywords(given),
        engine_words(),
        pasted_text(given),
        given["file_gib"],
        given["entry"],
    )


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def print_markdown(blocks: Iterable[Block]) -> None:
    print(markdown_of(blocks))


def show(result: Result, given: Given, **extra_json: Any) -> None:
    if given.get("html"):
        result.save_html(given["html"])
    if given["as_json"]:
        print_json(result.to_dict() | extra_json)
    elif given["markdown"]:
        print(result.to_markdown(given["details"]))
    else:
        draw(report_of(result, given["details"]), sys.stdout)
    sys.stdout.flush()
    warn(warnings_of(result))


def check_outputs(command: str, given: Given) -> None:
    """Refuse before the work starts."""
    if given.get("as_json") and given.get("markdown"):
        raise InputError("give --json or --markdown, not both")
    kinds = {
        "html": outputs.PAGE,
        "csv": outputs.SWEEP,
        "share": outputs.SHARED_RUNS,
        "save": outputs.MODEL_SPEC,
        "write_prices": outputs.PRICE_SHEET,
        "output": outputs.MACHINE if command == "detect" else outputs.CALIBRATION,
    }
    outputs.check_distinct(given.get(option) for option in kinds)
    for option, kind in kinds.items():
        if given.get(option):
            force = None if option == "html" else given.get("force")
            outputs.check_output(given[option], kind, force)


def announce(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print("\n".join(wrapped(f"warning: {warning}")), file=sys.stderr)


def progress_bar(items: Sequence[Item], description: str, /) -> Iterable[Item]:
    """It shows on standard error, and only where someone is watching."""
    from tqdm import tqdm  # slow to import

    return tqdm(items, description, leave=False, disable=None, delay=0.2)
