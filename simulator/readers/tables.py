"""Tables as spreadsheets and people save them: CSV of any dialect, Markdown, or aligned text."""

import csv
import io
import re
from bisect import bisect_right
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
_RULE = re.compile(r"[-:| \t]*+")  # the line below a Markdown header
# A pattern such as (up|down) has bars too. They have no space beside them, and are in brackets.
_BARS = [re.compile(bar) for bar in (r"(?<=\s)\||\|(?=\s)", r"\|(?![^()]{0,999}\))", r"\|")]
_PRINTED_HEADER = re.compile(r"^build_commit|^model,|^Timestamp,|t/s")  # may follow chatter
_ESCAPED_BAR = "\0"  # No text has this character.
_EMPHASIS = re.compile(r"^(\*\*|`)(.+?)\1")
_EMPTY = {"", "-", "--", "n/a", "na", "#n/a", "null", "none", "?", "\u2013", "\u2014"}
# '1,234' and '1.234' are a thousand or a fraction. In '1,5' or '0.1234' the mark is a decimal one.
_AMBIGUOUS_NUMBER = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")
_PLAIN_FRACTION = re.compile(r"\D{0,4}[\d.,' ]{0,30}\d(?P<mark>[.,])(\d{1,2}|\d{4,30})\D{0,6}")
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's error, such as #REF!
_TEXT_MARK = re.compile(r"^'(?=[-=+@\d])")  # how a spreadsheet marks text, such as flags


class _Header(NamedTuple):
    line: int
    columns: list[str]  # an unnamed one is empty
    delimiter: str
    is_opened: bool  # by a bar, so whatever comes before a line's first bar is no cell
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


def read_tables(
    text: str,
    origin: str,
    is_header: Callable[[list[str]], bool],
    is_printed: bool = False,
    max_rows: int = MAX_ROWS,
) -> list[Table]:
    """Read each table whose column keys `is_header` accepts. Lines above the first are a title.

    The columns of a table that a program printed are fixed, so a remark may follow a row.
    """
    lines = text.split("\n")
    headers = list(_headers(lines, origin, is_header, is_printed))
    starts = sorted(
        {*(header.line for header in headers), *_markdown_starts(lines), len(lines) + 1}
    )
    tables, n_rows = [], 0
    for header in headers:
        body = lines[header.line : starts[bisect_right(starts, header.line)] - 1]
        rows = list(islice(_rows(header, body, origin, is_printed), max_rows + 1))
        n_rows += len(rows)
        if n_rows > max_rows:
            raise InputError(f"{origin} has more rows than the limit of {max_rows:,}")
        tables.append(Table(origin, _named(header.columns), rows, header.delimiter, header.line))
    return tables


def tables_of_numbers(text: str) -> dict[int, list[str]]:
    """Give the headings of whatever looks like a table of numbers, by their line."""
    lines = [*text.split("\n"), "", ""]
    found = {}
    for line in _markdown_starts(lines):
        if re.search(r"\|[ *]*\d[\d.,]*+(?! ?(?:[GM]i?B|x))", lines[line + 1]):
            found[line] = _bar_cells(lines[line - 1])
    for line, (heading, row) in enumerate(pairwise(lines[:_TITLE_LINES]), 1):
        for delimiter in ",;\t":
            has_cells = 0 < heading.count(delimiter) <= row.count(delimiter)
            if not found and has_cells and re.search(rf"(^|{delimiter})[ \"]*\d", row):
                found[line] = heading.split(delimiter)
    return {line: _named([cell.strip() for cell in cells]) for line, cells in found.items()}


def _named(columns: list[str]) -> list[str]:
    return [column for column in columns if column]


def _is_rule(line: str) -> bool:
    """A quotation's mark or a log's clock may come before its first bar."""
    after_bar = line[line.find("|") + 1 :]
    return "--" in line and bool(_RULE.fullmatch(after_bar))


def _markdown_starts(lines: list[str]) -> Iterator[int]:
    for number, (line, following) in enumerate(pairwise(lines), 1):
        if "|" in line and "|" in following and _is_rule(following):
            is_row = "|" in lines[max(number - 2, 0)] and number > 1 and re.search(r"\d\.\d", line)
            if not is_row:  # A rule may also part two rows.
                yield number


