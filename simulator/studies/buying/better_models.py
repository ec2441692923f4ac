"""What would the money let me run? Each purchase is ranked by the best model that it runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from simulator.domain.machine import Machine
from simulator.domain.progress import Progress
from simulator.engines.shells import usual_shell
from simulator.studies.buying import notes
from simulator.studies.buying.option import Option, option_of, unchecked_in
from simulator.studies.buying.purchases import Purchase
from simulator.studies.buying.shopping import caveats_for, pooled
from simulator.studies.buying.verdict import Terms
from simulator.studies.planning.goal import Goal
from simulator.studies.quality import USABLE_TOK_S
from simulator.studies.recommending.option import model_option
from simulator.studies.recommending.search import Finder, Found
from simulator.studies.recommending.shelf import Shelf
from simulator.studies.recommending.steps import LEVEL_POINTS, points_to_beat


def model_ladder(
    shelf: Shelf,
    goal: Goal,
    owned: Machine | None,
    purchases: Sequence[Purchase],
    terms: Terms,
    progress: Progress,
) -> tuple[Option | None, list[Option]]:
    """Give what runs now. Then go up in price, and keep each purchase that runs a better model."""
    tok_s = terms.target_tok_s or USABLE_TOK_S
    best = Finder(shelf, owned, goal).best(tok_s) if owned else None
    current = None
    if owned and best:
        current = _option(Purchase("current", owned.label, (), owned), best, owned)

    # No money goes on a speed that few runs check, unless the present one is as unsure.
    trusted = current._features if current else frozenset()
    ladder = []
    for purchase in progress(_on_offer(purchases, terms.budget), "Trying each purchase"):
        above, is_calibrated = points_to_beat(best), not purchase.is_new_host
        as_one = pooled(purchase.machine)
        if as_one is not purchase.machine:
            screening = Finder(shelf, as_one, goal, is_calibrated)
            if not screening.best_way(tok_s, above):
                continue
        found = Finder(shelf, purchase.machine, goal, is_calibrated).best(tok_s, above)
        if found and (purchase.is_always_listed or unchecked_in([found.plan]) <= trusted):
            best = found
            ladder.append(_option(purchase, found, owned))
    return current, ladder


def _on_offer(purchases: Sequence[Purchase], budget: float | None) -> list[Purchase]:
    """Server or modded cards count only if the user priced them, and linked boxes never."""
    offered = []
    for purchase in purchases:
        is_affordable = not purchase.cost.missing and (not budget or purchase.cost.outlay <= budget)
        is_plain = not purchase.is_unusual and not purchase.machine.remotes
        if is_affordable and (is_plain or purchase.is_always_listed):
            offered.append(purchase)
    return sorted(offered, key=lambda purchase: purchase.cost.extra)


def _option(purchase: Purchase, found: Found, owned: Machine | None) -> Option:
    return replace(
        option_of(purchase, {found.plan.loaded.job.model.label: found.plan}),
        runs=model_option(found, usual_shell(purchase.machine.os)),
        _caveats=() if purchase.kind == "current" else caveats_for(purchase, [found.plan], owned),
    )


def ladder_pick(ladder: Sequence[Option], current: Option | None, terms: Terms) -> Option | None:
    """A budget buys the top of the ladder. Without one, the pick is the first clear step up."""
    least = current.runs.quality + LEVEL_POINTS if current and current.runs else -math.inf
    clear = [option for option in ladder if option.runs and option.runs.quality >= least]
    return clear[-1 if terms.budget else 0] if clear else None


def ladder_verdict(pick: Option | None, current: Option | None, terms: Terms) -> notes.Verdict:
    limits = terms._replace(target_tok_s=terms.target_tok_s or USABLE_TOK_S).limits
    now = current.runs if current else None
    if pick and pick.runs:
        gain = pick.runs.quality - now.quality if now else None
        bought = (pick.name, pick._is_addition, pick.price or 0)
        return notes.BuyToRun(*limits, *bought, pick.runs.model, pick.runs.user_speeds, gain)
    if not terms.has_prices:
        return notes.NoPrices(*limits)
    if now:
        return notes.NoBetterModel(*limits, now.model)
    return notes.NothingWillDo(*limits)
