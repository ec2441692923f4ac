"""Reports as Markdown. Names come from users, and must not become links, markup or mentions."""

import re
from collections.abc import Iterable

from simulator import __version__
from simulator.presentation.blocks import Block, Code, Line, Notes, Table, printable
from simulator.presentation.reports import report_of, warnings_of

# An underscore inside a word, as in Q4_K_M, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&@$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?= |#)")


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _block(block: Block) -> str:
    if isinstance(block, Line):
        return f"**{_text(block.text)}**" if block.strong else _text(block.text)
    if isinstance(block, Code):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
        return "\n".join([fence, *map(printable, block.text.split("\n")), fence])
    title = f"**{_text(block.title)}**\n\n" * bool(block.title)
    if isinstance(block, Notes):
        return title + "\n".join(f"- {_text(line)}" for line in block.lines) if block.lines else ""
    return title + _table(block)


def _table(table: Table) -> str:
    rule = ["--:" if table.is_numeric(n) else "---" for n in range(len(table.columns))]
    head, *body = ([_text(cell) for cell in row] for row in (table.columns, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def markdown_of(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def as_markdown(result: object, details: bool = False) -> str:
    """A reader on a forum sees no standard error, and must not take this for a measurement."""
    source = Line(f"From moesim {__version__}; speeds are predictions unless marked as measured.")
    return markdown_of(
        [*report_of(result, details), Notes("Warnings", warnings_of(result)), source]
    )
