"""Find the engine's invocation in pasted text, and read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
from simulator.domain.sandbox import check_time
from simulator.engines.base import Engine
from simulator.engines.llama_cpp.builds import Build
from simulator.engines.parser import (
    ASSIGNMENT,
    UNRESOLVED,
    ParsedFlags,
    is_engine_variable,
    known_flags,
    parse_flags,
)
from simulator.engines.registry import engine_started_by, engines
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.command_models import model_named, reference_in
from simulator.readers.files import STRAIGHT_QUOTES, decode
from simulator.readers.model.named import Named, identified
from simulator.readers.pasted.configs import read_config
from simulator.readers.pasted.modelfiles import base_of, parameters_in, without_written_lines
from simulator.readers.pasted.script import Script, read_script
from simulator.readers.pasted.words import split_flags

MAX_COMMAND_LENGTH, MAX_ENTRIES = 100_000, 500
_LISTED = 12
_PROGRAM = re.compile(
    r"(?:.*[/\\])?(llama-[a-z-]+|koboldcpp[\w-]*|vllm|ollama|lms|tensorsharp\.\w+(?:\.host)?|llama_cpp\.server"
    r"|sglang\.launch_server|ktransformers(?=$|[./\\](?:local_chat|server)))"
    r"(?:\.exe|\.py|\.entrypoints.*|(?<=ktransformers)\W[\w./\\]+)?",
    re.IGNORECASE,
)
_DOCKER_SWITCHES = re.compile(
    r"-[dit]+|--(rm|detach|privileged|init|interactive|tty|read-only)|--[\w-]+=.*"
)
_START_PROCESS_WORDS = ("-argumentlist", "-nonewwindow", "-wait", "-passthru")
# A whole command in one word, as `bash -c` takes it.
_NESTED_COMMAND = re.compile(r"\b(llama-[a-z-]+|koboldcpp|vllm serve)\S{0,9} .{0,999}-\w")
_BEFORE_NAMES = (["-u"], ["--user"], ["--name"])  # `sudo -u llama-user` names no program
_NEVER_ENGINES = (
    "cd", "echo", "cmake", "make", "git", "curl", "wget", "pkill", "mkdir", "pip", "hf",
    "huggingface-cli", "write-host", "write-output", "printf",
)  # fmt: skip
_WRAPPERS = ("taskset", "numactl", "nice", "python", "python3", "bash", "sh", "tar", "ping")
_AROUND_THE_ENGINE = {
    r"--cpus\b|--cpuset-cpus|\btaskset\b": "give the CPUs that it leaves as the machine's quota",
    r"--memory(?=[ =])|\bmem_limit": "give that limit as the machine's RAM",
    r"--env.file|\benv_file": "paste any LLAMA_ARG_* variables of that file too",
    r"--gpus\W+device=": "describe only the cards that it passes on",
}
_WINDOWS = re.compile(r"\.(exe|bat)\b|^\s*@echo off|\^[ \t]*$", re.IGNORECASE | re.MULTILINE)
_BACKEND = re.compile(
    r"(?:llama\.cpp:\w+-|--use|ggml_|build[-_]|-bin-\w+-)(vulkan|rocm|sycl)", re.I
)


@dataclass(frozen=True)
class Pasted:
    flags: ParsedFlags
    engine: Engine
    entry: str = ""

    @property
    def model_path(self) -> str:
        return reference_in(self.flags.extras).removeprefix("hf://")

    def load_model(self, file_gib: float | None = None, given: Model | None = None) -> Model | None:
        return model_named(self.flags, given, file_gib)


class _Call(NamedTuple):
    program: str  # empty if it is not known
    words: list[str]
    variables: dict[str, str]  # those that are set in front of it
    path: str = ""  # the program as it was typed, if a command can start with that


class _Entry(NamedTuple):
    name: str
    call: _Call
    environment: dict[str, str]


class CommandText(NamedTuple):
    """Pasted text, with all that its entries share already read."""

    text: str
    entries: list[_Entry]
    parameters: list[tuple[str, str]]  # Ollama's
    os: str | None
    backends: set[str]
    warnings: list[AnyNote]


def read_text(text: str) -> CommandText:
    text = _tidied(text)
    script, modelfile = without_written_lines(text)
    warnings = [
        f"{match[0]} is not modelled; {advice}."
        for pattern, advice in _AROUND_THE_ENGINE.items()
        if (match := re.search(pattern, text))
    ]
    if match := re.search(r"^(SYSTEM|TEMPLATE|ADAPTER|MESSAGE) ", text, re.MULTILINE):
        warnings.append(f"A printed command keeps the Modelfile's parameters, not its {match[1]}.")
    return CommandText(
        text,
        _entries(script, base_of(modelfile)),
        parameters_in(f"{script}\n{modelfile}"),
        "windows" if _WINDOWS.search(script) else None,
        {name.lower() for name in _BACKEND.findall(text)},
        warnings,
    )


def read_command(
    text: str | CommandText,
    engine: Engine | None = None,
    more_words: Sequence[str] = (),
    build: Build | None = None,
    wanted: str | Model | None = None,
) -> Pasted:
    """`engine` is what the user stated; otherwise the program and its flags tell.

    Of several commands, it is the `wanted` entry or that model's, or else the first that is known.
    """
    text = read_text(text) if isinstance(text, str) else text
    entries = text.entries
    names = ", ".join(entry.name for entry in entries[:_LISTED]) + "..." * (len(entries) > _LISTED)
    if isinstance(wanted, str):
        if not (chosen := [e for e in entries if e.name.lower() == wanted.lower()]):
            raise InputError(f"the text has no entry {wanted!r}; its entries are {names}")
        return _read(chosen[0], text, engine, more_words, build)
    read, errors = [], []
    for entry in entries:
        check_time()
        try:
            read.append(_read(entry, text, engine, more_words, build))
        except InputError as error:
            errors.append(error)
    if not read:
        raise errors[0]
    if len(entries) == 1:
        return read[0]
    best = max(read, key=lambda pasted: _likeness(pasted, wanted))
    best.flags.warnings.append(
        f"The text holds {len(entries)} commands ({names}); {best.entry} is used. "
        "--entry picks another, or all."
    )
    return best


def entry_names(text: str) -> list[str]:
    return [entry.name for entry in read_text(text).entries]


def _likeness(pasted: Pasted, wanted: Model | None) -> tuple[bool, ...]:
    try:
        own = None if "://" in pasted.model_path else identified(Named(pasted.model_path))
    except InputError:
        own = None
    if own is None or wanted is None:
        return (False, own is not None)
    is_same = own.shapes_name == wanted.shapes_name
    has_quant = is_same and own.quant == wanted.quant and not wanted.has_default_quant
    return is_same, has_quant, is_same and own.name.startswith(wanted.name)


def _tidied(text: str) -> str:
    if len(text) > MAX_COMMAND_LENGTH:
        raise InputError(f"the command is over the limit of {MAX_COMMAND_LENGTH} characters")
    text = decode(text.encode(errors="replace"), "the command").translate(STRAIGHT_QUOTES)
    text = without_secrets(text)
    bare = text.strip()
    return bare.strip("`") if bare.startswith("`") and bare.endswith("`") else text.strip("\n")


def _read(
    entry: _Entry,
    whole: CommandText,
    engine: Engine | None,
    more_words: Sequence[str],
    build: Build | None,
) -> Pasted:
    program, words = entry.call.program, entry.call.words
    started = engine_started_by(program, words, whole.text, list(entry.environment))
    if program.startswith("sglang") and started.is_reference:
        raise InputError("SGLang is modelled only with KTransformers, which has the flags --kt-*")
    seen = replace(engine, tool=started.tool if program else engine.tool) if engine else started
    seen = replace(seen, build=build or seen.build)
    words = _with_model_flag(words, started if program else seen)
    kept_parameters = []
    for name, value in whole.parameters if seen.variable_prefix == "OLLAMA_" else ():
        if f"--{name.replace('_', '-')}" in known_flags(seen):
            words.append(f"{name}={value.split()[0]}")
        else:
            kept_parameters.append(f"{name}={value}")
    is_own = bool(program) and seen.name == started.name
    flags = parse_flags([*words, *more_words], seen, entry.environment, is_own)
    flags.skipped += tuple(kept_parameters)
    # A fork's programs have llama.cpp's names, so only a path that tells them apart is kept.
    if is_own and engine_started_by(program, (), entry.call.path, ()).name == seen.name:
        flags.program = entry.call.path
    backends = whole.backends | {name.lower() for name in _BACKEND.findall(" ".join(words))}
    flags.os = whole.os
    flags.backend = backends.pop() if len(backends) == 1 else None
    flags.warnings += whole.warnings
    return Pasted(flags, seen, entry.name)


def _with_model_flag(words: list[str], engine: Engine) -> list[str]:
    """Some programs take their model after a verb, or as the first word."""
    flagged = (i for i, word in enumerate(words) if re.match(r"[-\u2010-\u2015]|\w+=", word))
    lead = next(flagged, len(words))
    if engine.model_flag is None:
        named = ["-m", words[lead - 1]] if lead > 1 else []
        return [*named, *words[lead:]]
    if lead == 1 and words[0].lower().endswith(".gguf"):
        return ["-m", *words]
    return list(words)


def _entries(text: str, modelfile_base: str | None = None) -> list[_Entry]:
    """A configuration names its entries, and a script's commands are numbered."""
    entries: list[_Entry] = []
    for name, script in read_config(text) or [("", read_script(text))]:
        calls, environment = _calls(script)
        calls = _with_ollama_steps_joined(calls, modelfile_base)
        with_flags = [call for call in calls if _known_flags(call.words)]
        own = with_flags[:1] if name else with_flags
        if not calls and any(map(is_engine_variable, environment)):
            calls = [_Call("", [], {})]
        for call in own or calls[:1]:
            entries.append(
                _Entry(name or str(len(entries) + 1), call, environment | call.variables)
            )
    if not entries and text.lstrip().startswith("# "):  # root's prompt, not a comment
        return _entries(text.replace("# ", "", 1))
    if not entries:
        raise InputError(
            f"no engine command, flag or LLAMA_ARG_* variable was found in {text.strip()[:60]!r}"
        )
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"the text holds more commands than the limit of {MAX_ENTRIES}")
    return entries


