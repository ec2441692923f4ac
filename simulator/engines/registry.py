"""Find an engine and its build by name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from simulator.domain.names import suggestion, words
from simulator.engines.base import Engine
from simulator.engines.llama_cpp.builds import Build
from simulator.engines.llama_cpp.engine import PROGRAM_TOOLS, LlamaCpp
from simulator.errors import InputError


@cache
def engines() -> dict[str, Engine]:
    """Imported here, so that a prediction for llama.cpp does not wait for the others."""
    from simulator.engines.ik_llama.engine import IkLlama
    from simulator.engines.koboldcpp import KoboldCpp
    from simulator.engines.ktransformers import KTransformers
    from simulator.engines.llama_cpp_python import LlamaCppPython
    from simulator.engines.lm_studio import LmStudio
    from simulator.engines.ollama import Ollama
    from simulator.engines.tensorsharp import TensorSharp
    from simulator.engines.vllm import Vllm

    known = (LlamaCpp, IkLlama, Ollama, LmStudio, KoboldCpp, TensorSharp, KTransformers, Vllm)
    return {engine.name: engine() for engine in (*known, LlamaCppPython)}


@cache
def _by_spelling() -> dict[str, Engine]:
    known: dict[str, Engine] = {name: LlamaCpp(tool) for name, tool in PROGRAM_TOOLS.items()}
    for engine in engines().values():
        known |= dict.fromkeys((engine.name, *engine.aliases), engine)
    return known


def find_engine(name: str | None = None, build: str | int | None = None) -> Engine:
    """`name` is an engine, or one of llama.cpp's programs."""
    found = _named(name) if name else LlamaCpp()
    return replace(found, build=parse_build(build, found)) if build else found


def _named(name: str) -> Engine:
    known = _by_spelling()
    by_letters = known if name in known else {"".join(words(k)): v for k, v in known.items()}
    if found := by_letters.get(name) or by_letters.get("".join(words(name))):
        return found
    choices = ", ".join([*PROGRAM_TOOLS, *list(engines())[1:]])
    raise InputError(f"unknown engine {name!r}.{suggestion(name, known, 1)} Use one of {choices}")


def parse_build(text: str | int, engine: Engine) -> Build:
    plain = str(text).strip().lower()
    if plain in ("current", "latest"):
        return Build()
    build = engine.recognise_build(f"b{plain}" if plain.isdecimal() else plain)
    if build is None:
        raise InputError(
            f"cannot place the build {text!r} of {engine.name}; give a date such as 2026-05, "
            "a llama.cpp build such as b9222, or an Ollama version such as 0.12"
        )
    return build


def engine_started_by(
    program: str, arguments: Sequence[str], text: str, variables: Sequence[str]
) -> Engine:
    """The engine of a pasted command. A fork has llama.cpp's programs, so it is asked last."""
    tool = PROGRAM_TOOLS.get(program, "cli") if program else "server"
    others = [engine for engine in engines().values() if not engine.is_reference]
    for engine in sorted(others, key=lambda engine: engine.program == LlamaCpp.program):
        if engine.is_started_by(program, arguments, text, variables):
            return replace(engine, tool=tool) if engine.program == LlamaCpp.program else engine
    return LlamaCpp(tool)
