"""Find the best of each family of purchases, and why it lost."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from simulator.errors import RefusedError
from simulator.studies.buying.notes import Bar, Family, Loss, WhyNot
from simulator.studies.buying.option import Option, too_close, working_speed
from simulator.studies.buying.purchases import Purchase
from simulator.studies.buying.shopping import Screened, Shop, memory_gib
from simulator.studies.buying.verdict import (
    WORTH_BUYING,
    WORTH_MORE_MONEY,
    Terms,
    pick_of,
    reaches,
    value,
)
from simulator.studies.result import worded

_LEVEL = 0.015


@dataclass(frozen=True)
class Contender(Option):
    """Its `kind` is its family."""

    _why_not: WhyNot | None = None  # None for the winner

    @property
    def why_not(self) -> str | None:
        return worded(self._why_not) if self._why_not else None


def entrants_among(shop: Shop, purchases: Sequence[Purchase], terms: Terms) -> list[Purchase]:
    """Choose one of each family by rough plans. `purchases` are the cheapest first."""
    families = defaultdict(list)
    for purchase in purchases:
        if purchase.family is not Family.OTHER_UNIFIED or not purchase.cost.missing:
            families[purchase.family].append(purchase)
    return [_entrant(shop, families[family], terms) for family in Family if family in families]


def _entrant(shop: Shop, purchases: Sequence[Purchase], terms: Terms) -> Purchase:
    """Failing an affordable one, it is the cheapest that fits, and failing that the largest."""
    priced = [purchase for purchase in purchases if not purchase.cost.missing]
    within = [p for p in priced if not terms.budget or p.cost.outlay <= terms.budget]
    if fitting := list(_fitting(shop, within)):
        checked = [one for one in fitting if shop.is_checked(one)]
        usual = [one for one in checked if not one.purchase.is_unusual]
        likely = [_likely_best(own, shop, terms) for own in (fitting, checked, usual) if own]
        finalists = {one.purchase.name: one for one in likely}
        rough = [shop.described(*one) for one in finalists.values()]
        best = _best([shop.doubting(option, rough) for option in rough], shop.current, terms)
        return finalists[best.name].purchase
    if cheapest := next(_fitting(shop, purchases), None):
        return cheapest.purchase
    singles = [purchase for purchase in priced or purchases if not purchase.machine.remotes]
    return max(singles, key=lambda purchase: memory_gib(purchase.machine))


def _fitting(shop: Shop, purchases: Sequence[Purchase]) -> Iterator[Screened]:
    """A build that is only shown is tried with the cheapest RAM that will do."""
    done = set()
    for purchase in purchases:
        parts = (purchase.machine.cpu.name, *(card.name for card in purchase.cards))
        if purchase.bar and purchase.cards and parts in done:
            continue
        if (one := shop.screen(purchase)) and one.fits:
            done.add(parts)
            yield one


def _likely_best(among: Sequence[Screened], shop: Shop, terms: Terms) -> Screened:
    if terms.target_tok_s:
        for one in among:
            if min(plan.user_decode for plan in one.plans) >= terms.target_tok_s:
                return one
    fastest = max(among, key=lambda one: one.speed)
    if terms.budget or terms.target_tok_s:
        return next(one for one in among if one.speed * WORTH_MORE_MONEY >= fastest.speed)
    present = working_speed(shop.current)
    if fastest.speed <= present:
        present = 0
    return max(among, key=lambda one: value(one.speed, one.cost, present))


def _best(options: Sequence[Option], current: Option | None, terms: Terms) -> Option:
    """Take the one that would be picked if there were no others."""
    able = [option for option in _by_cost(options) if reaches(option, terms.target_tok_s)]
    fastest = max(options, key=lambda option: option._merit)
    return pick_of(able, current, terms) or pick_of(able, None, terms) or fastest


def _by_cost(options: Sequence[Option]) -> list[Option]:
    return sorted(options, key=lambda option: option._cost)


def contenders_of(
    shop: Shop,
    entrants: Sequence[Purchase],
    listed: Sequence[tuple[Purchase, Option]],
    pick: Option | None,
    terms: Terms,
) -> list[Contender]:
    """A listed option stands for its family if it turned out better than the family's entrant."""
    found: list[tuple[Family, Option, Bar | None]] = []
    if shop.current:
        found.append((Family.KEEP, shop.current, None))
    others = [option for _, option in listed]
    for entrant in entrants:
        own = [option for purchase, option in listed if purchase.family is entrant.family]
        if pick and pick in own:
            found.append((entrant.family, pick, None))
        elif own:
            found.append((entrant.family, _best(own, shop.current, terms), entrant.bar))
        else:
            with suppress(RefusedError):  # The engine does not run on this family.
                option = shop.doubting(shop.option(entrant), others)
                found.append((entrant.family, option, entrant.bar))
    contenders = []
    for family, option, bar in found:
        why_not = _why_not(option, bar, pick, shop.current, terms)
        contenders.append(replace(Contender(**vars(option)), kind=family.value, _why_not=why_not))
    return contenders


def _why_not(
    option: Option, bar: Bar | None, pick: Option | None, current: Option | None, terms: Terms
) -> WhyNot | None:
    winner = pick or (current if current and reaches(current, terms.target_tok_s) else None)
    if option is winner:
        return None
    times = option._speed / winner._speed if winner else None
    money = option._cost - (winner._cost if winner else 0)
    over = (option.price or 0) - option.sale - terms.budget if terms.budget else 0
    reason: Loss | Bar
    if not option.fits:
        reason = Loss.DOES_NOT_FIT
    elif not reaches(option, terms.target_tok_s):
        reason = Loss.BELOW_TARGET
    elif option.unpriced_parts:
        reason = Loss.NO_PRICE
    elif over > 0:
        reason, money = Loss.OVER_BUDGET, over
    elif bar and pick_of(_by_cost([pick, option] if pick else [option]), current, terms) is option:
        reason = bar
    else:
        reason = _against(option, winner or option, pick is None, terms)
    return WhyNot(reason, terms.currency, times, money)


def _against(option: Option, winner: Option, is_kept: bool, terms: Terms) -> Loss:
    """Both fit, are affordable, and reach any target."""
    if terms.target_tok_s:
        return Loss.DEARER if is_kept or option._cost >= winner._cost else Loss.UNCHECKED
    if math.isclose(option._speed, winner._speed, rel_tol=_LEVEL) and option._cost > winner._cost:
        return Loss.AS_FAST
    if option._speed <= winner._speed:
        return Loss.SLOWER
    if is_kept:
        is_unsure = option._speed > winner._speed * WORTH_BUYING and too_close(option, winner)
        return Loss.GAIN_UNSURE if is_unsure else Loss.HARDLY_FASTER
    if option._speed <= winner._speed * WORTH_MORE_MONEY and option._cost >= winner._cost:
        return Loss.HARDLY_FASTER
    if option._trust < 1 and (terms.budget or option._cost <= winner._cost):
        return Loss.UNCHECKED
    if terms.budget:
        return Loss.UNUSUAL if option._is_unusual else Loss.GAIN_UNSURE
    return Loss.LESS_VALUE
