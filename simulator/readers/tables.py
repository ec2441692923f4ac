"""Tables as spreadsheets and people save them: CSV of any dialect, Markdown, or aligned text."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from simulator.domain import quantities
from simulator.domain.validation import plain_key
from simulator.errors import InputError

_DELIMITERS = (",", ";", "\t", "|")
_TITLE_LINES = 30
MAX_ROWS = 10_000
_LONGEST_HEADER = 4000
_CHATTER = re.compile(r".{0,40}?[a-z_]{4}: ")  # a log's line, which may hold bars too
_EMPTY = {"", "-", "--", "n/a", "na", "#n/a", "null", "none", "?", "\u2013", "\u2014"}


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by column, without the empty ones
    is_cut: bool = False  # it ends before the last column does


@dataclass(frozen=True)
class Table:
    origin: str
    columns: list[str]
    rows: list[Row]
    delimiter: str
    line: int  # of its header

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

    @cached_property
    def _plain_marks(self) -> list[str]:
        plain = (
            re.fullmatch(r"\D{0,4}[\d.,' ]{0,30}\d([.,])(\d{1,2}|\d{4,30})\D{0,6}", cell)
            for row in self.rows
            for cell in row.cells.values()
        )
        return list({match[1] for match in plain if match})

    def _decimal_mark(self, text: str) -> str | None:
        """Only '1,234' and '1.234' need it. The other cells tell, or else the delimiter."""
        if not re.fullmatch(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*", text):
            return None
        if len(self._plain_marks) == 1:
            return self._plain_marks[0]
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


def read_tables(text: str, origin: str, is_header: Callable[[list[str]], bool]) -> list[Table]:
    """Each table whose column keys `is_header` accepts. Lines above the first are a title."""
    lines = text.split("\n")
    headers = list(_headers(lines, origin, is_header))
    tables, room = [], MAX_ROWS + 1
    ends = [start for start, _, _ in headers[1:]] + [len(lines)]
    for (start, columns, delimiter), end in zip(headers, ends, strict=False):
        body, is_closed = "\n".join(lines[start + 1 : end]), lines[start].rstrip().endswith("|")
        rows = list(islice(_rows(columns, body, start + 1, delimiter, origin, is_closed), room))
        if not (room := room - len(rows)):
            raise InputError(f"{origin} has more rows than the limit of {MAX_ROWS:,}")
        tables.append(Table(origin, list(filter(None, columns)), rows, delimiter, start + 1))
    return tables


def _headers(
    lines: list[str], origin: str, is_header: Callable[[list[str]], bool]
) -> Iterator[tuple[int, list[str], str]]:
    """Markdown may hold several tables, anywhere. Any other header is near the top."""
    is_first = True
    for start, line in enumerate(lines):
        following = lines[start + 1] if start + 1 < len(lines) else ""
        is_markdown = "|" in line and "--" in following and not following.strip("|-: \t")
        is_csv = line.startswith("build_commit")  # llama-bench's, after the engine's own chatter
        if len(line) > _LONGEST_HEADER or line.lstrip().startswith("#"):
            continue
        if is_markdown or is_csv or (is_first and start < _TITLE_LINES):
            present = sorted((d for d in _DELIMITERS if d in line), key=line.count, reverse=True)
            for delimiter in (*present, " "):
                cells = next(_split(line, delimiter, origin), (0, [], False))[1]
                columns = list(map(column_key, cells))
                if is_header(list(filter(None, columns))):
                    is_first = False
                    yield start, columns, delimiter
                    break


def _split(text: str, delimiter: str, origin: str) -> Iterator[tuple[int, list[str], bool]]:
    """Each line's number and cells, and whether a bar closes it."""
    if delimiter == "|":
        for number, line in enumerate(text.split("\n"), 1):
            if "|" in line and line.strip("|-: "):
                cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
                is_closed = line.rstrip().endswith("|")
                if line.lstrip().startswith("|") or not _CHATTER.match(line):
                    yield number, [cell.replace("\\|", "|") for cell in cells], is_closed
        return
    if delimiter == " ":
        text = "\n".join(line.strip() for line in text.expandtabs(1).split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells, False
    except csv.Error as error:
        raise InputError(f"{origin} is not a table: {error}") from None


def _rows(
    columns: list[str], body: str, offset: int, delimiter: str, origin: str, is_closed: bool
) -> Iterator[Row]:
    named = [column for column in columns if column]
    if len(set(named)) < len(named):
        raise InputError(f"{origin}, line {offset}: a column is named twice")
    for number, cells, closes in _split(body, delimiter, origin):
        # A leading apostrophe is how a spreadsheet marks text, such as flags.
        cells = [re.sub(r"^'(?=[-=+@\d])", "", cell.strip()) for cell in cells]
        if not any(cells) or cells[0].startswith("#") or column_key(cells[0]) == columns[0] != "":
            continue
        if any(cells[len(columns) :]) or (delimiter == " " and len(cells) < len(columns)):
            raise InputError(
                f"{origin}, line {offset + number}: {len(cells)} cells under {len(columns)} "
                "columns; put quotes round a cell that holds the delimiter, such as a decimal comma"
            )
        is_cut = any(columns[len(cells) :]) or (is_closed and not closes)
        kept = {
            column: cell
            for column, cell in zip(
                columns, cells[:-1] if is_closed > closes else cells, strict=False
            )
            if column and cell.lower() not in _EMPTY
        }
        yield Row(offset + number, kept, is_cut)
