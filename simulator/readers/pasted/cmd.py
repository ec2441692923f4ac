"""Find the statements of a script for Windows' cmd, which reads one line at a time."""

import re
from collections import deque
from functools import partial
from typing import NamedTuple

from simulator.engines.parser import UNRESOLVED
from simulator.errors import InputError
from simulator.readers.pasted.scope import Scope, as_written, compared, negated, unknown
from simulator.readers.pasted.words import split_words

_OPERAND = r'"[^"]*"|[^\s=]+'
_IF = re.compile(
    rf"if\s+(?P<any_case>/i\s+)?(?P<negated>not\s+)?(?:(?P<test>defined|exist|errorlevel)\s+"
    rf"(?P<subject>{_OPERAND})|(?P<left>{_OPERAND})\s*(?P<how>==|(?:equ|neq|lss|leq|gtr|geq)\b)"
    rf"\s*(?P<right>{_OPERAND}))\s*(?P<rest>.*)",
    re.IGNORECASE,
)
_FOR = re.compile(r"for\s.{0,200}?(%%\w)\s+in\s*\((.*?)\)\s*do\s*(.*)", re.IGNORECASE)
_SET = re.compile(r'(?:set\s+(/[ap]\s*)?)?(")?([A-Za-z_]\w*)\s*([-+*/]?)=(.*)', re.IGNORECASE)
_VARIABLE = re.compile(r"%~dp0|%~?[1-9*](?!\w*%)|%%~?[a-z]\b|%%|%(\w+)(:[^%\s]+)?%|!(\w+)!", re.I)
_JUMP = re.compile(r"goto\s*:?(\S+)|exit\b", re.IGNORECASE)
_QUOTED = r'"[^"]*"|\^.'
_REDIRECTION = r"(?<=\s)[\d*]?>>?(?:&\d|\s*(?:\"[^\"]*\"|[^\s&|)]+))"
_SEPARATOR = r"&&?|(?<=\s)\|(?=\s)|;(?=\s)"


class _Branching(NamedTuple):
    line: str  # an `if` or a `for`
    body: list["_Step"]
    otherwise: list["_Step"]


_Step = str | _Branching


def read_cmd(text: str, scope: Scope) -> None:
    lines = [line.strip().lstrip("@") for line in text.split("\n")]
    pending = deque(line for line in lines if line and not re.match(r"(?i)rem\b|::|#", line))
    steps = []
    while pending:
        steps += _block(pending)
    _Reader(steps, scope).read(steps)


def _block(pending: deque[str]) -> list[_Step]:
    """Take lines up to a closing bracket, and leave what follows it on its line."""
    steps: list[_Step] = []
    while pending:
        line = pending.popleft()
        if line.startswith(")"):
            pending.extendleft(filter(None, [line[1:].strip()]))
            break
        steps += _steps(line, pending)
    return steps


def _steps(line: str, pending: deque[str]) -> list[_Step]:
    opening = _IF.match(line) or _FOR.match(line)
    if not opening:
        line = _outside_quotes(rf"{_REDIRECTION}|\s\|\|\s.*", "", line)
        return [part.strip() for part in _outside_quotes(_SEPARATOR, "\n", line).split("\n")]
    body = _body(opening.groups()[-1], pending)
    has_else = pending and re.match(r"else\b", pending[0], re.IGNORECASE)
    otherwise = _body(pending.popleft()[4:].strip(), pending) if has_else else []
    return [_Branching(line, body, otherwise)]


def _body(rest: str, pending: deque[str]) -> list[_Step]:
    if not rest.startswith("("):
        return _steps(rest, pending)
    on_lines = _outside_quotes(r"\)", "\n)", rest[1:]).split("\n")
    pending.extendleft(line.strip() for line in reversed(on_lines) if line.strip())
    return _block(pending)


def _outside_quotes(pattern: str, replacement: str, text: str) -> str:
    return re.sub(f"({_QUOTED})|{pattern}", lambda match: match[1] or replacement, text)


def _jumps(steps: list[_Step]) -> bool:
    return any(
        bool(_JUMP.match(step)) if isinstance(step, str) else _jumps(step.body + step.otherwise)
        for step in steps
    )


