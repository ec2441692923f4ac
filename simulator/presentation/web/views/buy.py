"""What should I buy? The verdict, the contest, and the prices that decide it."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from simulator.domain.machine import Machine
from simulator.domain.progress import Progress
from simulator.domain.quantities import number
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.presentation.blocks import Line
from simulator.presentation.csv_files import text_cell
from simulator.presentation.reports.buying import upgrades_report
from simulator.presentation.web import reading
from simulator.presentation.web.parts import (
    Chart,
    Fold,
    Part,
    Remark,
    Verdict,
    assumptions,
    cards,
    detail_blocks,
    made,
    short_blocks,
)
from simulator.presentation.web.schema import Buying
from simulator.presentation.web.sharing import PRICES_FILE, Call, calibrated, model_word, shared
from simulator.presentation.web.views.run import CALIBRATED
from simulator.presentation.wording import sentence
from simulator.readers.prices import agreed, amount_in, currency_in, currency_named, item_key
from simulator.readers.starter_prices import CURRENCY
from simulator.studies.buying.upgrades import Upgrades, upgrades
from simulator.studies.quality import QualityBasis

RUNNING = ("kwh_price", "hours_a_day", "years")
_MOST_PRICE = 1e9
_WITHOUT_A_MODEL = "With no model named, purchases are ranked by the best one that they run."


def currency_of(asked: Buying) -> str:
    code = currency_named(asked.currency) or currency_in(asked.budget) or CURRENCY
    if not (code.isascii() and code.isalpha() and len(code) in (2, 3)):
        raise InputError(f"{asked.currency!r} is not a currency; write a sign, or a code like EUR")
    return code


def price_in(text: str, currency: str) -> float:
    agreed(currency_in(text), currency)
    price = number(amount_in(text))
    if not 0 <= price <= _MOST_PRICE:
        raise InputError(f"a price goes from 0 to {_MOST_PRICE:,.0f}")
    return price


def idle_terms(asked: Buying, machine: Machine | None, currency: str) -> set[str]:
    """Name the fields that mean nothing beside the others. They are neither shown nor used."""
    idle = set() if asked.kwh_price else {"hours_a_day", "years"}
    if currency == CURRENCY:
        idle.add("rate")
    if machine is None or asked.scope == "new":
        idle |= {"sell_gpu", "sell_machine"}
    elif all(gpu.integrated for gpu in machine.gpus):
        idle.add("sell_gpu")
    return idle


def _terms(asked: Buying, machine: Machine | None) -> dict[str, Any]:
    """Give the keywords of `upgrades` that are about money."""
    currency = currency_of(asked)
    asked = asked.model_copy(update=dict.fromkeys(idle_terms(asked, machine, currency), ""))
    prices = {
        item_key(item): price_in(text, currency) for item, text in asked.prices.items() if text
    }
    sales = (
        {gpu.name: asked.sell_gpu for gpu in machine.gpus if not gpu.integrated} if machine else {}
    )
    terms = {name: getattr(asked, name) for name in ("budget", "rate", *RUNNING)} | {
        "currency": currency if prices or currency != CURRENCY else "",
        "builds": machine is not None and not asked.scope,
        "prices": prices,
        "sell": {
            part: text for part, text in (sales | {"machine": asked.sell_machine}).items() if text
        },
    }
    return {name: value for name, value in terms.items() if value}


def answer(asked: Buying, progress: Progress) -> dict[str, Any]:
    setup = asked.setup.cleaned()
    machine = None if asked.scope == "new" else reading.machine_if_any(setup)
    first = reading.model_of(setup) if setup.model else None
    models = [model for model in (first, asked.second) if model]
    terms = _terms(asked, machine)
    if not models:
        terms |= {"task": asked.task, "target_tok_s": asked.least}
    options = reading.options_of(setup) | {name: value for name, value in terms.items() if value}
    flags = quote(reading.flags_in_fields(setup))
    entry, named, files = calibrated(setup, machine)
    result = upgrades(models or None, machine, flags, progress=progress, **options, **entry)

    if prices := terms.get("prices"):
        rows = "".join(f"{text_cell(item)},{price:.2f}\n" for item, price in prices.items())
        files[PRICES_FILE] = f"item,price\n{rows}"
    names = list(filter(None, [model_word(setup), asked.second]))
    parts = reading.parts_of(setup) if machine else {}
    shell = reading.shell_of(setup, machine.os if machine else "linux")
    call = Call("upgrade", names, parts, flags, options | named, shell)
    share = shared(result.to_markdown(), call, files=files)
    return {"cards": cards(*_cards(result, bool(entry)), [share]), "items": dict(result._items)}


def _cards(result: Upgrades, is_calibrated: bool) -> Iterator[list[Part]]:
    """The verdict comes first, then the contest, and the rest is folded away."""
    _, *report = upgrades_report(result)
    lead = made(takewhile(lambda part: isinstance(part, Line), report))
    top: list[Part] = [Verdict(result.verdict), *lead, *map(Remark, result.warnings)]
    if result.ranked_by == "quality":
        top.append(Remark(f"{_WITHOUT_A_MODEL} {sentence(QualityBasis())}", "muted"))
    yield [*top, CALIBRATED] if is_calibrated else top

    rest = report[len(lead) :]
    has_points = result.options or any(one.price for one in result.contenders)
    chart = [Chart(result.plot())] if has_points else []
    short, details = short_blocks(rest), detail_blocks(rest)
    folds = [Fold("More purchases, and the details", details), assumptions(result._assumptions)]
    yield [*short[:1], *chart, *short[1:], *folds]
