"""What the readers of bash, PowerShell and cmd share: a script's variables and its statements.

A script is taken as it would run with no arguments. Literal values are filled in. Any other value
becomes an unknown, which keeps its source text so that a message can name it.
"""

import ast
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from simulator.engines.parser import UNRESOLVED, is_engine_variable
from simulator.errors import InputError
from simulator.readers.pasted.words import DASH, is_known_flag

MAX_WORK = 2_000_000  # characters and steps, since loops and variables can multiply a short text
_REFERENCE = re.compile(r"[$%!][{(]*(?:env:)?(\w+)", re.IGNORECASE)
_ENGINE_NAME = re.compile("(?i)llama|vllm|mlx|kobold|lms|sglang|tensorsharp|transformers")
_PLAIN_VARIABLE = re.compile(r"\$(env:)?\w+|\$\{(env:)?[\w-]+\}|%\w+%")
_SET_BY_THE_SYSTEM = re.compile(
    r"\b(host(name)?|user(name)?|e?uid|os(type)?|computername|is(windows|linux|macos)|lastexitcode"
    r"|errorlevel|number_of_processors|wsl_distro_name)\b",
    re.IGNORECASE,
)
# An unknown's text may be split or read again, so its punctuation is set aside as private letters.
_SET_ASIDE = {ord(mark): 0xE000 + ord(mark) for mark in " \"'`$%!()[]{}<>|&;,#\\/="}
_PUT_BACK = {letter: mark for mark, letter in _SET_ASIDE.items()}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
    ast.LShift: lambda left, right: left << min(right, 64),
    ast.RShift: operator.rshift,
    ast.Pow: lambda left, right: int(left ** min(right, 64)),
}
_COMPARISONS = {
    "gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le,
    "gtr": operator.gt, "geq": operator.ge, "lss": operator.lt, "leq": operator.le,
    ">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le,
}  # fmt: skip


class Statement(NamedTuple):
    words: list[str]
    variables: dict[str, str]  # its environment
    around: str = ""  # the folder, image or limits that it runs with
    name: str = ""  # of its entry in a configuration
    is_windows: bool = False


def unknown(source: str) -> str:
    if _PLAIN_VARIABLE.fullmatch(source):
        return UNRESOLVED + source
    return UNRESOLVED + " ".join(source.replace(UNRESOLVED, "").split())[:120].translate(_SET_ASIDE)


def as_written(word: str) -> str:
    """Give the unknowns in a word their own text again."""
    if UNRESOLVED not in word:
        return word
    return re.sub(f"{UNRESOLVED}+", UNRESOLVED, word).translate(_PUT_BACK)


def is_unset(value: str) -> bool:
    """Tell whether a value is just a variable that neither the text nor the system sets."""
    is_variable = value.startswith(UNRESOLVED) and _PLAIN_VARIABLE.fullmatch(value[1:])
    return bool(is_variable) and not _SET_BY_THE_SYSTEM.search(value)


def compared(left: str, how: str, right: str) -> bool | None:
    """Give None if it cannot be told. A variable that is never set is empty."""
    left, right = ("" if is_unset(side) else side for side in (left, right))
    how = how.lower().lstrip("-")
    if UNRESOLVED in left + right:
        return None
    if how in ("=", "==", "eq", "equ", "!=", "ne", "neq"):
        return (left == right) != (how in ("!=", "ne", "neq"))
    if how in _COMPARISONS and re.fullmatch(r"-?[0-9]{1,18} -?[0-9]{1,18}", f"{left} {right}"):
        return bool(_COMPARISONS[how](int(left), int(right)))
    return None


def negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def combined(left: bool | None, right: bool | None, needs_both: bool) -> bool | None:
    deciding = not needs_both
    if deciding in (left, right):
        return deciding
    return None if None in (left, right) else needs_both


