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
    "pp": "pp prefill prefill_tok_s",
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
_UNITS = {"tg": r"\s*(t|tok|tokens)/s$", "pp": r"\s*(t|tok|tokens)/s$", "vram_mib": r"\s*mi?b$"}
_WHOLE = ("depth", "prompt_tokens", "parallel", "-ngl", "-ncmoe", "-c", "-t", "-ub", "-b")


def _column(key: str) -> str | None:
    return _COLUMNS.get(key) or _COLUMNS.get(
        re.sub(r"_?[(\[]?(t|tok|tokens)/s[)\]]?$|_?[(\[].*[)\]]$", "", key)
    )


def is_typed_header(columns: list[str]) -> bool:
    known = [_column(key) for key in columns]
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
    return [(f"{table.origin}, line {row.line}", _record(table, row)) for row in table.rows]


def _record(table: Table, row: Row) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, cell in row.cells.items():
        name = _column(key) or ""
        if name in _UNITS:
            values[name] = table.number(row, key, _UNITS[name])
        else:
            values[name] = whole_digits(cell) if name in _WHOLE else cell
    check_version(values, table.origin)
    words = [word for flag in list(values) if flag[0] == "-" for word in (flag, values.pop(flag))]
    values["flags"] = f"{values.get('flags', '')} {shlex.join(words)}".strip()
    model = values.pop("model", "")
    values["model"] = {"name": model, "quant": values.pop("quant", None)}
    values["engine"] = {"name": values.get("engine"), "build": values.pop("build", None)}
    return values
