"""llama-swap's macros, and the models that it keeps loaded together.

Its rules are those of internal/config/macros.go, its router's groups and internal/matrix/dsl.go.
"""

import re
from collections import deque
from collections.abc import Mapping
from functools import cache
from typing import Any

from simulator.errors import InputError
from simulator.readers.pasted.notes import Together
from simulator.readers.pasted.scope import MAX_WORK

_MACRO = re.compile(r"\$\{([\w-]+)\}")


def with_macros(text: str, macros: Mapping[str, str]) -> str:
    """Fill in macros, and those within them. `macros` has a model's laid over the global ones."""
    room = MAX_WORK

    def filled(text: str, open_names: tuple[str, ...]) -> str:
        def value(match: re.Match[str]) -> str:
            nonlocal room
            if match[1] not in macros or match[1] in open_names:
                return match[0]
            room -= len(macros[match[1]]) + 100
            if room < 0:
                raise InputError("the command's variables expand without end")
            return filled(macros[match[1]], (*open_names, match[1]))

        return _MACRO.sub(value, text)

    return filled(text, ())


def sets_in(config: dict[str, Any]) -> list[Together]:
    router = _table(_table(config, "routing"), "router")
    settings = config | _table(router, "settings")
    matrix, groups = _table(settings, "matrix"), _table(settings, "groups")
    if matrix and (router.get("use") == "matrix" or not (groups or router.get("use"))):
        return _Matrix(matrix).sets()
    return _of_groups(groups, list(_table(config, "models")))


def sets_by_entry(sets: list[Together]) -> dict[str, list[Together]]:
    """Give each entry the sets in which it can be loaded beside another."""

    @cache
    def names(member: Together | str) -> tuple[frozenset[str], frozenset[str]]:
        """Give all of its entries, and those that have company."""
        if isinstance(member, str):
            return frozenset([member]), frozenset()
        inner = [found for found in map(names, member.members) if found[0]]
        every = frozenset[str]().union(*(found[0] for found in inner))
        if member.most != 1 and len(inner) > 1:
            return every, every
        return every, frozenset[str]().union(*(found[1] for found in inner))

    found: dict[str, list[Together]] = {}
    for together in sets:
        for name in names(together)[1]:
            found.setdefault(name, []).append(together)
    return found


def _table(node: dict[str, Any], key: str) -> dict[str, Any]:
    found = node.get(key)
    return found if isinstance(found, dict) else {}


def _of_groups(groups: dict[str, Any], models: list[str]) -> list[Together]:
    """An exclusive group unloads the others, unless they persist or are loaded after it."""
    alone, staying = list[Together](), list[Together]()
    ungrouped = dict.fromkeys(models)
    for name in groups:
        group = _table(groups, name)
        listed = group.get("members")
        members = (
            [one for one in listed if isinstance(one, str)] if isinstance(listed, list) else []
        )
        for member in members:
            ungrouped.pop(member, None)
        swap, exclusive, persistent = (
            str(group.get(key, default)).lower() in ("true", "yes", "on")
            for key, default in (("swap", True), ("exclusive", True), ("persistent", False))
        )
        found = Together(name, tuple(members), 1 if swap else None)
        (staying if persistent or not exclusive else alone).append(found)
    if staying and ungrouped:
        alone.append(Together("(default)", tuple(ungrouped), most=1))
    sets = [(group, *staying) for group in alone] or [tuple(staying)]
    return [Together(" + ".join(group.name for group in one), one) for one in sets if one]


class _Matrix:
    """`&` joins models that run together, `|` parts alternatives, and `+name` is another set."""

    def __init__(self, matrix: dict[str, Any]):
        self.aliases, self.expressions = _table(matrix, "vars"), _table(matrix, "sets")
        self.found: dict[str, Together | None] = {}

    def sets(self) -> list[Together]:
        return [self._set(name) for name in self.expressions]

    def _set(self, name: str) -> Together:
        if name not in self.found and isinstance(self.expressions.get(name), str):
            self.found[name] = None  # which ends a circle
            tokens = deque(re.findall(r"\+?[\w.-]+|\S", self.expressions[name]))
            whole = Together(name, (self._joined(tokens, "|"),))
            self.found[name] = None if tokens else whole
        if not (found := self.found.get(name)):
            raise InputError(f"llama-swap's set {name!r} is missing, garbled or holds itself")
        return found

    def _joined(self, tokens: deque[str], mark: str) -> Together:
        members: list[Together | str] = []
        while not members or (tokens and tokens[0] == mark and tokens.popleft()):
            members.append(self._joined(tokens, "&") if mark == "|" else self._member(tokens))
        return Together("", tuple(members), 1 if mark == "|" else None)

    def _member(self, tokens: deque[str]) -> Together | str:
        token = tokens.popleft() if tokens else ""
        if token == "(":
            inner = self._joined(tokens, "|")
            if tokens and tokens.popleft() == ")":
                return inner
        if not re.match(r"\+?[\w.-]", token):
            raise InputError("a set of llama-swap's matrix lacks a model's name or a bracket")
        return self._set(token[1:]) if token[0] == "+" else str(self.aliases.get(token, token))
