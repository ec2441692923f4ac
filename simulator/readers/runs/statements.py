"""Apply what the text around some results states to each result that it holds for.

A command or a sentence holds for all the results below it, until another takes its place.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from simulator.domain.notes import Note
from simulator.domain.sandbox import check_time
from simulator.engines.base import Engine
from simulator.engines.parser import known_flags
from simulator.engines.registry import find_engine
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named
from simulator.readers.pasted.command import read_command
from simulator.readers.runs import notes
from simulator.readers.runs.found import Found
from simulator.readers.runs.precedence import (
    PLACING,
    Command,
    filled,
    givens,
    topics,
    with_command,
    without,
)
from simulator.readers.runs.remarks import Remark, Sentence, Typed, Variable, remarks_in

_HIDES_CARDS_OF = {
    "CUDA_VISIBLE_DEVICES": {"cuda", "rocm"},
    "HIP_VISIBLE_DEVICES": {"rocm"},
    "ROCR_VISIBLE_DEVICES": {"rocm"},
    "GGML_VK_VISIBLE_DEVICES": {"vulkan"},
}
_SIZES_OF_TESTS = ("model", "hf", "hf_file", "n_prompt", "n_gen", "depth")


def with_statements(
    runs: list[Found], text: str, is_log: bool, engine: str | None, flags: str, warnings: list[Note]
) -> list[Found]:
    """`engine` and `flags` are what the user gave beside the text."""
    if not any(run.program for run in runs):
        return runs
    results = [list(group) for _, group in groupby(runs, lambda run: run.line)]
    state = _State(engine, flags, warnings)
    is_log = is_log and all(run.program in ("server", None) for run in runs)
    rows = {line for run in runs if run.row_line for line in (run.line, run.row_line)}
    lines = ["" if number in rows else line for number, line in enumerate(text.split("\n"), 1)]
    remarks = list(remarks_in(lines, state.engine_of(runs[0]), is_log))
    stated = []
    for result, above in zip(results, _above_each(results, remarks, is_log), strict=True):
        check_time()
        state.move_on(above, result[0])
        state.previous = [state.applied(run) if run.program else run for run in result]
        stated += state.previous
    return stated


def _above_each(
    results: list[list[Found]], remarks: list[Remark], is_log: bool
) -> list[list[Remark]]:
    """List the remarks that start to hold at each result."""
    lines, programs = [run.line for run, *_ in results], {run.program for run, *_ in results}
    gaps: list[list[Remark]] = [[] for _ in range(len(results) + 1)]
    commands: dict[int, list[Typed]] = defaultdict(list)
    for remark in remarks:
        gap = bisect_left(lines, remark.line)
        if isinstance(remark, Sentence) and remark.is_of_previous and 0 < gap < len(lines):
            gaps[gap - 1].append(remark._replace(is_caption=True))
        elif not isinstance(remark, Typed):
            gaps[gap].append(remark)
        elif programs & {remark.program, "any"} and not (gap == len(lines) and remark.is_planned):
            commands[gap].append(remark)
    for gap, command in _places_of(dict(commands), len(results), is_log):
        gaps[gap].insert(0, command)
    for remark in gaps.pop():
        if not isinstance(remark, Sentence):
            continue
        if remark.is_of_all or (remark.looks_back and len(results) == 1):
            gaps[0].append(remark._replace(taken_back="", ends_placement=False))
        elif remark.is_of_previous:
            gaps[-1].append(remark)
        else:
            gaps[-1].append(Sentence(remark.line, mentioned=f"{remark.flags} {remark.mentioned}"))
    return gaps


def _places_of(
    commands: dict[int, list[Typed]], n_results: int, is_log: bool
) -> list[tuple[int, Typed]]:
    """Pair commands with the first result of each. They are given by the result that follows."""
    if commands.keys() == {n_results}:  # The only ones are below all the results.
        commands = {0: commands[n_results]}
    elif len(commands) == n_results and 0 not in commands:  # Each is below its result.
        commands = {gap - 1: listed[:1] for gap, listed in commands.items()}
    if commands.keys() == {0} and len(commands[0]) == n_results and not is_log:
        return list(enumerate(commands[0]))  # All are listed first, and then all their results.
    # Of several in a row, the last one counts. It is put in first, so that it ends up last.
    return [(gap, one) for gap, listed in commands.items() for one in reversed(listed)]


@dataclass
class _State:
    """This is all that holds at one point of the text."""

    engine: str | None
    flags: str
    warnings: list[Note]
    commands: dict[str, Typed] = field(default_factory=dict)  # by their kind of program
    variables: dict[str, str | None] = field(default_factory=dict)
    general: str = ""  # the flags of sentences
    caption: str = ""
    introduction: str = ""  # from above the command, whose gaps they only fill
    lasting: str = ""  # which fill the gaps of later commands too
    previous: list[Found] = field(default_factory=list)  # the result before
    repeated: Found | None = None  # another program's run, whose settings are said to be the same
    taken_back: set[str] = field(default_factory=set)  # topics that no command gives any more
    new: list[Remark] = field(default_factory=list)  # since the result before
    read: dict[tuple[str, str | None], Command | InputError] = field(default_factory=dict)
    first_models: dict[int, Named | None] = field(default_factory=dict)  # by a command's line

    def engine_of(self, run: Found) -> Engine:
        return find_engine(self._engine_name(run))

    def _engine_name(self, run: Found) -> str | None:
        own = run.record.get("engine", {}).get("name") if run.program else None
        return own or self.engine

    def move_on(self, remarks: list[Remark], run: Found) -> None:
        self.new, is_first_sentence = remarks, True
        for remark in remarks:
            check_time()
            if isinstance(remark, Variable):
                self.variables[remark.name] = remark.value
            elif isinstance(remark, Typed):
                self.commands |= {remark.program: remark, "any": remark}
                self.general, self.caption, self.taken_back = "", "", set()
                self.introduction, self.repeated = "", None
            elif remark.flags or remark.taken_back or remark.ends_placement:
                self._take(remark, is_first_sentence, self.engine_of(run))
                is_first_sentence = False
        if any(isinstance(remark, Sentence) and remark.repeats for remark in remarks):
            setups = {(one.record.get("flags"), one.model) for one in self.previous if one.program}
            if len(setups) == 1 and self.previous[0].program != run.program:
                self.repeated = self.previous[0]

    def _take(self, sentence: Sentence, is_first: bool, engine: Engine) -> None:
        command_line = max((one.line for one in self.commands.values()), default=0)
        if sentence.outlasts_commands:
            self.lasting = filled(sentence.flags, self.lasting, engine)
        if sentence.line < command_line:
            self.introduction = filled(sentence.flags, self.introduction, engine)
            return
        ended = topics(sentence.taken_back, engine)
        if is_first and not sentence.is_addition:
            self.caption = ""
            has_own_command = any(isinstance(remark, Typed) for remark in self.new[:1])
            if topics(sentence.flags, engine) & PLACING and not has_own_command:
                ended |= PLACING
        if sentence.ends_placement:
            ended |= PLACING
            if self.commands or self.general:
                self.warnings.append(notes.CommandEnded(sentence.line))
        self.taken_back |= ended
        self.general = without(self.general, ended, engine)
        self.caption = without(self.caption, ended, engine)
        self.introduction = without(self.introduction, ended, engine)
        if not sentence.outlasts_commands:
            self.lasting = without(self.lasting, ended, engine)
        if sentence.is_caption and not sentence.is_of_all:
            self.caption = filled(sentence.flags, self.caption, engine)
        else:
            self.general = filled(sentence.flags, self.general, engine)

    def applied(self, run: Found) -> Found:
        if run.record.get("command"):  # A typed table's row may have its own.
            return run
        engine, shown = self.engine_of(run), run.record["flags"]
        typed = self.commands.get(run.program or "")
        own = typed.variables if typed else ()
        exported = [
            f"{name}={value}" for name, value in self.variables.items() if value is not None
        ]
        for flags in (self.caption, self.general, quote(list(own)), quote(exported)):
            run = _with_flags(run, flags, engine)
        if typed and (command := self._command(typed, run)):
            run = self._with_command(run, typed, command, shown)
        placed = PLACING if typed and topics(run.record["flags"], engine) & PLACING else set()
        run = _with_flags(run, without(self.introduction, placed, engine), engine)
        run = _with_flags(run, self.lasting, engine)
        if self.repeated and self.repeated.program != run.program:
            flags = without(self.repeated.record["flags"], self.taken_back, engine)
            run = _with_flags(run, flags, engine)
            if run.model and not run.model.title:
                run = run._replace(model=self.repeated.model or run.model)
        self._warn_of_mentions(run, engine)
        return run

    def _command(self, typed: Typed, run: Found) -> Command | None:
        key = typed.text, self._engine_name(run)
        if key not in self.read:
            try:
                pasted = read_command(typed.text, self.engine_of(run) if key[1] else None)
                self.read[key] = Command.of(pasted.flags, pasted.engine)
            except InputError as error:
                self.read[key] = error
        command = self.read[key]
        if isinstance(command, InputError):
            self.warnings.append(notes.CommandLeftOut(typed.line, str(command)))
            return None
        self.warnings += command.warnings
        return command

    def _with_command(self, run: Found, typed: Typed, command: Command, shown: str) -> Found:
        engine = command.engine
        own_topics = topics(f"{shown} {run.unset}", engine)
        dropped = set(self.taken_back)
        is_carried = typed not in self.new
        if is_carried and (topics(shown, engine) & PLACING) - topics(command.flags, engine):
            dropped |= PLACING  # The output shows that it was placed in another way.
        command = command._replace(flags=without(command.flags, dropped, engine))
        if self.first_models.setdefault(typed.line, run.model) != run.model:
            if command.model_path and (topics(command.flags, engine) - own_topics) & PLACING:
                self.warnings.append(notes.CommandOfOtherModel(typed.line))
            command = command._replace(model_path="")
        for name in command.lists:
            setting = known_flags(engine)[name].setting
            is_shown = setting in _SIZES_OF_TESTS or topics(name, engine) <= own_topics
            if not is_shown and known_flags(engine)[name].sets is None:
                self.warnings.append(notes.SeveralValuesHidden(typed.line, name))
        if run.program == "any":
            run = _as_output_of(run, command)
        return with_command(run, command)

    def _warn_of_mentions(self, run: Found, engine: Engine) -> None:
        for remark in self.new:
            if isinstance(remark, Sentence) and remark.mentioned.strip():
                known = topics(f"{run.record['flags']} {run.unset} {self.flags}", engine)
                if known & PLACING:
                    known |= PLACING
                listed = givens(remark.mentioned, engine)
                if open_ones := [given.text for given in listed if given.topic not in known]:
                    self.warnings.append(notes.FlagsOnlyMentioned(remark.line, " ".join(open_ones)))


def _with_flags(run: Found, flags: str, engine: Engine) -> Found:
    """An output lists only the cards that were in sight, and llama-bench reads no LLAMA_ARG_*."""
    if not flags:
        return run
    lists_cards = bool(run.machine and run.machine.cards)
    idle = {
        name
        for name, backends in _HIDES_CARDS_OF.items()
        if lists_cards or not backends.issuperset(run.backends)
    }
    if run.program == "bench":
        idle |= {topic for topic in topics(flags, engine) if topic.startswith("LLAMA_ARG_")}
    flags = filled(run.record["flags"], without(flags, idle, engine), engine, run.unset)
    return run._replace(record=run.record | {"flags": flags})


def _as_output_of(run: Found, command: Command) -> Found:
    """A typed table takes its program and its model from the command, unless it names its own."""
    run = run._replace(record={"tool": command.engine.tool} | run.record)
    if command.model_path and not any(run.record["model"].values()):
        return run._replace(model=Named(), machine=Seen())
    return run
