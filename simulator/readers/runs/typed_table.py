"""A table of runs typed by hand: a column for each setting that varies, and the speeds."""

import re
import shlex
from typing import Any

from simulator.domain.names import suggestion
from simulator.domain.quantities import whole_digits
from simulator.domain.validation import check_version
from simulator.errors import InputError
from simulator.readers.tables import Row, Table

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
    **{
        name: name
        for name in (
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
    },
    "note": "note notes comment comments remark remarks date",
}
_COLUMNS = {spelling: name for name, listed in _SPELLINGS.items() for spelling in listed.split()}
_WHOLE = ("depth", "prompt_tokens", "parallel", "-ngl", "-ncmoe", "-c", "-t", "-ub", "-b")
_RATE = r"(?:t|tk|tok|toks|tokens?)(?:/|_?per_)s(?:ec(?:ond)?)?|tps"
_TIME = r"(m?s)(?:(?:/|_per_)(?:t|tok|token))?"
_UNIT_IN_KEY = re.compile(rf"(.*?)(?:_?[(\[](.*)[)\]]|_({_RATE}|{_TIME}|[gm]i?b))")
_UNIT_IN_CELL = r"\s*([a-z][a-z/]*)$"


def _column(key: str) -> tuple[str, str] | None:
    """What it holds, and the unit that its heading gives."""
    if key in _COLUMNS:
        return _COLUMNS[key], ""
    if re.fullmatch(_RATE, key) or re.fullmatch(r"m?s/(t|tok|token)", key):
        return "tg", key
    match = _UNIT_IN_KEY.fullmatch(key)
    if not match or match[1] not in _COLUMNS:
        return None
    name, unit = _COLUMNS[match[1]], (match[2] or match[3] or "").strip("_")
    is_speed = re.fullmatch(_RATE, unit) or "/" in unit
    return "pp" if name == "prompt_tokens" and is_speed else name, unit


def _in_own_unit(name: str, value: float, unit: str) -> float | None:
    """None if the unit does not suit the column."""
    if name == "vram_mib":
        return {"": value, "m": value, "g": value * 1024}.get(re.sub(r"i?b$", "", unit))
    if not unit or re.fullmatch(_RATE, unit):
        return value
    time = re.fullmatch(_TIME, unit)
    is_per_token = time and (name == "tg" or unit != time[1])  # 'pp (ms)' may be the whole prompt's
    return (1000 if unit[0] == "m" else 1) / value if is_per_token and value else None


def is_typed_header(columns: list[str]) -> bool:
    known = [found and found[0] for found in map(_column, columns)]
    return ("tg" in known or "pp" in known) and 2 * known.count(None) <= len(known)


def typed_records(table: Table) -> list[tuple[str, dict[str, Any]]]:
    """Each with the line that it came from."""
    for key in table.columns:
        if _column(key) is None:
            hint = (
                suggestion(key, _COLUMNS, 2)
                or f" The columns are {', '.join(s.split()[0] for s in _SPELLINGS.values())}"
            )
            raise InputError(f"{table.origin}: unknown column {key!r}.{hint}")
    held = [found[0] for found in map(_column, table.columns) if found and found[0] != "note"]
    if twice := [name for name in held if held.count(name) > 1]:
        raise InputError(f"{table.origin}: two columns hold {twice[0]}")
    return [(f"{table.origin}, line {row.line}", _record(table, row)) for row in table.rows]


def _record(table: Table, row: Row) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, cell in row.cells.items():
        name, unit = _column(key) or ("", "")
        if name in ("tg", "pp", "vram_mib"):
            own = re.search(_UNIT_IN_CELL, cell.lower()) if cell[0].isdecimal() else None
            unit = own[1] if own else unit
            number = table.number(row, key, _UNIT_IN_CELL if own else "")
            values[name] = _in_own_unit(name, number, unit)
        elif name in _WHOLE and unit in ("k", "k_tokens", "ktok"):
            values[name] = str(round(table.number(row, key, "k$") * 1024))
        else:
            values[name] = whole_digits(cell) if name in _WHOLE else cell
        if values[name] is None:
            raise InputError(
                f"{table.origin}, line {row.line}, {key}: cannot use {cell} in the unit {unit!r}; "
                "speeds are in tok/s or ms/token, and VRAM in MiB or GiB"
            )
    check_version(values, table.origin)
    words = [word for flag in list(values) if flag[0] == "-" for word in (flag, values.pop(flag))]
    values["flags"] = f"{values.get('flags', '')} {shlex.join(words)}".strip()
    model = values.pop("model", "")
    values["model"] = {"name": model, "quant": values.pop("quant", None)}
    values["engine"] = {"name": values.get("engine"), "build": values.pop("build", None)}
    return values
