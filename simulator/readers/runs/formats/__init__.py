"""Tell the formats of measured runs apart, and read each into run records.

To read another tool's results, add a function to one of the two lists. It gives the runs that it
finds, or None for something that is not in its format.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from simulator.domain.notes import Note
from simulator.errors import InputError
from simulator.readers.runs.formats import (
    llama_bench,
    replies,
    server_log,
    sweep_bench,
    typed_table,
)
from simulator.readers.runs.formats.found import Found
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.json_records import numbered_records
from simulator.readers.runs.notes import RowCutOff
from simulator.readers.tables import MAX_ROWS


def records_in(text: str, origin: str, warnings: list[Note]) -> list[Found]:
    output = Output(text, origin, warnings)
    for read in TEXT_FORMATS:
        found = read(output)
        if found is not None:
            break
    if not found:
        raise InputError(
            f"{origin} holds no measured speed. It can be the output of llama-bench, "
            "llama-sweep-bench or llama-batched-bench, a server's or Ollama's log, run records, "
            "or a table with a tg or pp column"
        )
    return found


def _from_json(output: Output) -> list[Found] | None:
    """A benchmark's JSON comes with the engine's chatter. Any other must be JSON throughout."""
    text, origin = output.text, output.origin
    has_json = re.search(r"^[ \t]*(\[\s*)?\{\s*\"", text, re.MULTILINE)
    is_benchmark = re.search('"(avg_ts|speed_tg)"', text)
    if not has_json or (output.is_log and not is_benchmark):
        return None
    found, lines = list[Found](), text.split("\n")
    for line, record in numbered_records(text):
        if not isinstance(record, InputError):
            runs = _from_object(record, output.where(line), output)
            if runs is None and not is_benchmark:
                runs = [Found(output.where(line), record)]  # It is a run record already.
            found += runs or []
        elif not is_benchmark:
            raise InputError(f"{origin}: {record}")
        elif lines[line - 1].lstrip().startswith("{"):
            output.warnings.append(RowCutOff(origin, line))
        if len(found) > MAX_ROWS:
            raise InputError(f"{origin} has more runs than the limit of {MAX_ROWS:,}")
    return found


def _from_object(record: Any, where: str, output: Output) -> list[Found] | None:
    if isinstance(record, dict):
        for read in JSON_FORMATS:
            if (found := read(record, where, output)) is not None:
                return found
    return None


TEXT_FORMATS: list[Callable[[Output], list[Found] | None]] = [
    _from_json,
    llama_bench.from_tables,
    sweep_bench.from_tables,
    typed_table.from_tables,
    server_log.from_log,
]
JSON_FORMATS: list[Callable[[Mapping[str, Any], str, Output], list[Found] | None]] = [
    llama_bench.from_json,
    sweep_bench.from_json,
    replies.from_llama_server,
    replies.from_ollama,
]
