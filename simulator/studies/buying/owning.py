"""What a purchase costs beyond its price: electricity, less the sale of what it frees."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.quantities import number
from simulator.domain.validation import Validated, from_text
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.prices import amount_in, without_currency
from simulator.studies.buying.caveats import watts_of
from simulator.studies.buying.pricing import Cost
from simulator.studies.buying.purchases import Purchase

RAM, CPU, WHOLE = "ram", "cpu", "machine"
_DAYS_A_YEAR = 365
# It may have three decimals, which in a price would be thousands.
Fraction = Annotated[float, from_text(lambda text: number(without_currency(text)))]


class Running(Validated):
    kwh_price: Annotated[Fraction, Field(ge=0, le=1e6)] | None = None
    hours_a_day: Annotated[Fraction, Field(ge=0, le=24)] = 8
    years: Annotated[Fraction, Field(gt=0, le=100)] = 3

    def electricity(self, machine: Machine) -> float:
        hours = self.hours_a_day * _DAYS_A_YEAR * self.years
        return watts_of(machine) / 1000 * hours * (self.kwh_price or 0)


class _Sale(Validated):
    price: Annotated[float, Field(ge=0, le=1e12), from_text(amount_in)]


class Owning:
    def __init__(self, running: Running, sell: Mapping[str, float | str], owned: Machine | None):
        if running.kwh_price is None and running.model_fields_set:
            raise InputError("hours and years need the price of a kWh (--kwh-price)")
        self.running, self.owned = running, owned
        self.sales: dict[str, float] = {}
        for part, price in sell.items():
            if (name := _part_named(part, owned)) in self.sales:
                raise InputError(f"{name} is sold twice")
            self.sales[name] = _Sale.parse({"price": price}, f"selling {part}").price
        self._now = running.electricity(owned) if owned else 0

    def cost_of(self, purchase: Purchase, bought: Cost) -> Cost:
        if self.running.kwh_price is None and not self.sales:
            return bought
        electricity = self.running.electricity(purchase.machine)
        return bought._replace(
            sale=self._sale(purchase), electricity=electricity, electricity_now=self._now
        )

    def _sale(self, purchase: Purchase) -> float:
        if self.owned is None:
            return 0
        freed = Counter(gpu.name for gpu in self.owned.gpus)
        if purchase.is_new_host and WHOLE in self.sales:
            return self.sales[WHOLE]
        if purchase.is_new_host:
            freed.update([RAM, CPU])
        else:
            freed -= Counter(gpu.name for gpu in purchase.machine.gpus)
            freed[RAM] = purchase.machine.ram != self.owned.ram and not purchase.is_addition
        return sum(count * self.sales.get(part, 0) for part, count in freed.items())


def _part_named(text: str, owned: Machine | None) -> str:
    if owned is None:
        raise InputError("describe the machine whose parts you would sell")
    cards = list(dict.fromkeys(gpu.name for gpu in owned.gpus if not gpu.integrated))
    key = text.strip().lower()
    if key and key in (WHOLE, "pc", "all", owned.name.lower()):
        return WHOLE
    if owned.has_integrated_gpu and catalogue.unified_named(text):
        return WHOLE
    if key == RAM or "ddr" in key:
        return RAM
    if key == "gpu" and len(cards) == 1:
        return cards[0]
    for card in cards:
        if key == card.lower() or catalogue.families([text]) == catalogue.families([card]):
            return card
    cpu = catalogue.cpu_named(text)
    if key == CPU or (cpu and cpu.name == owned.cpu.name):
        return CPU
    parts = ", ".join([*cards, RAM, CPU])
    raise InputError(f"the machine has no {text!r} to sell; name {parts} or {WHOLE}")
