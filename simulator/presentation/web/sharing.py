"""The command and the Python that give the page's answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from simulator.engines.shells import quote
from simulator.presentation.web.reading import OPTIONS, parts_of
from simulator.presentation.web.schema import PageSetup
from simulator.readers.pasted.words import split_flags

CALIBRATION_FILE, PRICES_FILE = "calibration.json", "prices.csv"
_SET_BY_OPTION = ("gpu", "cpu", "ram", "os", "backend", "pcie")


def _model(setup: PageSetup) -> str:
    return setup.model.strip() + f":{setup.quant.strip()}" * bool(setup.quant.strip())


def _options(setup: PageSetup) -> dict[str, str]:
    own = {name: text for name in OPTIONS if (text := getattr(setup, name).strip())}
    return own | ({"calibration": CALIBRATION_FILE} if setup.calibration else {})


def shell_of(setup: PageSetup) -> str:
    return setup.shell or ("powershell" if setup.os.strip().lower().startswith("win") else "posix")


def command_for(verb: str, setup: PageSetup, more: Sequence[str] = ()) -> str:
    words = ["moesim", verb, *filter(None, [_model(setup)]), *more]
    for name, value in parts_of(setup).items():
        for one in value if isinstance(value, tuple) else [value]:
            words += [f"--{name}", one] if name in _SET_BY_OPTION else ["--set", f"{name}={one}"]
    words += [word for name, value in _options(setup).items() for word in (f"--{name}", value)]
    flags = split_flags(setup.flags)
    return quote(words + (["--", *flags] if flags else []), shell_of(setup))


def python_for(
    function: str,
    setup: PageSetup,
    more: Mapping[str, Any] | None = None,
    others: Sequence[str] = (),
) -> str:
    def keywords(values: Mapping[str, Any]) -> list[str]:
        return [f"{name}={list(v) if isinstance(v, tuple) else v!r}" for name, v in values.items()]

    parts, model = parts_of(setup), [_model(setup), *others] if others else _model(setup) or None
    is_machine = parts.keys() & {"gpu", "cpu", "ram"}
    machine = f"sim.machine({', '.join(keywords(parts))})" if is_machine else "None"
    call = [
        repr(model),
        "machine",
        repr(setup.flags),
        *keywords({**_options(setup), **(more or {})}),
    ]
    return f"machine = {machine}\nresult = sim.{function}({', '.join(call)})\nprint(result)\n"


def shared(markdown: str, commands: Sequence[str], programs: Sequence[str]) -> dict[str, str]:
    return {
        "markdown": markdown,
        "command": "\n".join(commands),
        "python": "\n".join(["import simulator as sim\n", *programs]),
    }
