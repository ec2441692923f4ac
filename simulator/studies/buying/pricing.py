"""A purchase costs the user's prices, and else the starter ones. None is made up."""

from collections import Counter
from typing import NamedTuple

from simulator.domain.machine import Machine
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.machine.typed import parse_ram
from simulator.readers.prices import Sheet, agreed
from simulator.readers.starter_prices import CURRENCY, Quote, starter_kit, starter_quotes

_FORMS = {"desktop": "UDIMM", "mobile": "SO-DIMM"}


class Cost(NamedTuple):
    quotes: tuple[Quote, ...] = ()
    missing: tuple[str, ...] = ()  # the items without a price
    sale: float = 0  # of the parts that it frees
    electricity: float | None = None  # None unless the user asked for the cost of owning
    electricity_now: float = 0  # of the present machine

    @property
    def known(self) -> float:
        return sum(quote.price for quote in self.quotes)

    @property
    def outlay(self) -> float:
        """A budget is held against this."""
        return self.known - self.sale

    @property
    def owning(self) -> float | None:
        return None if self.missing or self.electricity is None else self.outlay + self.electricity

    @property
    def extra(self) -> float:
        """Purchases are ranked by what they cost beyond keeping the present machine."""
        return self.outlay + (self.electricity or 0) - self.electricity_now

    @property
    def is_users(self) -> bool:
        return not self.missing and not any(quote.date for quote in self.quotes)


class PriceBook:
    def __init__(self, sheet: Sheet, currency: str | None, rate: float | None = None):
        self.own = sheet.prices
        self.currency = agreed(sheet.currency, currency) or CURRENCY
        self.is_currency_assumed = bool(self.own) and not (currency or sheet.currency)
        if self.currency == CURRENCY and rate not in (None, 1):
            raise InputError(
                "a rate is the units of your currency to the dollar; name it (--currency)"
            )
        self.rate = 1 if self.currency == CURRENCY else rate  # None leaves the starter prices out.
        self._hosts = {row["name"]: row for row in catalogue.rows("hosts")}

    def quote(self, item: str) -> Quote | None:
        if (price := self.own.get(item)) is not None:
            return Quote(item, price, price, price)
        return self._converted(starter_quotes().get(item))

    def _converted(self, starter: Quote | None) -> Quote | None:
        return starter.scaled(self.rate) if starter and self.rate else None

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
        if not (size.endswith("GB") and speed.startswith("DDR")):
            return None
        form = _FORMS.get(machine.cpu.kind, "RDIMM")
        gib, channels = parse_ram(size)["size_gib"], float(machine.ram.channels)
        return self._converted(starter_kit(gib, speed, form, channels))
