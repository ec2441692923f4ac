"""Which flags hold for a run, where several sources give some.

What the output shows comes first, then what the text around it states, then the flags after `--`,
and last what the output only hints at. Each source fills the gaps of those before it.
"""

import re
import shlex
from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple, Self

from simulator.domain.notes import Note
from simulator.domain.store import cached
from simulator.engines.base import Engine
from simulator.engines.notes import RefusedSpelling, SkippedWords
from simulator.engines.parser import ParsedFlags, is_engine_variable, known_flags
from simulator.engines.shells import quote
from simulator.readers.command_models import reference_in
from simulator.readers.model.named import Named
from simulator.readers.pasted.words import split_flags
from simulator.readers.runs.found import Found

PLACING = frozenset({"n_cpu_moe", "overrides"})
_SAME_TOPIC = {"cpu_moe": "n_cpu_moe"}
# An engine prints the others in its own way, such as a context that it has rounded up.
_PRINTED_AS_TYPED = {*PLACING, "threads", "ubatch", "cache_type_k", "cache_type_v", "split_mode"}
_ALL_LAYERS = 99


class Given(NamedTuple):
    """This is one flag with its values, or one variable."""

    topic: str  # the same for all of a flag's spellings
    words: tuple[str, ...]

    @property
    def text(self) -> str:
        return shlex.join(self.words)

    @property
    def value(self) -> str:
        return " ".join(self.words).replace("=", " ", 1).partition(" ")[2].lower()


class Command(NamedTuple):
    engine: Engine
    flags: str
    model_path: str
    lists: dict[str, list[str]]  # of which llama-bench tries each value
    warnings: list[Note]

    @classmethod
    def of(cls, parsed: ParsedFlags, engine: Engine) -> Self:
        server, lists = replace(engine, tool="server"), dict(parsed.lists)
        settings, words = parsed.settings, []
        if "-ot" in lists:
            # llama.cpp would print a column for them, which then stands. A fork adds them up.
            rules = tuple(rule for rule in settings.overrides if rule.flag != "-ot")
            settings = settings.stating(overrides=rules)
            words = ["-ot", ",".join(lists.pop("-ot"))]
        if engine.about.name != "ollama":  # Its options are not on its command line.
            words += server.arguments(settings)
        path = "" if "-m" in lists else reference_in(parsed.extras).removeprefix("hf://")
        # A sentence may go on after its command, and the build that ran took its spellings.
        warnings = [n for n in parsed.warnings if not isinstance(n, SkippedWords | RefusedSpelling)]
        return cls(engine, quote(words), path, lists, warnings)


@cached
def givens(flags: str, engine: Engine) -> tuple[Given, ...]:
    known, found = known_flags(engine), list[Given]()
    for word in split_flags(flags):
        name, equals, _ = word.partition("=")
        if re.match(r"--?[A-Za-z]", word) or (equals and is_engine_variable(name)) or not found:
            flag = known.get(name.replace("_", "-"))
            topic = flag.setting if flag else name
            found.append(Given(_SAME_TOPIC.get(topic, topic), (word,)))
        else:
            found[-1] = Given(found[-1].topic, (*found[-1].words, word))
    return tuple(found)


def topics(flags: str, engine: Engine) -> set[str]:
    return {given.topic for given in givens(flags, engine)}


def without(flags: str, dropped: Set[str], engine: Engine) -> str:
    listed = givens(flags, engine)
    kept = [given.text for given in listed if given.topic not in dropped]
    return flags if len(kept) == len(listed) else " ".join(kept)


def filled(flags: str, more: str, engine: Engine, unset: str = "") -> str:
    """Add those of `more` that the flags leave open. `unset` are known to be at their defaults."""
    if more and (flags or unset):
        more = without(more, topics(f"{flags} {unset}", engine), engine)
    return f"{more} {flags}".strip()


def overruled(flags: str, more: str, found: Found, engine: Engine) -> list[str]:
    """List those of `more` that the run's own flags contradict."""
    own = {given.topic: given.value for given in givens(f"{flags} {found.unset}", engine)}
    layers = (found.model.layers if found.model else 0) or _ALL_LAYERS
    if found.program == "server":  # A log's patterns are written anew from the tensors it lists.
        own.pop("overrides", None)

    def differs(given: Given) -> bool:
        values = (given.value, own[given.topic])
        if given.topic == "n_gpu_layers" and all(value.isdecimal() for value in values):
            return len({min(int(value), layers) for value in values}) > 1
        return given.topic in _PRINTED_AS_TYPED and all(values) and len(set(values)) > 1

    return [given.text for given in givens(more, engine) if given.topic in own and differs(given)]


def with_command(found: Found, command: Command) -> Found:
    """Add what only the command shows."""
    engine, record = command.engine, dict(found.record)
    record["flags"] = filled(record["flags"], command.flags, engine, found.unset)
    own_engine = record.get("engine", {})
    if not engine.about.is_reference and not own_engine.get("name"):
        record["engine"] = own_engine | {"name": engine.about.name}
    if found.model and command.model_path:
        own = Named() if found.is_model_hinted else found.model
        found = found._replace(
            model=own._replace(path=own.path or command.model_path), is_model_hinted=False
        )
    is_hidden = found.hides_placement and engine.about.name == "ollama"
    return found._replace(record=record, hides_placement=is_hidden, may_hide_n=False)
