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
from simulator.readers.pasted.breaks import cut_at_breaks
from simulator.readers.pasted.calls import Call, calls_in
from simulator.readers.pasted.hints import backend_of, limits_around
from simulator.readers.pasted.llama_swap import sets_by_entry
from simulator.readers.pasted.modelfiles import base_of, parameters_in, without_written_lines
from simulator.readers.pasted.scope import as_written
from simulator.readers.pasted.unknowns import Gap, gaps_in, without_unknown_flags
from simulator.readers.pasted.words import DASH, holds_command

MAX_COMMAND_LENGTH = 100_000
_FENCED = re.compile(r"^[ \t>]*```[\w -]*\r*\n(.*?)(?:^[ \t>]*```|\Z)", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Pasted:
    flags: ParsedFlags
    engine: Engine
    entry: str = ""
    gaps: tuple[Gap, ...] = ()

    def check_complete(self, has_model: bool) -> None:
        """Refuse a command that lacks a value which the answer would depend on."""
        for gap in self.gaps:
            if not (gap.is_model and has_model):
                raise gap.error()

    @property
    def model_path(self) -> str:
        return reference_in(self.flags.extras).removeprefix("hf://")


class CommandText(NamedTuple):
    """All that the entries of a pasted text share is read once."""

    entries: list[Call]
    parameters: list[tuple[str, str]]  # Ollama's
    sets: dict[str, list[notes.Together]]  # those that hold each entry beside another
    warnings: list[Note]

    def sets_under(self, flags: Sequence[str]) -> dict[str, list[notes.Together]]:
        """A router's own flags say how many models it keeps. With a margin, only those that fit."""
        every = dict.fromkeys(one for own in self.sets.values() for one in own)
        stated = dict(re.findall(r"--models-(max|memory-margin)[ =](\d{1,9})\b", " ".join(flags)))
        if int(stated.get("memory-margin", 0)):
            stated["max"] = "1"
        if "max" not in stated:
            return self.sets
        most = int(stated["max"]) or len(self.entries)
        return sets_by_entry(
            [replace(one, most=most, is_router=False) if one.is_router else one for one in every]
        )


def read_text(text: str) -> CommandText:
    text, warnings = cut_at_breaks(_tidied(text))
    script, modelfile = without_written_lines(text)
    if match := re.search(r"^(SYSTEM|TEMPLATE|ADAPTER|MESSAGE) ", text, re.MULTILINE):
        warnings.append(notes.ModelfileLineDropped(match[1]))
    if match := re.search(r"(?m)^[^#\n]{0,99}?(?<!\S)((source|\.) \S*\.(env|conf|cfg)\b)", text):
        warnings.append(notes.WrapperNotModelled(match[1], "variables"))
    entries, sets = calls_in(script, base_of(modelfile))
    parameters = parameters_in(f"{script}\n{modelfile}")
    return CommandText(entries, parameters, sets_by_entry(sets), warnings)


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
    code = "\n".join(_FENCED.findall(text))
    is_post = code and (holds_command(code) or not holds_command(text) or "LLAMA_ARG_" in code)
    text = code if is_post else text  # Its prose is outside its code blocks.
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
    launcher = re.sub(r"(?i)\bik[-_.]?llama", "ik_llama", entry.launcher)
    started = engine_started_by(program, words, launcher, list(entry.variables))
    if program.startswith("sglang") and started.about.is_reference:
        raise InputError("SGLang is modelled only with KTransformers, which has the flags --kt-*")
    seen = engine or started
    seen = replace(seen, tool=started.tool if program else seen.tool, build=build or seen.build)
    words, missing = without_unknown_flags(words, started if program else seen)
    words = _with_model_flag(words, started if program else seen)
    kept_parameters = []
    for name, value in whole.parameters if seen.syntax.has_parameters else ():
        if f"--{name.replace('_', '-')}" in known_flags(seen):
            words.append(f"{name}={value.split()[0]}")
        else:
            kept_parameters.append(f"{name}={value}")
    is_own = bool(program) and seen.about.name == started.about.name
    variables = {name: as_written(value) for name, value in entry.variables.items()}
    flags = parse_flags([*map(as_written, words), *more_words], seen, variables, is_own)
    gaps = gaps_in(flags, seen, words, missing, more_words)
    flags.skipped += tuple(kept_parameters)
    # A fork's programs have llama.cpp's names, so only a path that tells them apart is kept.
    if is_own and engine_started_by(program, (), entry.path, ()).about.name == seen.about.name:
        flags.program = entry.path
    flags.os = "windows" if entry.is_windows else None
    flags.backend = flags.backend or backend_of(entry)
    flags.warnings += [*limits_around(entry), *whole.warnings]
    if entry.name in whole.sets:
        flags.warnings.append(notes.LoadedWithOthers(tuple(whole.sets[entry.name])))
    unreadable = [word for word in words if UNREADABLE in word and not word.endswith(".gguf")]
    flags.warnings += [notes.UnreadableWord(word) for word in unreadable[:1]]
    return Pasted(flags, seen, entry.name, tuple(gaps))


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
