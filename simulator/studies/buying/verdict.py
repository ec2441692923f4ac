"""Decide which option to buy, and at what price another would win."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from simulator.studies.buying import notes
from simulator.studies.buying.option import Option, ratio_between, too_close, working_speed

WORTH_BUYING = 1.1  # times the present speed
WORTH_MORE_MONEY = 1.05


class Terms(NamedTuple):
    budget: float | None
    target_tok_s: float | None
    currency: str
    objective: str
    has_prices: bool
    rate: float | None = 1  # of the currency to the dollar

    @property
    def limits(self) -> tuple[float | None, float | None, str]:
        """Every verdict starts with these facts."""
        return self.budget, self.target_tok_s, self.currency


def reaches(option: Option, target_tok_s: float | None) -> bool:
    return option.fits and option._user_tok_s >= (target_tok_s or 0)


def value(speed: float, price: float, present_speed: float) -> float:
    """Value is doublings of speed for the money, or without a working machine, speed for it."""
    return (math.log2(speed / present_speed) if present_speed else speed) / max(price, 1)


def _value(option: Option, current: Option | None) -> float:
    return value(option._merit, option._cost, working_speed(current))


def pick_of(options: Sequence[Option], current: Option | None, terms: Terms) -> Option | None:
    """`options` are priced, within the limits, and cheapest first."""
    if terms.target_tok_s:
        is_enough = current and reaches(current, terms.target_tok_s)
        sure = [one for one in options if one._user_tok_s * one._trust >= terms.target_tok_s]
        return None if is_enough or not options else (sure or options)[0]
    if current and current.fits:
        options = [
            option
            for option in options
            if option._speed > current._speed * WORTH_BUYING and not too_close(option, current)
        ]
    if not options or terms.budget is None:
        return max(options, key=lambda option: _value(option, current), default=None)
    fastest = max(option._merit for option in options)
    level = [option for option in options if option._merit * WORTH_MORE_MONEY >= fastest]
    return min(level, key=lambda option: option._is_unusual)


def verdict_of(
    pick: Option | None, options: Sequence[Option], current: Option | None, terms: Terms
) -> notes.Verdict:
    if pick is None:
        return _no_purchase(options, current, terms)
    times_as_fast = None
    if current and current.fits:
        low, high, _ = ratio_between(pick, current)
        times_as_fast = (pick._speed / current._speed, low, high)
    return notes.Buy(
        *terms.limits,
        name=pick.name,
        is_addition=pick._is_addition,
        price=pick.price or 0,
        has_starter_prices=any(quote.date for quote in pick.prices),
        is_unusual=pick._is_unusual,
        objective="workload" if pick.total_s else terms.objective,
        speed=pick._speed,
        tok_s=(pick.tok_s, pick.low, pick.high),
        sale=pick.sale,
        has_users=pick.wait_s is not None,
        times_as_fast=times_as_fast,
        models=len(pick.tok_s_by_model),
        then_fitting=current._misfits if current else (),
        unchecked=tuple(sorted(pick._features)),
    )


def _no_purchase(options: Sequence[Option], current: Option | None, terms: Terms) -> notes.Verdict:
    if current and terms.target_tok_s and reaches(current, terms.target_tok_s):
        return notes.AlreadyFastEnough(*terms.limits)
    if not terms.has_prices:
        return notes.NoPrices(*terms.limits)
    if current is None or not current.fits or terms.target_tok_s:
        return notes.NothingWillDo(*terms.limits)
    if not options:
        return notes.NothingFaster(*terms.limits)
    best = max(options, key=lambda option: option._speed)
    ratio = best._speed / current._speed
    if ratio <= WORTH_BUYING:
        return notes.GainTooSmall(*terms.limits, best.name, ratio - 1)
    low, high, _ = ratio_between(best, current)
    return notes.GainTooUnsure(*terms.limits, best.name, ratio - 1, low - 1, high - 1)


def _without_ram(option: Option) -> list[str]:
    return [part for part in option.parts if "DDR" not in part]


def break_even(
    pick: Option | None,
    options: Sequence[Option],
    dearer: Option | None,
    current: Option | None,
    terms: Terms,
) -> notes.BreakEven | None:
    """`dearer` is the cheapest beyond the budget that is clearly faster."""

    def wins_at(rival: Option, cost: float) -> notes.WinsIfCheaper:
        return priced_at(rival, (rival.price or 0) + cost - rival._cost)

    def priced_at(rival: Option, price: float) -> notes.WinsIfCheaper:
        return notes.WinsIfCheaper(rival.name, math.floor(price), terms.currency, rival.price or 0)

    if dearer and terms.budget and not (pick and terms.target_tok_s):
        base_speed = pick._speed if pick else working_speed(current)
        lead = dearer._speed / base_speed - 1 if base_speed else None
        return replace(priced_at(dearer, terms.budget + dearer.sale), lead=lead)
    others = [option for option in options if option is not pick]
    if pick is None or not others:
        return None
    if terms.target_tok_s:
        others = [option for option in others if option._cost >= pick._cost]
        if not others:  # The cheaper ones lost for being unsure, which no price changes.
            return None
        # The same cards with more RAM would always cost more.
        rivals = [option for option in others if _without_ram(option) != _without_ram(pick)]
        return wins_at((rivals or others)[0], pick._cost)
    if terms.budget is None:
        second = max(others, key=lambda option: _value(option, current))
        ratio = _value(second, current) / _value(pick, current)
        return wins_at(second, second._cost * ratio)
    second = max(others, key=lambda option: option._merit)
    if second._merit * WORTH_MORE_MONEY > pick._merit and second._cost < pick._cost:
        return notes.AsFastWithCaveats(second.name, second.price or 0, terms.currency)
    if second._merit > pick._merit:
        return replace(wins_at(second, pick._cost), is_hardly_faster=True)
    lag = 1 - second._speed / pick._speed
    most = terms.budget + pick.sale
    return notes.WinsIfPickIsDearer(second.name, most, terms.currency, pick.name, lag)


def closest_rival(
    pick: Option, options: Sequence[Option], current: Option | None, terms: Terms
) -> Option | None:
    """Find the best other use of the money: of the budget, or else of the pick's price."""
    limit = math.inf if terms.budget and not terms.target_tok_s else pick._cost
    rivals = [one for one in options if one is not pick and one._cost <= limit]
    if current and current.fits:
        rivals.append(current)
    return max(rivals, key=lambda one: one._merit, default=None)
