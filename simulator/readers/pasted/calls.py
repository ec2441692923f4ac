"""Find each invocation of an engine in pasted text."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from simulator.engines.llama_cpp.programs import LLAMA_VERBS
from simulator.engines.mlx.options import PROGRAMS as MLX_PROGRAMS
from simulator.engines.parser import ASSIGNMENT, UNRESOLVED, is_engine_variable
from simulator.errors import InputError
from simulator.readers.pasted.configs import read_config
from simulator.readers.pasted.notes import Together
from simulator.readers.pasted.scope import Statement
from simulator.readers.pasted.script import read_script
from simulator.readers.pasted.words import (
    DASH,
    has_telling_flag,
    holds_command,
    is_known_flag,
    split_words,
)

MAX_ENTRIES = 500
_DEEPEST_NESTING = 4  # a command in a script in a file in a script
_PROGRAM = re.compile(
    r"(?:.*[/\\])?(?:(llama-(?:server|cli|bench|sweep-bench|batched-bench|perplexity|completion"
    r"|run|mtmd-cli|fit-params|imatrix|speculative))[\w-]*|(koboldcpp[\w-]*|vllm|ollama|lms"
    r"|tensorsharp\.\w+(?:\.host)?|llama_cpp\.server|sglang(?:\.launch_server)?|llama"
    r"|mlx_lm(?:\.(?:server|generate|chat|benchmark))?"
    r"|ktransformers(?=$|[./\\](?:local_chat|server))))"
    r"(?:\.exe|\.py|\.dll|\.entrypoints.*|(?<=ktransformers)\W[\w./\\]+)?",
    re.IGNORECASE,
)
_DOCKER_SWITCHES = re.compile(
    r"-[dit]+|--(rm|detach|privileged|init|interactive|tty|read-only|replace)|--[\w-]+=.*"
)
_BEFORE_NAMES = (["-u"], ["--user"], ["--name"], ["-S"], ["-s"], ["-t"])  # of a user or a session
_NEVER_ENGINES = (
    "echo", "cmake", "make", "git", "curl", "wget", "pkill", "pgrep", "mkdir", "pip", "hf", "grep",
    "huggingface-cli", "write-host", "write-output", "write-error", "write-warning", "printf",
    "journalctl", "systemctl", "taskkill", "killall", "cp", "ln", "chmod", "which", ":",
)  # fmt: skip
_WRAPPERS = ("taskset", "numactl", "nice", "python", "python3", "bash", "sh", "tar", "ping")


class Call(NamedTuple):
    program: str  # empty if it is not known
    words: list[str]
    variables: dict[str, str]
    path: str = ""  # the program as it was typed, if a command can start with that
    launcher: str = ""  # all that comes before its arguments: folder, wrappers, image and program
    name: str = ""  # of its entry
    is_windows: bool = False


def calls_in(text: str, modelfile_base: str | None = None) -> tuple[list[Call], list[Together]]:
    """Also give the sets of entries that stay loaded together.

    A configuration names its entries, and a script's commands are numbered.
    """
    sets: list[Together] = []
    try:
        calls = _likeliest(list(_statements(text, {}, sets, 0)))
    except RecursionError:
        raise InputError("the text is nested too deeply to be read") from None
    if not calls and text.lstrip().startswith("# "):  # It is root's prompt, not a comment.
        return calls_in(re.sub(r"\A[\s#]+", "", text))
    if not calls:
        raise InputError(
            f"no engine command, flag or LLAMA_ARG_* variable was found in {text.strip()[:60]!r}; "
            "paste the command that starts the engine"
        )
    calls = list({repr(call): call for call in calls}.values())  # Branches may repeat one.
    if len(calls) > MAX_ENTRIES:
        raise InputError(f"the text holds more commands than the limit of {MAX_ENTRIES}")
    named: dict[str, Call] = {}
    for number, call in enumerate(_with_ollama_steps_joined(calls, modelfile_base), 1):
        name = f"{call.name}-{number}" if call.name in named else call.name or str(number)
        named[name] = call._replace(name=name)
    return list(named.values()), sets


def _statements(
    text: str, variables: Mapping[str, str], sets: list[Together], depth: int
) -> Iterator[Statement]:
    """A word that holds a command is searched in its turn, whatever kind of text it is."""
    config = read_config(text)
    sets += config.sets if config else ()
    for outer in config.statements if config else read_script(text, variables):
        words = outer.words
        if words and words[0].lower() in _NEVER_ENGINES:
            continue
        nested = [word for word in words if holds_command(word)]
        if words[:2] == ["sh", "-c"] or (config and len(words) == 1 and "\n" in words[0]):
            nested = words[-1:]
        is_argument = (
            nested and _call(outer._replace(words=words[: words.index(nested[0])])).program
        )
        if not nested or is_argument or depth == _DEEPEST_NESTING:
            yield outer
            continue
        wrapper = _call(outer._replace(words=[word for word in words if word != nested[0]]))
        for inner in _statements(nested[0], wrapper.variables, sets, depth + 1):
            yield inner._replace(
                around=f"{wrapper.launcher} {inner.around}",
                name=inner.name or outer.name,
                is_windows=inner.is_windows or outer.is_windows,
            )


def _likeliest(statements: list[Statement]) -> list[Call]:
    """Text also starts other programs, so weaker signs count only where there are no better."""
    sure, bare, flagged, configured = list[Call](), list[Call](), list[Call](), list[Call]()
    for statement in statements:
        call = _call(statement)
        has_flag = any(map(is_known_flag, call.words))
        has_variables = any(map(is_engine_variable, call.variables))
        is_prose = statement.words and re.fullmatch(r"[A-Z][a-z]*\W?", statement.words[0])
        is_telling = has_telling_flag(call.words) or ".gguf" in " ".join(call.words).lower()
        image = re.search(r"\b[Ii]mage (\S+)", call.launcher)
        is_own = image and re.search("llama.?cpp|ollama", image[1])
        if call.program:
            (sure if has_flag or call.name or call.program == "ollama" else bare).append(call)
        elif (has_flag and is_telling and not is_prose) or (is_own and (has_flag or has_variables)):
            sure.append(call)
        elif has_flag and not (image and call.name):  # A Compose file starts databases too.
            flagged.append(call)
        elif has_variables:
            configured.append(call._replace(words=[]))
    named = [call for call in configured if call.name]
    fullest = sorted(configured, key=lambda call: -len(call.variables))[:1]
    return sure or bare[:1] or flagged or named or fullest


def _with_ollama_steps_joined(calls: list[Call], modelfile_base: str | None) -> list[Call]:
    """`ollama serve` has the variables, and `ollama run` or a Modelfile names the model."""
    steps = [call for call in calls if call.program == "ollama"]
    others = [call for call in calls if call.program != "ollama"]
    run = next((call for call in steps if call.words[:1] == ["run"]), None)
    if run is None:
        return others or steps[:1]
    variables = {name: value for call in steps for name, value in call.variables.items()}
    words = ["run", modelfile_base, *run.words[2:]] if modelfile_base else run.words
    return [run._replace(words=words, variables=variables), *others]


def _call(statement: Statement) -> Call:
    """Find the program and its arguments, past any wrapper. Variables set on the way are kept."""
    words, variables = statement.words, dict(statement.variables)
    launcher = [statement.around]
    engines = [i for i, word in enumerate(words[:4]) if re.search(r"(docker|podman)(.exe)?$", word)]
    is_contained = bool(engines) and "run" in words
    if is_contained:
        words = _after_docker_options(words[words.index("run") + 1 :], variables, launcher)
    program, start, has_flags_before = "", None, False
    for index, word in enumerate(words):
        has_flags_before = has_flags_before or word.startswith("-")
        assigned = ASSIGNMENT.fullmatch(word)
        if assigned and (is_engine_variable(assigned[1]) or not has_flags_before):
            variables[assigned[1]] = assigned[2]
        elif program := _program_at(words, index):
            start = index + 1
            break
    if start is None:
        start = _first_argument(words)
    path = _path_to_keep(program, words[start - 1]) if program and not is_contained else ""
    launcher += [word for word in words[:start] if not ASSIGNMENT.fullmatch(word)]
    arguments = [piece for word in words[start:] for piece in _pieces(word)]
    if program == "llama":
        program, arguments = LLAMA_VERBS[arguments[0]], arguments[1:]
    elif program == "mlx_lm":
        program, arguments = f"{program}.{arguments[0]}", arguments[1:]
    is_windows = statement.is_windows or launcher[-1].lower().endswith((".exe", ".bat", ".cmd"))
    return Call(program, arguments, variables, path, " ".join(launcher), statement.name, is_windows)


def _pieces(word: str) -> list[str]:
    """People put a flag and its value, or several flags, in one string."""
    return split_words(word) if re.match(r"--?[a-z][\w-]* \S", word) else [word]


def _program_at(words: list[str], index: int) -> str:
    """A user, a session, a container or a model may be named like a program."""
    named = _PROGRAM.fullmatch(words[index])
    before, following = words[index - 1 : index], "".join(words[index + 1 : index + 2])
    if not named or before in _BEFORE_NAMES or before in (["-a"], ["--alias"]):
        return ""
    program = (named[1] or named[2]).lower()
    if program == "llama":
        return program if following in LLAMA_VERBS else ""
    if program == "mlx_lm":
        return program if f"{program}.{following}" in MLX_PROGRAMS.values() else ""
    return "" if _PROGRAM.fullmatch(following) else program


def _first_argument(words: list[str]) -> int:
    if words and words[0] in _WRAPPERS:  # Its own flags end at the program: a path or a variable.
        starts = (i + 1 for i, word in enumerate(words) if "/" in word or UNRESOLVED in word)
    else:
        starts = (i for i, word in enumerate(words) if DASH.match(word))
    return next(starts, len(words))


def _path_to_keep(program: str, word: str) -> str:
    """A build of one's own is seldom on the PATH. Scripts and modules need an interpreter."""
    is_binary = program.startswith(("llama-", "koboldcpp")) or program == "llama"
    return word if is_binary and not word.endswith(".py") and UNRESOLVED not in word else ""


def _after_docker_options(
    words: list[str], variables: dict[str, str], launcher: list[str]
) -> list[str]:
    rest, program = deque(words), ""
    while rest and rest[0].startswith("-"):
        word = rest.popleft()
        option, _, setting = word.partition("=")
        if rest and not _DOCKER_SWITCHES.fullmatch(word):
            setting = rest.popleft()
        name, equals, value = setting.partition("=")
        if equals and (is_engine_variable(name) or option in ("-e", "--env")):
            variables[name] = value
        elif option == "--entrypoint":
            program = setting
        elif option not in ("-v", "--volume", "--mount", "--name"):
            launcher.append(f"{option} {setting}")
    image = rest.popleft() if rest else ""
    launcher.append(f"image {image}")
    if not program and "vllm" in image and not {"vllm", "bash", "sh"} & set(list(rest)[:1]):
        program = "vllm"
        rest.extendleft(["serve"] if rest and rest[0] != "serve" and rest[0][:1] != "-" else [])
    if rest and rest[0] == "--bench":  # The full image has a switch for each program.
        rest[0] = "llama-bench"
    arguments = [word for word in rest if word not in ("--server", "--run")]
    return [program, *arguments] if program else arguments
