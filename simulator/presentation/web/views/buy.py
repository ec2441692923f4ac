"""What should I buy? The verdict, the contest, and the prices that decide it."""

from typing import Any

from simulator.domain.progress import Progress
from simulator.domain.quantities import number
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.presentation.blocks import Detail, Line
from simulator.presentation.csv_files import text_cell
from simulator.presentation.reports.buying import upgrades_report
from simulator.presentation.web import reading
from simulator.presentation.web.parts import Chart, Fold, Remark, Verdict, cards, made
from simulator.presentation.web.schema import Buying
from simulator.presentation.web.sharing import PRICES_FILE, Call, calibrated, model_word, shared
from simulator.presentation.web.views.run import CALIBRATED
from simulator.presentation.wording import sentence
from simulator.readers.prices import agreed, amount_in, currency_in, currency_named, item_key
from simulator.readers.starter_prices import CURRENCY
from simulator.studies.buying.upgrades import upgrades
from simulator.studies.quality import QualityBasis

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


def answer(asked: Buying, progress: Progress) -> dict[str, Any]:
    setup, currency = asked.setup.cleaned(), currency_of(asked)
    machine = None if asked.scope == "new" else reading.machine_if_any(setup)
    first = reading.model_of(setup) if setup.model else None
    models = [model for model in (first, asked.second) if model]
    prices = {
        item_key(item): price_in(text, currency) for item, text in asked.prices.items() if text
    }
    terms = {
        "budget": asked.budget,
        "currency": currency if prices or currency != CURRENCY else "",
        "builds": machine is not None and not asked.scope,
        "prices": prices,
    }
    if not models:
        terms |= {"task": asked.task, "target_tok_s": asked.least}
    options = reading.options_of(setup) | {name: value for name, value in terms.items() if value}
    flags = quote(reading.flags_in_fields(setup))
    entry, named, files = calibrated(setup, machine)
    result = upgrades(models or None, machine, flags, progress=progress, **options, **entry)

    if prices:
        rows = "".join(f"{text_cell(item)},{price:.2f}\n" for item, price in prices.items())
        files[PRICES_FILE] = f"item,price\n{rows}"
    names = list(filter(None, [model_word(setup), asked.second]))
    parts = reading.parts_of(setup) if machine else {}
    shell = reading.shell_of(setup, machine.os if machine else "linux")
    call = Call("upgrade", names, parts, flags, options | named, shell)
    _, *report = upgrades_report(result)
    lead = next((n for n, part in enumerate(report) if not isinstance(part, Line)), len(report))
    top = [Verdict(result.verdict), *made(report[:lead]), *map(Remark, result.warnings)]
    top += [CALIBRATED] if entry else []
    if not models:
        top.append(
            Remark(
                f"{_WITHOUT_A_MODEL} {sentence(QualityBasis())}",
                "muted",
            )
        )
    short = [part for part in report[lead:] if not isinstance(part, Detail)]
    details = made(part for part in report[lead:] if isinstance(part, Detail))
    return {
        "cards": cards(top, [Chart(result.plot())] if result.options else []),
        "below": cards(
            [*short, Fold("Details", details), shared(result.to_markdown(), call, files=files)]
        ),
        "items": dict(result._items),
    }
