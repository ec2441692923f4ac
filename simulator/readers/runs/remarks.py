"""Find the commands, variables and sentences with flags in the text around some results."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from simulator.domain.sandbox import check_time
from simulator.engines.base import Engine
from simulator.engines.parser import is_engine_variable, known_flags
from simulator.errors import InputError
from simulator.readers.files import STRAIGHT_QUOTES
from simulator.readers.jobs import read_flags
from simulator.readers.runs.found import Program

_LONGEST_LINE, _MOST_CONTINUED = 3000, 60
_PROGRAM = re.compile(
    r"\b(?:(?P<bench>llama[- ]bench)|(?P<sweep>llama[- ](?:sweep|batched)-bench)"
    r"|(?P<server>llama[- ](?:server?|cli)|koboldcpp[\w.-]*?"
    r"|mlx_lm[. ](?:server|generate|benchmark))|(?P<client>llama-benchy|curl|cmake))"
    r"(?:\.exe)?[\"']?(?=[ \t]+(?:-[-\w]|[\\^`]$|\S+\.gguf))"
    r"|\b(?:(?P<verb>ollama run|vllm serve|lms load)|(?P<other>vllm bench))(?= \S)"
)
_KINDS: dict[str, Program] = {
    "bench": "bench",
    "sweep": "sweep",
    "server": "server",
    "verb": "server",
}
_LOGGED = re.compile(
    r"\s*(?:\[[\d: ]+\]|\d+\.\d\d\.\d{3}\.\d{3} |Namespace\(|Welcome to Kobold"
    r"|(?:warning|error|main|srv|slot|load|usage)\b.{0,30}:)|.{0,60}?\b[a-z]+_\w+ *: "
)
_NOT_TYPED = re.compile(r'\s*(?:Input:|Output:|\{|"\w+":)|.{0,500}?source=')  # even if a command
_ROW_OF_FLAGS = re.compile(
    r"\|[ *]*(?:\w+ )?(?:flags?|args|arguments|options|overrides?|settings)[ *]*\|", re.IGNORECASE
)
_AFTER_A_COMMAND = re.compile(r", +[a-zA-Z]| (?:and|which|gives|gave) ")
_VARIABLE = re.compile(
    r"(?P<lasts>\bexport +|\b(?i:set) +\"?|\$(?i:env):)?\b(?P<name>[A-Z][A-Z\d_]+)"
    r"(?:=| = )(?P<value>\"[^\"]*\"|'[^']*'|[^\s\"`;&]*)|\bunset +(?P<unset>\w+)"
)
_ASSIGNMENT = re.compile(r"(?:\$ )?((?:export |set )?\$?\w+ ?= ?(?:\"[^\"]*\"|'[^']*'|\S+))\s*$")
_FLAG = re.compile(
    r"(?<![\w-])((?:--?|[\u2013\u2014])[a-z][\w-]*)(?=(?:[ =]+(\"[^\"]*\"|'[^']*'|[^\s`]+))?)"
)
_BARE_OVERRIDE = re.compile(r"(?<![^\s`\"'])([^\s`\"'=]{0,300}exps[^\s`\"'=]{0,30}=CPU)\b")


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{'|'.join(words.split())})(?![\w-])", re.IGNORECASE)


_CLAUSES = re.compile(r"\b(?:so|but|now|because|since)\b|; ", re.IGNORECASE)
_PLANNED = _any_of(r"next will \w+'ll would should could might maybe try plan going tomorrow")
_AT_ANOTHER_TIME = _any_of("before earlier previous(?:ly)? tried")
_DOUBTED = _any_of(r"""
    not \w+n't never if or vs versus than instead rather except
    (?:first|second|third|last|other|one)\s(?:\w+\s)?(?:rows?|tables?)
    crash\w* fail\w* ooms? error forgot suggest\w* recommend\w*
