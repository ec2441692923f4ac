"""Parse a script with one of tree-sitter's grammars."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from simulator.errors import InputError
from simulator.readers.pasted.words import has_telling_flag, holds_command

if TYPE_CHECKING:
    from tree_sitter import Node


class Syntax:
    """The grammar sees a `masked` copy, with plain letters where it would stumble.

    The copy is as long as the text, so each node's words come from the text itself.
    """

    def __init__(self, text: str, masked: str, grammar: object, shell: str):
        from tree_sitter import Language, Parser

        self._source = text
        plain = re.sub(r"[^\t\n -~]", "x", masked) + "\n"
        self.root = Parser(Language(grammar)).parse(plain.encode()).root_node
        for error in _errors(self.root):
            start = text.rfind("\n", 0, error.start_byte) + 1
            end = text.find("\n", max(error.end_byte - 1, error.start_byte))
            self._check(text[start : len(text) if end < 0 else end], shell)

    def text(self, node: "Node") -> str:
        return self._source[node.start_byte : node.end_byte]

    def between(self, start: int, end: int) -> str:
        return self._source[start:end]

    @staticmethod
    def _check(lines: str, shell: str) -> None:
        """Prose and logs may surround a command, but a fault within one would lose flags."""
        if not (holds_command(lines) or has_telling_flag(re.split(r"[\s\"',(]+", lines))):
            return
        shown = lines.strip()[:80]
        if re.search("[\"']", re.sub(r"\"[^\"]*\"|'[^']*'", "", lines)):
            raise InputError(f"a quote is never closed in {shown!r}")
        raise InputError(
            f"{shown!r} cannot be read as {shell}; paste the engine's command alone, and put "
            "quotes around any value with brackets in it"
        )


def parts(node: "Node") -> list["Node"]:
    return [child for child in node.named_children if child.type != "comment"]


def _errors(root: "Node") -> Iterator["Node"]:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.is_error or node.is_missing:
            yield node
        elif node.has_error:
            pending += node.children
