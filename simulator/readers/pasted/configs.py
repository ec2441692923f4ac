"""Configuration files that hold a command: llama-swap, Compose, models.ini, Modelfiles, .kcpps."""

import configparser
import json
import re
import shlex
import textwrap
from collections import deque
from typing import Any, TypeAlias

from simulator.engines.parser import is_engine_variable, known_flags
from simulator.engines.registry import find_engine
from simulator.errors import InputError
from simulator.readers.pasted.script import Script, read_script, with_defaults

_YAML_KEY = re.compile(
    r"^[ \t-]*(cmd|command|entrypoint|environment|services|models|args):", re.MULTILINE
)
_INI_SECTION = re.compile(r"^[ \t]*\[[^\[\]\n]+\][ \t]*\n([ \t]*([;#].*)?\n)*[ \t]*[\w-]+ *=", re.M)
_ENGINE_SIGNS = re.compile(r"llama|vllm|kobold|\.gguf", re.IGNORECASE)
_MODELFILE = re.compile(r"^[ \t]*FROM[ \t]+\"?([^\s\"]+)\"?[ \t]*$", re.MULTILINE | re.IGNORECASE)
_SHOWN_TAG = re.compile(r"^# FROM (\S+)", re.MULTILINE)  # `ollama show` names a blob below it
_KOBOLD_NAMES = {"model_param": "model", "nommap": "no-mmap"}
_KOBOLD_KEPT = ("--model", "--no-mmap", "--host", "--port", "--password", "--adminpassword")
_OF_THE_ROUTER = ("load-on-startup", "stop-timeout")
_MAX_NODES = 100_000


Entries: TypeAlias = list[tuple[str, Script]]  # each with its name


def read_config(text: str) -> Entries | None:
    """Give None if the text is no configuration file."""
    text = textwrap.dedent(text)
    if re.search(r'"(gpulayers|contextsize)"\s*:', text):
        return [("", _from_kobold(text))]
    if (base := _MODELFILE.search(text)) and not re.search(r"^(RUN|CMD|ENTRYPOINT) ", text, re.M):
        tag = "sha256" in base[1] and _SHOWN_TAG.search(text)
        return [("", Script({}, [["ollama", "run", (tag or base)[1]]]))]
    if _YAML_KEY.search(text):
        return _from_yaml(text)
    if _INI_SECTION.search(text) and "ExecStart" not in text:
        return _from_ini(text)
    return None


def _from_kobold(text: str) -> Script:
    """It saves every option, so only those that are set and modelled are taken."""
    try:
        saved, _ = json.JSONDecoder().raw_decode(text, text.find("{"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the .kcpps file is not JSON: {error}") from None
    known = {
        spelling
        for flag in find_engine("koboldcpp").syntax.flags
        for spelling in flag.spellings.split()
    }
    words = ["koboldcpp"]
    for key, value in saved.items():
        flag = f"--{_KOBOLD_NAMES.get(key, key)}"
        is_set = (value and value != -1) or (key == "gpulayers" and value == 0)
        if flag == "--usevulkan" and value is not None:
            words.append(flag)
        elif is_set and (flag in known or flag in _KOBOLD_KEPT):
            words.append(flag)
            if value is not True:
                words += map(str, value if isinstance(value, list) else [value])
    return Script({}, [words])


def _from_yaml(text: str) -> Entries:
    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)  # plain strings only: nothing is constructed
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"the pasted YAML cannot be read: {' '.join(str(error).split())[:200]}"
        ) from None
    macros: dict[str, str] = {}
    found, pending, visited = [], deque([("", document)]), 0
    while pending:
        name, node = pending.popleft()
        visited += 1
        if visited + len(pending) > _MAX_NODES:
            raise InputError(f"the pasted YAML has over {_MAX_NODES} entries")
        if isinstance(node, dict):
            own = dict(macros)
            for macro, value in _pairs(node.get("macros")):
                own[macro] = " ".join(_joined(value, own))
            if node.keys() & {"cmd", "command", "entrypoint", "args", "environment"}:
                found.append((name, str(node.get("image"))[:200], _entry(node, own)))
            else:
                macros = own
            pending += node.items()
        elif isinstance(node, list):
            pending += ((name, item) for item in node)

    def has_variables(script: Script) -> bool:
        return any(map(is_engine_variable, script.variables))

    runnable = [(n, image, s) for n, image, s in found if s.statements or has_variables(s)]
    # A Compose file also starts databases and front ends.
    engines = [one for one in runnable if _ENGINE_SIGNS.search(f"{one[1]} {one[2].statements}")]
    engines = engines or [one for one in runnable if has_variables(one[2])] or runnable
    if not engines:
        raise InputError("the pasted YAML has no cmd, command or LLAMA_ARG_* environment")
    return [(name, script) for name, _, script in engines]