""")
_TAKEN_BACK = _any_of(r"without remov\w+ dropp\w+ minus no(?=\s`?-)")
_ALL_TAKEN_BACK = re.compile(
    r"\b(?:with none|(?:without|no|remov\w+)(?: the| any| that)? (?:it|them|overrides?|flags?|"
    r"offload\w*|options?)|(?:all|fully|everything) on the GPU)\b",
    re.IGNORECASE,
)
_OF_ALL = _any_of("all both each every everything always throughout")
_OF_THE_REST = _any_of(r"below following always throughout (?:runs?|tests?|results|tables?)")
_REPEATS = re.compile(r"\bsame (?:settings|flags|setup|options|command|config)", re.IGNORECASE)
_OF_THE_ONE_ABOVE = _any_of(r"(?<!as\s)(?<!as\sthe\s)above")
_OF_THOSE_ABOVE = _any_of("above these those this that flags settings measured")
_ADDED = _any_of(r"add\w* also plus same too")


class Typed(NamedTuple):
    """This is a command, as it was typed."""

    line: int
    program: Program
    text: str
    variables: tuple[str, ...]  # those for it alone
    is_planned: bool  # the words before it say that it is yet to be run


class Variable(NamedTuple):
    line: int
    name: str
    value: str | None  # None where it is unset


class Sentence(NamedTuple):
    line: int
    flags: str = ""  # what the runs used
    mentioned: str = ""  # what they may have used
    taken_back: str = ""  # what they did not use
    ends_placement: bool = False  # as 'without the override' does
    is_caption: bool = False  # which the next one replaces
    is_addition: bool = False
    is_of_all: bool = False
    outlasts_commands: bool = False  # as 'in all the runs below' does
    repeats: bool = False  # as 'with the same settings' does
    looks_back: bool = False  # if no result follows it
    is_of_previous: bool = False  # even if one follows


Remark: TypeAlias = Typed | Variable | Sentence


def remarks_in(lines: list[str], engine: Engine, is_log: bool) -> Iterator[Remark]:
    """A log holds prompts and replies, so only the sentences above it are its user's."""
    assignments: dict[str, str] = {}  # A command may use the shell's variables.
    reads_sentences, before = True, ""
    for number, line in _joined(lines):
        check_time()
        program = _PROGRAM.search(line)
        if _NOT_TYPED.match(line) or (not program and _LOGGED.match(line)):
            reads_sentences = not is_log
            continue
        if line.startswith("|") and not program and not _ROW_OF_FLAGS.match(line):
            continue
        variables = list(_variables(line[: program.start()] if program else line, number))
        yield from (variable for variable, lasts in variables if lasts)
        own = tuple(f"{one.name}={one.value}" for one, lasts in variables if not lasts)
        if program:
            if kind := _KINDS.get(program.lastgroup or ""):
                used = [text for name, text in assignments.items() if name in line]
                text = "\n".join([*used, _command(line, program)])
                is_planned = bool(_PLANNED.search(f"{before} {line[: program.start()]}"))
                yield Typed(number, kind, text, own, is_planned)
        elif not variables and (assigned := _ASSIGNMENT.match(line)):
            name = re.findall(r"\w+", assigned[1].partition("=")[0])[-1]
            if len(assignments) < _MOST_CONTINUED or name in assignments:
                assignments[name] = assigned[1]
        elif reads_sentences and not any(lasts for _, lasts in variables):
            for text in re.split(r"(?<=[a-z\d`)A-Z][.!?;]) +(?=[A-Z])", line):
                if sentence := _sentence(text, number, engine):
                    yield sentence
        before = line