def _with_ollama_steps_joined(calls: list[_Call], modelfile_base: str | None) -> list[_Call]:
    """`ollama serve` has the variables, and `ollama run` or a Modelfile names the model."""
    steps = [call for call in calls if call.program == "ollama"]
    run = next((call for call in steps if call.words[:1] == ["run"]), None)
    if run is None:
        return calls
    variables = {name: value for call in steps for name, value in call.variables.items()}
    words = ["run", modelfile_base, *run.words[2:]] if modelfile_base else run.words
    return [_Call("ollama", words, variables), *(call for call in calls if call not in steps)]


def _calls(script: Script) -> tuple[list[_Call], dict[str, str]]:
    """The invocations, and their environment. A variable that the script expands is its own."""
    variables, expanded, statements = dict(script.variables), set(script.expanded), []
    for words in script.statements:
        is_plain = any(map(_PROGRAM.fullmatch, words))
        nested = "" if is_plain else next(filter(_NESTED_COMMAND.search, words), "")
        if nested:
            inner = read_script(nested, variables)
            variables |= inner.variables
            expanded |= inner.expanded
            statements += inner.statements if words[0].lower() not in _NEVER_ENGINES else []
        else:
            statements.append(words)
    calls = []
    for call in filter(None, map(_call, statements)):
        if call.program or _known_flags(call.words):
            calls.append(call)
        else:  # such as a container that is given only variables
            variables |= {k: v for k, v in call.variables.items() if is_engine_variable(k)}
    return calls, {
        name: value
        for name, value in variables.items()
        if is_engine_variable(name) or (name.isupper() and name not in expanded)
    }


