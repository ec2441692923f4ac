"""Which upgrade, or which machine, should I buy?"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Unpack

from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.notes import AnyNote
from simulator.domain.progress import Progress, silently
from simulator.domain.validation import Positive, Validated, from_text
from simulator.errors import InputError
from simulator.readers.files import PathLike
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.readers.machine.load import machine as make_machine
from simulator.readers.prices import Sheet, agreed, amount_in, currency_in, read_sheet
from simulator.studies.buying.builds import whole_builds
from simulator.studies.buying.option import Option, job_on, too_close
from simulator.studies.buying.pricing import Cost, PriceBook
from simulator.studies.buying.purchases import Cards, Purchase, upgrades_of
from simulator.studies.buying.shopping import Offer, Shop
from simulator.studies.buying.shortlist import shortlist
from simulator.studies.buying.verdict import Terms, break_even, pick_of, verdict_of
from simulator.studies.compare import as_list
from simulator.studies.help_text import with_options_help
from simulator.studies.notes import assumptions_of
from simulator.studies.planning.best import rough_plan
from simulator.studies.planning.goal import Goal, objective_of
from simulator.studies.result import Noted

_OF_ANY_MACHINE = ("The engine", "The cache", "Quantisation", "No context", "workload opens")


class _Limits(Validated):
    budget: Annotated[Positive, Field(le=1e9), from_text(amount_in)] | None = None
    target_tok_s: Positive | None = None
    currency: Annotated[str, Field(pattern="^[A-Z]{2,3}$"), from_text(str.upper)] | None = None


@dataclass(frozen=True, repr=False)
class Upgrades(Noted):
    """The result of `upgrades`.

    Attributes:
        verdict: What to do, in a sentence.
        pick: The option to buy, or None.
        break_even: The `runner_up`, and the `price` that would make it win; or None.
        current: The machine as it is, in the form of an option; or None.
        options: Those that nothing cheaper beats; and any that you priced, which may be
            `is_beaten`. Each has a `name`, its `kind` and `parts`, decode `tok_s` from `low` to
            `high`, `prefill_tok_s`, `tuned_prefill_tok_s`, a workload's `total_s`, figures and
            flags by model, the `gain` (0.1 is 10%), its `price` and the `prices` of its parts,
            `watts`, `caveats`, and whether it is `too_close_to_next` to tell apart.
        unpriced: Faster ones with `unpriced_parts`, and the `budget_left` for those.
        ranked_by: "speed" or "price".
        objective, currency: What speed means here, and what prices are in.
    """

    verdict: str
    pick: Option | None
    break_even: dict[str, str | float] | None
    current: Option | None
    options: list[Option]
    unpriced: list[Option]
    ranked_by: str
    objective: str
    currency: str
    _assumptions: list[AnyNote]
    _warnings: list[AnyNote]
    _usual_parts: Option | None = None  # the best without server or modded cards
    _items: Mapping[str, float | None] = field(default_factory=dict)  # whose prices decide it


def purchases_for(
    machine: Machine | None, builds: bool, book: PriceBook, os: str | None, everything: bool = False
) -> list[Purchase]:
    cards = Cards.for_sale(book, everything)
    found = list(upgrades_of(machine, cards)) if machine else []
    if machine and "os" not in machine.assumed:
        os = os or machine.os
    return [*found, *whole_builds(book, cards, os, everything)] if builds or not found else found


@with_options_help
def upgrades(
    models: ModelLike | Sequence[ModelLike],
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
    candidates: Sequence[Machine | tuple[Machine, float]] = (),
    os: str | None = None,
    progress: Progress = silently,
    **options: Unpack[Options],
) -> Upgrades:
    """Say what to buy: changes to a machine, or whole builds.

    Args:
        models: One or several, as for `predict`. All must fit.
        machine: The one to upgrade. Without it, whole builds are ranked.
        flags: The engine's own, which are kept.
        prices: A price sheet's path, or prices by item. They override the starter prices.
        budget: The most to spend. The fastest within it is picked; without one, the best value.
        target_tok_s: The decode speed that each user must get. The cheapest is then picked.
        builds: Whether to rank whole builds beside the changes.
        objective: As for `plan`. By default, purchases are ranked for the "chat" workload.
        reply: The tokens of a request's reply.
        currency: Of your prices and budget. Any but "USD" leaves the starter prices out.
        candidates: Other machines to consider, each alone or as (machine, price).
        os: The system that a new build must run.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        `Upgrades`, with a `verdict`, the `pick` and the `options`, their speeds in tok/s.
    """
    limits = _Limits.parse({"budget": budget, "target_tok_s": target_tok_s, "currency": currency})
    goal = Goal.asked(objective, reply)
    described = dict(_described(candidates))
    book = _book(prices, described, agreed(currency_in(str(budget)), limits.currency))
    warnings = []
    if machine and machine.remotes:
        machine = replace(machine, remotes=())
        warnings.append(
            "Purchases are ranked for this computer alone, without its [[remote]] ones."
        )
    if limits.budget and book.own:
        warnings.append("Only purchases whose parts all have a price are held against the budget.")
    plain = make_machine(gpu="RTX 3090", os=os)  # any will do, to read the flags
    jobs = [make_job(model, machine or plain, flags, **options) for model in as_list(models)]
    if not jobs:
        raise InputError("name at least one model")
    if jobs[0].settings.rpc:
        raise InputError("purchases are ranked for one computer, so leave --rpc out")
    purchases = purchases_for(machine, builds, book, plain.os if os else None)
    purchases = [p for p in purchases if jobs[0].engine.has_rpc or not p.machine.remotes]
    purchases += [Purchase("candidate", name, (name,), own) for name, (own, _) in described.items()]
    offers = [Offer(p, book.cost(p.parts, p.machine)) for p in purchases]

    shop = Shop(jobs, goal, machine)
    current = None
    if machine:
        owned = Offer(Purchase("current", machine.label, (), machine), Cost((), ()))
        current = replace(shop.option(owned), caveats=())
        shop.start_from(owned, current)
    has_prices = any(not offer.cost.missing for offer in offers)
    terms = Terms(limits.budget, limits.target_tok_s, book.currency, goal.objective, has_prices)
    priced, unpriced, dearer = shortlist(shop, offers, current, terms, progress)
    leading = [option for option in priced if not option.is_beaten]
    pick = pick_of(leading, current, terms)
    even = break_even(pick, priced if terms.target_tok_s else leading, dearer, current, terms)
    usual = pick_of([o for o in priced if not o._is_unusual], current, terms)
    asked_for = {offer.purchase.name for offer in offers if offer.is_always_listed}
    listed = [option for option in priced if not option.is_beaten or option.name in asked_for]
    listed = listed if terms.target_tok_s else sorted(listed, key=lambda option: -option._speed)
    ranked = [replace(a, too_close_to_next=too_close(a, b)) for a, b in itertools.pairwise(listed)]
    ranked += listed[-1:]
    shown = [*listed, *unpriced, *filter(None, [dearer])]
    example = rough_plan(job_on(Purchase("", "", (), machine or plain), jobs[0]), goal)
    notes = assumptions_of(example.loaded)
    return Upgrades(
        verdict_of(pick, leading, current, terms),
        pick and next(option for option in ranked if option.name == pick.name),
        even and even._asdict(),
        current,
        ranked,
        unpriced,
        "price" if terms.target_tok_s else "speed",
        objective_of(example.loaded.job, goal),
        book.currency,
        [note for note in notes if machine or any(words in note for words in _OF_ANY_MACHINE)]
        + ["Watts are the cards' rated power and an allowance for the rest. Nothing is resold."],
        [*warnings, *_price_warnings(book, shown)]
        + [warning for job in jobs for warning in (*job.warnings, *job.model.warnings)],
        usual if pick and pick._is_unusual else None,
        _item_prices(book, [p for p in purchases if p.name in {o.name for o in shown}]),
    )


def _item_prices(book: PriceBook, purchases: Sequence[Purchase]) -> dict[str, float | None]:
    costs = {part: book.cost((part,), p.machine) for p in purchases for part in p.parts}
    return {part: None if cost.missing else cost.known for part, cost in sorted(costs.items())}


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
) -> PriceBook:
    sheet = read_sheet({} if prices is None else prices, described)
    own = {name: price for name, (_, price) in described.items() if price is not None}
    return PriceBook(Sheet(sheet.prices | read_sheet(own, own).prices, sheet.currency), currency)


def _price_warnings(book: PriceBook, options: Sequence[Option]) -> Iterator[AnyNote]:
    if dates := sorted(q.date[:7] for option in options for q in option.prices if q.date):
        span = " to ".join(dict.fromkeys((dates[0], dates[-1])))
        yield (
            f"Starter prices are rough, second-hand US figures of {span}, when prices were rising. "
            "Check them, and give your own."
        )
        if book.is_currency_assumed:
            yield "Your prices name no currency, and are taken as USD; --currency names another."
    if not book.starter:
        yield f"Starter prices are in USD, so only your own, in {book.currency}, are used."