class Scope:
    def __init__(self, text: str, variables: Mapping[str, str], decides: bool = True):
        self._decides = decides  # Otherwise every branch is taken to be possible.
        self.values = ChainMap({name: [value] for name, value in variables.items()})
        self.statements: list[Statement] = []
        self.has_left = False  # by `exit`, in the branch that is being read
        self._own = {name.upper() for name in _REFERENCE.findall(text)}
        self._passed = dict.fromkeys(filter(self._is_passed_on, variables))
        self._folder = self._build = ""
        self._work = 0

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise InputError("the command's variables or loops expand without end")

    def get(self, name: str) -> list[str] | None:
        value = self.values.get(name)
        self.spend(sum(len(item) + 1 for item in value or ()))
        return value

    def set(self, name: str, value: list[str]) -> None:
        self.values[name] = value
        if self._is_passed_on(name):
            self._passed[name] = None

    def _is_passed_on(self, name: str) -> bool:
        """A variable that the script itself uses is not meant for the engine."""
        is_spare = name.isupper() and name.isidentifier() and name not in self._own
        return is_spare or is_engine_variable(name)

    def environment(self) -> dict[str, str]:
        self.spend(len(self._passed))
        return {name: " ".join(self.values[name]) for name in self._passed if name in self.values}

    def add(self, words: list[str], variables: Mapping[str, str] | None = None) -> None:
        if not words:
            return
        head = words[0].lower()
        if head in ("exit", "throw"):
            self.has_left = True
        elif head in ("cd", "pushd", "set-location", "push-location"):
            is_below = re.match(r"\w[^:]*$|\./", words[-1])
            self._folder = f"{self._folder}/{words[-1]}"[-300:] if is_below else words[-1]
        elif head == "cmake" and any(word.startswith("-DGGML") for word in words):
            self._build = " ".join(words)
        elif self.statements and DASH.match(head):  # The line above lacks its continuation mark.
            above = self.statements[-1]
            above.words.extend(words)
            above.variables.update(self.environment() | above.variables)
        else:
            may_start_engine = _ENGINE_NAME.search(" ".join(words)) or any(
                map(is_known_flag, words)
            )
            environment = (self.environment() if may_start_engine else {}) | dict(variables or {})
            self.statements.append(Statement(words, environment, f"{self._folder} {self._build}"))

    def choose(
        self, source: str, branches: Sequence[tuple[bool | None, Callable[[], Any]]]
    ) -> None:
        """Read the first branch that holds. If that cannot be told, read each that may."""
        possible = []
        for holds, read in (*branches, (True, lambda: None)):
            if holds is not False or not self._decides:
                possible.append(read)
            if holds and self._decides:
                break
        if len(possible) == 1:
            possible[0]()
            return
        outcomes, had_left = [], self.has_left
        for read in possible:
            self.values, self.has_left = self.values.new_child(), False
            read()
            if not self.has_left:
                outcomes.append(self.values.maps[0])
            self.values = self.values.parents
        self.has_left = had_left
        for name in dict.fromkeys(name for outcome in outcomes for name in outcome):
            self.spend(len(outcomes))
            values = [outcome.get(name, self.values.get(name, [])) for outcome in outcomes]
            self.values[name] = _agreed(name, values, source)

    def arithmetic(self, expression: str, source: str) -> str:
        """Work out a sum of whole numbers and variables."""

        def number(node: ast.expr) -> int:
            if isinstance(node, ast.BinOp):
                result = _OPERATORS[type(node.op)](number(node.left), number(node.right))
                if abs(result) >= 2**63:
                    raise OverflowError
                return result
            if isinstance(node, ast.Name):
                self._passed.pop(node.id, None)
                return int("".join(self.values[node.id]))
            return int(ast.unparse(node))

        if not re.fullmatch(r"[\w\s()+*/<>-]{1,200}", expression):
            return unknown(source)
        try:
            return str(number(ast.parse(expression.strip(), mode="eval").body))
        except (SyntaxError, ValueError, KeyError, ArithmeticError):
            return unknown(source)


def _agreed(name: str, values: list[list[str]], source: str) -> list[str]:
    if all(value == values[0] for value in values):
        return values[0]
    has_flags = any(re.search(r"(^|\s)--?[a-z]", item) for value in values for item in value)
    kind = "whose flags depend" if has_flags else "which depends"
    condition = source.strip().partition("\n")[0][:60]
    return [unknown(f"{name} ({kind} on `{condition}`)")]
