"""Describe the public interface of whichever moesim is imported.

To pin a new release: `python tests/release/interface.py > tests/release/COMMIT/interface.json`.
"""

import contextlib
import inspect
import io
import json
import tempfile
from pathlib import Path

import click

import simulator as sim
from simulator.presentation.cli import moesim, run

FILES = Path(__file__).with_name("99ad1f8")
PC = ["--gpu", "RTX 3090", "--cpu", "7950X", "--ram", "64GB DDR5-6000"]
MODEL = "gpt-oss-120b"
RUNS = str(FILES / "runs.jsonl")
CATALOGUES = "models gpus cpus unified memory drives hosts quants engines"
# Chosen so that lists are not empty and optional fields are filled.
JSON_CALLS = {
    "predict": ["predict", MODEL, *PC, "--draft", "mtp", "--", "-cmoe", "--moe-cache-mib", "9000"],
    "batch": ["batch", RUNS],
    "sweep": ["sweep", MODEL, *PC, "--vary", "n_cpu_moe=30,36"],
    "plan": ["plan", MODEL, *PC, "--objective", "request"],
    "plan, nothing fits": ["plan", "kimi-k2", *PC],
    "compare": ["compare", MODEL, "gpt-oss-20b", *PC],
    "upgrade": ["upgrade", MODEL, *PC, "--prices", str(FILES / "prices.csv"), "--budget", "12"],
    "upgrade --write-prices": ["upgrade", *PC, "--write-prices", "prices.csv"],
    "calibrate": ["calibrate", RUNS],
    "calibrate --suggest": ["calibrate", "--suggest", "--model", MODEL, *PC],
    "diagnose": ["diagnose", MODEL, *PC, "--tg", "8", "--", "-ncmoe", "26", "-c", "4096"],
    "validate": ["validate", RUNS],
    "inspect": ["inspect", "qwen3.5-35b-a3b"],
    **{f"list {name}": ["list", name] for name in CATALOGUES.split()},
}


def parameters(function):
    return {
        name: {
            "kind": parameter.kind.name,
            "default": "required"
            if parameter.default is parameter.empty
            else repr(parameter.default),
        }
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "progress"  # the reference does not list it
    }


def command_options(name):
    """By spelling, or by position for an argument."""
    command = moesim.get_command(click.Context(moesim), name)
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    found = {
        f"argument {number}": {"nargs": argument.nargs, "required": argument.required}
        for number, argument in enumerate(arguments)
    }
    for option in (p for p in command.params if isinstance(p, click.Option)):
        for spelling in (*option.opts, *option.secondary_opts):
            found[spelling] = {
                "flag": option.is_flag,
                "multiple": option.multiple,
                "choices": list(getattr(option.type, "choices", ())),
            }
    return found


def field_types(value, path=""):
    """Each JSON path with its kind of value. Nulls say nothing of their kind."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from field_types(item, f"{path}.{key}")
    elif isinstance(value, list):
        yield path, "list"
        for item in value:
            yield from field_types(item, f"{path}[]")
    else:
        yield path, {type(None): "null", bool: "boolean", str: "text"}.get(type(value), "number")


def json_fields(call):
    command, *rest = JSON_CALLS[call]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()) as out,
    ):
        assert run([command, "--json", *rest]) == 0
    kinds = {}
    for line in out.getvalue().splitlines():
        for path, kind in field_types(json.loads(line)):
            kinds.setdefault(path, set()).add(kind)
    return {path: "|".join(sorted(found - {"null"})) for path, found in kinds.items()}


if __name__ == "__main__":
    functions = [name for name in sim.__all__ if inspect.isfunction(getattr(sim, name))]
    interface = {
        "names": sim.__all__,
        "functions": {name: parameters(getattr(sim, name)) for name in functions},
        "commands": {name: command_options(name) for name in moesim.list_commands(None)},
        "json": {call: json_fields(call) for call in JSON_CALLS},
    }
    sections = (
        f"{json.dumps(section)}: "
        + (
            json.dumps(entries)
            if isinstance(entries, list)
            else "{\n"
            + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
            + "\n}"
        )
        for section, entries in interface.items()
    )
    print("{\n" + ",\n".join(sections) + "\n}")
