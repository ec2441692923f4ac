"""Narrow all the purchases down to the few that are worth showing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from simulator.domain.progress import Progress
from simulator.studies.buying.contest import entrants_among
from simulator.studies.buying.option import Option, working_speed
from simulator.studies.buying.purchases import Purchase
from simulator.studies.buying.shopping import Screened, Shop
from simulator.studies.buying.verdict import Terms, reaches, value

_WORTH_LISTING, _CLEARLY_FASTER = 1.01, 1.1
_LEFT_TO_TUNING = 0.97  # of a target, which a whole search may then reach
_STEPS, _MOST_ROWS = (1.04, 1.08, 1.15, 1.3, 2), 6  # in speed from one row to the next
_FINALISTS, _CHEAPEST, _MOST_UNPRICED, _MOST_BEYOND_BUDGET = 4, 3, 4, 25


class Shortlist(NamedTuple):
    priced: list[Option]  # the cheapest first
    unpriced: list[Option]  # the fastest first
    dearer: Option | None  # the cheapest beyond the budget that is clearly faster
    entrants: list[Purchase]  # the likely best of each family


def shortlist(
    shop: Shop, purchases: Sequence[Purchase], terms: Terms, progress: Progress
) -> Shortlist:
    within, beyond = [], []
    # A bundle is worth a quote only where its card or its RAM alone is.
    offered = [p for p in purchases if not (p.cost.missing and p.kind == "bundle")]
    offered.sort(key=lambda purchase: (bool(purchase.cost.missing), purchase.cost.extra))
    for purchase in (purchase for purchase in offered if not purchase.bar):
        if not terms.budget or purchase.cost.outlay <= terms.budget:
            within.append(purchase)
        elif not purchase.cost.missing:
            beyond.append(purchase)

    screened = [shop.screen(purchase) for purchase in progress(within, "Planning each purchase")]
    promising = [one for one in screened if one and _is_promising(one, shop, terms)]
    priced = [one for one in promising if not one.purchase.cost.missing]
    unpriced = [one for one in promising if one.purchase.cost.missing]

    present_speed = working_speed(shop.current)
    leaders = _leaders(priced, present_speed, terms)
    checked = [one for one in priced if shop.is_checked(one)]
    if not all(map(shop.is_checked, leaders)):  # They may not hold their lead.
        leaders += _likely_picks(checked, present_speed, terms)
    entrants = entrants_among(shop, offered, terms)
    leaders += [one for one in priced if any(one.purchase is entrant for entrant in entrants)]
    tuned = _tuned(shop, priced, leaders, terms, progress)
    options = [shop.doubting(option, tuned) for option in tuned]
    best_speed = max((option._merit for option in options), default=present_speed)
    to_quote = [one.purchase for one in _worth_a_quote(unpriced, priced, terms)]
    return Shortlist(
        _marking_beaten(options, present_speed),
        [shop.described(purchase, shop.rough_plans(purchase)) for purchase in to_quote],
        _first_faster(shop, beyond, best_speed * _CLEARLY_FASTER, options, terms),
        entrants,
    )


def _is_promising(one: Screened, shop: Shop, terms: Terms) -> bool:
    slowest = min(plan.user_decode for plan in one.plans)
    may_reach_target = slowest >= (terms.target_tok_s or 0) * _LEFT_TO_TUNING
    return one.fits and may_reach_target and one.speed > shop.speed_to_beat * _WORTH_LISTING


def _by_price(found: Sequence[Screened]) -> list[Screened]:
    return sorted(found, key=lambda one: (one.cost, -one.speed))


def _ladder(found: Sequence[Screened], speed: float, step: float) -> list[Screened]:
    """Go up in price, and keep each purchase that is `step` times as fast as the last kept."""
    kept = []
    for one in _by_price(found):
        if one.speed > speed * step:
            kept.append(one)
            speed = one.speed
    return kept


def _leaders(priced: Sequence[Screened], present_speed: float, terms: Terms) -> list[Screened]:
    """Choose the purchases that get a whole search: a table's rows, and any likely pick."""
    for step in _STEPS:
        leaders = _ladder(priced, present_speed, step)
        if len(leaders) <= _MOST_ROWS:
            break
    usual = [one for one in priced if not one.purchase.is_unusual]
    if terms.budget and not terms.target_tok_s:  # Screening may have misplaced the fastest.
        leaders += sorted(priced, key=lambda one: -one.speed)[:_FINALISTS]
    for among in (priced, usual):
        leaders += _likely_picks(among, present_speed, terms)
    return leaders + _ladder(usual, present_speed, _STEPS[0])[-1:]


