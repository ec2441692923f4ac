"""The shipped prices: rough observations, each with its date and source."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from operator import itemgetter
from types import MappingProxyType

from simulator.readers.machine import catalogue

CURRENCY = "USD"


@dataclass(frozen=True)
class Quote:
    item: str
    price: float
    low: float
    high: float
    condition: str = ""
    date: str = ""  # of the latest observation; empty for the user's own price
    sources: tuple[str, ...] = ()
    note: str = ""

    def times(self, count: int) -> "Quote":
        return replace(self.scaled(count), item=f"{count}x {self.item}") if count > 1 else self

    def scaled(self, by: float) -> "Quote":
        return replace(self, price=self.price * by, low=self.low * by, high=self.high * by)


def _observations(item: str) -> list[catalogue.Row]:
    return [
        row for row in catalogue.rows("prices") if row["item"] == item and not row["superseded"]
    ]


def _summarised(rows: Sequence[catalogue.Row]) -> Quote:
    usd = [float(row["usd"]) for row in rows]
    return Quote(
        rows[0]["item"],
        round(statistics.median(usd)),
        round(min(usd)),
        round(max(usd)),
        rows[0]["condition"],
        max(row["date"] for row in rows),
        tuple(dict.fromkeys(row["source"] for row in rows)),
        rows[0]["note"] if len(rows) == 1 or rows[0]["kind"] == "unified" else "",
    )


@cache
def starter_quotes() -> Mapping[str, Quote]:
    """Each item costs the median of its observations, new or used, whichever is cheaper."""
    quotes = {}
    for item in dict.fromkeys(row["item"] for row in catalogue.rows("prices")):
        rows = sorted(_observations(item), key=itemgetter("condition"))
        found = [_summarised(list(own)) for _, own in groupby(rows, itemgetter("condition"))]
        if found:
            quotes[item] = min(found, key=lambda quote: quote.price)
    return MappingProxyType(quotes)


def starter_kit(gib: float, speed: str, form: str, channels: float) -> Quote | None:
    """Find the cheapest multiple of a listed item that fills every channel."""
    found = []
    for count in (1, 2, 4, 6, 8, 12, 16):
        item = f"{gib / count:g}GB {speed} {form}"
        if item not in starter_quotes():
            continue
        modules = {row["modules"] for row in _observations(item)}
        if modules == {""}:  # A desktop kit is taken as a pair. Four DDR5 modules would run slower.
            fills = count == 1 or (count == 2 and speed.startswith("DDR4"))
        else:
            fills = len(modules) == 1 and count * int(modules.pop()) == channels
        if fills:
            found.append(starter_quotes()[item].times(count))
    return min(found, key=lambda quote: quote.price, default=None)
