"""Find each invocation of an engine in pasted text."""

import re
from collections import deque
from functools import cache
from typing import NamedTuple

from simulator.engines.parser import ASSIGNMENT, UNRESOLVED, is_engine_variable, known_flags
from simulator.engines.registry import engines
from simulator.errors import InputError
from simulator.readers.pasted.configs import read_config
from simulator.readers.pasted.script import Script, read_script
from simulator.readers.pasted.words import DASH, split_flags

MAX_ENTRIES = 500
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


class Call(NamedTuple):
    program: str  # empty if it is not known
    words: list[str]
    variables: dict[str, str]
    path: str = ""  # the program as it was typed, if a command can start with that
    name: str = ""  # of its entry


def calls_in(text: str, modelfile_base: str | None = None) -> list[Call]:
    """A configuration names its entries, and a script's commands are numbered."""
    entries: list[Call] = []
    for name, script in read_config(text) or [("", read_script(text))]:
        calls, environment = _calls(script)
        calls = _with_ollama_steps_joined(calls, modelfile_base)
        if not calls and any(map(is_engine_variable, environment)):
            calls = [Call("", [], {})]
        calls = [call for call in calls if _has_known_flag(call.words)] or calls[:1]
        for call in calls[:1] if name else calls:
            number = str(len(entries) + 1)
            entries.append(
                call._replace(name=name or number, variables=environment | call.variables)
            )
    if not entries and text.lstrip().startswith("# "):  # It is root's prompt, not a comment.
        return calls_in(text.replace("# ", "", 1))
    if not entries:
        raise InputError(
            f"no engine command, flag or LLAMA_ARG_* variable was found in {text.strip()[:60]!r}"
        )
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"the text holds more commands than the limit of {MAX_ENTRIES}")
    return entries


def _with_ollama_steps_joined(calls: list[Call], modelfile_base: str | None) -> list[Call]:
    """`ollama serve` has the variables, and `ollama run` or a Modelfile names the model."""
    steps = [call for call in calls if call.program == "ollama"]
    run = next((call for call in steps if call.words[:1] == ["run"]), None)
    if run is None:
        return calls
    variables = {name: value for call in steps for name, value in call.variables.items()}
    words = ["run", modelfile_base, *run.words[2:]] if modelfile_base else run.words
    return [Call("ollama", words, variables), *(call for call in calls if call not in steps)]


def _calls(script: Script) -> tuple[list[Call], dict[str, str]]:
    """Give the invocations and their environment. A variable that the script expands is its own."""
    variables, expanded, statements = dict(script.variables), set(script.expanded), []
    for words in script.statements:
        nested = [word for word in words if _NESTED_COMMAND.search(word)]
        if not nested or any(map(_PROGRAM.fullmatch, words)):
            statements.append(words)
            continue
        inner = read_script(nested[0], variables)
        variables |= inner.variables
        expanded |= inner.expanded
        if words[0].lower() not in _NEVER_ENGINES:
            statements += inner.statements
    calls = []
    for words in statements:
        if not words or words[0].lower() in _NEVER_ENGINES:
            continue
        call = _call(words)
        if call.program or _has_known_flag(call.words):
            calls.append(call)
        else:  # such as a container that is given only variables
            variables |= {k: v for k, v in call.variables.items() if is_engine_variable(k)}
    return calls, {
        name: value
        for name, value in variables.items()
        if is_engine_variable(name) or (name.isupper() and name not in expanded)
    }


def _has_known_flag(words: list[str]) -> bool:
    flags = [DASH.sub("", word).partition("=")[0] for word in words if DASH.match(word)]
    return any(flag.replace("_", "-") in _all_flags() for flag in flags)


@cache
def _all_flags() -> frozenset[str]:
    flags = [flag for engine in engines().values() for flag in known_flags(engine)]
    return frozenset(flag.lstrip("-") for flag in flags)


def _call(words: list[str]) -> Call:
    """Find the program and its arguments, past any wrapper. Variables set on the way are kept."""
    variables: dict[str, str] = {}
    is_contained = any(word in ("docker", "podman") for word in words[:3]) and "run" in words
    if is_contained:
        words = _after_docker_options(words[words.index("run") + 1 :], variables)
    has_flags_before = False
    for index, word in enumerate(words):
        has_flags_before = has_flags_before or word.startswith("-")
        assigned, named = ASSIGNMENT.fullmatch(word), _PROGRAM.fullmatch(word)
        if assigned and (is_engine_variable(assigned[1]) or not has_flags_before):
            variables[assigned[1]] = assigned[2]
        elif named and words[index - 1 : index] not in _BEFORE_NAMES:
            program = named[1].lower()
            path = "" if is_contained else _path_to_keep(program, word)
            return Call(program, _arguments(words[index + 1 :], words[0]), variables, path)
    if words and words[0] in _WRAPPERS:  # Its own flags end at the program: a path or a variable.
        starts = [i + 1 for i, word in enumerate(words) if "/" in word or UNRESOLVED in word]
    else:
        starts = [i for i, word in enumerate(words) if DASH.match(word)]
    return Call("", words[starts[0] :] if starts else [], variables)


def _arguments(words: list[str], starter: str) -> list[str]:
    """PowerShell's Start-Process takes them as a list with commas, or as one string."""
    words = [word for word in words if word.lower() not in _START_PROCESS_WORDS]
    if "start-process" in starter.lower() and ",-" in "".join(words):
        words = [piece for word in words for piece in word.split(",") if piece]
    is_one_string = len(words) == 1 and " -" in words[0]
    return split_flags(words[0]) if is_one_string else words


def _path_to_keep(program: str, word: str) -> str:
    """A build of one's own is seldom on the PATH. Scripts and modules need an interpreter."""
    is_binary = program.startswith(("llama-", "koboldcpp")) and not word.endswith(".py")
    return word if is_binary and UNRESOLVED not in word else ""


def _after_docker_options(words: list[str], variables: dict[str, str]) -> list[str]:
    rest, program = deque(words), ""
    while rest and rest[0].startswith("-"):
        word = rest.popleft()
        option, _, setting = word.partition("=")
        if rest and not _DOCKER_SWITCHES.fullmatch(word):
            setting = rest.popleft()
        name, equals, value = setting.partition("=")
        if is_engine_variable(name) or (option in ("-e", "--env") and equals):
            variables[name] = value
        elif option == "--entrypoint":
            program = setting
    image = rest.popleft() if rest else ""
    if not program and "vllm" in image:
        program = "vllm"
    arguments = [word for word in rest if word not in ("--server", "--run")]
    return [program, *arguments] if program else arguments
