"""Find the statements of a bash script, in what tree-sitter makes of it."""

import re
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

from simulator.engines.parser import UNRESOLVED
from simulator.readers.pasted.scope import Scope, combined, compared, is_unset, negated, unknown
from simulator.readers.pasted.syntax import Syntax, parts

if TYPE_CHECKING:
    from tree_sitter import Node

_BREAK = "\x1f"  # between the words that one expansion gives
# People leave out the quotes around a pattern, a list of llama-bench's or a <placeholder>.
_UNQUOTED = re.compile(
    r"(?:(?<=-ot )|(?<=-ot=)|(?<=tensor )|(?<=tensor=)|(?<=tensors ))[^\s\"'$`]{1,2000}(?==)"
    r"|(?<=\d);(?=\d)|(?<= )<[\w./-]{1,60}>"
)
_DOCUMENT = re.compile(r"<<-? ?([A-Za-z]\w*+)(?s:.{0,5000}?)^\t*\1$", re.MULTILINE)
_OVER_ARGUMENTS = re.compile(r"\$#|getopts|\$\{?[1@*]")
_EXPANSION = re.compile(r"\$\{(\w+|[@*])(?:\[([^\]]*)\])?(:?[-=+?]|\}$)")
_COMPARED = re.compile(r"\(\( *\$?(\w+) *([<>=!]=?) *\$?(\w+) *\)\)")
_SEQ = re.compile(r"seq (?:-s ?(\S+) )?([0-9]{1,3}) ([0-9]{1,3})")


def read_bash(text: str, scope: Scope) -> None:
    import tree_sitter_bash

    masked = _UNQUOTED.sub(lambda match: "x" * len(match[0]), text)
    # In a here-document, the grammar misses a variable that follows a line's indentation.
    masked = _DOCUMENT.sub(lambda match: re.sub(r"\n[ \t](?=[ \t]*\$)", "\nx", match[0]), masked)
    reader = _Reader(Syntax(text, masked, tree_sitter_bash.language(), "bash"), scope)
    reader.read(reader.syntax.root)
    for name, body in list(reader.functions.items()):
        if name not in reader.called:  # as in a piece of someone's .bashrc
            reader.read(body)


