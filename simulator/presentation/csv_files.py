"""Write CSV that a spreadsheet opens without running any of it."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from simulator.readers.files import PathLike
from simulator.readers.outputs import SWEEP, write_output
from simulator.studies.buying.upgrades import Item

_CHUNK_ROWS = 20_000


def text_cell(text: str) -> str:
    """A leading apostrophe keeps what looks like a formula as text."""
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    buffer = io.StringIO()
    csv.writer(buffer).writerow([text, ""])
    return buffer.getvalue().removesuffix(",\r\n")


def save_columns(columns: Mapping[str, np.ndarray[Any, Any]], path: PathLike) -> None:
    write_output(path, SWEEP, _lines(columns))


def _lines(columns: Mapping[str, np.ndarray[Any, Any]]) -> Iterator[str]:
    yield ",".join(columns) + "\n"
    for start in range(0, len(next(iter(columns.values()))), _CHUNK_ROWS):
        cells = [_cells(column[start : start + _CHUNK_ROWS]) for column in columns.values()]
        yield "\n".join(map(",".join, zip(*cells, strict=True))) + "\n"


def _cells(column: np.ndarray[Any, Any]) -> Iterable[str]:
    """Most columns repeat a few values, so each is formatted once."""
    if column.dtype == object:
        quoted = {text: text_cell(text) for text in set(column)}
        return [quoted[text] for text in column]
    distinct, which = np.unique(column, return_inverse=True)
    texts = np.array([f"{value:.9g}" for value in distinct.tolist()], dtype=object)
    texts[np.isnan(distinct)] = ""
    return list(texts[which])


def price_template(items: Mapping[str, Item]) -> str:
    def cell(usd: float | None) -> str:
        return f"{usd:.0f}" if usd else ""

    rows = (
        f"{text_cell(name)},,{cell(item.launch_usd)},{cell(item.price)}\n"
        for name, item in items.items()
    )
    return "item,price,launch_usd_for_reference,starter_usd_for_reference\n" + "".join(rows)
