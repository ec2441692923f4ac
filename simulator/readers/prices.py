"""The price sheet that users edit."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from simulator.domain.names import suggestion, words
from simulator.domain.quantities import whole_digits
from simulator.domain.validation import check_version, plain_number
from simulator.errors import InputError
from simulator.readers.files import UNREADABLE, PathLike, read_text
from simulator.readers.machine import catalogue
from simulator.readers.machine.typed import parse_ram
from simulator.readers.tables import Table, read_tables

_SIGNS = {"$": "USD", "\u20ac": "EUR", "\u00a3": "GBP", "\u00a5": "JPY", "\u20b9": "INR"}
_SIGNS |= {"c$": "CAD", "ca$": "CAD", "a$": "AUD", "au$": "AUD", "us$": "USD", "r$": "BRL"}
_DOLLARS = ("CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP", "BRL")  # use "$"
_CURRENCY = (
    r"(?:ca?|au?|us|r)?\$|[\u20ac\u00a3\u00a5\u20b9]|"
    r"(?<![a-z])(?:usd|eur|gbp|chf|cad|aud|pln|sek|nok|dkk|czk|jpy|cny|inr|brl|kr)(?![a-z])"
)
# A sign may have been saved in an old code page. Between digits, it could be anything.
_AROUND_AN_AMOUNT = rf"{_CURRENCY}|[.,]-$|(?<!\d){UNREADABLE}|{UNREADABLE}(?!\d)"


class Sheet(NamedTuple):
    prices: dict[str, float]  # by `item_key`
    currency: str | None  # None if it names none


def currency_in(text: str) -> str | None:
    """A code wins over a sign, since many dollars share theirs."""
    found = sorted(re.findall(_CURRENCY, text.lower()), key=str.isalpha)
    return _SIGNS.get(found[-1], found[-1].upper()) if found else None


def agreed(written: str | None, meant: str | None) -> str | None:
    """Give the currency that is meant, unless the amounts were plainly written in another."""
    if written and meant and written != meant and not (written == "USD" and meant in _DOLLARS):
        raise InputError(
            f"the prices are in {written}, not {meant}; only starter prices are converted"
        )
    return meant or written


def currency_named(text: str) -> str:
    """Read a code or a sign."""
    return currency_in(text) or text.strip().upper()


def without_currency(text: str) -> str:
    return re.sub(_AROUND_AN_AMOUNT, "", text, flags=re.IGNORECASE).strip()


def amount_in(text: str) -> str:
    """No price has three decimals, so '4.500' and '1,000' are thousands."""
    return whole_digits(without_currency(text))


def item_key(item: str, others: Collection[str] = ()) -> str:
    """Give one spelling for a GPU, a RAM kit, a host or its part, or a machine with its size."""
    named = list(others)
    for host in catalogue.rows("hosts"):
        named += [host["name"], *host["priced_as"].split("|")]
    for name in named:
        if words(name) == words(item):
            return name
    names_memory = re.search(r"ddr\d|mrdimm", item, re.IGNORECASE)
    if names_memory and re.match(r"\s*(\d|(lp)?ddr|mrdimm)", item, re.IGNORECASE):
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


def read_sheet(
    source: Mapping[str, float] | PathLike,
    others: Collection[str] = (),
    currency: str | None = None,
) -> Sheet:
    """`others` are the names of the user's own candidates, and `currency` is what they stated."""
    if isinstance(source, Mapping):
        listed = [("prices", item, plain_number(price)) for item, price in source.items()]
        return Sheet(_by_item(listed, others), None)
    tables = read_tables(read_text(source), str(source), _is_header)
    if not tables:
        raise InputError(
            f"{source} has no header with the columns item and price; --write-prices writes one"
        )
    table, column, listed = tables[0], _price_column(tables[0].columns), []
    for row in table.rows:
        check_version(row.cells, source)
        item = row.cells.get("item", "")
        if column in row.cells and words(item) != words("total"):
            price = table.number(row, column, _AROUND_AN_AMOUNT)
            listed.append((f"{source}, line {row.line}", item, price))
    return Sheet(_by_item(listed, others), _currency_of(table, column, currency))


def _is_header(columns: list[str]) -> bool:
    return "item" in columns and bool(_price_column(columns))


def _price_column(columns: list[str]) -> str:
    """Find 'price', or else one with a currency, as in 'price (EUR)'."""
    plain = [column for column in columns if amount_in(column).strip("_()[]") == "price"]
    return min(plain, key=len, default="")


def _by_item(listed: list[tuple[str, str, Any]], others: Collection[str]) -> dict[str, float]:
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
    return prices


def _currency_of(table: Table, column: str, stated: str | None) -> str | None:
    """A row's own currency cell wins over a sign beside its price or in the heading."""
    named = set()
    for row in table.rows:
        if column not in row.cells:
            continue
        cell, beside = row.cells.get("currency", ""), f"{row.cells[column]} {column}"
        if own := currency_in(cell) or cell.strip(UNREADABLE).upper() or currency_in(beside):
            named.add(own)
        elif UNREADABLE in cell + beside and not stated:
            raise InputError(
                f"{table.origin}: the currency's sign cannot be read; name it with --currency, "
                "or save the sheet as CSV UTF-8"
            )
    if len(named) > 1:
        mixed = " and ".join(sorted(named))
        raise InputError(f"{table.origin} mixes {mixed}; give every price in one currency")
    return named.pop() if named else None