class _Reader:
    def __init__(self, syntax: Syntax, scope: Scope):
        self.syntax, self.text, self.scope = syntax, syntax.text, scope
        self.functions: dict[str, Node] = {}
        self.called: set[str] = set()
        self.arguments: list[str] = []
        self.shadowed: dict[str, list[str] | None] = {}  # by the function's `local` variables

    def read(self, *nodes: "Node") -> None:
        for node in nodes:
            self.scope.spend(10)
            inner = parts(node)
            match node.type:
                case "command":
                    self._command(inner)
                case "redirected_statement":
                    self._redirected(inner)
                case "variable_assignment":
                    self._assign(node)
                case "compound_statement" if self.text(node).startswith("(("):
                    self._count(self.text(node))
                case "declaration_command" if self.text(node).startswith("local "):
                    for own in (self.text(one).partition("=")[0] for one in inner):
                        self.shadowed.setdefault(own, self.scope.get(own))
                    self.read(*inner)
                case "subshell":
                    self.scope.values = self.scope.values.new_child()
                    self.read(*inner)
                    self.scope.values = self.scope.values.parents
                case "unset_command":
                    for name in inner:
                        self.scope.set(self.text(name), [])
                case "function_definition":
                    self.functions[self.text(inner[0])] = inner[-1]
                case "if_statement":
                    self._if(node)
                case "case_statement":
                    self._case(node)
                case "list":
                    self._holds(node)
                case "for_statement" | "c_style_for_statement" | "while_statement":
                    self._loop(node)
                case _:
                    self.read(*inner)

    def _command(self, inner: list["Node"], documents: tuple[str, ...] = ()) -> None:
        variables, words = {}, []
        for part in inner:
            if part.type == "variable_assignment":
                name, _, value = self._joined(part).partition("=")
                variables[name] = value
            elif not part.type.endswith("_redirect"):
                words += self._words(part)
        head = words[0] if words else ""
        if head in self.functions:
            self.called.add(head)
            outer = self.arguments, self.shadowed
            self.arguments, self.shadowed = words[1:], {}
            self.read(self.functions[head])
            self.scope.values.update({k: v for k, v in self.shadowed.items() if v is not None})
            self.arguments, self.shadowed = outer
        elif head == "set" and words[1:2] == ["--"]:
            self.arguments = words[2:]
        elif head == "shift":
            self.arguments = self.arguments[
                int(words[-1]) if words[-1] in tuple("23456789") else 1 :
            ]
        elif head == "let":
            self._count(" ".join(words))
        elif head in ("read", "mapfile", "readarray"):
            self.scope.set(words[-1], list(documents) or [unknown(" ".join(words))])
        elif head == "printf" and words[1:2] == ["-v"] and words[2:]:
            self.scope.set(words[2], [unknown(" ".join(words))])
        else:
            self.scope.add([*words, *documents], variables)

    def _redirected(self, inner: list["Node"]) -> None:
        """The grammar takes the words after `> log` for more files, but they are arguments."""
        body, *redirects = inner
        later = [
            word for one in redirects for word in one.children_by_field_name("destination")[1:]
        ]
        documents = [
            part for one in redirects for part in parts(one) if part.type == "heredoc_body"
        ]
        is_usage_text = self.text(body) == "cat" and not re.search(
            r">(?!&)|\|", " ".join(self.text(one).partition("\n")[0] for one in redirects)
        )
        if body.type != "command":
            count = len(self.scope.statements)
            self.read(body)
            if later and len(self.scope.statements) > count:
                self.scope.statements[-1].words.extend(w for one in later for w in self._words(one))
        elif not is_usage_text:
            self._command([*parts(body), *later], tuple(map(self._filled, documents)))

    def _assign(self, node: "Node") -> None:
        target, *given = parts(node)
        name, value = self.text(target), [self._joined(given[0])] if given else [""]
        if given and given[0].type == "array":
            value = [word for item in parts(given[0]) for word in self._words(item)]
            for keyed in filter(None, (re.match(r"\[([^\]]+)\]=(.*)", word) for word in value)):
                self.scope.set(f"{name}[{keyed[1]}]", [keyed[2]])
            if node.children[1].type == "+=":
                value = [*(self.scope.get(name) or []), *value]
        elif node.children[1].type == "+=":
            value = ["".join([*(self.scope.get(name) or []), *value])]
        self.scope.set(re.sub("[\"']", "", name), value)

    def _count(self, source: str) -> None:
        for name in re.findall(r"(\w+) *(?:\+\+|--|[-+*/]?=(?!=))", source):
            self.scope.set(name, [unknown(source)])

    def _if(self, node: "Node") -> None:
        clauses = [part for part in parts(node) if part.type in ("elif_clause", "else_clause")]
        branches = []
        for clause in (node, *clauses):
            then = next((one.start_byte for one in clause.children if one.type == "then"), 0)
            own = [part for part in parts(clause) if not part.type.endswith("_clause")]
            tests = [part for part in own if part.start_byte < then]
            holds = self._holds(tests[-1], is_asked=True) if tests else True
            branches.append((holds, partial(self.read, *own[len(tests) :])))
        self.scope.choose(self.text(node), branches)

    def _case(self, node: "Node") -> None:
        subject, *items = parts(node)
        value, branches = self._joined(subject), []
        for item in items:
            patterns = [self._joined(one) for one in item.children_by_field_name("value")]
            holds: bool | None = any(fnmatchcase(value, pattern) for pattern in patterns)
            if UNRESOLVED in value and "*" not in patterns:
                holds = None
            branches.append((holds, partial(self.read, *parts(item)[len(patterns) :])))
        self.scope.choose(self.text(node), branches)

    def _loop(self, node: "Node") -> None:
        *head, body = parts(node)
        source = self.syntax.between(node.start_byte, body.start_byte)
        if _OVER_ARGUMENTS.search(source) and not self.arguments:
            return
        if node.type != "for_statement":
            self._count(source if "((" in source else "")
            self.scope.choose(source, [(None, partial(self.read, body))])
            return
        for item in [word for part in head[1:] for word in self._words(part)]:
            self.scope.set(self.text(head[0]), [item])
            self.read(body)

    def _holds(self, node: "Node", is_asked: bool = False) -> bool | None:
        """Decide a test of literal values. In a chain, `cd` and the like are taken to succeed."""
        if counted := _COMPARED.fullmatch(self.text(node)):
            left, right = (self.scope.arithmetic(counted[side], counted[0]) for side in (1, 3))
            return compared(left, counted[2], right)
        inner = parts(node)
        marks = [self.text(one) for one in node.children if one not in inner] or [""]
        operator = node.child_by_field_name("operator")
        how = self.text(operator) if operator else marks[0]
        if node.type == "list" and not is_asked and inner[-1].type != "test_command":
            before = self._holds(inner[0])
            goes_on = before if how == "&&" else negated(before)
            self.scope.choose(self.text(node), [(goes_on, partial(self.read, *inner[1:]))])
            return before if how == "&&" else True
        if how in ("&&", "||", "-a", "-o") and len(inner) > 1:
            first, second = self._holds(inner[0], is_asked), self._holds(inner[-1], is_asked)
            return combined(first, second, how in ("&&", "-a"))
        if how == "!" and inner:
            return negated(self._holds(inner[-1], is_asked))
        if node.type == "unary_expression":
            is_empty = compared(self._joined(inner[-1]), "=", "")
            return {"-z": is_empty, "-n": negated(is_empty)}.get(how)
        if node.type == "binary_expression":
            left_text, right_text = self._joined(inner[0]), self._joined(inner[-1])
            return (
                None if "*" in right_text or how in "<>" else compared(left_text, how, right_text)
            )
        if node.type == "test_command" and inner and how != "((":
            return self._holds(inner[0], is_asked)
        if node.type in ("string", "simple_expansion", "expansion"):
            return compared(self._joined(node), "!=", "")
        self.read(node)
        said = self._joined(inner[0]) if node.type == "command" and inner else ""
        succeeds = not is_asked and said in ("cd", "mkdir", "source", ".", "sleep", "echo")
        if said == "false":
            return False
        is_assignment = node.type in ("declaration_command", "variable_assignment")
        return True if succeeds or said == "true" or is_assignment else None

    def _words(self, node: "Node") -> list[str]:
        if span := re.fullmatch(r"\{([0-9]{1,3})\.\.([0-9]{1,3})\}", self.text(node)):
            return [str(number) for number in range(int(span[1]), int(span[2]) + 1)]
        words = [word for word in self._value(node, is_split=True).split(_BREAK) if word]
        is_empty_string = not words and node.type.endswith("string")
        return [""] if is_empty_string and "@" not in self.text(node) else words

    def _joined(self, node: "Node") -> str:
        return self._value(node, is_split=False).replace(_BREAK, " ")

    def _value(self, node: "Node", is_split: bool) -> str:
        source = self.text(node)
        match node.type:
            case "raw_string" | "ansi_c_string":
                return source.removeprefix("$")[1:-1]
            case "string":
                return self._filled(node)[1:-1]
            case "concatenation" | "command_name" | "variable_assignment":
                return "".join(self._value(part, is_split) for part in node.children)
            case "arithmetic_expansion":
                return self.scope.arithmetic(self._sum(node), source)
            case "simple_expansion" | "expansion" | "command_substitution":
                is_run = node.type == "command_substitution"
                value = self._output(node) if is_run else self._variable(node)
                return re.sub(r"[ \t\n]+", _BREAK, value) if is_split else value
        return re.sub(r"\\(.)", r"\1", source)

    def _filled(self, node: "Node", start: int = 0, end: int = 0) -> str:
        """Give the text of a quoted string or a here-document, with its expansions filled in."""
        pieces, position = [], start or node.start_byte
        for part in parts(node):
            if part.start_byte >= position and not part.type.endswith("_content"):
                # The grammar counts the blanks between two expansions as part of the second.
                own_start = part.end_byte - len(self.text(part).lstrip())
                pieces += [self._literal(position, own_start), self._value(part, False)]
                position = part.end_byte
        return "".join([*pieces, self._literal(position, end or node.end_byte)])

    def _literal(self, start: int, end: int) -> str:
        return re.sub(r'\\([$`"\\])', r"\1", self.syntax.between(start, end))

    def _sum(self, node: "Node") -> str:
        def number(match: re.Match[str]) -> str:
            return "".join(self.scope.get(match[1]) or [match[2] or "?"])

        return re.sub(r"\$\{?(\w+)(?::-(\d+))?\}?", number, self.text(node)[1:])

    def _variable(self, node: "Node") -> str:
        source = self.text(node).strip()
        is_bare = node.type == "simple_expansion"
        match = _EXPANSION.match(f"${{{source[1:]}}}" if is_bare else source)
        if not match:
            return "0" if source == "$#" and not self.arguments else unknown(source)
        name, index, operator = match.groups()
        items = self._items(name, index)
        if items is None and index not in (None, "@", "*") and name in self.scope.values:
            return unknown(source)
        separator = "".join(self.scope.values.get("IFS", [" "]))[:1]
        value = (separator if "*" in (index, name) else _BREAK).join(items or [])
        is_set = bool(value and not is_unset(value)) if ":" in operator else items is not None
        if operator[-1] in "}?":
            return (
                value if items is not None else unknown(source if operator == "}" else f"${name}")
            )
        if operator[-1] == "+" and UNRESOLVED in value and is_set:
            return unknown(source)
        if is_set != (operator[-1] == "+"):
            return value if is_set else ""
        other = self._filled(node, node.end_byte - len(source) + match.end(), node.end_byte - 1)
        if operator[-1] == "=":
            self.scope.set(name, [other])
        return other

    def _items(self, name: str, index: str | None) -> list[str] | None:
        if name in ("@", "*"):
            return self.arguments
        if name.isdecimal():
            return self.arguments[int(name[:9]) - 1 :][:1] or None
        items = self.scope.get(name)
        if index in ("@", "*") or (items is None and index is None):
            return items
        key = (index or "0").strip("\"'")
        if key.startswith("$"):
            key = "".join(self.scope.get(key.strip("${}")) or [key])
        if f"{name}[{key}]" in self.scope.values or not key.isdecimal():
            return self.scope.get(f"{name}[{key}]")
        return None if items is None else items[int(key[:9]) :][:1]

    def _output(self, node: "Node") -> str:
        """Nothing is run, but `echo`, `seq` and a here-document spell out what they give."""
        inner = parts(node)
        if (
            inner
            and inner[-1].type == "command"
            and all("IFS=" in self.text(p) for p in inner[:-1])
        ):
            self.scope.values = self.scope.values.new_child()
            self.read(*inner[:-1])
            words = [word for part in parts(inner[-1]) for word in self._words(part)]
            self.scope.values = self.scope.values.parents
            if len(words) == 2 and words[0] in ("echo", "realpath"):
                return words[1]
            if numbers := _SEQ.fullmatch(" ".join(words)):
                counted = range(int(numbers[2]), int(numbers[3]) + 1)
                return (numbers[1] or "\n").join(map(str, counted))
        if len(inner) == 1 and re.match(r"cat +<<\S+\n", self.text(inner[0])):
            bodies = [one for one in parts(parts(inner[0])[-1]) if one.type == "heredoc_body"]
            return "".join(map(self._filled, bodies))
        return unknown(self.text(node).strip())
