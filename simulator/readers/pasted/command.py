"""Find the engine's invocation in pasted text, and read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.engines.llama_cpp.builds import Build
from simulator.engines.llama_cpp.engine import LlamaCpp
from simulator.engines.parser import (
    UNRESOLVED,
    ParsedFlags,
    is_engine_variable,
    known_flags,
    parse_flags,
)
from simulator.engines.registry import engine_started_by
from simulator.errors import InputError
from simulator.readers.files import STRAIGHT_QUOTES, decode
from simulator.readers.model.catalogue import catalogue_entry_for
from simulator.readers.model.load import load_model, load_named_file
from simulator.readers.pasted.configs import read_config
from simulator.readers.pasted.script import read_script
from simulator.readers.pasted.words import split_flags

Call: TypeAlias = tuple[str, list[str]]  # a program, if it is known, and its arguments
MAX_COMMAND_LENGTH = 100_000
_PROGRAM = re.compile(
    r"(?:.*[/\\])?(llama-[a-z-]+|koboldcpp[\w-]*|vllm|ollama|lms|tensorsharp\.\w+)(?:\.exe|\.py|\.entrypoints.*)?",
    re.IGNORECASE,
)
_DOCKER_SWITCHES = re.compile(
    r"-[dit]+|--(rm|detach|privileged|init|interactive|tty|read-only)|--[\w-]+=.*"
)
_START_PROCESS_WORDS = ("-argumentlist", "-nonewwindow", "-wait", "-passthru")
# A whole command in one word, as `bash -c` takes it.
_NESTED_COMMAND = re.compile(r"\b(llama-[a-z-]+|koboldcpp|vllm serve)\S{0,9} .{0,999}-\w")
_OLLAMA_OPTION = re.compile(r"(?i:parameter) +((?:num|use|draft)_\w+) +(\w+)")
_BEFORE_NAMES = (["-u"], ["--user"], ["--name"])  # `sudo -u llama-user` names no program
_NEVER_ENGINES = (
    "cd", "echo", "cmake", "make", "git", "curl", "wget", "pkill", "mkdir", "pip", "hf",
    "huggingface-cli",
)  # fmt: skip
_WRAPPERS = ("taskset", "numactl", "nice", "python", "python3", "bash", "sh", "tar", "ping")
_AROUND_THE_ENGINE = {
    r"--cpus\b|--cpuset-cpus|\btaskset\b": "give the CPUs that it leaves as the machine's quota",
    r"--memory(?=[ =])|\bmem_limit": "give that limit as the machine's RAM",
    r"--env.file|\benv_file": "paste any LLAMA_ARG_* variables of that file too",
    r"--gpus\W+device=": "describe only the cards that it passes on",
    r"(?<=llama\.cpp:)\w+-vulkan": "pass --backend vulkan",
}


@dataclass(frozen=True)
class Pasted:
    flags: ParsedFlags
    engine: Engine

    def load_model(self, file_gib: float | None = None) -> Model | None:
        """From -m or -hf. The catalogue stands in for what is out of reach."""
        extras = self.flags.extras
        if "hf" not in extras:
            return load_named_file(extras["model"], file_gib) if "model" in extras else None
        file = extras.get("hf_file")
        reference = f"{extras['hf'].partition(':')[0]}/{file}" if file else extras["hf"]
        try:
            return load_model(f"hf://{reference}")
        except InputError as error:
            entry = catalogue_entry_for(reference)
            if entry is None:
                raise
            model = load_model(entry, file_gib=file_gib)
            note = (
                f"The catalogue's {model.label} stands in for {reference}: "
                f"{str(error).partition('. ')[0]}."
            )
            return replace(
                model, assumptions=(note, *model.assumptions), location=f"hf://{reference}"
            )


def read_command(
    text: str,
    engine: Engine | None = None,
    more_words: Sequence[str] = (),
    build: Build | None = None,
) -> Pasted:
    """`engine` is what the user stated; otherwise the program and its flags tell."""
    if len(text) > MAX_COMMAND_LENGTH:
        raise InputError(f"the command is over the limit of {MAX_COMMAND_LENGTH} characters")
    text = decode(text.encode(errors="replace"), "the command").translate(STRAIGHT_QUOTES)
    text = text.strip("\n")
    if (bare := text.strip()).startswith("`") and bare.endswith("`"):
        text = bare.strip("`")
    calls, environment = _calls(text)
    if not calls and text.lstrip().startswith("# "):  # root's prompt, not a comment
        calls, environment = _calls(text.replace("# ", "", 1))
    if not calls and not environment:
        raise InputError(
            f"no engine command, flag or LLAMA_ARG_* variable was found in {text.strip()[:60]!r}"
        )
    program, words = calls[0] if calls else ("", [])
    seen = engine_started_by(program, words, text, list(environment))
    if engine is not None:
        seen = replace(engine, tool=seen.tool if program else engine.tool)
    seen = replace(seen, build=build or seen.build)
    if seen.model_flag is None:
        lead = next(
            (i for i, word in enumerate(words) if word.startswith("-") or "=" in word), len(words)
        )
        words = (["-m", words[lead - 1]] if lead > 1 else []) + words[lead:]
    if seen.variable_prefix == "OLLAMA_":
        words += [f"{name}={value}" for name, value in _OLLAMA_OPTION.findall(text)]
    flags = parse_flags([*words, *more_words], seen, environment)
    if (count := sum(bool(_known_flags(call[1])) for call in calls)) > 1:
        flags.warnings.append(f"The text holds {count} commands; only the first is used.")
    for pattern, advice in _AROUND_THE_ENGINE.items():
        if match := re.search(pattern, text):
            flags.warnings.append(f"{match[0]} is not modelled; {advice}.")
    return Pasted(flags, seen)


def _calls(text: str) -> tuple[list[Call], dict[str, str]]:
    """The invocations, those with flags first, and the variables that engines read."""
    script = read_config(text) or read_script(text)
    variables, statements = dict(script.variables), []
    for words in script.statements:
        is_plain = any(map(_PROGRAM.fullmatch, words))
        nested = "" if is_plain else next(filter(_NESTED_COMMAND.search, words), "")
        if nested:
            inner = read_script(nested, variables)
            variables |= inner.variables
            statements += inner.statements if words[0] not in _NEVER_ENGINES else []
        else:
            statements.append(words)
    found = [_call(statement, variables) for statement in statements]
    calls = [call for call in found if call and (call[0] or _known_flags(call[1]))]
    calls.sort(key=lambda call: not _known_flags(call[1]))
    return calls, {name: value for name, value in variables.items() if is_engine_variable(name)}


def _known_flags(words: list[str]) -> int:
    known = known_flags(LlamaCpp())
    plain = [
        re.sub(r"^[-\u2010-\u2015]+", "", word.partition("=")[0])
        for word in words
        if re.match(r"[-\u2010-\u2015]", word)
    ]
    return sum(f"-{word}" in known or f"--{word}" in known for word in plain)


def _call(words: list[str], variables: dict[str, str]) -> Call | None:
    """The program and its arguments, past any wrapper. Variables set on the way are kept."""
    if not words or words[0].lower() in _NEVER_ENGINES:
        return None
    if any(word in ("docker", "podman") for word in words[:3]) and "run" in words:
        words = _after_docker_options(words[words.index("run") + 1 :], variables)
    for index, word in enumerate(words):
        name, equals, value = word.partition("=")
        if equals and is_engine_variable(name):
            variables[name] = value
        elif (match := _PROGRAM.fullmatch(word)) and words[index - 1 : index] not in _BEFORE_NAMES:
            rest = [word for word in words[index + 1 :] if word.lower() not in _START_PROCESS_WORDS]
            if rest and ",-" in "".join(rest) and "start-process" in words[0].lower():
                rest = [piece for word in rest for piece in word.split(",") if piece]
            is_one_string = len(rest) == 1 and " -" in rest[0]
            return match[1].lower(), split_flags(rest[0]) if is_one_string else rest
    start = next(
        (i for i, word in enumerate(words) if re.match(r"[-\u2010-\u2015]", word)), len(words)
    )
    if (
        words and words[0] in _WRAPPERS
    ):  # its own flags end where the program, a path or a variable, begins
        start = next(
            (i + 1 for i, word in enumerate(words) if i and ("/" in word or UNRESOLVED in word)),
            len(words),
        )
    return "", words[start:]


def _after_docker_options(words: list[str], variables: dict[str, str]) -> list[str]:
    index, entrypoint = 0, []
    while index < len(words) and words[index].startswith("-"):
        takes_value = not _DOCKER_SWITCHES.fullmatch(words[index])
        setting = (
            words[index + 1]
            if takes_value and index + 1 < len(words)
            else words[index].removeprefix("--env=")
        )
        name, _, value = setting.partition("=")
        if is_engine_variable(name):
            variables[name] = value
        if words[index].startswith("--entrypoint"):
            entrypoint = [setting.removeprefix("--entrypoint=")]
        index += 1 + takes_value
    image = words[index] if index < len(words) else ""
    return [
        *(entrypoint or ["vllm"] * ("vllm" in image)),
        *(word for word in words[index + 1 :] if word not in ("--server", "--run")),
    ]
