"""Find the engine's invocation in pasted text, and read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, TypeAlias

from simulator.domain.model import Model
from simulator.domain.visit import check_time
from simulator.engines.base import Engine
from simulator.engines.llama_cpp.builds import Build
from simulator.engines.parser import (
    UNRESOLVED,
    ParsedFlags,
    is_engine_variable,
    known_flags,
    parse_flags,
)
from simulator.engines.registry import engine_started_by, engines
from simulator.errors import InputError
from simulator.readers.files import STRAIGHT_QUOTES, decode
from simulator.readers.model.catalogue import catalogue_entry_for
from simulator.readers.model.load import load_model
from simulator.readers.model.named import Named, identified, reconciled
from simulator.readers.pasted.configs import read_config
from simulator.readers.pasted.script import Script, read_script
from simulator.readers.pasted.words import split_flags

Call: TypeAlias = tuple[str, list[str]]  # a program, if it is known, and its arguments
MAX_COMMAND_LENGTH, MAX_ENTRIES = 100_000, 500
_LISTED = 12
_PROGRAM = re.compile(
    r"(?:.*[/\\])?(llama-[a-z-]+|koboldcpp[\w-]*|vllm|ollama|lms|tensorsharp\.\w+|llama_cpp\.server"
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
_OLLAMA_OPTION = re.compile(r"(?i:parameter) +((?:num|use|draft)_\w+) +(\w+)")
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
_BACKEND = re.compile(r"(?:llama\.cpp:\w+-|--use|build[-_]|-bin-\w+-)(vulkan|rocm|sycl)", re.I)


@dataclass(frozen=True)
class Pasted:
    flags: ParsedFlags
    engine: Engine
    entry: str = ""

    @property
    def model_path(self) -> str:
        extras = self.flags.extras
        if "hf" not in extras:
            return extras.get("model", "")
        file = extras.get("hf_file")
        return f"{extras['hf'].partition(':')[0]}/{file}" if file else extras["hf"]

    def load_model(self, file_gib: float | None = None, given: Model | None = None) -> Model | None:
        """From -m or -hf, beside the user's own. The catalogue stands in for an absent file."""
        extras = self.flags.extras
        self.flags.is_model_read = True
        if "hf" not in extras or given:
            if not (path := self.model_path):
                return given
            model, disagreements = reconciled(Named(path, file_gib=file_gib), given, was_run=False)
            self.flags.warnings += disagreements
            is_remote = "hf" in extras and model.location == path
            return replace(model, location=f"hf://{path}") if is_remote else model
        reference = self.model_path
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


class _Entry(NamedTuple):
    name: str
    call: Call
    environment: dict[str, str]


def read_command(
    text: str,
    engine: Engine | None = None,
    more_words: Sequence[str] = (),
    build: Build | None = None,
    wanted: str | Model | None = None,
) -> Pasted:
    """`engine` is what the user stated; otherwise the program and its flags tell.

    Of several commands, it is the `wanted` entry or that model's, or else the first that is known.
    """
    text = _tidied(text)
    entries = _entries(text)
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
    return [entry.name for entry in _entries(_tidied(text))]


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
    bare = text.strip()
    return bare.strip("`") if bare.startswith("`") and bare.endswith("`") else text.strip("\n")


def _read(
    entry: _Entry, text: str, engine: Engine | None, more_words: Sequence[str], build: Build | None
) -> Pasted:
    program, words = entry.call
    seen = engine_started_by(program, words, text, list(entry.environment))
    if program.startswith("sglang") and seen.is_reference:
        raise InputError("SGLang is modelled only with KTransformers, which has the flags --kt-*")
    if engine is not None:
        seen = replace(engine, tool=seen.tool if program else engine.tool)
    seen = replace(seen, build=build or seen.build)
    if seen.model_flag is None:
        lead = next(
            (i for i, word in enumerate(words) if word.startswith("-") or "=" in word), len(words)
        )
        words = (["-m", words[lead - 1]] if lead > 1 else []) + words[lead:]
    if seen.variable_prefix == "OLLAMA_":
        words = words + [f"{name}={value}" for name, value in _OLLAMA_OPTION.findall(text)]
    flags = parse_flags([*words, *more_words], seen, entry.environment)
    backends = {name.lower() for name in _BACKEND.findall(f"{text} {' '.join(words)}")}
    flags.os = "windows" if _WINDOWS.search(text) else None
    flags.backend = backends.pop() if len(backends) == 1 else None
    for pattern, advice in _AROUND_THE_ENGINE.items():
        if match := re.search(pattern, text):
            flags.warnings.append(f"{match[0]} is not modelled; {advice}.")
    return Pasted(flags, seen, entry.name)


def _entries(text: str) -> list[_Entry]:
    """A configuration names its entries, and a script's commands are numbered."""
    entries: list[_Entry] = []
    for name, script in read_config(text) or [("", read_script(text))]:
        calls, environment = _calls(script)
        with_flags = [call for call in calls if _known_flags(call[1])]
        own = with_flags[:1] if name else with_flags
        for call in own or calls[:1] or [("", [])] * bool(environment):
            entries.append(_Entry(name or str(len(entries) + 1), call, environment))
    if not entries and text.lstrip().startswith("# "):  # root's prompt, not a comment
        return _entries(text.replace("# ", "", 1))
    if not entries:
        raise InputError(
            f"no engine command, flag or LLAMA_ARG_* variable was found in {text.strip()[:60]!r}"
        )
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"the text holds more commands than the limit of {MAX_ENTRIES}")
    return entries


def _calls(script: Script) -> tuple[list[Call], dict[str, str]]:
    """The invocations, and the variables that engines read."""
    variables, statements = dict(script.variables), []
    for words in script.statements:
        is_plain = any(map(_PROGRAM.fullmatch, words))
        nested = "" if is_plain else next(filter(_NESTED_COMMAND.search, words), "")
        if nested:
            inner = read_script(nested, variables)
            variables |= inner.variables
            statements += inner.statements if words[0].lower() not in _NEVER_ENGINES else []
        else:
            statements.append(words)
    found = [_call(statement, variables) for statement in statements]
    calls = [call for call in found if call and (call[0] or _known_flags(call[1]))]
    return calls, {name: value for name, value in variables.items() if is_engine_variable(name)}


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
