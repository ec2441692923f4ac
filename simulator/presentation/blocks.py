"""A report is made of these blocks, before it is drawn as text, Markdown or HTML."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

SCREEN_COLUMNS = 100


class Line(NamedTuple):
    text: str
    strong: bool = False


class Code(NamedTuple):
    """Code is never wrapped, so that it can be pasted."""

    text: str


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_listing: bool = False  # its rows stay on one line in a pipe, for grep

    def is_numeric(self, column: int) -> bool:
        cells = [row[column] for row in self.rows if row[column]]
        return all(
            re.fullmatch(r"[-+~($\[]?[\d.,][-\d.,%x*()\[\] ]*( s| min| h)?|-", cell)
            for cell in cells
        )


class Notes(NamedTuple):
    title: str
    lines: Sequence[str]


Block: TypeAlias = Line | Code | Table | Notes


class Detail(NamedTuple):
    """The short answer leaves this block out."""

    block: Block | Callable[[], Block]  # a function, if it takes long to make

    def made(self) -> Block:
        return self.block() if callable(self.block) else self.block


BRACKETS = Line("Speeds in brackets do not fit; they are what enough memory would give.")


def with_content(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if not isinstance(block, Notes) or block.lines]


def code_if_short(text: str) -> Code | Detail:
    """Flags that are not the answer itself are left to the details if they overflow a line."""
    return Code(text) if len(text) <= SCREEN_COLUMNS - 2 else Detail(Code(text))


def figure(value: float | None) -> str:
    """Give three significant digits, which is already more than a prediction deserves."""
    if value is None or not math.isfinite(value):
        return "-"
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


def bracketed(text: str, outcome: str) -> str:
    """A speed that only enough memory would give is shown in brackets."""
    return f"({text})" if outcome == "oom" else text


def whole(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def percent(share: float | None, sign: str = "", digits: int = 0) -> str:
    return "-" if share is None or not math.isfinite(share) else f"{share:{sign}.{digits}%}"


def span(low: float, high: float) -> str:
    return f"{figure(low)}-{figure(high)}"


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
