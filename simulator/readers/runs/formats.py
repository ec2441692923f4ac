"""Tell the formats of measured runs apart, and read each into run records."""

import re
from collections.abc import Iterator
from itertools import islice

from simulator.domain.notes import AnyNote
from simulator.engines.secrets import without_secrets
from simulator.errors import InputError
from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named
from simulator.readers.runs.found import Found
from simulator.readers.runs.json_records import numbered_records
from simulator.readers.runs.llama_bench import Surroundings, bench_run, is_bench_row
from simulator.readers.runs.log_setup import setup_in
from simulator.readers.runs.server_log import api_record, log_runs, with_timing
from simulator.readers.runs.sweep_bench import SPEEDS, is_sweep_row, stated_settings, sweep_run
from simulator.readers.runs.typed_commands import BENCH, SWEEPS, TypedCommands
from simulator.readers.runs.typed_table import is_typed_header, typed_records
from simulator.readers.tables import MAX_ROWS, Table, read_tables

_AFTER_THE_SPEED = r"\s*(\u00b1|\u00c2|\u252c|\+/?-|[^\x00-\x7f]).*"  # its spread, in any encoding


def records_in(text: str, origin: str, warnings: list[AnyNote]) -> list[Found]:
    is_json = re.search(r"^[ \t]*(\[\s*)?\{\s*\"", text, re.MULTILINE)
    if is_json and (re.search('"(avg_ts|speed_tg)"', text) or not _is_log(text)):
        runs = _from_json(text, origin, warnings)
    elif tables := read_tables(text, origin, is_bench_row):
        runs = _from_bench(tables, text, warnings)
    elif tables := read_tables(text, origin, is_sweep_row):
        runs = _from_sweeps(tables, text, warnings)
    elif not _is_log(text) and (tables := read_tables(text, origin, is_typed_header)):
        runs = _from_typed(tables, warnings)
    else:
        logged = log_runs(without_secrets(text), origin, warnings)
        warnings += [f"Only the last {MAX_ROWS:,} requests are read."] * (len(logged) > MAX_ROWS)
        runs = iter(logged[-MAX_ROWS:])
    found = list(islice(runs, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise InputError(f"{origin} has more runs than the limit of {MAX_ROWS:,}")
    if not found:
        raise InputError(
            f"{origin} holds no measured speed. It can be the output of llama-bench, "
            "llama-sweep-bench or llama-batched-bench, a server's or Ollama's log, run records, "
            "or a table with a tg or pp column"
        )
    return found


def _is_log(text: str) -> bool:
    return bool(re.search(r"eval time *=|eval rate:|load_model: |source=\w+\.go:", text))


def _whole_rows(table: Table, warnings: list[AnyNote]) -> Table:
    """Other programs' lines come between the rows too, and have hardly any cells."""
    least = 0 if table.delimiter == "|" else 4
    warnings += [
        _cut(table.origin, r.line) for r in table.rows if r.is_cut and len(r.cells) >= least
    ]
    rows = [row for row in table.rows if not row.is_cut]
    return Table(table.origin, table.columns, rows, table.delimiter, table.line)


def _cut(origin: str, line: int) -> str:
    return f"{origin}, line {line}: the row is cut off, and left out."


def _from_bench(tables: list[Table], text: str, warnings: list[AnyNote]) -> Iterator[Found]:
    around = Surroundings.of(text)
    typed = TypedCommands(text, BENCH, [table.line for table in tables], warnings)
    for number, table in enumerate(_whole_rows(table, warnings) for table in tables):
        speed = "avg_ts" if "avg_ts" in table.columns else "t/s"
        for row in (row for row in table.rows if speed in row.cells):
            tok_s, where = (
                table.number(row, speed, _AFTER_THE_SPEED),
                f"{table.origin}, line {row.line}",
            )
            cells = {"gpu_info": "", **row.cells} if "gpu_info" in table.columns else row.cells
            for run in _timed(bench_run(cells, tok_s, where, around), warnings):
                yield typed.completing(run, number)


def _timed(run: Found | None, warnings: list[AnyNote]) -> list[Found]:
    if run is None:
        warnings.append("Tests of a prompt and a reply together (-pg) are left out.")
    return [run] if run else []


def _from_sweeps(tables: list[Table], text: str, warnings: list[AnyNote]) -> Iterator[Found]:
    lines, start, load, settings = text.split("\n"), 0, None, dict[str, str]()
    typed = TypedCommands(text, SWEEPS, [table.line for table in tables], warnings)
    for number, table in enumerate(_whole_rows(table, warnings) for table in tables):
        before, start = "\n".join(lines[start : table.line]), table.line
        own = setup_in(before, table.origin)
        load = own if load is None or (own.model and own.model.title) else load
        settings = stated_settings(before) or settings
        for row in table.rows:
            names = (name for pair in SPEEDS.values() for name in pair if name in row.cells)
            cells = {**settings, **row.cells, **{name: table.number(row, name) for name in names}}
            if "n_kv" in cells:
                run = sweep_run(cells, f"{table.origin}, line {row.line}", load)
                yield typed.completing(run, number)


def _from_typed(tables: list[Table], warnings: list[AnyNote]) -> Iterator[Found]:
    for table in tables:
        warnings += [
            f"{table.origin}, line {row.line}: the row ends early, and may be cut off."
            for row in table.rows
            if row.is_cut
        ]
        yield from (Found(*pair) for pair in typed_records(table))


def _from_json(text: str, origin: str, warnings: list[AnyNote]) -> Iterator[Found]:
    is_output = bool(re.search('"(avg_ts|speed_tg)"', text))  # it comes with the engine's chatter
    around = Surroundings.of(text)
    load = setup_in(re.sub(r"(?m)^\s*[\"{].*", "", text), origin) if '"speed_tg"' in text else None
    lines = text.split("\n") if is_output else []
    for line, record in numbered_records(text):
        where = f"{origin}, line {line}"
        if isinstance(record, InputError):
            if not is_output:
                raise InputError(f"{origin}: {record}")
            warnings += [_cut(origin, line)] * lines[line - 1].lstrip().startswith("{")
        elif isinstance(record, dict) and is_bench_row(record):
            yield from _timed(bench_run(record, record.get("avg_ts"), where, around), warnings)
        elif isinstance(record, dict) and load and is_sweep_row(record):
            yield sweep_run(record, where, load)
        elif isinstance(record, dict) and (timed := api_record(record)):
            name = record.get("model")
            named = Named(name=name if isinstance(name, str) else "")
            yield with_timing(Found(where, {"flags": ""}, named, Seen()), timed)
        elif not is_output:
            yield Found(where, record)
