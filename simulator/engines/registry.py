"""The engines that are modelled, found by name or by a pasted command."""

from collections.abc import Sequence
from dataclasses import replace

from simulator.domain.names import suggestion, words
from simulator.engines.base import Engine
from simulator.engines.builds import Build
from simulator.engines.ktransformers.engine import KTransformers
from simulator.engines.llama_cpp.engine import LlamaCpp
from simulator.engines.llama_cpp.ik import IkLlama
from simulator.engines.llama_cpp.koboldcpp import KoboldCpp
from simulator.engines.llama_cpp.lm_studio import LmStudio
from simulator.engines.llama_cpp.ollama import Ollama
from simulator.engines.llama_cpp.programs import LLAMA_VERBS, PROGRAMS
from simulator.engines.llama_cpp.python_server import LlamaCppPython
from simulator.engines.llama_cpp.tensorsharp import TensorSharp
from simulator.engines.mlx.engine import Mlx
from simulator.engines.mlx.options import PROGRAMS as MLX_PROGRAMS
from simulator.engines.vllm.engine import Vllm
from simulator.errors import InputError

_DEFAULT, _FORK = LlamaCpp(), IkLlama()
_OTHERS = (
    Ollama(),
    LmStudio(),
    KoboldCpp(),
    TensorSharp(),
    KTransformers(),
    Vllm(),
    LlamaCppPython(),
    *map(Mlx, reversed(MLX_PROGRAMS)),  # Its server comes last, and so has the name.
)
PROGRAM_TOOLS = {program: tool for tool, program in PROGRAMS.items()}
TOOLS = tuple(dict.fromkeys((*PROGRAMS, *MLX_PROGRAMS, "other")))


def engines() -> dict[str, Engine]:
    return {engine.about.name: engine for engine in (_DEFAULT, _FORK, *_OTHERS)}


def _letters(name: str) -> str:
    return "".join(words(name))


_BY_NAME: dict[str, Engine] = {name: LlamaCpp(tool) for name, tool in PROGRAM_TOOLS.items()}
for _verb, _program in LLAMA_VERBS.items():
    _BY_NAME[f"llama {_verb}"] = LlamaCpp(PROGRAM_TOOLS.get(_program, "cli"))
for _engine in engines().values():
    _BY_NAME |= dict.fromkeys((_engine.about.name, *_engine.about.aliases), _engine)
_BY_LETTERS = {_letters(name): engine for name, engine in _BY_NAME.items()}


def find_engine(name: str | None = None, build: str | int | None = None) -> Engine:
    """`name` is an engine, or one of llama.cpp's programs."""
    found = _BY_LETTERS.get(_letters(name)) if name else _DEFAULT
    if found is None:
        choices = ", ".join([*PROGRAM_TOOLS, *list(engines())[1:]])
        hint = suggestion(str(name), _BY_NAME, 1)
        raise InputError(f"unknown engine {name!r}.{hint} Use one of {choices}")
    return replace(found, build=_parse_build(build, found)) if build else found


def llama_bench(build: Build) -> LlamaCpp:
    """Return the program that `measure` times a machine with."""
    return LlamaCpp("llama-bench", build)


def _parse_build(text: str | int, engine: Engine) -> Build:
    plain = str(text).strip().lower()
    if plain in ("current", "latest"):
        return Build()
    build = engine.recognise_build(f"b{plain}" if plain.isdecimal() else plain)
    if build is None:
        raise InputError(
            f"cannot place the build {text!r} of {engine.about.name}; give a date such as 2026-05, "
            "a llama.cpp build such as b9222, or an Ollama version such as 0.12"
        )
    return build


def engine_started_by(
    program: str, arguments: Sequence[str], text: str, variables: Sequence[str]
) -> Engine:
    """Find the engine of a pasted command. The fork has llama.cpp's programs, so it comes last."""
    for engine in _OTHERS:
        if engine.is_started_by(program, arguments, text, variables):
            return engine
    tool = PROGRAM_TOOLS.get(program, "cli") if program else "server"
    is_fork = _FORK.is_started_by(program, arguments, text, variables)
    return IkLlama(tool) if is_fork else LlamaCpp(tool)