def _headers(
    lines: list[str], origin: str, is_header: Callable[[list[str]], bool], is_printed: bool
) -> Iterator[_Header]:
    """Markdown and programs' tables may be anywhere. Any other header is near the top."""
    has_one = False
    for number, (line, following) in enumerate(pairwise([*lines, ""]), 1):
        if len(line) > _LONGEST_HEADER or line.lstrip().startswith("#"):
            continue
        is_markdown = "|" in line and _is_rule(following)
        is_near_top = not has_one and number <= _TITLE_LINES
        if not (is_markdown or is_near_top or (is_printed and _PRINTED_HEADER.search(line))):
            continue
        present = sorted((d for d in _DELIMITERS if d in line), key=line.count, reverse=True)
        is_opened = line.lstrip().startswith("|")
        if is_markdown and "|" in following and "--" not in following.partition("|")[0]:
            is_opened, line = True, line[line.index("|") :]
        for delimiter in ["|"] if is_markdown or is_opened else [*present, " "]:
            if delimiter == "|":
                cells = _bar_cells(line)
            else:
                _, cells = next(_split([line], delimiter, origin), (0, []))
            columns = [column_key(cell) for cell in cells]
            if is_header(_named(columns)):
                yield _Header(number, columns, delimiter, is_opened, line.rstrip().endswith("|"))
                has_one = True
                break


def _split(lines: list[str], delimiter: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells."""
    if delimiter == " ":
        lines = [line.expandtabs(1).strip() for line in lines]
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{origin} is not a table: {error}") from None


def _bar_cells(line: str, n_columns: int | None = None) -> list[str]:
    """Where the bars give too many cells, some of them are taken as part of a cell."""
    inner = line.replace("\\|", _ESCAPED_BAR).strip().removeprefix("|").removesuffix("|")
    cells = inner.split("|")
    if n_columns and len(cells) > n_columns:
        splits = [bar.split(inner) for bar in _BARS]
        cells = min((split for split in splits if len(split) >= n_columns), key=len)
    return [_EMPHASIS.sub(r"\2", cell.strip()).replace(_ESCAPED_BAR, "|") for cell in cells]


def _split_at_bars(header: _Header, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    n_columns = len(header.columns)
    for number, line in enumerate(lines, 1):
        before, bar, after = line.partition("|")
        if not bar or _is_rule(line):
            continue
        if not before.strip("> \t"):
            yield number, _bar_cells(bar + after, n_columns)
        elif not header.is_opened:
            if not _CHATTER.match(line):
                yield number, _bar_cells(line, n_columns)
        elif after.rstrip().endswith("|"):
            # Progress or a clock came before the row, or else it lost its first bar.
            cells = _bar_cells(bar + after, n_columns)
            if len(cells) >= n_columns:
                yield number, cells
            elif len(cells) == n_columns - 1 and not _CHATTER.match(line):
                yield number, [before, *cells]
        elif line.count(" | ") >= max(n_columns - 1, 1) and not _CHATTER.match(line):
            yield number, _bar_cells(line, n_columns)


def _rows(header: _Header, lines: list[str], origin: str, is_printed: bool) -> Iterator[Row]:
    columns, has_bars = header.columns, header.delimiter == "|"
    if len(set(_named(columns))) < len(_named(columns)):
        raise InputError(f"{origin}, line {header.line}: a column is named twice")
    empty = _EMPTY - {"none"} if is_printed else _EMPTY  # To a program, that is a setting.
    split = _split_at_bars(header, lines) if has_bars else _split(lines, header.delimiter, origin)
    for number, cells in split:
        cells = [_TEXT_MARK.sub("", cell.strip()) for cell in cells]
        if not any(cells) or _COMMENT.match(cells[0]):
            continue
        if columns[0] and column_key(cells[0]) == columns[0]:  # the header again
            continue
        line, beyond = header.line + number, "".join(cells[len(columns) :])
        is_remark = is_printed and has_bars and not re.fullmatch(r"[\d.,]+", beyond)
        if (beyond and not is_remark) or (header.delimiter == " " and len(cells) < len(columns)):
            advice = "put quotes round a cell that holds the delimiter, such as a decimal comma"
            if has_bars:
                advice = "give each column a heading, and write a bar inside a cell as \\|"
            raise InputError(
                f"{origin}, line {line}: {len(cells)} cells under {len(columns)} columns; {advice}"
            )
        is_cut = any(columns[len(cells) :])
        if header.is_closed and not beyond and not lines[number - 1].rstrip().endswith("|"):
            is_cut, cells = True, cells[:-1]  # the last cell may have lost its end
        pairs = zip(columns, cells, strict=False)
        kept = {column: cell for column, cell in pairs if column and cell.lower() not in empty}
        yield Row(line, kept, is_cut)
