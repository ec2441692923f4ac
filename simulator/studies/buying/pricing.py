"""A purchase costs the user's prices, and else the starter ones. None is made up."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from simulator.domain.machine import Machine
from simulator.readers.machine import catalogue
from simulator.readers.machine.typed import parse_ram
from simulator.readers.prices import Sheet, agreed
from simulator.readers.starter_prices import CURRENCY, Quote, starter_kit, starter_quotes

_FORMS = {"desktop": "UDIMM", "mobile": "SO-DIMM"}


class Cost(NamedTuple):
    quotes: tuple[Quote, ...] = ()
    missing: tuple[str, ...] = ()  # the items without a price

    @property
    def known(self) -> float:
        return sum(quote.price for quote in self.quotes)

    @property
    def is_users(self) -> bool:
        return not self.missing and not any(quote.date for quote in self.quotes)


class PriceBook:
    def __init__(self, sheet: Sheet, currency: str | None):
        self.own = sheet.prices
        self.currency = agreed(sheet.currency, currency) or CURRENCY
        self.is_currency_assumed = bool(self.own) and not (currency or sheet.currency)
        self.starter: Mapping[str, Quote] = starter_quotes() if self.currency == CURRENCY else {}
        self._hosts = {row["name"]: row for row in catalogue.rows("hosts")}

    def quote(self, item: str) -> Quote | None:
        if (price := self.own.get(item)) is not None:
            return Quote(item, price, price, price)
        return self.starter.get(item)

    def cost(self, parts: tuple[str, ...], machine: Machine) -> Cost:
        items: list[str] = []
        for part in parts:
            is_host = part in self._hosts and part not in self.own
            items += self._hosts[part]["priced_as"].split("|") if is_host else [part]
        quotes, missing = [], []
        for item, count in Counter(items).items():
            if quote := self.quote(item) or self._kit(item, machine):
                quotes.append(quote.times(count))
            else:
                missing.append(item)
        return Cost(tuple(quotes), tuple(missing))

    def _kit(self, item: str, machine: Machine) -> Quote | None:
        size, _, speed = item.partition(" ")
        if not self.starter or not (size.endswith("GB") and speed.startswith("DDR")):
            return None
        form = _FORMS.get(machine.cpu.kind, "RDIMM")
        return starter_kit(parse_ram(size)["size_gib"], speed, form, float(machine.ram.channels))
