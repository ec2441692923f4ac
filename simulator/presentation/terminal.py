"""Draw reports as terminal text."""

import io
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

import click

from simulator.presentation.blocks import SCREEN_COLUMNS, Block, Code, Line, Notes, Table, printable
from simulator.presentation.reports import report_of, warnings_of
from simulator.presentation.tables import text_table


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
            yield from text_table(block, width)


def as_text(result: object, details: bool) -> str:
    buffer = io.StringIO()
    draw([*report_of(result, details), Notes("Warnings", warnings_of(result))], buffer)
    return buffer.getvalue().rstrip()
