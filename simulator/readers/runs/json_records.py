"""JSON as people save it: one object a line, an array, or indented objects in a row."""

import json
import re
from collections.abc import Iterator
from typing import Any

from simulator.errors import InputError

_GAP = re.compile(r"(?:[\s,]++|^(?:#|//).*+)*+", re.MULTILINE)
_LONGEST_INDENTED = 2**17  # letters in an object of several lines
_DECODER = json.JSONDecoder()


def json_records(text: str) -> Iterator[Any]:
    """Yield each value in order. A line that is not JSON gives an InputError in its place."""
    return (value for _, value in numbered_records(text))


def numbered_records(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each value with its line. An array that is cut off gives its whole items."""
    position = counted = 0
    line, in_array = 1, False
    while (position := _after_gap(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        opens = not in_array and re.match(r"\[\s*+[{\]]", text[position : position + 200])
        if opens or (in_array and text[position] == "]"):
            position, in_array = position + 1, not in_array
            continue
        value, position = _value(text, position, line)
        yield line, value


def _after_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _value(text: str, start: int, line: int) -> tuple[Any, int]:
    """Only a slice is decoded, since an error counts every line before it."""
    piece = text[start : start + 4096]
    try:
        try:
            value, length = _DECODER.raw_decode(piece)
        except ValueError:
            if not piece.startswith(("{", "[")):
                raise
            value, length = _DECODER.raw_decode(text[start : start + _LONGEST_INDENTED])
        if isinstance(value, dict | list):
            return value, start + length
        value = piece.partition("\n")[0]
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", "it is nested too deeply")
        value = InputError(f"line {line} is not JSON: {problem}")
        if re.match(r"\{\s*\n", piece):  # skip the rest of an indented object that is cut off
            following = re.compile(r"^\s*\{", re.MULTILINE).search(text, start + 1)
            return value, following.start() if following else len(text)
    line_end = text.find("\n", start)
    return value, line_end if line_end >= 0 else len(text)
