"""Read the literal data of a Nix file as YAML's would be read. No function is evaluated."""

import re
from collections import deque
from typing import Any

from simulator.errors import InputError
from simulator.readers.pasted.scope import Scope, unknown

IS_NIX = re.compile(
    r"^[ \t{]*((services|systemd|virtualisation)\.[\w.\"-]+ *= |\{[\w\s,]*\.\.\.\s*\}:"
    r"|(extraFlags|ExecStart|cmd) = (\[|'').*(;|\[|'')$)",
    re.MULTILINE,
)
_INSERTED = r"\$\{(?:[^{}]|\{[^{}]*\})*+\}"
_TOKEN = re.compile(
    rf"#.*|/\*(?s:.*?)(?:\*/|\Z)|(\"(?:\\.|{_INSERTED}|[^\"])*+\"|''(?:''[$'\\]|[^']|'(?!'))*+''"
    r"|\+\+|[\w.~/$-][\w.~/'-]*|\S)"
)
_IN_STRING = re.compile(rf"''(\$)|\\(.)|{_INSERTED}")
_CLOSERS = (";", "}", "]", ")")
# These only mark or wrap their last argument.
_WRAPPING = re.compile(r"toString|mk(If|Force|Default)|write\w+|getExe'|escapeShellArg|toJSON|rec")


def nix_data(text: str) -> Any:
    names: dict[str, Any] = {}
    for _ in range(2):  # A name may be bound below its use.
        reader = _Reader(text, names)
        data = reader.bindings()
    return data


class _Reader:
    def __init__(self, text: str, names: dict[str, Any]):
        self.tokens = deque(filter(None, _TOKEN.findall(text)))
        self.names = names
        self.room = 20 * len(text) + 100_000  # for text that names bring in

    def bindings(self, end: str = "", are_names: bool = False) -> dict[str, Any]:
        found: dict[str, Any] = {}
        path: list[str] = []
        while self.tokens and (token := self.tokens.popleft()) != end:
            if token in ("{", "let"):  # such as a module's body, after its arguments
                inner = self.bindings("}" if token == "{" else "in", token == "let")
                found |= inner if token == "{" else {}
            elif token == "inherit":
                while self.tokens and (key := self.tokens.popleft()) != ";":
                    found[key] = self.names.get(key, unknown(key))
                continue
            elif token == "=" and path:
                value, table = self.expression(), found
                for key in path[:-1]:
                    table[key] = table[key] if isinstance(table.get(key), dict) else {}
                    table = table[key]
                table[path[-1]] = value
                if are_names:
                    self.names[path[0]] = found[path[0]]
            is_key = re.match(r'["\w.]', token) and token not in ("in", "let")
            keys = [token.strip('"')] if token[0] == '"' else token.strip(".").split(".")
            path = path + list(filter(None, keys)) if is_key else []
        return found

    def expression(self) -> Any:
        words, values = [], []
        while self.tokens and self.tokens[0] not in _CLOSERS:
            if self.tokens[0] == "let":
                self.tokens.popleft()
                self.bindings("in", are_names=True)
                continue
            words.append(self.tokens[0])
            values.append(self.atom())
        if self.tokens and self.tokens[0] in (";", ")"):
            self.tokens.popleft()
        function = words[0].rpartition(".")[2] if words else ""
        if len(values) == 1 or (values and _WRAPPING.fullmatch(function)):
            return values[-1]
        if function in ("concatStringsSep", "escapeShellArgs") and isinstance(values[-1], list):
            return (str(values[1]) if len(values) > 2 else " ").join(map(str, values[-1]))
        if words and set(words[1::2]) == {"++"}:
            lists = [value if isinstance(value, list) else [value] for value in values[::2]]
            return self.counted([item for items in lists for item in items])
        if words and set(words[1::2]) <= set("+-*") and all(isinstance(v, str) for v in values):
            terms = [word if number % 2 else values[number] for number, word in enumerate(words)]
            return Scope("", {}).arithmetic(" ".join(terms), " ".join(words))
        if function == "override" and isinstance(values[-1], dict):  # It may choose a backend.
            options = [key for key, value in values[-1].items() if value == "true"]
            return unknown("-".join([words[0], *options]).replace("Support", ""))
        kind = " (flags)" if "[" in words or "++" in words else ""
        return unknown(" ".join(words).replace("[", "[...]").replace("{", "{...}") + kind)

    def atom(self) -> Any:
        token = self.tokens.popleft()
        if token == "{":
            return self.bindings("}")
        if token == "(":
            return self.expression()
        if token == "[":
            items = []
            while self.tokens and self.tokens[0] != "]":
                items.append(self.atom())
            if self.tokens:
                self.tokens.popleft()
            return items
        if token.startswith(('"', "''")):
            return self.string(token)
        if re.fullmatch(
            r"-?[\d.]+|true|false|null|.*/.*|\$\w+", token
        ):  # `$` marks a secret's place
            return token
        value: Any = self.names
        for key in token.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return unknown(token) if value is None else value

    def string(self, token: str) -> str:
        is_indented = token.startswith("''")

        def piece(match: re.Match[str]) -> str:
            if match[1] or match[2]:
                return match[1] or (match[0] if is_indented else match[2].replace("n", "\n"))
            value = _Reader(match[0][2:-1], self.names).expression()
            return self.counted(value) if isinstance(value, str) else unknown(match[0])

        return _IN_STRING.sub(piece, token[2:-2] if is_indented else token[1:-1])

    def counted(self, value: Any) -> Any:
        self.room -= len(value)
        if self.room < 0:
            raise InputError("the command's variables expand without end")
        return value
