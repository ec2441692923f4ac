"""Configuration files that hold a command: llama-swap, Docker Compose and models.ini."""

import configparser
import re
import shlex
import textwrap
from typing import Any

from simulator.engines.parser import is_engine_variable
from simulator.errors import InputError
from simulator.readers.pasted.script import Script, read_script

_YAML_KEY = re.compile(
    r"^[ \t-]*(cmd|command|entrypoint|environment|services|models|args):", re.MULTILINE
)
_INI_SECTION = re.compile(r"^[ \t]*\[[^\[\]\n]+\][ \t]*\n([ \t]*([;#].*)?\n)*[ \t]*[\w-]+ *=", re.M)
_ENGINE_SIGNS = re.compile(r"llama|vllm|kobold|\.gguf", re.IGNORECASE)
_MAX_NODES = 100_000


def read_config(text: str) -> Script | None:
    """None if the text is neither YAML nor an INI file."""
    text = textwrap.dedent(text)
    if _YAML_KEY.search(text):
        return _from_yaml(text)
    if _INI_SECTION.search(text) and "ExecStart" not in text:
        return _from_ini(text)
    return None


def _from_yaml(text: str) -> Script:
    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)  # plain strings only: nothing is constructed
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"the pasted YAML cannot be read: {' '.join(str(error).split())[:200]}"
        ) from None
    macros: dict[str, str] = {}
    scripts, pending, visited = [], [document], 0
    while pending:
        node, visited = pending.pop(0), visited + 1
        if visited + len(pending) > _MAX_NODES:
            raise InputError(f"the pasted YAML has over {_MAX_NODES} entries")
        if isinstance(node, dict):
            for name, value in _pairs(node.get("macros")):
                macros[name] = " ".join(_joined(value, macros))
            if node.keys() & {"cmd", "command", "entrypoint", "args", "environment"}:
                scripts.append((str(node.get("image"))[:200], _entry(node, macros)))
        pending += (
            node.values() if isinstance(node, dict) else node if isinstance(node, list) else []
        )
    runnable = [
        (image, s)
        for image, s in scripts
        if s.statements or any(map(is_engine_variable, s.variables))
    ]
    # A Compose file also starts databases and front ends.
    engines = [s for image, s in runnable if _ENGINE_SIGNS.search(f"{image} {s.statements}")]
    engines = engines or [s for _, s in runnable if any(map(is_engine_variable, s.variables))]
    engines = engines or [s for _, s in runnable]
    if not engines:
        raise InputError("the pasted YAML has no cmd, command or LLAMA_ARG_* environment")
    return Script(
        engines[0].variables, [statement for script in engines for statement in script.statements]
    )


def _pairs(node: Any) -> list[tuple[str, str]]:
    if isinstance(node, dict):
        return [(str(name), value) for name, value in node.items() if isinstance(value, str)]
    listed = (
        [item.partition("=") for item in node if isinstance(item, str)]
        if isinstance(node, list)
        else []
    )
    return [(name, value) for name, _, value in listed]


def _joined(command: str, macros: dict[str, str]) -> list[str]:
    """A block's lines are one command. Its words come back quoted, with the macros filled in."""
    lines = [line.rstrip().removesuffix("\\") for line in command.split("\n") if line.strip()]
    script = read_script(
        " \\\n".join(line for line in lines if not line.lstrip().startswith("#")), macros
    )
    return [shlex.quote(word) for statement in script.statements for word in statement]


def _entry(node: dict[str, Any], macros: dict[str, str]) -> Script:
    def with_defaults(value: str) -> str:
        return re.sub(r"\$\{\w+:?-([^{}]*)\}", r"\1", value)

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


def _from_ini(text: str) -> Script:
    parser = configparser.ConfigParser(
        default_section="*",
        interpolation=None,
        strict=False,
        delimiters=("=",),
        allow_no_value=True,
        inline_comment_prefixes=(" ;", " #"),
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    lines = [line.strip() for line in text.split("\n")]
    start = next(number for number, line in enumerate(lines) if line.startswith("["))
    try:
        parser.read_string("\n".join(lines[start:]))
    except configparser.Error as error:
        raise InputError(
            f"the pasted INI file cannot be read: {' '.join(str(error).split())[:200]}"
        ) from None
    script = Script()
    for name in parser.sections() or ["*"]:
        words = ["llama-server"]
        for key, value in parser[name].items():
            if key.isupper():
                script.variables.setdefault(key, value or "")
            else:
                words += [
                    f"\u2013{key}",
                    *([value.strip("\"'")] if value else []),
                ]  # one dash or two
        script.statements.append(words)
    return script
