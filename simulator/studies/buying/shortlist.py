"""From every offer to the few that are worth showing."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from simulator.domain.progress import Progress
from simulator.readers.starter_prices import CURRENCY
from simulator.studies.buying.option import Option, ratio_range
from simulator.studies.buying.shopping import Offer, Screened, Shop, unbeaten
from simulator.studies.buying.verdict import Terms, reaches, value

_WORTH_LISTING, _CLEARLY_FASTER = 1.01, 1.1
_LEFT_TO_TUNING = 0.97  # of a target, which a whole search may then reach
_WORTH_A_ROW, _MOST_ROWS = (1.04, 1.08, 1.15, 1.3), 8
_FINALISTS, _CHEAPEST, _MOST_UNPRICED, _MOST_BEYOND_BUDGET = 4, 3, 4, 25


def shortlist(
    shop: Shop, offers: Sequence[Offer], current: Option | None, terms: Terms, progress: Progress
) -> tuple[list[Option], list[Option], Option | None]:
    """The priced options by price, the unpriced by speed, and the first faster one beyond reach."""
    least = current._speed if current and current.fits else 0
    offers = sorted(offers, key=lambda offer: (bool(offer.cost.missing), offer.cost.known))
    # A bundle is worth asking the price of only where its card or its RAM alone is.
    offers = [o for o in offers if not (o.cost.missing and o.purchase.kind == "bundle")]
    within = [offer for offer in offers if offer.cost.known <= (terms.budget or offer.cost.known)]

    def is_good(one: Screened | None) -> bool:
        if one is None or not one.fits:
            return False
        slowest = min(plan.user_decode for plan in one.plans)
        may_reach_target = slowest >= (terms.target_tok_s or 0) * _LEFT_TO_TUNING
        return may_reach_target and one.speed > shop.speed_to_beat * _WORTH_LISTING

    def finished(one: Screened, is_rough: bool = False) -> Option:
        option = shop.option(one.offer, one.plans if is_rough else None)
        if terms.budget and option.unpriced_parts:
            option = replace(option, budget_left=terms.budget - one.offer.cost.known)
        if not current:
            return option
        low, high = ratio_range(option, current)
        gain = option._speed / current._speed
        return replace(option, gain=gain - 1, gain_low=low - 1, gain_high=high - 1)

    screened = [shop.screen(offer) for offer in progress(within, "Planning each purchase")]
    good = [one for one in screened if one and is_good(one)]
    known = [one for one in good if not one.offer.cost.missing]
    spaced = (unbeaten(known, least, step) for step in _WORTH_A_ROW)
    leaders = next((some for some in spaced if len(some) <= _MOST_ROWS), unbeaten(known, least, 2))
    usual = [one for one in known if not one.is_unusual]
    leaders += unbeaten(usual, least, _WORTH_A_ROW[0])[-1:]
    for some in (known, usual):  # spacing the rows must not skip what would be picked
        if terms.target_tok_s:
            leaders += some[:_CHEAPEST]
        elif not terms.budget:
            leaders += sorted(some, key=lambda o: value(o.speed, o.offer.cost.known, least))[-1:]
    if terms.budget and not terms.target_tok_s:  # screening may have misplaced the fastest
        leaders += sorted(known, key=lambda one: -one.speed)[:_FINALISTS]
    names = {one.offer.purchase.name for one in leaders}
    asked = [o for o in known if o.offer.is_always_listed or o.offer.purchase.name in names]
    priced, fastest, fastest_usual = [], least, least
    for one in progress(
        sorted(asked, key=lambda o: (o.offer.cost.known, -o.speed)), "Tuning the leaders"
    ):
        option = finished(one, is_rough=one.offer.purchase.name not in names)
        if reaches(option, terms.target_tok_s):
            bar = fastest if option._is_unusual else fastest_usual
            is_beaten = option._speed <= max(fastest, bar * _WORTH_LISTING)
            priced.append(replace(option, is_beaten=is_beaten))
            fastest = max(fastest, option._speed)
            fastest_usual = fastest_usual if option._is_unusual else max(bar, option._speed)

    best = max((one.speed for one in leaders), default=least)
    open_ones = [o for o in good if o.offer.cost.missing and _is_worth_asking(o, known, terms)]
    open_ones.sort(key=lambda one: (one.offer.purchase.kind != "candidate", -one.speed))
    unpriced = [
        one for n, one in enumerate(open_ones) if not any(_repeats(one, o) for o in open_ones[:n])
    ]
    beyond = [
        o for o in offers if not o.cost.missing and o.cost.known > (terms.budget or o.cost.known)
    ]
    tried = itertools.islice(filter(None, map(shop.screen, beyond)), _MOST_BEYOND_BUDGET)
    dearer = next(
        (one for one in tried if is_good(one) and one.speed > best * _CLEARLY_FASTER), None
    )
    return priced, [finished(one) for one in unpriced[:_MOST_UNPRICED]], dearer and finished(dearer)


def _is_worth_asking(one: Screened, known: Sequence[Screened], terms: Terms) -> bool:
    """It must beat what the money would buy otherwise, and not have cost more even at launch."""
    purchase, cost = one.offer
    if purchase.kind == "candidate":
        return True
    limit = terms.budget or cost.known + (purchase.launch_usd or 0)
    rivals = (other.speed for other in known if other.offer.cost.known <= limit)
    is_in_reach = terms.currency != CURRENCY or (purchase.launch_usd or 0) <= limit
    return is_in_reach and one.speed > max(rivals, default=0)


def _repeats(one: Screened, faster: Screened) -> bool:
    own, other = one.offer.purchase, faster.offer.purchase
    is_alike = own.cards == other.cards and own.machine.cpu == other.machine.cpu
    is_level = is_alike and one.speed * _WORTH_LISTING > faster.speed and own.kind != "candidate"
    return is_level or one.offer.cost.missing == faster.offer.cost.missing
