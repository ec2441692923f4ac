"""Reading text as people save it, and writing without ever leaving half a file."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from simulator.domain.sandbox import current_sandbox
from simulator.errors import InputError
from simulator.shipped import data_folder as data_folder
from simulator.units import MIB

PathLike: TypeAlias = str | os.PathLike[str]
MAX_TEXT_BYTES = 64 * MIB

STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
UNREADABLE = "\ufffd"  # stands for a byte that is not Unicode text, such as cp1252's euro sign
SAVE_AS_UTF8 = f"{UNREADABLE} is a character that could not be read; save the file as UTF-8"
# Terminal colours and Markdown fences come along with a paste. The lines stay, for errors.
_PASTED_ALONG = re.compile(r"\x1b\[[\d;]*[mK]|^[ \t]*```[\w-]*[ \t]*$", re.MULTILINE)


def has_content(path: PathLike) -> bool:
    file = Path(path).expanduser()
    return file.is_file() and file.stat().st_size > 0


def read_text(path: PathLike) -> str:
    """Return the text of a user's file, tidied."""
    if current_sandbox():
        raise InputError("this server opens no file by its path")
    try:
        with Path(path).expanduser().open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {reason(error)}") from None
    return decode(raw, str(path))


def to_text(raw: bytes) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    All bytes from outside become text here. A bad byte spoils only itself: it becomes UNREADABLE.
    """
    return raw.decode(json.detect_encoding(raw), errors="replace")


def decode(raw: bytes, origin: str) -> str:
    """Return the tidied text of a file, an upload or standard input."""
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{origin} is over the limit of {MAX_TEXT_BYTES // MIB} MiB for text")
    return tidied(to_text(raw), origin)


def tidied(text: str, origin: str) -> str:
    """Give the text plain spaces and line endings, and take out what cannot be seen."""
    if "\0" in text or text.startswith("PK\x03\x04"):
        raise InputError(f"{origin} is not a text file; save a spreadsheet as CSV first")
    text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    text = text.replace("\u00a0", " ").replace("\u202f", " ")
    text = text.replace("\ufeff", "").replace("\u200b", "").rstrip("\x1a")
    return _PASTED_ALONG.sub("", text)


def read_toml(path: PathLike) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: PathLike) -> dict[str, Any]:
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return tomllib.loads(text.translate(STRAIGHT_QUOTES))
    except (ValueError, RecursionError) as error:
        advice = "Text needs quotes, and numbers a decimal point"
        if UNREADABLE in text:
            advice += f". {SAVE_AS_UTF8}"
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from None


def write_atomically(path: PathLike, text: str | Iterable[str]) -> None:
    """Replace the file in one step, so that a failure leaves the old one whole."""
    target = Path(path).expanduser()
    pieces = [text] if isinstance(text, str) else text
    try:
        if target.exists() and not target.is_file():  # a pipe or device cannot be replaced
            with target.open("w", encoding="utf-8", newline="") as file:
                file.writelines(pieces)
        else:
            _replace(target.resolve(), pieces)
    except OSError as error:
        raise InputError(f"cannot write {path}: {reason(error)}") from None


def _replace(target: Path, pieces: Iterable[str]) -> None:
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            if target.exists():
                target.open("a").close()  # a rename would pass over its being read-only
                shutil.copymode(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
