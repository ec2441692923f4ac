"""Reports as terminal text. Tables come from texttable, which imports in no time."""

import io
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

import click
from texttable import Texttable

from simulator.presentation.blocks import SCREEN_COLUMNS, Block, Code, Line, Notes, Table, printable
from simulator.presentation.reports import report_of, warnings_of

_NARROWEST_COLUMN = 12  # below this a table overflows the terminal instead of wrapping


def draw(blocks: Iterable[Block], file: TextIO) -> None:
    """Styles reach terminals only. Commands are never wrapped, so that they can be pasted."""
    in_paragraph = False
    for index, block in enumerate(blocks):
        if isinstance(block, Notes) and not block.lines:
            in_paragraph = False
            continue
        is_heading = isinstance(block, Line) and block.strong
        continues = in_paragraph and isinstance(block, Code | Line) and not is_heading
        if index and not continues:
            click.echo(file=file)
        click.echo("\n".join(_lines(block, _width_for(block, file))), file)
        in_paragraph = isinstance(block, Code | Line)


def _width_for(block: Block, file: TextIO) -> int:
    available = shutil.get_terminal_size().columns if file.isatty() else sys.maxsize
    is_listing = isinstance(block, Table) and block.is_listing
    return available if is_listing else min(available, SCREEN_COLUMNS)


def wrapped(text: str, width: int = SCREEN_COLUMNS, bullet: str = "") -> list[str]:
    """Flags, names and addresses stay in one piece."""
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=bullet,
        subsequent_indent="  " if bullet else "",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _lines(block: Block, width: int) -> Iterator[str]:
    if isinstance(block, Line):
        yield from (click.style(line, bold=block.strong) for line in wrapped(block.text, width))
    elif isinstance(block, Code):
        yield from (click.style(f"  {printable(n)}", fg="cyan") for n in block.text.split("\n"))
    else:
        yield from (click.style(line, bold=True) for line in wrapped(block.title, width))
        if isinstance(block, Notes):
            for note in block.lines:
                yield from wrapped(note, width, bullet="- ")
        else:
            yield from _table(block, width)


def _table(block: Table, width: int) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in (block.columns, *block.rows)]
    sides = ["r" if block.is_numeric(index) else "l" for index in range(len(block.columns))]
    widths = [max(1, *map(len, column)) for column in zip(*rows, strict=True)]
    for _ in range(sum(widths) + 3 * (len(widths) - 1) - width):
        widest = widths.index(max(widths))
        widths[widest] -= widths[widest] > _NARROWEST_COLUMN
    table = Texttable(max_width=0).set_deco(Texttable.HEADER).set_chars("----")
    table.set_cols_dtype(["t"] * len(sides)).set_cols_width(widths)
    table.set_cols_align(sides).set_header_align(sides).add_rows(rows)
    return (line.rstrip() for line in table.draw().splitlines())


def as_text(result: object, details: bool) -> str:
    buffer = io.StringIO()
    draw([*report_of(result, details), Notes("Warnings", warnings_of(result))], buffer)
    return buffer.getvalue().rstrip()
