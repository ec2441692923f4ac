"""Write reports as Markdown. Users' names must not become links, markup or mentions."""

import re
from collections.abc import Iterable

from simulator import __version__
from simulator.presentation.blocks import Block, Code, Line, Notes, printable, with_content
from simulator.presentation.reports import report_of, warnings_of
from simulator.presentation.tables import markdown_table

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
    if isinstance(block, Notes):
        body = "\n".join(f"- {_text(line)}" for line in block.lines)
    else:
        body = markdown_table(block, _text)
    return f"**{_text(block.title)}**\n\n{body}" if block.title else body


def markdown_of(blocks: Iterable[Block]) -> str:
    return "\n\n".join(_block(block) for block in with_content(blocks))


def as_markdown(result: object, details: bool = False) -> str:
    """A reader on a forum sees no standard error, and must not take this for a measurement."""
    source = Line(f"From moesim {__version__}; speeds are predictions unless marked as measured.")
    return markdown_of(
        [*report_of(result, details), Notes("Warnings", warnings_of(result)), source]
    )
