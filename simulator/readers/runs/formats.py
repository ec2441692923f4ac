"""Tell the formats of measured runs apart, and read each into run records."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from simulator.errors import InputError
from simulator.readers.runs.json_records import json_records
from simulator.readers.runs.llama_bench import bench_record, is_bench_row
from simulator.readers.runs.server_log import api_record, log_records
from simulator.readers.runs.typed_table import is_typed_header, typed_records
from simulator.readers.tables import read_table


class Found(NamedTuple):
    where: str
    record: Any
    # An engine's output names hardware and a model only in passing, so the user's own win.
    from_engine: bool = False


def records_in(text: str, origin: str) -> list[Found]:
    if re.search(r"^[ \t]*(\[\s*)?\{\s*\"", text, re.MULTILINE) and "eval time" not in text:
        found = list(_from_json(text, origin))
    elif table := read_table(text, origin, is_bench_row):
        speed = "avg_ts" if "avg_ts" in table.columns else "t/s"
        rows = [row for row in table.rows if speed in row.cells]
        records = [
            (
                row,
                bench_record(
                    row.cells,
                    table.number(row, speed, r"\s*(\u00b1|\u00c2|\u252c|\+/?-|[^\x00-\x7f]).*"),
                    text,
                ),
            )
            for row in rows
        ]
        found = [
            Found(f"{origin}, line {row.line}", record, True) for row, record in records if record
        ]
    elif records_of_log := log_records(text):
        found = [Found(origin, record, True) for record in records_of_log]
    elif table := read_table(text, origin, is_typed_header):
        found = [Found(*pair) for pair in typed_records(table)]
    else:
        found = []
    if not found:
        raise InputError(
            f"{origin} holds no measured speed. It can be llama-bench output, a server log or "
            "Ollama output with its timing lines, run records, or a table with a tg or pp column"
        )
    return found


def _from_json(text: str, origin: str) -> Iterator[Found]:
    is_bench = '"avg_ts"' in text  # its JSON often comes with the engine's own chatter
    start = re.search(r"^[ \t]*[\[{]", text, re.MULTILINE) if is_bench else None
    for number, value in enumerate(json_records(text[start.start() if start else 0 :]), 1):
        where = f"{origin}, record {number}"
        if isinstance(value, InputError) and not is_bench:
            raise InputError(f"{origin}: {value}")
        for record in value if isinstance(value, list) else [value]:
            if isinstance(record, dict) and is_bench_row(record):
                if converted := bench_record(record, record.get("avg_ts", 0), text):
                    yield Found(where, converted, True)
            elif isinstance(record, dict) and (timed := api_record(record)):
                yield Found(where, timed, True)
            elif not is_bench:
                yield Found(where, record)
