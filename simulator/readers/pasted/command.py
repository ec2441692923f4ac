"""Read the engine's invocation in pasted text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.sandbox import check_time
from simulator.engines.base import Engine
from simulator.engines.builds import Build
from simulator.engines.parser import (
    ParsedFlags,
    known_flags,
    parse_flags,
)
from simulator.engines.registry import engine_started_by
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.command_models import reference_in
from simulator.readers.files import STRAIGHT_QUOTES, UNREADABLE, tidied
from simulator.readers.model.named import Named, identified
from simulator.readers.pasted import notes
from simulator.readers.pasted.calls import Call, calls_in
from simulator.readers.pasted.modelfiles import base_of, parameters_in, without_written_lines
from simulator.readers.pasted.words import DASH

MAX_COMMAND_LENGTH = 100_000
_AROUND_THE_ENGINE: dict[notes.Limit, str] = {
    "cpus": r"--cpus\b|--cpuset-cpus|\btaskset\b",
    "memory": r"--memory(?=[ =])|\bmem_limit",
    "variables": r"--env.file|\benv_file",
    "cards": r"--gpus\W+device=",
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


class CommandText(NamedTuple):
    """All that the entries of a pasted text share is read once."""

    text: str
    entries: list[Call]
    parameters: list[tuple[str, str]]  # Ollama's
    os: str | None
    backends: set[str]
    warnings: list[Note]


def read_text(text: str) -> CommandText:
    text = _tidied(text)
    script, modelfile = without_written_lines(text)
    warnings: list[Note] = []
    for limit, pattern in _AROUND_THE_ENGINE.items():
        if match := re.search(pattern, text):
            warnings.append(notes.WrapperNotModelled(match[0], limit))
    if match := re.search(r"^(SYSTEM|TEMPLATE|ADAPTER|MESSAGE) ", text, re.MULTILINE):
        warnings.append(notes.ModelfileLineDropped(match[1]))
    return CommandText(
        text,
        calls_in(script, base_of(modelfile)),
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
    names = tuple(entry.name for entry in entries)
    if isinstance(wanted, str):
        for entry in entries:
            if entry.name.lower() == wanted.lower():
                return _read(entry, text, engine, more_words, build)
        more = "..." if len(names) > notes.LISTED_ENTRIES else ""
        listed = ", ".join(names[: notes.LISTED_ENTRIES])
        raise InputError(f"the text has no entry {wanted!r}; its entries are {listed}{more}")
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
    best.flags.warnings.append(notes.SeveralCommands(names, best.entry))
    return best


def entry_names(text: str) -> list[str]:
    return [entry.name for entry in read_text(text).entries]


def _likeness(pasted: Pasted, wanted: Model | None) -> tuple[bool, ...]:
    """Rank a command by how near its model is to the wanted one."""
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
    text = tidied(text.encode(errors="replace").decode(), "the command").translate(STRAIGHT_QUOTES)
    text = without_secrets(text)
    bare = text.strip()
    return bare.strip("`") if bare.startswith("`") and bare.endswith("`") else text.strip("\n")


def _read(
    entry: Call,
    whole: CommandText,
    engine: Engine | None,
    more_words: Sequence[str],
    build: Build | None,
) -> Pasted:
    program, words = entry.program, entry.words
    started = engine_started_by(program, words, whole.text, list(entry.variables))
    if program.startswith("sglang") and started.about.is_reference:
        raise InputError("SGLang is modelled only with KTransformers, which has the flags --kt-*")
    seen = engine or started
    seen = replace(seen, tool=started.tool if program else seen.tool, build=build or seen.build)
    words = _with_model_flag(words, started if program else seen)
    kept_parameters = []
    for name, value in whole.parameters if seen.syntax.has_parameters else ():
        if f"--{name.replace('_', '-')}" in known_flags(seen):
            words.append(f"{name}={value.split()[0]}")
        else:
            kept_parameters.append(f"{name}={value}")
    is_own = bool(program) and seen.about.name == started.about.name
    flags = parse_flags([*words, *more_words], seen, entry.variables, is_own)
    flags.skipped += tuple(kept_parameters)
    # A fork's programs have llama.cpp's names, so only a path that tells them apart is kept.
    if is_own and engine_started_by(program, (), entry.path, ()).about.name == seen.about.name:
        flags.program = entry.path
    backends = whole.backends | {name.lower() for name in _BACKEND.findall(" ".join(words))}
    flags.os = whole.os
    flags.backend = backends.pop() if len(backends) == 1 else None
    flags.warnings += whole.warnings
    unreadable = [word for word in words if UNREADABLE in word and not word.endswith(".gguf")]
    flags.warnings += [notes.UnreadableWord(word) for word in unreadable[:1]]
    return Pasted(flags, seen, entry.name)


def _with_model_flag(words: list[str], engine: Engine) -> list[str]:
    """Some programs take their model after a verb, or as the first word."""
    flagged = (i for i, word in enumerate(words) if DASH.match(word) or re.match(r"\w+=", word))
    lead = next(flagged, len(words))
    if engine.syntax.model_flag is None:
        named = ["-m", words[lead - 1]] if lead > 1 else []
        return [*named, *words[lead:]]
    if lead == 1 and words[0].lower().endswith(".gguf"):
        return ["-m", *words]
    return list(words)
