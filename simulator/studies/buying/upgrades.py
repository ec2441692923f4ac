"""Which upgrade, or which machine, should I buy?"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Unpack

from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.progress import Progress, silently
from simulator.domain.validation import Positive, Validated
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.fitting.fitted import fitted
from simulator.fitting.ranges import speed_range
from simulator.physics.timing.step import RESOURCES
from simulator.readers.files import PathLike
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.readers.prices import item_key, load_prices
from simulator.studies.buying.purchases import Purchase, upgrades_of, whole_builds
from simulator.studies.compare import as_list
from simulator.studies.help_text import with_options_help
from simulator.studies.notes import assumptions_of
from simulator.studies.planning.layouts import Sizes
from simulator.studies.planning.search import Goal, quick_best
from simulator.studies.result import Result

_WORTH_LISTING = 1.01
_Z_80 = 1.28
_SHARED_PART_DOUBT = 0.25  # of a gain that comes from the same parts, such as faster RAM
_LEAST_DOUBT = 0.01


class _Limits(Validated):
    budget: Annotated[Positive, Field(le=1e9)] | None = None
    target_tok_s: Positive | None = None


@dataclass(frozen=True)
class Option:
    """Speeds are for decode: the geometric mean over the models, each at its best placement."""

    kind: str
    name: str
    fits: bool
    tok_s: float
    low: float
    high: float
    prefill_tok_s: float
    tok_s_by_model: dict[str, float]
    gain: float | None = None
    price: float | None = None
    launch_usd: float | None = None
    too_close_to_next: bool = False
    parts: tuple[str, ...] = ()
    _cards_used: int = 0
    _shares: Mapping[tuple[str, str], float] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Upgrades(Result):
    """The result of `upgrades`.

    Attributes:
        current: The machine as it is, in the form of an option; or None.
        options: Each with a `name`, its `kind` and `parts`, decode `tok_s` from `low` to `high`,
            `prefill_tok_s`, `tok_s_by_model`, the `gain` (0.1 is 10%), your `price`, `launch_usd`,
            and whether it is `too_close_to_next` to tell apart.
        ranked_by: "speed" or "price".
    """

    current: Option | None
    options: list[Option]
    ranked_by: str
    assumptions: list[str]
    warnings: list[str]


def purchases_for(machine: Machine | None, builds: bool) -> list[Purchase]:
    found = list(upgrades_of(machine)) if machine else []
    return [*found, *whole_builds()] if builds or not found else found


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
    progress: Progress = silently,
    **options: Unpack[Options],
) -> Upgrades:
    """Rank what to buy: changes to a machine, or whole builds.

    Args:
        models: One or several, as for `predict`. All must fit.
        machine: The one to upgrade. Without it, whole builds are ranked.
        flags: The engine's own, which are kept.
        prices: A price sheet's path, or prices by item, in any one currency.
        budget: The most to spend, in that currency.
        target_tok_s: The decode speed that each model must reach. With prices, the cheapest then
            comes first; otherwise the fastest does.
        builds: Whether to rank whole builds beside the changes.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        `Upgrades`, with the `current` machine and the `options`, their speeds in tok/s.
    """
    limits = _Limits.parse({"budget": budget, "target_tok_s": target_tok_s})
    sheet = load_prices(prices) if prices is not None else {}
    warnings = []
    if machine and machine.remotes:
        machine = replace(machine, remotes=())
        warnings.append(
            "Purchases are ranked for this computer alone, without its [[remote]] ones."
        )
    purchases = purchases_for(machine, builds)
    jobs: list[tuple[Job, Sizes]] = [
        (make_job(model, machine or purchases[0].machine, flags, **options), {})
        for model in as_list(models)
    ]
    if not jobs:
        raise InputError("name at least one model")
    if jobs[0][0].settings.rpc:
        raise InputError("purchases are ranked for one computer, so leave --rpc out")
    current = _option(Purchase("current", machine.label, (), machine), jobs) if machine else None

    found = []
    for purchase in progress(purchases, "Planning each purchase"):
        costs = [sheet.get(item_key(part)) for part in purchase.parts]
        price = None if None in costs else sum(filter(None, costs))
        if sheet and limits.budget and (price is None or price > limits.budget):
            continue
        option = _option(purchase, jobs)
        gain = option.tok_s / current.tok_s - 1 if current else None
        is_better = not current or not current.fits or option.tok_s > current.tok_s * _WORTH_LISTING
        is_better = is_better and not (purchase.kind == "second gpu" and option._cards_used == 1)
        if (
            option.fits
            and is_better
            and min(option.tok_s_by_model.values()) >= (limits.target_tok_s or 0)
        ):
            found.append(replace(option, gain=gain, price=price))

    by_price = bool(sheet and limits.target_tok_s)
    found.sort(
        key=lambda o: (
            (math.inf if o.price is None else o.price, -o.tok_s) if by_price else (-o.tok_s, 0)
        )
    )
    if not sheet:
        warnings.append(
            "No prices were given, so this ranks by speed alone"
            + " and the budget is not applied" * bool(limits.budget)
            + (
                ". Launch prices mislead for used cards and memory: "
                "write a sheet with --write-prices."
            )
        )
    elif limits.budget:
        warnings.append(
            "Only purchases whose parts all have a price in the sheet are held against the budget."
        )
    ranked = [replace(a, too_close_to_next=too_close(a, b)) for a, b in itertools.pairwise(found)]
    notes = assumptions_of(quick_best(jobs[0][0], Goal()).loaded)
    general = [
        note
        for note in notes
        if machine or note.startswith(("The engine", "The cache", "Quantisation", "No context"))
    ]
    return Upgrades(
        current,
        ranked + found[-1:],
        "price" if by_price else "speed",
        [*general, "Power supply, case size and cooling are not checked."],
        warnings,
    )


def _option(purchase: Purchase, jobs: Sequence[tuple[Job, Sizes]]) -> Option:
    logs = [0.0] * 4
    by_model, fits, cards_used = {}, True, 0
    shares: dict[tuple[str, str], float] = defaultdict(float)
    for job, sizes in jobs:
        is_new_host = purchase.kind == "build"
        best = quick_best(
            replace(
                job, machine=purchase.machine, corrections=None if is_new_host else job.corrections
            ),
            Goal(),
            sizes,
        )
        loaded, step = best.loaded, best.loaded.step("decode")
        speeds = (step.tok_s, *speed_range(loaded, "decode", step), loaded.step("prefill").tok_s)
        logs = [
            total + math.log(speed) / len(jobs) for total, speed in zip(logs, speeds, strict=True)
        ]
        by_model[job.model.label], fits = float(step.tok_s), fits and best.fits
        on_gpu = float(sum(step.seconds[term] for term in RESOURCES["gpu"]) / step.total)
        cards = [purchase.machine.all_gpus[index].name for index in loaded.gpus]
        cards_used = max(cards_used, len(cards))
        shares["cpu", purchase.machine.cpu.name] += (1 - on_gpu) / len(jobs)
        for card in cards:
            shares["gpu", card] += on_gpu / len(cards) / len(jobs)
    tok_s, low, high, prefill = map(math.exp, logs)
    return Option(
        purchase.kind,
        purchase.name,
        fits,
        tok_s,
        low,
        high,
        prefill,
        by_model,
        launch_usd=purchase.launch_usd,
        parts=purchase.parts,
        _cards_used=cards_used,
        _shares=shares,
    )


def too_close(one: Option, other: Option) -> bool:
    """Whether the 80% range of their ratio holds 1.

    Each card and each CPU has an error of its own, which enters by its share of the time. What two
    options have in common cancels, so a small gain from faster RAM can still be a clear one.
    """
    ranges = fitted()["ranges"]["decode"]
    gap = abs(math.log(one.tok_s / other.tok_s))
    variance = _LEAST_DOUBT**2 + (_SHARED_PART_DOUBT * gap) ** 2
    for part in {*one._shares, *other._shares}:
        low, high = ranges["gpu" if part[0] == "gpu" else "offloaded"]
        difference = one._shares.get(part, 0) - other._shares.get(part, 0)
        variance += (difference * (high - low) / (2 * _Z_80)) ** 2
    return gap < _Z_80 * math.sqrt(variance)
