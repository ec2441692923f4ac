"""The output of llama-sweep-bench and llama-batched-bench, as tables or as JSON lines."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from simulator.domain.quantities import whole_digits
from simulator.readers.runs.formats.log_setup import setup_in
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found

_TABLE_SPEEDS = {"s_pp_t/s": "speed_pp", "s_tg_t/s": "speed_tg"}  # with their names in JSON
_SETTINGS = {
    "n_kv_max": "-c", "n_batch": "-b", "n_ubatch": "-ub", "flash_attn": "-fa",
    "n_gpu_layers": "-ngl", "n_threads": "-t", "n_threads_batch": "-tb",
}  # fmt: skip


def from_json(row: Mapping[str, Any], line: int, output: Output) -> list[Found] | None:
    return (
        [_run(row, output.where(line), output.setup._replace(line=line))] if _is_row(row) else None
    )


def from_tables(output: Output) -> list[Found]:
    """A table takes the setup and the settings that were last printed before it."""
    tables = output.printed_tables(_is_row)
    found, setup, settings = [], None, dict[str, str]()
    for table, previous in zip(tables, [0, *(table.line for table in tables)], strict=False):
        before = output.around(previous, table.line)
        own = setup_in(before, output.origin)
        if setup is None or (own.model and own.model.title):
            setup = own
        settings = _printed_settings(before) or settings
        setup = setup._replace(line=table.line)
        for row in output.whole_rows(table):
            speeds = {
                name: output.speed(table, row, column if column in table.columns else name)
                for column, name in _TABLE_SPEEDS.items()
            }
            if "n_kv" in row.cells and any(speeds.values()):
                found.append(_run(settings | row.cells | speeds, output.where(row.line), setup))
            else:
                output.leave_out(row.line, "no speed")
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
    is_hidden = setup.hides_placement and "n_gpu_layers" not in cells
    return setup._replace(where=where, record=record, program="sweep", hides_placement=is_hidden)
