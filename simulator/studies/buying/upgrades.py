"""Which upgrade, or which machine, should I buy?"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Unpack

from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.model_notes import DefaultQuant
from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.domain.validation import Positive, Validated, from_text
from simulator.errors import InputError
from simulator.readers.files import PathLike
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.readers.machine.load import machine as make_machine
from simulator.readers.prices import (
    Sheet,
    agreed,
    amount_in,
    currency_in,
    currency_named,
    read_sheet,
)
from simulator.studies.buying import notes
from simulator.studies.buying.better_models import ladder_pick, ladder_verdict, model_ladder
from simulator.studies.buying.builds import whole_builds
from simulator.studies.buying.caveats import is_unusual
from simulator.studies.buying.contest import Contender, contenders_of
from simulator.studies.buying.notes import Bar, Condition, Ranking
from simulator.studies.buying.option import Option, ratio_between, too_close
from simulator.studies.buying.owning import Fraction, Owning, Running
from simulator.studies.buying.pricing import Cost, PriceBook
from simulator.studies.buying.purchases import Cards, Purchase, upgrades_of
from simulator.studies.buying.shopping import Shop
from simulator.studies.buying.shortlist import shortlist
from simulator.studies.buying.verdict import Terms, break_even, closest_rival, pick_of, verdict_of
from simulator.studies.compare import as_list
from simulator.studies.help_text import with_options_help
from simulator.studies.planning.best import rough_plan
from simulator.studies.planning.goal import Goal, objective_of
from simulator.studies.planning.notes import PlannedContext
from simulator.studies.prediction.assumptions import assumptions_of
from simulator.studies.prediction.notes import EngineUsed, Lengths, NoFlagsForHotSet, WorkloadUsed
from simulator.studies.quality import QualityBasis
from simulator.studies.recommending.shelf import Shelf, with_ram_stated
from simulator.studies.result import Noted, worded

# The assumptions that hold for every build, where no machine is given.
_OF_ANY_MACHINE = (EngineUsed, Lengths, DefaultQuant, PlannedContext, WorkloadUsed)


class _Limits(Validated):
    budget: Annotated[Positive, Field(le=1e9), from_text(amount_in)] | None = None
    target_tok_s: Positive | None = None
    rate: Annotated[Fraction, Field(ge=1e-6, le=1e9)] | None = None
    currency: Annotated[str, Field(pattern="^[A-Z]{2,3}$"), from_text(currency_named)] | None = None


@dataclass(frozen=True, repr=False)
class Upgrades(Noted):
    """This is the result of `upgrades`.

    Attributes:
        verdict: What to do, in a sentence.
        pick: The option to buy, or None.
        pick_chance: The chance that it is really faster than the best other use of the money.
        break_even: The `runner_up`, and the `price` that would make it win; or None.
        current: The machine as it is, in the form of an option; or None.
        contenders: The best option of each family, which is its `kind`: "keep", "add", "desktop",
            "server", "no gpu", "mac", "strix halo", "spark", "other unified" or "candidate".
            Each has `why_not`, a few words, or None for the winner.
        options: The purchases worth considering. One is left out if a cheaper one is as fast,
            unless few runs check that one.
            A part that you priced is always listed, with `is_beaten` set if it lost.
            Each has a `name`, its `kind` and `parts`, decode `tok_s` from `low` to `high`,
            `prefill_tok_s`, `tuned_prefill_tok_s`, a workload's `total_s`, figures and
            flags by model, the `gain` (0.1 is 10%), its `price` and the `prices` of its parts,
            the `sale` of the parts that it frees, its `owning_cost` if you asked for that,
            `watts`, `caveats`, and whether it is `too_close_to_next` to tell apart.
            With no models, each `runs` a better model than any cheaper one: that field is as an
            option of `recommend`.
        unpriced: Faster ones with `unpriced_parts`, and the `budget_left` for those.
        ranked_by: "speed" or "price"; with no models, "quality".
        objective, currency: What speed means here, and what prices are in.
    """

    _verdict: notes.Verdict
    pick: Option | None
    pick_chance: float | None
    _break_even: notes.BreakEven | None
    current: Option | None
    contenders: list[Contender]
    options: list[Option]
    unpriced: list[Option]
    ranked_by: str
    objective: str
    currency: str
    _assumptions: list[Note]
    _warnings: list[Note]
    _usual_parts: Option | None  # the best without server or modded cards, if the pick has them
    _rival: Option | None  # that `pick_chance` is against
    _items: Mapping[str, float | None]  # whose prices decide it

    @property
    def verdict(self) -> str:
        return worded(self._verdict)

    @property
    def break_even(self) -> dict[str, str | float] | None:
        even = self._break_even
        if even is None:
            return None
        return {"runner_up": even.runner_up, "price": even.price, "sentence": worded(even)}


def purchases_for(
    machine: Machine | None, builds: bool, book: PriceBook, os: str | None, everything: bool = False
) -> list[Purchase]:
    cards = Cards.for_sale(book, everything)
    found = list(upgrades_of(machine, cards)) if machine else []
    if machine and "os" not in machine.assumed:
        os = os or machine.os
    if builds or not found:
        return [*found, *whole_builds(book, cards, os, everything)]
    if everything:
        return found
    usual = cards._replace(shortlist=[card for card in cards.shortlist if not is_unusual(card)])
    shown = (build for build in whole_builds(book, usual, os) if not build.machine.remotes)
    return [*found, *(build._replace(bar=build.bar or Bar.NOT_ASKED_FOR) for build in shown)]


class Item(NamedTuple):
    price: float | None
    launch_usd: float | None


def items_of(purchases: Iterable[Purchase], book: PriceBook) -> dict[str, Item]:
    """List the rows that a price sheet needs for these purchases."""
    items = {}
    for purchase in purchases:
        launch_usd = purchase.launch_usd if len(purchase.parts) == 1 else None
        for part in purchase.parts:
            if part not in items:
                cost = book.cost((part,), purchase.machine)
                items[part] = Item(None if cost.missing else cost.known, launch_usd)
    return items


def every_item(machine: Machine | None, builds: bool) -> dict[str, Item]:
    """List all that could be bought, with any starter price."""
    book = PriceBook(read_sheet({}), None)
    return items_of(purchases_for(machine, builds, book, None, everything=True), book)


@with_options_help
def upgrades(
    models: ModelLike | Sequence[ModelLike] | None = None,
    machine: Machine | None = None,
    flags: Flags = "",
    *,
    prices: Mapping[str, float] | PathLike | None = None,
    budget: float | None = None,
    target_tok_s: float | None = None,
    builds: bool = False,
    objective: str | None = None,
    reply: int | None = None,
    currency: str | None = None,
    rate: float | None = None,
    kwh_price: float | None = None,
    hours_a_day: float | None = None,
    years: float | None = None,
    sell: Mapping[str, float] | None = None,
    candidates: Sequence[Machine | tuple[Machine, float]] = (),
    os: str | None = None,
    task: str = "general",
    progress: Progress = silently,
    **options: Unpack[Options],
) -> Upgrades:
    """Say what to buy: changes to a machine, or whole builds.

    Args:
        models: One or several, as for `predict`. All must fit. With none, purchases are ranked by
            the best model that they run at `target_tok_s`, or else at 10 tok/s.
        machine: The one to upgrade. Without it, whole builds are ranked.
        flags: The engine's own, which are kept.
        prices: A price sheet's path, or prices by item. They override the starter prices.
        budget: The most to spend. The fastest within it is picked; without one, the best value.
        target_tok_s: The decode speed that each user must get. The cheapest is then picked.
        builds: Whether a whole build may be picked in place of a change.
        objective: As for `plan`. By default, purchases are ranked for the "chat" workload.
        reply: The tokens of a request's reply.
        currency: Of your prices and budget. Any but "USD" leaves the starter prices out.
        rate: Units of that currency to the dollar, at which the starter prices are used after all.
        kwh_price: Of electricity. Purchases are then ranked by their cost of owning.
        hours_a_day: At full power, for that cost. By default, 8.
        years: Of that use. By default, 3.
        sell: Prices for your present parts: a card by its name, "ram", "cpu" or "machine".
        candidates: Other machines to consider, each alone or as (machine, price).
        os: The system that a new build must run.
        task: With no models, what they are rated for: "general", "coding" or "agent".
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        `Upgrades`, with a `verdict`, the `pick` and the `options`, their speeds in tok/s.
    """
    limits = _Limits.parse(
        {"budget": budget, "target_tok_s": target_tok_s, "currency": currency, "rate": rate}
    )
    running = Running.parse({"kwh_price": kwh_price, "hours_a_day": hours_a_day, "years": years})
    if not isinstance(sell := sell or {}, Mapping):
        raise InputError('sell takes a price for each part, as in {"RTX 3060": 200}')
    meant = limits.currency
    for amount in (budget, kwh_price, *sell.values()):
        meant = agreed(currency_in(str(amount)), meant)
    goal = Goal.asked(objective, reply)
    described = dict(_described(candidates))
    book = _book(prices, described, meant, limits.rate)
    warnings: list[Note] = []
    if machine and machine.remotes:
        machine = replace(machine, remotes=())
        warnings.append(Ranking(Condition.REMOTES_IGNORED))
    if limits.budget and book.own:
        warnings.append(Ranking(Condition.BUDGET_NEEDS_PRICES))
    plain = make_machine(gpu="RTX 3090", os=os)  # any will do, to read the flags
    if models is None:
        if goal.model_fields_set:
            raise InputError("name a model for an objective; any model is planned for a workload")
        shelf = Shelf(None, task, machine or plain, flags, options)
        machine = machine and with_ram_stated(shelf.machine)
        jobs = [shelf.example]
    else:
        jobs = [make_job(model, machine or plain, flags, **options) for model in as_list(models)]
    if not jobs:
        raise InputError("name at least one model")
    if jobs[0].settings.rpc:
        raise InputError("purchases are ranked for one computer, so leave --rpc out")
    purchases = purchases_for(machine, builds, book, plain.os if os else None)
    purchases = [p for p in purchases if jobs[0].engine.takes.rpc or not p.machine.remotes]
    purchases += [Purchase("candidate", name, (name,), own) for name, (own, _) in described.items()]
    owning = Owning(running, sell, machine)
    purchases = [
        p._replace(cost=owning.cost_of(p, book.cost(p.parts, p.machine))) for p in purchases
    ]
    eligible = [purchase for purchase in purchases if not purchase.bar]
    has_prices = any(not purchase.cost.missing for purchase in eligible)
    terms = Terms(
        limits.budget, limits.target_tok_s, book.currency, goal.objective, has_prices, book.rate
    )
    of_owning: list[Note] = []
    if running.kwh_price is not None or sell:
        of_owning.append(notes.CostOfOwning(book.currency, **dict(running), sells=bool(sell)))

    if models is None:
        current, ladder = model_ladder(shelf, goal, machine, eligible, terms, progress)
        return _ranked_by_quality(current, ladder, terms, book, of_owning, warnings)

    owned = Purchase("current", machine.label, (), machine) if machine else None
    owned = owned._replace(cost=owning.cost_of(owned, Cost())) if owned else None
    shop = Shop(jobs, goal, owned, limits.budget)
    priced, unpriced, dearer, entrants = shortlist(shop, purchases, terms, progress)
    leading = [option for option in priced if not option.is_beaten]
    pick = pick_of(leading, shop.current, terms)
    rivals = priced if terms.target_tok_s else leading
    usual = [option for option in priced if not option._is_unusual]
    rival = closest_rival(pick, priced, shop.current, terms) if pick else None
    even = break_even(pick, rivals, dearer, shop.current, terms)
    ranked = _ranked(priced, purchases, terms)
    named = {purchase.name: purchase for purchase in purchases}
    listed = [(named[option.name], option) for option in priced]
    contenders = contenders_of(shop, entrants, listed, pick, terms)
    entered = {contender.kind for contender in contenders}
    if refused := tuple(one.family.value for one in entrants if one.family not in entered):
        warnings.append(notes.FamiliesLeftOut(jobs[0].engine.about.title, refused))

    shown = {option.name: option for option in (*contenders, *ranked, *unpriced, dearer) if option}
    items = items_of([purchase for purchase in purchases if purchase.name in shown], book)
    warnings += _price_warnings(book, shown.values())
    for job in jobs:
        warnings += [*job.warnings, *job.model.warnings]
    example = rough_plan(jobs[0], goal).loaded
    if example.is_what_if:
        warnings.append(NoFlagsForHotSet(example.job.engine.about.title))
    assumptions = assumptions_of(example)
    if machine is None:
        assumptions = [note for note in assumptions if isinstance(note, _OF_ANY_MACHINE)]
    return Upgrades(
        _verdict=verdict_of(pick, leading, shop.current, terms),
        pick=next(option for option in ranked if option.name == pick.name) if pick else None,
        pick_chance=ratio_between(pick, rival).chance if pick and rival else None,
        _break_even=even if even and even.price >= 0 else None,
        current=shop.current,
        contenders=contenders,
        options=ranked,
        unpriced=unpriced,
        ranked_by="price" if terms.target_tok_s else "speed",
        objective=objective_of(example.job, goal),
        currency=book.currency,
        _assumptions=[*assumptions, Ranking(Condition.RATED_WATTS), *of_owning],
        _warnings=warnings,
        _usual_parts=pick_of(usual, shop.current, terms) if pick and pick._is_unusual else None,
        _rival=rival,
        _items={name: items[name].price for name in sorted(items)},
    )


def _ranked_by_quality(
    current: Option | None,
    ladder: list[Option],
    terms: Terms,
    book: PriceBook,
    of_owning: list[Note],
    warnings: list[Note],
) -> Upgrades:
    pick = ladder_pick(ladder, current, terms)
    shown = pick or current
    prediction = shown.runs.prediction if shown and shown.runs else None
    assumptions = [*prediction._assumptions, QualityBasis()] if prediction else []
    return Upgrades(
        _verdict=ladder_verdict(pick, current, terms),
        pick=pick,
        pick_chance=None,
        _break_even=None,
        current=current,
        contenders=[],
        options=ladder[::-1],
        unpriced=[],
        ranked_by="quality",
        objective="workload" if prediction and prediction.workload else terms.objective,
        currency=book.currency,
        _assumptions=[*assumptions, *of_owning],
        _warnings=[*warnings, *_price_warnings(book, ladder)],
        _usual_parts=None,
        _rival=None,
        _items={},
    )


def _ranked(priced: Sequence[Option], purchases: Sequence[Purchase], terms: Terms) -> list[Option]:
    asked_for = {purchase.name for purchase in purchases if purchase.is_always_listed}
    listed = [option for option in priced if not option.is_beaten or option.name in asked_for]
    if not terms.target_tok_s:
        listed.sort(key=lambda option: -option._speed)
    marked = [replace(a, too_close_to_next=too_close(a, b)) for a, b in itertools.pairwise(listed)]
    return marked + listed[-1:]


def _described(
    candidates: Sequence[Machine | tuple[Machine, float]],
) -> Iterator[tuple[str, tuple[Machine, float | None]]]:
    for candidate in [candidates] if isinstance(candidates, Machine) else candidates:
        own, price = candidate if isinstance(candidate, tuple | list) else (candidate, None)
        if not isinstance(own, Machine):
            raise InputError("a candidate is a machine, or a machine and its price")
        yield own.name or own.label, (own, price)


def _book(
    prices: Mapping[str, float] | PathLike | None,
    described: Mapping[str, tuple[Machine, float | None]],
    currency: str | None,
    rate: float | None,
) -> PriceBook:
    sheet = read_sheet({} if prices is None else prices, described, currency)
    own = {name: price for name, (_, price) in described.items() if price is not None}
    every = Sheet(sheet.prices | read_sheet(own, own).prices, sheet.currency)
    return PriceBook(every, currency, rate)


def _price_warnings(book: PriceBook, options: Iterable[Option]) -> Iterator[Note]:
    months = [quote.date[:7] for option in options for quote in option.prices if quote.date]
    if months:
        yield notes.StarterPrices(min(months), max(months))
        if book.is_currency_assumed:
            yield Ranking(Condition.CURRENCY_ASSUMED)
        if book.rate and book.rate != 1:
            yield notes.Converted(book.currency, book.rate)
    if not book.rate:
        yield notes.OwnPricesOnly(book.currency)
