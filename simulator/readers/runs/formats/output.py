"""The text that a tool printed, and what any format may need to know of it."""

import re
from dataclasses import dataclass
from functools import cached_property

from simulator.domain.notes import Note
from simulator.readers.machine.completion import Seen
from simulator.readers.runs.formats.found import Found
from simulator.readers.runs.formats.log_setup import setup_in
from simulator.readers.runs.formats.named_hardware import hardware_named
from simulator.readers.runs.notes import RowCutOff
from simulator.readers.tables import Row, Table

_LEAST_CELLS = 4  # Other programs' lines come between the rows too, and have hardly any cells.


@dataclass
class Output:
    text: str
    origin: str
    warnings: list[Note]

    def where(self, line: int) -> str:
        return f"{self.origin}, line {line}"

    def whole_rows(self, table: Table) -> list[Row]:
        """Leave out the rows that are cut off, with a warning."""
        for row in table.rows:
            if row.is_cut and (table.delimiter == "|" or len(row.cells) >= _LEAST_CELLS):
                self.warnings.append(RowCutOff(self.origin, row.line))
        return [row for row in table.rows if not row.is_cut]

    @cached_property
    def is_log(self) -> bool:
        return bool(re.search(r"eval time *=|eval rate:|load_model: |source=\w+\.go:", self.text))

    # The lines around the rows of results say the following of them all.

    @cached_property
    def _around(self) -> str:
        return re.sub(r'(?m)^[ \t]*["{|].*', "", self.text)

    @cached_property
    def setup(self) -> Found:
        return setup_in(self._around, self.origin)

    @cached_property
    def machine(self) -> Seen:
        return hardware_named(self._around)

    @cached_property
    def build(self) -> str:
        printed = re.search(r"^build: \w+ \((\d+)\)", self._around, re.MULTILINE)
        return printed[1] if printed else ""

    @cached_property
    def model_path(self) -> str:
        flag = r"(?:-m|--model)[ =]+[\"']?([^\s\"',]{1,500}\.gguf)(?!,)"
        paths = set(re.findall(flag, self._around))
        return paths.pop() if len(paths) == 1 else ""