class _Reader:
    def __init__(self, steps: list[_Step], scope: Scope):
        self.steps, self.scope = steps, scope
        self.labels = {
            step[1:].partition(" ")[0].lower(): number
            for number, step in enumerate(steps)
            if isinstance(step, str) and step.startswith(":")
        }
        self.visited: set[tuple[str, str]] = set()

    def read(self, steps: list[_Step], passed: frozenset[str] = frozenset()) -> None:
        """A jump that may be taken is followed both ways, so a menu gives each of its commands."""
        for number, step in enumerate(steps):
            self.scope.spend(10)
            if isinstance(step, str):
                if jump := _JUMP.match(step):
                    self._go_to(self._filled(jump[1] or "").lower(), passed)
                    self.scope.has_left = True
                    return
                if called := re.match(r"(?i)call\s+:(\S+)", step):
                    self._go_to(called[1].lower(), passed)
                elif step.startswith(":"):
                    passed |= {step[1:].lower()}
                else:
                    self._statement(step)
            elif test := _IF.match(step.line):
                holds = self._holds(test)
                rest = steps[number + 1 :] if _jumps([step]) and not _only_leaves(step) else []
                body, otherwise = (
                    partial(self.read, own + rest, passed) for own in (step.body, step.otherwise)
                )
                self.scope.spend(len(rest) // 10)
                self.scope.choose(step.line, [(holds, body), (True, otherwise)])
                if rest:
                    return
            elif loop := _FOR.match(step.line):
                is_listed = re.match(r"(?i)for\s+%%", step.line) and "*" not in loop[2]
                items = re.split(r"[\s,]+", self._filled(loop[2]).strip())
                for item in items if is_listed else [unknown(step.line)]:
                    self.scope.set(loop[1].upper(), [item])
                    self.read(step.body, passed)

    def _go_to(self, label: str, passed: frozenset[str]) -> None:
        """Going round again, or once more with the same variables, shows nothing new."""
        if UNRESOLVED in label:
            source = as_written(label).replace(UNRESOLVED, "")
            raise InputError(f"`goto {source}` cannot be followed; paste the one command alone")
        state = (label, repr(dict(self.scope.values)))
        self.scope.spend(len(state[1]))
        if label in self.labels and label not in passed and state not in self.visited:
            self.visited.add(state)
            self.read(self.steps[self.labels[label] :], passed)

    def _holds(self, test: re.Match[str]) -> bool | None:
        holds = None
        if (test["test"] or "").lower() == "defined":
            holds = compared(self._filled(f"%{test['subject']}%"), "!=", "")
        elif test["how"]:
            left, right = (self._filled(test[side]).strip('"[]') for side in ("left", "right"))
            if test["any_case"]:
                left, right = left.lower(), right.lower()
            holds = compared(left, test["how"], right)
        return negated(holds) if test["negated"] else holds

    def _statement(self, line: str) -> None:
        assigned = _SET.fullmatch(line)
        if not assigned or not (line[:3].lower() == "set" or " -" not in line):
            line = re.sub(r'(\\*)\1"\^%"', r"\1%%", line)  # Backslashes before a quote are doubled.
            is_said = re.match(r"(?i)(echo|title)", line)
            filled = "" if is_said else self._filled(line)
            words = split_words(re.sub(r'("[^"]*")|\^([|&<>^()])', r"\1\2", filled))
            self.scope.add([unknown(w) if re.fullmatch(r"\$\{?\w+\}?", w) else w for w in words])
            return
        switch, quote, name, operator, value = assigned.groups()
        name, switch = name.upper(), (switch or "").strip().lower()
        value = self._filled(value.rpartition('"')[0] if quote else value)
        if switch == "/a":
            whole = f"{name} {operator} ({value})" if operator else value
            value = self.scope.arithmetic(whole.upper(), line)
        elif switch == "/p":
            value = unknown(line)
        self.scope.set(name, [value])

    def _filled(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            fixed = {"%~dp0": ".\\", "%%": "%", "%*": ""}.get(match[0].lower())
            if fixed is not None:
                return fixed
            name = match[1] or match[3] or match[0].replace("~", "")
            found = None if match[2] else self.scope.get(name.upper())
            if found is not None:
                return "".join(found)
            if match[0].startswith("%%"):
                return match[0][1:]
            return unknown(match[0] if match[2] else f"%{name.strip('%')}%")

        return _VARIABLE.sub(value, text)


def _only_leaves(step: _Branching) -> bool:
    """Tell a check that ends the script, such as for a missing file."""
    last = step.body[-1] if step.body else ""
    return isinstance(last, str) and last.lower().startswith("exit") and not step.otherwise
