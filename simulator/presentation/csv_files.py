"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.readers.files import PathLike
from simulator.readers.outputs import SWEEP, write_output

if TYPE_CHECKING:
    from simulator.studies.buying.pricing import PriceBook
    from simulator.studies.buying.purchases import Purchase

_CHUNK_ROWS = 20_000


@lru_cache(maxsize=4096)
def text_cell(text: str) -> str:
    """A leading apostrophe keeps what looks like a formula as text."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(["'" * text.lstrip().startswith(("=", "+", "-", "@")) + text, ""])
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
        return map(text_cell, column.tolist())
    distinct, which = np.unique(column, return_inverse=True)
    texts = np.array([f"{value:.9g}" for value in distinct.tolist()], dtype=object)
    return list(texts[which])


def price_template(purchases: Iterable["Purchase"], book: "PriceBook") -> str:
    launch: dict[str, float | None] = {}
    starter: dict[str, float | None] = {}
    for purchase in purchases:
        for part in (part for part in purchase.parts if part not in launch):
            cost = book.cost((part,), purchase.machine)
            launch[part] = purchase.launch_usd if len(purchase.parts) == 1 else None
            starter[part] = None if cost.missing else cost.known

    def cell(usd: float | None) -> str:
        return f"{usd:.0f}" if usd else ""

    rows = (f"{text_cell(item)},,{cell(launch[item])},{cell(starter[item])}\n" for item in launch)
    return "item,price,launch_usd_for_reference,starter_usd_for_reference\n" + "".join(rows)
