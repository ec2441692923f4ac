"""Tables as spreadsheets and people save them: CSV of any dialect, Markdown, or aligned text."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from simulator.domain import quantities
from simulator.domain.validation import plain_key
from simulator.errors import InputError

_DELIMITERS = (",", ";", "\t", "|")
_TITLE_LINES = 30
_EMPTY = {"", "-", "--", "n/a", "na", "#n/a", "null", "none", "?", "\u2013", "\u2014"}


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by column, without the empty ones


class Table(NamedTuple):
    origin: str
    columns: list[str]
    rows: list[Row]
    delimiter: str

    def number(self, row: Row, column: str, strip: str = "") -> float:
        """The cell as a number, with `strip` (a pattern for units) taken off."""
        try:
            text = (
                re.sub(strip, "", row.cells[column], flags=re.IGNORECASE)
                if strip
                else row.cells[column]
            )
            mark = self._decimal_mark(text)
            return quantities.number(text, mark)
        except InputError as error:
            raise InputError(f"{self.origin}, line {row.line}, {column}: {error}") from None

    def _decimal_mark(self, text: str) -> str | None:
        """Only '1,234' and '1.234' need it. The other cells tell, or else the delimiter."""
        if not re.fullmatch(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*", text):
            return None
        plain = (
            re.fullmatch(r"\D{0,4}[\d.,' ]*\d([.,])(\d{1,2}|\d{4,})\D{0,6}", cell)
            for row in self.rows
            for cell in row.cells.values()
        )
        marks = {match[1] for match in plain if match}
        if len(marks) == 1:
            return marks.pop()
        if self.delimiter == ",":
            return "."
        if self.delimiter == ";" and "." in text:
            raise InputError(
                f"{text!r} could be {text.replace('.', '')} or a fraction: "
                "write it without a thousands mark"
            )
        return None


def column_key(header: str) -> str:
    return plain_key(header.strip().strip("*`")).strip("_")


def read_table(text: str, origin: str, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The first table whose column keys `is_header` accepts. Lines above it are a title."""
    lines = text.split("\n")
    is_markdown = any(re.fullmatch(r"[\s|:-]*\|\s*:?-{2,}[\s|:-]*", line) for line in lines)
    for start, line in enumerate(lines[: None if is_markdown else _TITLE_LINES]):
        for delimiter in (
            *sorted((d for d in _DELIMITERS if d in line), key=line.count, reverse=True),
            " ",
        ):
            columns = [
                column_key(cell) for cell in next(_split(line, delimiter, origin), (0, []))[1]
            ]
            if not line.lstrip().startswith("#") and is_header(
                [column for column in columns if column]
            ):
                rows = _rows(columns, "\n".join(lines[start + 1 :]), start + 1, delimiter, origin)
                return Table(
                    origin, [column for column in columns if column], list(rows), delimiter
                )
    return None


def _split(text: str, delimiter: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == "|":
        for number, line in enumerate(text.split("\n"), 1):
            if "|" in line and line.strip("|-: "):
                cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
                yield number, [cell.replace("\\|", "|") for cell in cells]
        return
    if delimiter == " ":
        text = "\n".join(line.strip() for line in text.expandtabs(1).split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{origin} is not a table: {error}") from None


def _rows(columns: list[str], body: str, offset: int, delimiter: str, origin: str) -> Iterator[Row]:
    named = [column for column in columns if column]
    if len(set(named)) < len(named):
        raise InputError(f"{origin}, line {offset}: a column is named twice")
    for number, cells in _split(body, delimiter, origin):
        # A leading apostrophe is how a spreadsheet marks text, such as flags.
        cells = [re.sub(r"^'(?=[-=+@\d])", "", cell.strip()) for cell in cells]
        if (
            not any(cells)
            or cells[0].startswith("#")
            or [column_key(cell) for cell in cells] == columns
        ):
            continue
        if any(cells[len(columns) :]) or (delimiter == " " and len(cells) < len(columns)):
            raise InputError(
                f"{origin}, line {offset + number}: {len(cells)} cells under {len(columns)} "
                "columns; "
                "put quotes round a cell that holds the delimiter, such as a decimal comma"
            )
        kept = {
            column: cell
            for column, cell in zip(columns, cells, strict=False)
            if column and cell.lower() not in _EMPTY
        }
        yield Row(offset + number, kept)
