"""Write the command and the Python that give the page's answer."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from simulator.domain.machine import Machine
from simulator.engines.shells import quote
from simulator.presentation.web.parts import Share
from simulator.presentation.web.reading import PARTS, corrections_for
from simulator.presentation.web.schema import PageSetup
from simulator.readers.calibration import VERSION, Calibration
from simulator.readers.pasted.words import split_flags

_CALIBRATION_FILE, PRICES_FILE = "calibration.json", "prices.csv"
_OPTION_NAMES = {"min_tok_s": "min-speed", "target_tok_s": "target"}  # by keyword


class Call(NamedTuple):
    """One question, as the command line and Python take it."""

    verb: str
    models: list[str]
    parts: Mapping[str, Any]  # the keywords of `machine`
    flags: str
    options: Mapping[str, Any]
    shell: str


def model_word(setup: PageSetup) -> str:
    """A file that was dropped is named by its path, if the user gave that."""
    if setup.spec and setup.file:
        return setup.file.strip('"')
    return ":".join(filter(None, (setup.model, setup.quant)))


class Calibrating(NamedTuple):
    """All three are empty unless a calibration is in force."""

    keywords: Any  # for a study
    options: dict[str, str]  # for a call
    files: dict[str, str]  # that those name


def calibrated(setup: PageSetup, machine: Machine | None) -> Calibrating:
    entry = corrections_for(setup, machine) if machine else None
    if entry is None:
        return Calibrating({}, {}, {})
    calibration = Calibration(rigs={"mine": entry})
    document = {"version": VERSION, **calibration.model_dump(exclude_none=True)}
    files = {_CALIBRATION_FILE: json.dumps(document, indent=2)}
    return Calibrating({"calibration": calibration}, {"calibration": _CALIBRATION_FILE}, files)


def shared(markdown: str, *calls: Call, files: Mapping[str, str] = {}) -> Share:
    texts = {
        "Markdown": markdown,
        "moesim command": "\n".join(map(_command, calls)),
        "Python": "\n".join(["import simulator as sim\n", *map(_program, calls)]),
    }
    if any("command" in call.options for call in calls):  # which Python's functions do not take
        del texts["Python"]
    return Share(texts, files)


def _command(call: Call) -> str:
    words = ["moesim", call.verb, *call.models]
    for name, value in call.parts.items():
        words += [f"--{name}", value] if name in PARTS else ["--set", f"{name}={value}"]
    for name, value in call.options.items():
        option = f"--{_OPTION_NAMES.get(name, name).replace('_', '-')}"
        if name == "sell":
            words += [word for sale in value.items() for word in (option, "=".join(sale))]
        elif value is True:
            words.append(option)
        else:
            words += [option, PRICES_FILE if name == "prices" else str(value)]
    if call.flags:
        words += ["--", *split_flags(call.flags)]
    return quote(words, call.shell)


def _program(call: Call) -> str:
    def keywords(values: Mapping[str, Any]) -> list[str]:
        return [f"{name}={value!r}" for name, value in values.items()]

    has_machine = call.parts.keys() & {"gpu", "cpu", "ram"}
    machine = f"sim.machine({', '.join(keywords(call.parts))})" if has_machine else "None"
    models = call.models if len(call.models) > 1 else next(iter(call.models), None)
    arguments = [] if call.verb == "recommend" else [repr(models)]
    arguments += ["machine", repr(call.flags), *keywords(call.options)]
    function = "upgrades" if call.verb == "upgrade" else call.verb
    return f"machine = {machine}\nresult = sim.{function}({', '.join(arguments)})\nprint(result)\n"