def _joined(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank with its number, joined with those that continue it."""
    pieces: list[str] = []
    for number, whole in enumerate([*lines, ""], 1):
        line = whole[:_LONGEST_LINE].strip()
        is_continued = line.endswith((" \\", " ^")) or (
            line.endswith(" `") and line.count("`") == 1
        )
        pieces.append(line[:-1] if is_continued else line)
        if not is_continued or len(pieces) > _MOST_CONTINUED:
            if any(pieces):
                text = " ".join(piece.removeprefix(">").removeprefix(">") for piece in pieces)
                yield number - len(pieces) + 1, text.translate(STRAIGHT_QUOTES)
            pieces = []


def _variables(text: str, line: int) -> Iterator[tuple[Variable, bool]]:
    """Yield each of the engine's variables, and whether it lasts beyond its line."""
    for match in _VARIABLE.finditer(text):
        name, lasts = match["name"] or match["unset"], match["lasts"] or ""
        if is_engine_variable(name):
            value = match["value"] and match["value"].strip("\"'").rstrip(".,:)")
            is_deleted = not value and lasts and "export" not in lasts  # as Windows does
            yield Variable(line, name, None if is_deleted else value), bool(lasts or match["unset"])


def _command(line: str, program: re.Match[str]) -> str:
    words = line[program.end() :]
    if line.count("`", 0, program.start()) % 2:
        words = words.partition("`")[0]
    for prose in _AFTER_A_COMMAND.finditer(words[:_LONGEST_LINE]):
        if not any(words.count(mark, 0, prose.start()) % 2 for mark in "\"'"):
            words = words[: prose.start()]
            break
    return program[0].rstrip("\"'") + words.rstrip(" .:")


def _sentence(text: str, line: int, engine: Engine) -> Sentence | None:
    used, taken_back, mentioned = list[str](), list[str](), list[str]()
    introduces = text.rstrip("*_ ").endswith(":")
    ends_placement = False
    for clause in _CLAUSES.split(text):
        is_elsewhere = _PLANNED.search(clause) or _AT_ANOTHER_TIME.search(clause)
        is_doubted = (
            _DOUBTED.search(clause) or text.endswith("?") or (is_elsewhere and not introduces)
        )
        negation = _TAKEN_BACK.search(clause)
        for position, words, is_whole in _flags_in(clause, engine):
            if negation and position > negation.start():
                # In 'without A, with B' it is not plain how far the first word reaches.
                (mentioned if taken_back or is_doubted else taken_back).append(shlex.join(words))
            elif is_whole:
                (mentioned if is_doubted else used).append(shlex.join(words))
        ends_placement |= not is_doubted and bool(_ALL_TAKEN_BACK.search(clause))
    names = [flag.partition(" ")[0] for flag in used if not flag.startswith(("-ot", "--override"))]
    if len(set(names)) < len(names):  # It compares several values.
        used, mentioned = [], used + mentioned
    repeats, is_of_all = bool(_REPEATS.search(text)), bool(_OF_ALL.search(text))
    if not (used or taken_back or mentioned or ends_placement or repeats):
        return None
    return Sentence(
        line,
        " ".join(used),
        " ".join(mentioned),
        " ".join(taken_back),
        ends_placement and not (used or taken_back),
        is_caption=introduces or text.startswith(("#", "**")),
        is_addition=bool(_ADDED.search(text)),
        is_of_all=is_of_all,
        outlasts_commands=is_of_all and bool(_OF_THE_REST.search(text)),
        repeats=repeats,
        looks_back=bool(_OF_THOSE_ABOVE.search(text)) or text.startswith("("),
        is_of_previous=not introduces and bool(_OF_THE_ONE_ABOVE.search(text)),
    )


def _flags_in(text: str, engine: Engine) -> Iterator[tuple[int, list[str], bool]]:
    """Yield each setting's position and words, and whether those are all that it needs."""
    for variable, _ in _variables(text, 0):
        yield text.index(variable.name), [f"{variable.name}={variable.value}"], True
    for match in () if "-ot" in text or "--override" in text else _BARE_OVERRIDE.finditer(text):
        yield match.start(), ["-ot", match[1]], True
    if not _FLAG.search(text):
        return
    known, has_one = known_flags(engine), False
    for match in _FLAG.finditer(text):
        name = match[1]
        if not name.startswith("-"):  # A web page has made one dash of its hyphens.
            name = f"-{name[1:]}" if f"-{name[1:]}" in known else f"--{name[1:]}"
        flag = known.get(name.replace("_", "-"))
        # Other programs have flags of one letter too, as in 'taskset -c 0'.
        lead = text[max(match.start() - 12, 0) : match.start()]
        is_introduced = has_one or re.search(r"(^|with|using|and|add\w*|[:`(#*])\s*$", lead, re.I)
        if flag is None or (len(name) == 2 and not is_introduced):
            continue
        has_one = True
        value = (match[2] or "").rstrip(".,:;*")
        if value.count(")") > value.count("("):
            value = value.removesuffix(")")
        choices = [[name, value.strip("\"'")]] if value and flag.sets is None else []
        whole = [words for words in (*choices, [name]) if _is_setting(words, engine)]
        yield match.start(), whole[0] if whole else [name], bool(whole)


def _is_setting(words: list[str], engine: Engine) -> bool:
    try:
        return bool(read_flags(words, engine).settings.model_fields_set)
    except InputError:
        return False
