"""The text that a tool printed, and what any format may need to know of it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from simulator.domain.notes import Note
from simulator.readers.machine.completion import Seen
from simulator.readers.runs.formats.log_setup import setup_in
from simulator.readers.runs.formats.named_hardware import hardware_named
from simulator.readers.runs.found import Found
from simulator.readers.runs.notes import LeftOutFor, ResultLeftOut, RowCutOff
from simulator.readers.tables import Row, Table, read_tables

_LEAST_CELLS = 4  # Other programs' lines come between the rows too, and have hardly any cells.
_AFTER_THE_SPEED = r"\s*(\+/?-|\(|t/s|[^\x00-\x7f]).*"  # its spread in any encoding, or a remark
_OF_A_LOG = re.compile(r"eval time *=|eval rate:|load_model: |source=\w+\.go:|CtxLimit:")


def is_log(text: str) -> bool:
    return bool(_OF_A_LOG.search(text))


@dataclass
class Output:
    text: str
    origin: str
    warnings: list[Note]
    table_lines: set[int] = field(default_factory=set)  # of the headers of those that were read

    def where(self, line: int) -> str:
        return f"{self.origin}, line {line}"

    def printed_tables(self, is_header: Callable[[list[str]], bool]) -> list[Table]:
        tables = read_tables(self.text, self.origin, is_header, is_printed=True)
        self.table_lines.update(table.line for table in tables)
        return tables

    def whole_rows(self, table: Table) -> list[Row]:
        """Leave out the rows that are cut off, with a warning."""
        for row in table.rows:
            if row.is_cut and (table.delimiter == "|" or len(row.cells) >= _LEAST_CELLS):
                self.warnings.append(RowCutOff(self.origin, row.line))
        return [row for row in table.rows if not row.is_cut]

    def speed(self, table: Table, row: Row, column: str) -> float | None:
        """A run that failed has a word in the place of its speed, or a zero, or nothing."""
        if not re.match(r"\d", row.cells.get(column, "")):
            return None
        return table.number(row, column, _AFTER_THE_SPEED) or None

    def leave_out(self, line: int, why: LeftOutFor) -> None:
        self.warnings.append(ResultLeftOut(self.origin, line, why))

    @cached_property
    def is_log(self) -> bool:
        return is_log(self.text)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def around(self, first: int = 0, end: int | None = None) -> str:
        """Give these lines without the results, since those may hold any name."""
        return re.sub(r'(?m)^[ \t]*["{|].*', "", "\n".join(self.lines[first:end]))

    # The lines around the results say the following of them all.

    @cached_property
    def setup(self) -> Found:
        return setup_in(self.around(), self.origin)

    @cached_property
    def machine(self) -> Seen:
        return hardware_named(self.around())
