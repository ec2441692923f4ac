"""The output of llama-sweep-bench and llama-batched-bench, as tables or as JSON lines."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from simulator.domain.quantities import whole_digits
from simulator.readers.runs.formats.found import Found
from simulator.readers.runs.formats.log_setup import setup_in
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.formats.typed_commands import SWEEPS, typed_commands, with_command
from simulator.readers.tables import read_tables

_TABLE_SPEEDS = {"s_pp_t/s": "speed_pp", "s_tg_t/s": "speed_tg"}  # with their names in JSON
_SETTINGS = {
    "n_kv_max": "-c", "n_batch": "-b", "n_ubatch": "-ub", "flash_attn": "-fa",
    "n_gpu_layers": "-ngl", "n_threads": "-t", "n_threads_batch": "-tb",
}  # fmt: skip


def from_json(row: Mapping[str, Any], where: str, output: Output) -> list[Found] | None:
    return [_run(row, where, output.setup)] if _is_row(row) else None


def from_tables(output: Output) -> list[Found] | None:
    """A table takes the setup and the settings that were last printed before it."""
    tables = read_tables(output.text, output.origin, _is_row)
    if not tables:
        return None
    starts = [table.line for table in tables]
    commands = typed_commands(output.text, SWEEPS, starts, output.warnings)
    lines, found = output.text.split("\n"), []
    setup, settings = None, dict[str, str]()
    for table, previous, command in zip(tables, [0, *starts], commands, strict=False):
        before = "\n".join(lines[previous : table.line])
        own = setup_in(before, output.origin)
        if setup is None or (own.model and own.model.title):
            setup = own
        settings = _printed_settings(before) or settings
        for row in output.whole_rows(table):
            cells: dict[str, Any] = settings | row.cells
            for column, name in _TABLE_SPEEDS.items():
                if column in row.cells or name in row.cells:
                    cells[name] = table.number(row, column if column in row.cells else name)
            if "n_kv" in cells:
                found.append(with_command(_run(cells, output.where(row.line), setup), command))
    return found


def _is_row(columns: Collection[str]) -> bool:
    return "n_kv" in columns and ("s_tg_t/s" in columns or "speed_tg" in columns)


def _printed_settings(text: str) -> dict[str, str]:
    lines = re.findall(r"n_kv_max = .*", text)
    return dict(re.findall(r"(\w+) = (-?\d+)", lines[-1])) if lines else {}


def _run(row: Mapping[str, Any], where: str, setup: Found) -> Found:
    cells = {name: whole_digits(str(value)) for name, value in row.items()}
    flags, sequences = setup.record["flags"], cells.get("b") or cells.get("pl")
    for name, flag in _SETTINGS.items():
        if name in cells:
            setting = f"{flag} {cells[name]}"
            if setting != "-ngl -1" and f" {setting} " not in f" {flags} ":
                flags += f" {setting}"
    if sequences:
        flags += f" -np {sequences}"
    record = setup.record | {
        "tool": "batched-bench" if sequences else "sweep-bench",
        "flags": flags.strip(),
        "depth": cells.get("pp") if sequences else cells["n_kv"],
        "prompt_tokens": cells.get("pp"),
        "parallel": sequences,
        "pp": row.get("speed_pp") or None,
        "tg": row.get("speed_tg") or None,
    }
    return setup._replace(where=where, record=record, hides_placement=False)
