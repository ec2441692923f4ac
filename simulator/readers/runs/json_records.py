"""JSON as people save it: one object a line, an array, or indented objects in a row."""

import json
import re
from collections.abc import Iterator
from typing import Any

from simulator.errors import InputError

_GAP = re.compile(r"(?:\s|,|^(?:#|//).*$)*", re.MULTILINE)


def json_records(text: str) -> Iterator[Any]:
    """Each value in order. A line that is not JSON gives an InputError in its place."""
    decoder, position = json.JSONDecoder(), 0
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        line_end = text.find("\n", position) % (len(text) + 1)
        try:
            value, end = decoder.raw_decode(text, position)
            if not isinstance(value, dict | list):
                value, end = text[position:line_end], line_end
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, position) + 1
            value, end = (
                InputError(
                    f"line {line} is not JSON: {getattr(error, 'msg', 'it is nested too deeply')}"
                ),
                line_end,
            )
        is_whole_file = isinstance(value, list) and gap.start() == 0 and not text[end:].strip()
        yield from value if is_whole_file else [value]
        position = end