def _likely_picks(among: Sequence[Screened], present_speed: float, terms: Terms) -> list[Screened]:
    if terms.target_tok_s:
        return list(among[:_CHEAPEST])
    if terms.budget:
        return _ladder(among, present_speed, _STEPS[0])[-1:]
    return sorted(among, key=lambda one: value(one.speed, one.cost, present_speed))[-1:]


def _tuned(
    shop: Shop,
    priced: Sequence[Screened],
    leaders: Sequence[Screened],
    terms: Terms,
    progress: Progress,
) -> list[Option]:
    """What the user priced is listed even if it does not lead, but keeps its rough plan."""
    names = {one.purchase.name for one in leaders}
    listed = [one for one in priced if one.purchase.name in names or one.purchase.is_always_listed]
    options = []
    for purchase, plans in progress(_by_price(listed), "Tuning the leaders"):
        is_leader = purchase.name in names
        options.append(shop.option(purchase) if is_leader else shop.described(purchase, plans))
    return [option for option in options if reaches(option, terms.target_tok_s)]


def _marking_beaten(options: Sequence[Option], present_speed: float) -> list[Option]:
    """An option must beat all cheaper ones. Only against unusual cards will a tiny lead do."""
    marked = []
    fastest = surest = fastest_usual = present_speed
    for option in options:
        # A lead that few runs check does not put a checked option out of the running.
        best = surest if option._trust == 1 else fastest
        rival = best if option._is_unusual else fastest_usual
        is_beaten = option._speed <= max(best, rival * _WORTH_LISTING)
        marked.append(replace(option, is_beaten=is_beaten))
        fastest, surest = max(fastest, option._speed), max(surest, option._merit)
        if not option._is_unusual:
            fastest_usual = max(fastest_usual, option._merit)
    return marked


def _worth_a_quote(
    unpriced: Sequence[Screened], priced: Sequence[Screened], terms: Terms
) -> list[Screened]:
    asked = [one for one in unpriced if _is_worth_asking(one, priced, terms)]
    asked.sort(key=lambda one: (one.purchase.kind != "candidate", -one.speed))
    distinct = []
    for position, one in enumerate(asked):
        if not any(_repeats(one, earlier) for earlier in asked[:position]):
            distinct.append(one)
    return distinct[:_MOST_UNPRICED]


def _is_worth_asking(one: Screened, priced: Sequence[Screened], terms: Terms) -> bool:
    """It must beat what the money would buy otherwise, and not have cost more even at launch."""
    if one.purchase.kind == "candidate":
        return True
    at_launch = (one.purchase.launch_usd or 0) * (terms.rate or 1)
    if terms.rate and terms.budget and at_launch - one.purchase.cost.sale > terms.budget:
        return False
    rivals = priced if terms.budget else [r for r in priced if r.cost <= one.cost + at_launch]
    return all(one.speed > rival.speed for rival in rivals)


def _repeats(one: Screened, faster: Screened) -> bool:
    own, other = one.purchase, faster.purchase
    is_alike = own.cards == other.cards and own.machine.cpu == other.machine.cpu
    is_level = is_alike and one.speed * _WORTH_LISTING > faster.speed and own.kind != "candidate"
    return is_level or own.cost.missing == other.cost.missing


def _first_faster(
    shop: Shop, purchases: Sequence[Purchase], speed: float, rivals: Sequence[Option], terms: Terms
) -> Option | None:
    tried = 0
    for purchase in purchases:
        one = shop.screen(purchase)
        if one is None:
            continue
        if one.speed > speed and _is_promising(one, shop, terms):
            rough = shop.doubting(shop.described(purchase, one.plans), rivals)
            if rough._merit > speed:
                return shop.option(purchase)
        tried += 1
        if tried == _MOST_BEYOND_BUDGET:
            break
    return None