def _known_flags(words: list[str]) -> int:
    known = _all_flags()
    plain = [
        re.sub(r"^[-\u2010-\u2015]+", "", word.partition("=")[0])
        for word in words
        if re.match(r"[-\u2010-\u2015]", word)
    ]
    return sum(word.replace("_", "-") in known for word in plain)


@cache
def _all_flags() -> set[str]:
    return {flag.lstrip("-") for engine in engines().values() for flag in known_flags(engine)}


def _call(words: list[str]) -> _Call | None:
    """The program and its arguments, past any wrapper. Variables set on the way are kept."""
    if not words or words[0].lower() in _NEVER_ENGINES:
        return None
    variables: dict[str, str] = {}
    is_contained = any(word in ("docker", "podman") for word in words[:3]) and "run" in words
    if is_contained:
        words = _after_docker_options(words[words.index("run") + 1 :], variables)
    has_flags_before = False
    for index, word in enumerate(words):
        has_flags_before = has_flags_before or word.startswith("-")
        assigned = ASSIGNMENT.fullmatch(word)
        if assigned and (is_engine_variable(assigned[1]) or not has_flags_before):
            variables[assigned[1]] = assigned[2]
        elif (match := _PROGRAM.fullmatch(word)) and words[index - 1 : index] not in _BEFORE_NAMES:
            rest = [word for word in words[index + 1 :] if word.lower() not in _START_PROCESS_WORDS]
            if rest and ",-" in "".join(rest) and "start-process" in words[0].lower():
                rest = [piece for word in rest for piece in word.split(",") if piece]
            is_one_string = len(rest) == 1 and " -" in rest[0]
            program = match[1].lower()
            path = "" if is_contained else _path_to_keep(program, word)
            return _Call(program, split_flags(rest[0]) if is_one_string else rest, variables, path)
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
    return _Call("", words[start:], variables)


def _path_to_keep(program: str, word: str) -> str:
    """A build of one's own is seldom on the PATH. Scripts and modules need an interpreter."""
    is_binary = program.startswith(("llama-", "koboldcpp")) and not word.endswith(".py")
    return word if is_binary and UNRESOLVED not in word else ""


def _after_docker_options(words: list[str], variables: dict[str, str]) -> list[str]:
    index, entrypoint = 0, []
    while index < len(words) and words[index].startswith("-"):
        takes_value = not _DOCKER_SWITCHES.fullmatch(words[index])
        setting = (
            words[index + 1]
            if takes_value and index + 1 < len(words)
            else words[index].removeprefix("--env=")
        )
        name, equals, value = setting.partition("=")
        is_variable = words[index] == "-e" or words[index].partition("=")[0] == "--env"
        if is_engine_variable(name) or (is_variable and equals):
            variables[name] = value
        if words[index].startswith("--entrypoint"):
            entrypoint = [setting.removeprefix("--entrypoint=")]
        index += 1 + takes_value
    image = words[index] if index < len(words) else ""
    return [
        *(entrypoint or ["vllm"] * ("vllm" in image)),
        *(word for word in words[index + 1 :] if word not in ("--server", "--run")),
    ]
