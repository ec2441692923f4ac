"""An output replaces only an empty file, or one of its own kind that moesim wrote."""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from simulator.errors import InputError
from simulator.readers.files import (
    MAX_TEXT_BYTES,
    PathLike,
    has_content,
    reason,
    to_text,
    write_atomically,
)

_IN_EVERY_SHARED_RUN = {"rig", "hardware", "engine", "model", "tool", "parallel"}


class Kind(NamedTuple):
    title: str
    is_own: Callable[[str], bool]  # from the file's text
    has_checksum: bool = False  # people edit these, and nothing else would show that they did


def _is_page(text: str) -> bool:
    return bool(re.match(r"<!doctype html>\n<html [^\n]*<title>moesim</title>\n", text))


def _is_sweep(text: str) -> bool:
    return bool(re.match(r"(\w+(:[^,\n]*)?,)*outcome,[\w,]*decode_tok_s,decode_low,[\w,]*\n", text))


def _is_empty_price_sheet(text: str) -> bool:
    header, *rows = text.splitlines()
    has_no_price = all(re.fullmatch(r'(".*"|[^,]*),,\d*(,\d*)?', row) for row in rows)
    return header.startswith("item,price,launch_usd_for_reference") and has_no_price


def _is_shared_runs(text: str) -> bool:
    lines = text.splitlines()
    records = [json.loads(line) for line in lines]
    return lines == [json.dumps(record) for record in records] and all(
        isinstance(record, dict) and record.keys() >= _IN_EVERY_SHARED_RUN for record in records
    )


def _is_calibration(text: str) -> bool:
    """Any will do, since it is added to. Reading it finds whatever else is wrong."""
    return '"rigs"' in text.lower()


def _checksum_line(title: str, text: str) -> str:
    return f"# moesim wrote this {title}; checksum {zlib.crc32(text.encode()):08x}."


def _with_checksum(title: str) -> Kind:
    def is_unedited(text: str) -> bool:
        first, _, rest = text.partition("\n")
        return first == _checksum_line(title, rest)

    return Kind(title, is_unedited, has_checksum=True)


PAGE = Kind("page", _is_page)
SWEEP = Kind("sweep", _is_sweep)
PRICE_SHEET = Kind("price sheet", _is_empty_price_sheet)
SHARED_RUNS = Kind("list of shared runs", _is_shared_runs)
CALIBRATION = Kind("calibration", _is_calibration)
MACHINE = _with_checksum("machine file")
MODEL_SPEC = _with_checksum("model spec")


def check_output(path: PathLike, kind: Kind, force: bool | None = None) -> None:
    """Refuse what could not be written, or only at a loss. `force` is None without that option."""
    file = Path(path).expanduser()
    try:
        if file.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if not file.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {file.parent}")
        if force or not has_content(file) or _holds(file, kind):
            return
    except OSError as error:
        raise InputError(f"cannot write {path}: {reason(error)}") from None
    advice = "choose another name" if force is None else "choose another name, or pass --force"
    raise InputError(
        f"{path} exists and would be lost: this would overwrite something other than a "
        f"{kind.title} as moesim wrote it; {advice}"
    )


def check_distinct(paths: Iterable[PathLike | None]) -> None:
    files = [os.path.realpath(Path(path).expanduser()) for path in paths if path]
    for file in files:
        if files.count(file) > 1:
            raise InputError(f"two outputs would both be written to {file}; give each its own name")


def write_output(
    path: PathLike, kind: Kind, text: str | Iterable[str], force: bool | None = None
) -> None:
    check_output(path, kind, force)
    if kind.has_checksum:
        text = "".join(text)
        text = f"{_checksum_line(kind.title, text)}\n{text}"
    write_atomically(path, text)


def _holds(file: Path, kind: Kind) -> bool:
    with file.open("rb") as opened:
        text = to_text(opened.read(MAX_TEXT_BYTES))
    try:
        return kind.is_own(text)
    except (ValueError, RecursionError):
        return False
