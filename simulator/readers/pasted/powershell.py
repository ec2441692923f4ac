"""Find the statements of a PowerShell script, in what tree-sitter makes of it."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from simulator.engines.parser import UNRESOLVED
from simulator.readers.pasted.scope import Scope, combined, compared, is_unset, negated, unknown
from simulator.readers.pasted.syntax import Syntax, parts
from simulator.readers.pasted.words import split_words

if TYPE_CHECKING:
    from tree_sitter import Node

# The grammar stumbles over `--flag=value`, many a bare word, `$folder\file`, `32KB` and `default`.
_BARE_WORD = re.compile(
    r"(?<=\s)--[\w-]+=(?:\"[^\"\n]*\"|'[^'\n]*'|[^\s;)}\"'])*"
    r"|(?<=[a-z] )[\w.\\][^\s\"'$;]{0,2000}=\w+"
    r"|(?<=\s)\$[\w:]+[\\/][^\s;)}\"']*"
    r"|(?:(?<=[\w&] )|^)(?:\.*[\\/~](?! )|\.\w|\d+[./]\d+[./])[^\s;)}\"']*",
    re.MULTILINE,
)
_IN_STRING = re.compile(r'`(.)|""|\$\(((?:[^()]|\([^()]*\))*)\)|\$\{([\w:]+)\}|\$((?:\w+:)?\w+)')
_CONSTANTS = {"true": ["True"], "false": ["False"], "null": [], "psscriptroot": ["."]}
_SWITCHES_OF_START = ("-nonewwindow", "-wait", "-passthru")
_LONGEST_NUMBER = r"-?[0-9]{1,18}"


class _Array(list[str]):
    """Adding to an array gives one more item, and adding to a string a longer string."""


def read_powershell(text: str, scope: Scope) -> None:
    reader = _Reader(text, scope)
    reader.read(reader.syntax.root)
    for name, function in list(reader.functions.items()):
        if name not in reader.called:  # as in a piece of someone's profile
            reader.call(function, [])


def _key(variable: str) -> str:
    """Names have no case. Those of the environment are kept in capitals, and the others not."""
    name = re.sub(r"^(script|global|local):", "", variable.strip().strip("$@{}").lower())
    return name[4:].upper() if name.startswith("env:") else name


def _core(node: "Node") -> "Node":
    """The grammar wraps each value in a node for every level of precedence."""
    while node.child_count == 1 and node.named_child_count == 1 and "string" not in node.type:
        node = node.children[0]
    return node


def _inside(node: "Node", kind: str) -> list["Node"]:
    """Find the nodes of a kind, without entering a block of statements."""
    if node.type == kind:
        return [node]
    below = (part for part in parts(node) if part.type != "statement_list")
    return [found for part in below for found in _inside(part, kind)]


class _Reader:
    def __init__(self, text: str, scope: Scope):
        import tree_sitter_powershell

        masked = _BARE_WORD.sub(lambda match: "x" * len(match[0]), text)
        masked = re.sub(r"(?i)(?<=\d)[kmg]b\b", "00", masked)
        masked = re.sub(r"(?i)\bdefault(?=\s*\{)", "0000000", masked)
        self.syntax = Syntax(text, masked, tree_sitter_powershell.language(), "PowerShell")
        self.scope = scope
        self.functions: dict[str, Node] = {}
        self.called: set[str] = set()

    def text(self, node: "Node") -> str:
        return self.syntax.text(node).strip()

    def read(self, *nodes: "Node") -> None:
        for node in map(_core, nodes):
            self.scope.spend(10)
            inner = parts(node)
            match node.type:
                case "command":
                    self._command(node)
                case "assignment_expression":
                    self._assign(inner[0], self.text(inner[1]), inner[-1])
                case "script_parameter":
                    self._parameter(node)
                case "function_statement":
                    self.functions[self.text(inner[0]).lower()] = node
                case "if_statement" | "switch_statement":
                    self._choose(node, self.read)
                case "foreach_statement":
                    for item in self._value(inner[-2]):
                        self.scope.set(_key(self.text(inner[0])), [item])
                        self.read(inner[-1])
                case "for_statement" | "while_statement" | "do_statement" | "catch_clause":
                    self.scope.choose(self.text(node), [(None, partial(self.read, *inner))])
                case "flow_control_statement":
                    self.scope.add(self.text(node).split()[:1])
                case "post_increment_expression" | "post_decrement_expression":
                    self.scope.set(self._name(inner[0]), [unknown(self.text(node))])
                case "invokation_expression":
                    self._method(node)
                case _:
                    self.read(*inner)

    def call(self, function: "Node", words: list[str]) -> None:
        names = []
        for parameter in _inside(function, "script_parameter"):
            names.append(self._parameter(parameter))
        pending = list(words)
        while pending and names:
            word = pending.pop(0)
            name = word[1:].lower() if word[1:].lower() in names else ""
            if name:
                word = pending.pop(0) if pending and not pending[0].startswith("-") else "True"
            self.scope.set(names.pop(names.index(name) if name else 0), [word])
        self.read(*_inside(function, "script_block_body"))

    def _parameter(self, node: "Node") -> str:
        name = _key(next(self.text(part) for part in parts(node) if part.type == "variable"))
        if parts(node)[-1].type == "script_parameter_default":
            self.scope.set(name, self._value(parts(node)[-1].named_children[-1]))
        elif re.search(r"(?i)mandatory(?! *= *\$false)", self.text(node)):
            self.scope.set(name, [unknown(f"the parameter {name}")])
        return name

    def _command(self, node: "Node") -> list[str]:
        """Give its output, where that is plain."""
        arguments = self._arguments(node)
        head = "".join(arguments[0]).lower() if arguments else ""
        words = [word for argument in arguments for word in argument]
        if head in ("join-path", "resolve-path"):
            pieces = [word for word in words[1:] if not re.fullmatch(r"-\w*path", word, re.I)]
            return ["\\".join(piece.rstrip("\\") for piece in pieces)]
        if head in self.functions:
            self.called.add(head)
            self.call(self.functions[head], words[1:])
        elif head in ("start-process", "start"):
            self.scope.add(_started(arguments[1:]))
        elif head in ("invoke-expression", "iex"):
            self.scope.add(split_words(" ".join(words[1:])))
        else:
            self.scope.add(words)
        return [unknown(self.text(node))]

    def _arguments(self, command: "Node") -> list[list[str]]:
        name = command.child_by_field_name("command_name")
        elements = command.child_by_field_name("command_elements")
        is_started = name is not None and self.text(name).lower().startswith("start")
        arguments: list[list[str]] = []
        end = -1
        for node in filter(None, (name, *(parts(elements) if elements else ()))):
            if node.type in ("command_argument_sep", "redirection") or self.text(node) == "--%":
                continue
            value = self._value(node)
            if _core(node).type == "array_literal_expression" and not is_started:
                value = [",".join(value)]  # as in `-ts 3,1`
            if node.start_byte == end and self.syntax.text(node)[:1].strip():
                arguments[-1] = ["".join(arguments[-1] + value)]
            else:
                arguments.append(value)
            end = node.end_byte
        return arguments

    def _assign(self, target: "Node", operator: str, given: "Node") -> None:
        name = self._name(target)
        if operator == "=":
            self._store(name, given)
        else:
            before = self.scope.get(name) or []
            self.scope.set(name, self._operated(before, operator[0], given, self.text(given)))

    def _store(self, name: str, given: "Node") -> None:
        given = _core(given)
        if given.type in ("if_statement", "switch_statement"):
            self.scope.set(name, [])
            self._choose(given, partial(self._store, name))
        else:
            self.scope.set(name, self._value(given))

    def _name(self, node: "Node") -> str:
        """A table's entries are kept as variables, under the table's own value and their key."""
        node = _core(node)
        inner = parts(node)
        if node.type in ("member_access", "element_access"):
            is_plain = _core(inner[-1]).type == "simple_name"
            key = self.text(inner[-1]) if is_plain else "".join(self._value(inner[-1]))
            return f"{''.join(self._value(inner[0]))}.{key.lower()}"
        return self._name(inner[-1]) if node.type == "cast_expression" else _key(self.text(node))

    def _table(self, node: "Node") -> str:
        table = unknown(f"the table of options at character {node.start_byte}")
        for entry in (entry for body in parts(node) for entry in parts(body) if parts(entry)):
            key = self.text(parts(entry)[0]).strip("\"'").lower()
            self._store(f"{table}.{key}", parts(entry)[-1])
        return table

    def _method(self, node: "Node") -> None:
        if added := re.match(r"(\$\w+)\.Add(Range)?\(", self.text(node), re.IGNORECASE):
            before = self.scope.get(_key(added[1])) or []
            kept = [item for item in before if not re.search("New-Object|::new", item)]
            listed = _inside(node, "argument_expression")
            items = [item for argument in listed for item in self._value(argument)]
            self.scope.set(_key(added[1]), kept + items)

    def _choose(self, node: "Node", take: Callable[["Node"], None]) -> None:
        branches = []
        if node.type == "switch_statement":
            subject = "".join(self._value(parts(parts(node)[-2])[0])).lower()
            for clause in _inside(node, "switch_clause"):
                label = self.text(parts(clause)[0]).strip("\"'").lower()
                is_plain = len(parts(node)) == 2 and UNRESOLVED not in subject and "$" not in label
                holds = label == "default" or (label == subject if is_plain else None)
                branches.append((holds, partial(take, parts(clause)[-1])))
        else:
            for clause in (node, *_inside(node, "elseif_clause"), *_inside(node, "else_clause")):
                test = clause.child_by_field_name("condition")
                block = next(one for one in parts(clause) if one.type == "statement_block")
                branches.append((self._holds(test) if test else True, partial(take, block)))
        self.scope.choose(self.text(node), branches)

    def _holds(self, node: "Node") -> bool | None:
        node = _core(node)
        inner = parts(node)
        first, how = (self.text(one).lower() for one in [*node.children, node, node][:2])
        if node.type == "parenthesized_expression":
            return self._holds(inner[0])
        if first in ("-not", "!"):
            return negated(self._holds(inner[-1]))
        if how in ("-and", "-or"):
            return combined(self._holds(inner[0]), self._holds(inner[-1]), how == "-and")
        if node.type == "comparison_expression":
            left, right = (" ".join(self._value(inner[side])).lower() for side in (0, -1))
            return compared(left, how, right)
        value = " ".join(self._value(node))
        if UNRESOLVED in value:
            return False if is_unset(value) else None
        return value not in ("", "0", "False")

    def _value(self, node: "Node") -> list[str]:
        node = _core(node)
        source, inner = self.text(node), parts(node)
        self.scope.spend(10)
        match node.type:
            case "variable" | "braced_variable":
                return self._variable(source)
            case "member_access" | "element_access":
                found = self.scope.get(self._name(node))
                return [unknown(source)] if found is None else found
            case "hash_literal_expression":
                return [self._table(node)]
            case "command":
                return self._command(node)
            case "cast_expression":
                return self._value(inner[-1])
            case "additive_expression" | "multiplicative_expression":
                operator = self.text(node.children[1])
                return self._operated(self._value(inner[0]), operator, inner[-1], source)
            case "comparison_expression" if self.text(inner[1]).lower() == "-join":
                return ["".join(self._value(inner[-1])).join(self._value(inner[0]))]
            case (
                "array_expression" | "array_literal_expression" | "parenthesized_expression"
                | "sub_expression" | "statement_list" | "statement_block" | "argument_expression"
            ):  # fmt: skip
                values = [self._value(part) for part in inner if part.type != "empty_statement"]
                if len(values) == 1 and "array" not in node.type:
                    return values[0]
                return _Array(item for value in values for item in value)
        if span := re.fullmatch(r"([0-9]{1,3})\.\.([0-9]{1,3})", source):
            return [str(number) for number in range(int(span[1]), int(span[2]) + 1)]
        if size := re.fullmatch(r"([0-9]{1,9})([kmg])b", source.lower()):
            return [str(int(size[1]) * 1024 ** ("kmg".index(size[2]) + 1))]
        if "string" in node.type or not inner or re.fullmatch(_LONGEST_NUMBER, source):
            return [self._string(source)]
        return [self._string(source) if "command_name" in node.type else unknown(source)]

    def _variable(self, source: str) -> list[str]:
        name = _key(source)
        found = _CONSTANTS.get(name, self.scope.get(name))
        if found is None and name == "args":
            return []
        return [unknown("$" + source.lstrip("$@"))] if found is None else found

    def _operated(self, left: list[str], operator: str, given: "Node", source: str) -> list[str]:
        right = self._value(given)
        numbers = [item for item in (*left, *right) if re.fullmatch(_LONGEST_NUMBER, item)]
        is_array = isinstance(left, _Array) or len(left) != 1
        is_text = self.text(given)[0] in "\"'@"
        if len(left) == len(right) == 1 and len(numbers) == 2 and not (is_text or is_array):
            is_fraction = operator == "/" and int(right[0]) and int(left[0]) % int(right[0])
            worked = self.scope.arithmetic(f"{left[0]} {operator} {right[0]}", source)
            return [unknown(source) if is_fraction else worked]
        if operator != "+":
            return [unknown(source)]
        return _Array(left + right) if is_array else [left[0] + " ".join(right)]

    def _string(self, source: str) -> str:
        if source[:2] in ("@'", '@"'):
            return source[2:-2].strip() if source[1] == "'" else self._filled(source[2:-2].strip())
        if source.startswith("'"):
            return source[1:-1].replace("''", "'")
        if source.startswith('"'):
            return self._filled(source[1:-1])
        return self._filled(re.sub("[\"']", "", source))

    def _filled(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if match[2]:
                inner = _Reader(match[2], self.scope)
                return " ".join(inner._value(inner.syntax.root))
            if name := match[3] or match[4]:
                return " ".join(self._variable(name))
            return match[1] or '"'

        return _IN_STRING.sub(value, text)


def _started(arguments: list[list[str]]) -> list[str]:
    """Start-Process joins its list of arguments with spaces, and the program splits them again."""
    named: dict[str, list[str]] = {}
    unnamed = ["-file", "-argu"]
    pending = [one for one in arguments if "".join(one).lower() not in _SWITCHES_OF_START]
    while pending:
        first = pending.pop(0)
        if re.fullmatch(r"-[A-Za-z]{4,}", "\n".join(first)) and pending:
            named[first[0][:5].lower().replace("-args", "-argu")] = pending.pop(0)
        elif free := [name for name in unnamed if name not in named]:
            named[free[0]] = first
    listed = named.get("-argu", [])
    words = [
        w for item in listed for w in (split_words(item) if re.search('"|^-', item) else [item])
    ]
    return [*named.get("-file", []), *words]
