"""The price sheet that users edit."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from simulator.domain.names import suggestion, words
from simulator.domain.validation import check_version, plain_number
from simulator.errors import InputError
from simulator.readers.files import PathLike, read_text
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import parse_ram
from simulator.readers.tables import read_tables

_SIGNS = {"$": "USD", "\u20ac": "EUR", "\u00a3": "GBP", "\u00a5": "JPY", "\u20b9": "INR"}
_SIGNS |= {"c$": "CAD", "ca$": "CAD", "a$": "AUD", "au$": "AUD", "us$": "USD", "r$": "BRL"}
_DOLLARS = ("CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP", "BRL")  # use "$"
_CURRENCY = (
    r"(?:ca?|au?|us|r)?\$|[\u20ac\u00a3\u00a5\u20b9]|"
    r"(?<![a-z])(?:usd|eur|gbp|chf|cad|aud|pln|sek|nok|dkk|czk|jpy|cny|inr|brl|kr)(?![a-z])"
)


class Sheet(NamedTuple):
    prices: dict[str, float]  # by `item_key`
    currency: str | None  # None if it names none


def currency_in(text: str) -> str | None:
    """A code wins over a sign, since many dollars share theirs."""
    found = sorted(re.findall(_CURRENCY, text.lower()), key=str.isalpha)
    return _SIGNS.get(found[-1], found[-1].upper()) if found else None


def agreed(written: str | None, meant: str | None) -> str | None:
    """The currency that is meant, if an amount that was written in another can be in it."""
    if written and meant and written != meant and not (written == "USD" and meant in _DOLLARS):
        raise InputError(f"the prices are in {written}, not {meant}; nothing is converted")
    return meant or written


def amount_in(text: str) -> str:
    return re.sub(rf"{_CURRENCY}|[.,]-$", "", text, flags=re.IGNORECASE)


def item_key(item: str, others: Collection[str] = ()) -> str:
    """One spelling for a GPU, a RAM kit, a host or its part, or a machine with its size."""
    hosts = catalogue.rows("hosts")
    named = [*others, *(n for row in hosts for n in (row["name"], *row["priced_as"].split("|")))]
    if own := next((name for name in named if words(name) == words(item)), None):
        return own
    if re.search(r"ddr\d|mrdimm", item, re.IGNORECASE) and re.match(
        r"\s*(\d|(lp)?ddr|mrdimm)", item, re.IGNORECASE
    ):
        ram = parse_ram(item)
        return f"{ram.get('size_gib', 0):g}GB {ram.get('type')}-{ram.get('mts')}".upper()
    if card := catalogue.card_named(item):
        return card["name"]
    sized = re.fullmatch(r"(.*?)\s*(\d+)\s*gi?b\s*", item, re.IGNORECASE)
    if sized and (chip := catalogue.index("unified").get(sized[1])):
        return f"{chip['name']} {sized[2]}GB"
    known = [*catalogue.index("gpus").entries, *named]
    raise InputError(
        f"unknown item {item!r}.{suggestion(item, known, 2)} The template lists the names"
    )


def read_sheet(source: Mapping[str, float] | PathLike, others: Collection[str] = ()) -> Sheet:
    """`others` are the names of the user's own candidates."""
    currencies: set[str | None] = set()
    if isinstance(source, Mapping):
        listed = [("prices", item, plain_number(price)) for item, price in source.items()]
    else:
        tables = read_tables(
            read_text(source),
            str(source),
            lambda columns: "item" in columns and bool(_price_column(columns)),
        )
        if not tables:
            raise InputError(
                f"{source} has no header with the columns item and price; --write-prices writes one"
            )
        table, column = tables[0], _price_column(tables[0].columns)
        priced = [row for row in table.rows if column in row.cells]
        currencies = {
            currency_in(own := row.cells.get("currency", ""))
            or own.upper()
            or currency_in(f"{row.cells[column]} {column}")
            for row in priced
        }
        for row in table.rows:
            check_version(row.cells, source)
        listed = [
            (
                f"{source}, line {row.line}",
                row.cells.get("item", ""),
                table.number(row, column, rf"{_CURRENCY}|[.,]-$"),
            )
            for row in priced
            if words(row.cells.get("item", "")) != words("total")
        ]
    prices: dict[str, float] = {}
    for where, item, price in listed:
        try:
            key = item_key(item, others)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if not isinstance(price, int | float) or not 0 <= price < 1e12:
            raise InputError(f"{where}: the price of {item} must be a number from 0, not {price}")
        if prices.setdefault(key, price) != price:
            raise InputError(f"{where}: {item} has two prices")
    if len(named := sorted(filter(None, currencies))) > 1:
        raise InputError(f"{source} mixes {' and '.join(named)}; give every price in one currency")
    return Sheet(prices, named[0] if named else None)


def _price_column(columns: list[str]) -> str:
    """'price', or with a currency as in 'price (EUR)'."""
    plain = (c for c in sorted(columns, key=len) if amount_in(c).strip("_()[]") == "price")
    return next(plain, "")
