"""Decide what becomes of the values that pasted text does not give."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from simulator.engines.base import Engine
from simulator.engines.flags import Flag
from simulator.engines.notes import UnresolvedValue
from simulator.engines.parser import UNRESOLVED, ParsedFlags, known_flags
from simulator.engines.secrets import PLACEHOLDER
from simulator.errors import InputError
from simulator.readers.pasted import notes
from simulator.readers.pasted.scope import as_written, is_unset
from simulator.readers.pasted.words import DASH

_NAMED_AS_FLAGS = re.compile(r"args|flags|opts|options|params|extra|\[@\]", re.IGNORECASE)
_MINOR_SETTINGS = ("threads", "threads_batch")  # The usual number stands in well for `$(nproc)`.
_NOT_RUN = "cannot be known without running the text"


class Gap(NamedTuple):
    """Something that the answer depends on, and that only running the text would give."""

    flag: str  # empty where whole flags are missing
    source: str
    is_model: bool = False

    def error(self) -> InputError:
        cause = "is not set in the text" if is_unset(UNRESOLVED + self.source) else _NOT_RUN
        if not self.flag:
            return InputError(f"{self.source} {cause}; paste the flags themselves in its place")
        other_way = "name the model" if self.is_model else f"give {self.flag} after `--`"
        return InputError(
            f"{self.flag}: {self.source} {cause}; paste its value in its place, or {other_way}"
        )


def _flag(word: str, known: Mapping[str, Flag]) -> Flag | None:
    name = DASH.sub("", word).replace("_", "-")
    return known.get(f"-{name}", known.get(f"--{name}")) if DASH.match(word) else None


def without_unknown_flags(words: list[str], engine: Engine) -> tuple[list[str], list[str]]:
    """Part the words from the unknowns that stand where flags would."""
    known = known_flags(engine)
    kept, missing = list[str](), list[str]()
    for before, word in pairwise(["", *words]):
        source = as_written(word).replace(UNRESOLVED, "")
        is_unknown = word.lstrip("-").startswith(UNRESOLVED) and "/" not in word
        if flag := _flag(before, known):
            needs_value, takes_value = flag.sets is None and not flag.bare, flag.sets is None
        else:
            follows_verb = engine.syntax.model_flag is None and len(kept) == 1
            needs_value, takes_value = (
                False,
                follows_verb or bool(DASH.match(before) and "=" not in before),
            )
        is_value = needs_value or (takes_value and not _NAMED_AS_FLAGS.search(source))
        if is_unknown and not is_value and not PLACEHOLDER.search(word):
            missing.append(source)
        else:
            kept.append(word)
    return kept, missing


def gaps_in(
    flags: ParsedFlags, engine: Engine, words: list[str], missing: list[str], more: Sequence[str]
) -> list[Gap]:
    """A flag that the user gives again fills its gap. What matters little is only warned of."""
    known = known_flags(engine)

    def setting(spelling: str) -> str:
        flag = _flag(spelling.partition("=")[0], known)
        return flag.setting if flag else spelling

    given, gaps = set(map(setting, more)), []
    for note in [note for note in flags.warnings if isinstance(note, UnresolvedValue)]:
        is_minor = setting(note.flag) in _MINOR_SETTINGS or "THREADS" in note.flag
        if setting(note.flag) in given or is_minor:
            flags.warnings.remove(note)
        if setting(note.flag) in given:
            continue
        if is_minor:
            flags.warnings.append(notes.UnknownValue(note.flag, note.value))
        else:
            gaps.append(Gap(note.flag, note.value))
    for source in missing:
        flags.warnings.append(notes.UnknownValue("", source))
        if not is_unset(UNRESOLVED + re.sub(r"\[[@*]\]", "", source)):
            gaps.append(Gap("", source))
    for before, word in pairwise(words):
        file = re.split(r"[/\\]", word)[-1]
        if setting(before) in ("model", "hf") and UNRESOLVED in file and "URL_" not in file:
            source = as_written(file[file.index(UNRESOLVED) :]).replace(UNRESOLVED, "")
            gaps += [] if given & {"model", "hf"} else [Gap(before, source, is_model=True)]
    return gaps
