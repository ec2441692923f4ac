"""The price sheet that users edit. No price comes from anywhere else."""

import re
from collections.abc import Mapping

from simulator.domain.names import suggestion, words
from simulator.domain.validation import check_version, plain_number
from simulator.errors import InputError
from simulator.readers.files import PathLike, read_text
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import parse_ram
from simulator.readers.tables import read_tables

_CURRENCY = r"[$\u20ac\u00a3\u00a5\u20b9]|\b(usd|eur|gbp|chf|cad|aud|pln|sek|kr)\b|[.,]-$"


def item_key(item: str) -> str:
    """One spelling for a GPU, a RAM kit, a host or a unified-memory machine with its size."""
    if re.search(r"ddr\d|mrdimm", item, re.IGNORECASE) and re.match(
        r"\s*(\d|(lp)?ddr|mrdimm)", item, re.IGNORECASE
    ):
        ram = parse_ram(item)
        return f"{ram.get('size_gib', 0):g}GB {ram.get('type')}-{ram.get('mts')}".upper()
    if card := catalogue.card_named(item):
        return card["name"]
    hosts = {words(row["name"]): row["name"] for row in catalogue.rows("hosts")}
    if words(item) in hosts:
        return hosts[words(item)]
    sized = re.fullmatch(r"(.*?)\s*(\d+)\s*gi?b\s*", item, re.IGNORECASE)
    if sized and (chip := catalogue.index("unified").get(sized[1])):
        return f"{chip['name']} {sized[2]}GB"
    known = [*catalogue.index("gpus").entries, *hosts.values()]
    raise InputError(
        f"unknown item {item!r}.{suggestion(item, known, 2)} The template lists the names"
    )


def load_prices(source: Mapping[str, float] | PathLike) -> dict[str, float]:
    """Prices by `item_key`, in whatever one currency the user works in."""
    if isinstance(source, Mapping):
        listed = [("prices", item, plain_number(price)) for item, price in source.items()]
    else:
        tables = read_tables(
            read_text(source), str(source), lambda columns: {"item", "price"} <= set(columns)
        )
        if not tables:
            raise InputError(
                f"{source} has no header with the columns item and price; --write-prices writes one"
            )
        table = tables[0]
        for row in table.rows:
            check_version(row.cells, source)
        listed = [
            (
                f"{source}, line {row.line}",
                row.cells.get("item", ""),
                table.number(row, "price", _CURRENCY),
            )
            for row in table.rows
            if "price" in row.cells and words(row.cells.get("item", "")) != words("total")
        ]
    prices: dict[str, float] = {}
    for where, item, price in listed:
        try:
            key = item_key(item)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if not isinstance(price, int | float) or not 0 <= price < 1e12:
            raise InputError(f"{where}: the price of {item} must be a number from 0, not {price}")
        if prices.setdefault(key, price) != price:
            raise InputError(f"{where}: {item} has two prices")
    return prices
