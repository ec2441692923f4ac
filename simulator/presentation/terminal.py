"""Reports as terminal text. Tables come from texttable, which imports in no time."""

import io
import shutil
from collections.abc import Iterable, Iterator
from typing import TextIO

import click
from texttable import Texttable

from simulator.presentation.blocks import Block, Code, Line, Notes, Table, printable
from simulator.presentation.reports import report_of, warnings_of

_NARROWEST_COLUMN = 12  # below this a table overflows the terminal instead of wrapping


def draw(blocks: Iterable[Block], file: TextIO) -> None:
    """Styles reach terminals only. Prose and commands are left for the terminal to wrap."""
    width = shutil.get_terminal_size().columns if file.isatty() else None
    in_paragraph = False
    for index, block in enumerate(blocks):
        if isinstance(block, Notes) and not block.lines:
            continue
        continues = (
            in_paragraph and isinstance(block, Code | Line) and not getattr(block, "strong", False)
        )
        gap = [""] * (index > 0 and not continues)
        click.echo("\n".join([*gap, *_lines(block, width)]), file)
        in_paragraph = isinstance(block, Code | Line)


def _lines(block: Block, width: int | None) -> Iterator[str]:
    if isinstance(block, Line):
        yield click.style(printable(block.text), bold=block.strong)
    elif isinstance(block, Code):
        yield click.style(f"  {printable(block.text)}", fg="cyan")
    else:
        if block.title:
            yield click.style(printable(block.title), bold=True)
        if isinstance(block, Notes):
            yield from (f"- {printable(line)}" for line in block.lines)
        else:
            yield from _table(block, width)


def _table(block: Table, width: int | None) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in (block.columns, *block.rows)]
    sides = ["r" if block.is_numeric(index) else "l" for index in range(len(block.columns))]
    widths = [max(1, *map(len, column)) for column in zip(*rows, strict=True)]
    for _ in range(sum(widths) + 3 * (len(widths) - 1) - width if width else 0):
        widest = widths.index(max(widths))
        widths[widest] -= widths[widest] > _NARROWEST_COLUMN
    table = Texttable(max_width=0).set_deco(Texttable.HEADER).set_chars("----")
    table.set_cols_dtype(["t"] * len(sides)).set_cols_width(widths)
    table.set_cols_align(sides).set_header_align(sides).add_rows(rows)
    return (line.rstrip() for line in table.draw().splitlines())


def as_text(result: object) -> str:
    buffer = io.StringIO()
    draw([*report_of(result), Notes("Warnings", warnings_of(result))], buffer)
    return buffer.getvalue().rstrip()
