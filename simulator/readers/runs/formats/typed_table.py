"""A table of runs typed by hand: a column for each setting that varies, and the speeds."""

import re
import shlex
from typing import Any

from simulator.domain.names import suggestion
from simulator.domain.quantities import whole_digits
from simulator.domain.validation import check_version
from simulator.errors import InputError
from simulator.readers.runs.formats.output import Output
from simulator.readers.runs.found import Found
from simulator.readers.runs.notes import RowEndsEarly
from simulator.readers.tables import Row, Table, read_tables

_AS_IN_A_RECORD = (
    "flags",
    "command",
    "model",
    "quant",
    "rig",
    "tool",
    "engine",
    "build",
    "version",
)
_SPELLINGS = {
    "tg": "tg decode tok/s t/s tok_s tokens/s tps decode_tok_s generation speed",
    "pp": "pp prefill prefill_tok_s prompt_processing",
    "vram_mib": "vram_mib vram",
    "depth": "depth d",
    "prompt_tokens": "prompt_tokens prompt",
    "parallel": "parallel",
    "-ngl": "n_gpu_layers ngl gpu_layers",
    "-ncmoe": "n_cpu_moe ncmoe n",
    "-c": "ctx c context ctx_size",
    "-t": "threads t",
    "-ub": "ubatch ub",
    "-b": "batch b",
    **{name: name for name in _AS_IN_A_RECORD},
    "note": "note notes comment comments remark remarks date",
}
_COLUMNS = {spelling: name for name, listed in _SPELLINGS.items() for spelling in listed.split()}
NEEDED_COLUMNS = (
    "A table needs a row for each run, and a column tg for decode or pp for prefill, in tok/s. Its "
    "other columns can be "
    + ", ".join(
        listed.split()[0] for name, listed in _SPELLINGS.items() if name not in ("tg", "pp")
    )
)
_WHOLE = ("depth", "prompt_tokens", "parallel", "-ngl", "-ncmoe", "-c", "-t", "-ub", "-b")
_RATE = r"(?:t|tk|tok|toks|tokens?)(?:/|_?per_)s(?:ec(?:ond)?)?|tps"
_TIME = r"(m?s)(?:(?:/|_per_)(?:t|tok|token))?"
_UNIT_IN_KEY = re.compile(rf"(.*?)(?:_?[(\[](.*)[)\]]|_({_RATE}|{_TIME}|[gm]i?b))")
_FAILED = re.compile(r"\boom\b|out of memory|crash|fail|error|^x$|did ?n.t|dnf", re.IGNORECASE)
_UNIT_IN_CELL = r"\s*([a-z][a-z/]*)$"


def from_tables(output: Output) -> list[Found]:
    found = []
    for table in read_tables(output.text, output.origin, _is_header):
        _check_columns(table)
        output.table_lines.add(table.line)
        speeds = [key for key in table.columns if _column(key)[0] in ("tg", "pp")]
        for row in table.rows:
            if row.is_cut:
                output.warnings.append(RowEndsEarly(output.origin, row.line))
            failed = [key for key in speeds if _FAILED.search(row.cells.get(key, ""))]
            cells = {key: cell for key, cell in row.cells.items() if key not in failed}
            if cells.keys().isdisjoint(speeds) and (failed or not _has_memory(cells)):
                output.leave_out(row.line, "no speed")
                continue
            record = _record(table, row._replace(cells=cells))
            run = Found(output.where(row.line), record, program="any")
            found.append(run._replace(line=table.line, row_line=row.line))
    return found


def _has_memory(cells: dict[str, str]) -> bool:
    return any(_column(key)[0] == "vram_mib" for key in cells)


def _column(key: str) -> tuple[str, str]:
    """Say what it holds, and the unit that its heading gives. An unknown one holds nothing."""
    if key in _COLUMNS:
        return _COLUMNS[key], ""
    if re.fullmatch(_RATE, key) or re.fullmatch(r"m?s/(t|tok|token)", key):
        return "tg", key
    match = _UNIT_IN_KEY.fullmatch(key)
    if not match or match[1] not in _COLUMNS:
        return "", ""
    name, unit = _COLUMNS[match[1]], (match[2] or match[3] or "").strip("_")
    is_speed = re.fullmatch(_RATE, unit) or "/" in unit
    return "pp" if name == "prompt_tokens" and is_speed else name, unit


def _is_header(columns: list[str]) -> bool:
    held = [name for name, _ in map(_column, columns)]
    has_figure = any(re.fullmatch(r"[\d.,_]+", column) for column in columns)
    return ("tg" in held or "pp" in held) and 2 * held.count("") <= len(held) and not has_figure


def _check_columns(table: Table) -> None:
    held = [name for name, _ in map(_column, table.columns)]
    if "" in held:
        key = table.columns[held.index("")]
        hint = f"{suggestion(key, _COLUMNS, 2)} {NEEDED_COLUMNS}"
        raise InputError(f"{table.origin}: unknown column {key!r}.{hint}")
    for name in held:
        if name != "note" and held.count(name) > 1:
            raise InputError(f"{table.origin}: two columns hold {name}")


def _record(table: Table, row: Row) -> dict[str, Any]:
    values: dict[str, Any] = {}
    words = []
    for key, cell in row.cells.items():
        name, unit = _column(key)
        if name in _WHOLE and unit in ("k", "k_tokens", "ktok"):
            cell = str(round(table.number(row, key, "k$") * 1024))
        elif name in _WHOLE:
            cell = whole_digits(cell)
        if name.startswith("-"):
            words += [name, cell]
        else:
            values[name] = _amount(table, row, key) if name in ("tg", "pp", "vram_mib") else cell
    check_version(values, table.origin)
    values["flags"] = f"{values.get('flags', '')} {shlex.join(words)}".strip()
    values["model"] = {"name": values.get("model"), "quant": values.pop("quant", None)}
    values["engine"] = {"name": values.get("engine"), "build": values.pop("build", None)}
    return values


def _amount(table: Table, row: Row, key: str) -> float:
    """Read a speed in tok/s or VRAM in MiB. The cell's own unit wins over its heading's."""
    cell, (name, unit) = row.cells[key].lstrip("~\u2248 "), _column(key)
    own = re.search(_UNIT_IN_CELL, cell.lower()) if cell[:1].isdecimal() else None
    if own:
        unit = own[1]
    value = table.number(row._replace(cells={key: cell}), key, _UNIT_IN_CELL if own else "")
    if name == "vram_mib":
        if size := re.fullmatch(r"([mg]?)(i?b)?", unit):
            return value * 1024 if size[1] == "g" else value
    elif not unit or re.fullmatch(_RATE, unit):
        return value
    elif time := re.fullmatch(_TIME, unit):
        is_per_token = name == "tg" or unit != time[1]  # 'pp (ms)' may be the whole prompt's.
        if is_per_token and value:
            return (1000 if time[1] == "ms" else 1) / value
    raise InputError(
        f"{table.origin}, line {row.line}, {key}: cannot use {cell} in the unit {unit!r}; "
        "speeds are in tok/s or ms/token, and VRAM in MiB or GiB"
    )
