"""The shipped prices: rough observations, each with its date and source."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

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
        scaled = {name: getattr(self, name) * count for name in ("price", "low", "high")}
        return replace(self, item=f"{count}x {self.item}", **scaled) if count > 1 else self


@cache
def _observations() -> dict[str, list[catalogue.Row]]:
    by_item: dict[str, list[catalogue.Row]] = {}
    for row in catalogue.rows("prices"):
        if not row["superseded"]:
            by_item.setdefault(row["item"], []).append(row)
    return by_item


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
def starter_quotes() -> dict[str, Quote]:
    """By item: the median of its observations, new or used, whichever is cheaper."""
    return {
        item: min(
            (
                _summarised([row for row in rows if row["condition"] == condition])
                for condition in sorted({row["condition"] for row in rows})
            ),
            key=lambda quote: quote.price,
        )
        for item, rows in _observations().items()
    }


def starter_kit(gib: float, speed: str, form: str, channels: float) -> Quote | None:
    """The cheapest multiple of a listed item that fills every channel. `speed` is 'DDR5-6000'."""
    found = []
    for count in (1, 2, 4, 6, 8, 12, 16):
        item = f"{gib / count:g}GB {speed} {form}"
        if item not in _observations():
            continue
        modules = {row["modules"] for row in _observations()[item]}
        if modules == {""}:  # a desktop kit, taken as a pair; four DDR5 modules would run slower
            fills = count == 1 or (count == 2 and speed.startswith("DDR4"))
        else:
            fills = len(modules) == 1 and count * int(modules.pop()) == channels
        found += [starter_quotes()[item].times(count)] * fills
    return min(found, key=lambda quote: quote.price, default=None)
