"""Write the command and the Python that give the page's answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from simulator.engines.shells import quote
from simulator.presentation.web.reading import PARTS, options_of, parts_of
from simulator.presentation.web.schema import PageSetup
from simulator.readers.pasted.words import split_flags

CALIBRATION_FILE, PRICES_FILE = "calibration.json", "prices.csv"


def shell_of(setup: PageSetup) -> str:
    is_windows = setup.os.strip().lower().startswith("win")
    return setup.shell or ("powershell" if is_windows else "posix")


def shared(
    markdown: str,
    verb: str,
    setups: Sequence[PageSetup],
    keywords: Mapping[str, Any] | None = None,
    other_models: Sequence[str] = (),
) -> dict[str, str]:
    commands, programs = [], ["import simulator as sim\n"]
    for setup in setups:
        model = setup.model.strip()
        if setup.quant.strip():
            model += f":{setup.quant.strip()}"
        options = options_of(setup) | dict(keywords or {})
        if setup.calibration:
            options["calibration"] = CALIBRATION_FILE
        commands.append(_command(verb, [model, *other_models], setup, options))
        programs.append(_program(verb, [model, *other_models], setup, options))
    return {"markdown": markdown, "command": "\n".join(commands), "python": "\n".join(programs)}


def _command(verb: str, models: list[str], setup: PageSetup, options: Mapping[str, Any]) -> str:
    words = ["moesim", verb, *(model for model in models if model)]
    for name, value in {**parts_of(setup), **options}.items():
        if name == "gpu":
            for card in value:
                words += ["--gpu", card]
        elif name == "prices":
            words += ["--prices", PRICES_FILE]
        elif value is True:
            words.append(f"--{name}")
        elif name in PARTS or name in options:
            words += [f"--{name}", f"{value:g}" if isinstance(value, float) else value]
        else:
            words += ["--set", f"{name}={value}"]
    if flags := split_flags(setup.flags):
        words += ["--", *flags]
    return quote(words, shell_of(setup))


def _program(verb: str, models: list[str], setup: PageSetup, options: Mapping[str, Any]) -> str:
    def keywords(values: Mapping[str, Any]) -> list[str]:
        return [f"{name}={list(v) if isinstance(v, tuple) else v!r}" for name, v in values.items()]

    parts, machine = parts_of(setup), "None"
    if parts.keys() & {"gpu", "cpu", "ram"}:
        machine = f"sim.machine({', '.join(keywords(parts))})"
    function = "upgrades" if verb == "upgrade" else verb
    model = models if len(models) > 1 else models[0] or None
    arguments = ", ".join([repr(model), "machine", repr(setup.flags), *keywords(options)])
    return f"machine = {machine}\nresult = sim.{function}({arguments})\nprint(result)\n"
