"""Tables as spreadsheets and people save them: CSV of any dialect, Markdown, or aligned text."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from simulator.domain import quantities
from simulator.domain.validation import plain_key
from simulator.errors import InputError
from simulator.readers.files import SAVE_AS_UTF8, UNREADABLE

_DELIMITERS = (",", ";", "\t", "|")
_TITLE_LINES = 30
MAX_ROWS = 10_000
_LONGEST_HEADER = 4000
_CHATTER = re.compile(r".{0,40}?[a-z_]{4}: ")  # a log's line, which may hold bars too
_EMPTY = {"", "-", "--", "n/a", "na", "#n/a", "null", "none", "?", "\u2013", "\u2014"}
# '1,234' and '1.234' are a thousand or a fraction. In '1,5' or '0.1234' the mark is a decimal one.
_AMBIGUOUS_NUMBER = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")
_PLAIN_FRACTION = re.compile(r"\D{0,4}[\d.,' ]{0,30}\d(?P<mark>[.,])(\d{1,2}|\d{4,30})\D{0,6}")
_TEXT_MARK = re.compile(r"^'(?=[-=+@\d])")  # how a spreadsheet marks text, such as flags


class _Header(NamedTuple):
    line: int
    columns: list[str]  # an unnamed one is empty
    delimiter: str
    is_closed: bool  # by a bar, so a row without one is cut off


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
        """Read the cell as a number, with `strip` (a pattern for units) taken off."""
        text = re.sub(strip, "", row.cells[column], flags=re.IGNORECASE)
        try:
            return quantities.number(text, self._decimal_mark(text))
        except InputError as error:
            problem = f"{error}. {SAVE_AS_UTF8}" if UNREADABLE in text else str(error)
            raise InputError(f"{self.origin}, line {row.line}, {column}: {problem}") from None

    @cached_property
    def _plain_marks(self) -> list[str]:
        cells = [cell for row in self.rows for cell in row.cells.values()]
        return list({match["mark"] for match in map(_PLAIN_FRACTION.fullmatch, cells) if match})

    def _decimal_mark(self, text: str) -> str | None:
        """Where the number does not show its mark, the other cells do, or else the delimiter."""
        if not _AMBIGUOUS_NUMBER.fullmatch(text):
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
    """Read each table whose column keys `is_header` accepts. Lines above the first are a title."""
    lines = text.split("\n")
    headers = _headers(lines, origin, is_header)
    ends = [header.line - 1 for header in headers[1:]] + [len(lines)]
    tables, n_rows = [], 0
    for header, end in zip(headers, ends, strict=False):
        body = "\n".join(lines[header.line : end])
        rows = list(islice(_rows(header, body, origin), MAX_ROWS + 1))
        n_rows += len(rows)
        if n_rows > MAX_ROWS:
            raise InputError(f"{origin} has more rows than the limit of {MAX_ROWS:,}")
        tables.append(Table(origin, _named(header.columns), rows, header.delimiter, header.line))
    return tables


def _named(columns: list[str]) -> list[str]:
    return [column for column in columns if column]


def _headers(
    lines: list[str], origin: str, is_header: Callable[[list[str]], bool]
) -> list[_Header]:
    """Markdown may hold several tables, anywhere. Any other header is near the top."""
    headers: list[_Header] = []
    for number, (line, following) in enumerate(pairwise([*lines, ""]), 1):
        is_markdown = "|" in line and "--" in following and not following.strip("|-: \t")
        is_csv = line.startswith("build_commit")  # llama-bench's, after the engine's own chatter
        is_near_top = not headers and number <= _TITLE_LINES
        if not (is_markdown or is_csv or is_near_top):
            continue
        if len(line) > _LONGEST_HEADER or line.lstrip().startswith("#"):
            continue
        present = sorted((d for d in _DELIMITERS if d in line), key=line.count, reverse=True)
        for delimiter in (*present, " "):
            _, cells = next(_split(line, delimiter, origin), (0, []))
            columns = [column_key(cell) for cell in cells]
            if is_header(_named(columns)):
                headers.append(_Header(number, columns, delimiter, line.rstrip().endswith("|")))
                break
    return headers


def _split(text: str, delimiter: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells."""
    if delimiter == "|":
        yield from _split_at_bars(text)
        return
    if delimiter == " ":
        text = "\n".join(line.strip() for line in text.expandtabs(1).split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{origin} is not a table: {error}") from None


def _split_at_bars(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.split("\n"), 1):
        is_row = "|" in line and line.strip("|-: ")
        if is_row and (line.lstrip().startswith("|") or not _CHATTER.match(line)):
            cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
            yield number, [cell.replace("\\|", "|") for cell in cells]


def _rows(header: _Header, body: str, origin: str) -> Iterator[Row]:
    columns, lines = header.columns, body.split("\n")
    if len(set(_named(columns))) < len(_named(columns)):
        raise InputError(f"{origin}, line {header.line}: a column is named twice")
    for number, cells in _split(body, header.delimiter, origin):
        cells = [_TEXT_MARK.sub("", cell.strip()) for cell in cells]
        if not any(cells) or cells[0].startswith("#"):
            continue
        if columns[0] and column_key(cells[0]) == columns[0]:  # the header again
            continue
        line = header.line + number
        if any(cells[len(columns) :]) or (header.delimiter == " " and len(cells) < len(columns)):
            raise InputError(
                f"{origin}, line {line}: {len(cells)} cells under {len(columns)} "
                "columns; put quotes round a cell that holds the delimiter, such as a decimal comma"
            )
        is_cut = any(columns[len(cells) :])
        if header.is_closed and not lines[number - 1].rstrip().endswith("|"):
            is_cut, cells = True, cells[:-1]  # the last cell may have lost its end
        pairs = zip(columns, cells, strict=False)
        kept = {column: cell for column, cell in pairs if column and cell.lower() not in _EMPTY}
        yield Row(line, kept, is_cut)