def _pairs(node: Any) -> list[tuple[str, str]]:
    if isinstance(node, dict):
        return [(str(name), value) for name, value in node.items() if isinstance(value, str)]
    if not isinstance(node, list):
        return []
    listed = [item.partition("=") for item in node if isinstance(item, str)]
    return [(name, value) for name, _, value in listed]


def _joined(command: str, macros: dict[str, str]) -> list[str]:
    """A block's lines are one command. Its words come back quoted, with the macros filled in."""
    lines = [line.rstrip().removesuffix("\\") for line in command.split("\n") if line.strip()]
    script = read_script(
        " \\\n".join(line for line in lines if not line.lstrip().startswith("#")), macros
    )
    return [shlex.quote(word) for statement in script.statements for word in statement]


def _entry(node: dict[str, Any], macros: dict[str, str]) -> Script:
    variables = {
        name: with_defaults(value)
        for key in ("environment", "env")
        for name, value in _pairs(node.get(key))
    }
    words: list[str] = []
    for command in map(node.get, ("entrypoint", "cmd", "command", "args")):
        if isinstance(command, list):
            for word in (with_defaults(word) for word in command if isinstance(word, str)):
                words += word.split(None, 1) if word.startswith("-") else [word]
        elif isinstance(command, str):
            words += [shlex.split(word)[0] for word in _joined(command, macros)]
    return Script(variables, [words] if words else [])


def _as_flag(key: str, value: str) -> list[str]:
    """Write a flag with a dash that stands for one or two. A switch takes no value."""
    name = key.lower() if len(key) > 2 else key
    is_modelled = not known_flags(find_engine()).keys().isdisjoint((f"-{name}", f"--{name}"))
    if not is_modelled and value.lower() == "false":
        opposite = name.removeprefix("no-") if name.startswith("no-") else f"no-{name}"
        return [f"--{opposite}"] if find_engine().syntax.passes_on(f"--{opposite}") else []
    if not value or (not is_modelled and value.lower() == "true"):
        return [f"\u2013{name}"]
    return [f"\u2013{name}", value]


def _from_ini(text: str) -> Entries:
    parser = configparser.ConfigParser(
        default_section="*",
        interpolation=None,
        strict=False,
        delimiters=("=",),
        allow_no_value=True,
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    lines = [re.sub(r"\s[;#].*|;(?![^\s=]*=).*", "", line).strip() for line in text.split("\n")]
    start = next(number for number, line in enumerate(lines) if line.startswith("["))
    try:
        parser.read_string("\n".join(lines[start:]))
    except configparser.Error as error:
        raise InputError(
            f"the pasted INI file cannot be read: {' '.join(str(error).split())[:200]}"
        ) from None
    entries = []
    for name in parser.sections() or ["*"]:
        script = Script({}, [["llama-server"]])
        for key, value in parser[name].items():
            if key.isupper() and "_" in key:
                script.variables[key] = value or ""
            elif key not in _OF_THE_ROUTER:
                script.statements[0] += _as_flag(key, (value or "").strip("\"'"))
        keys = {key.lower() for key in parser[name]}
        if name != "*" and keys.isdisjoint(("model", "m", "hf", "hf-repo", "llama_arg_model")):
            script.statements[0] += ["-m", name]  # The router goes by the name.
        entries.append((name, script))
    return entries
