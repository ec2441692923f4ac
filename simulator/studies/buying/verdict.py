"""Which option to buy, in a sentence, and at what price another would win."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from simulator.studies.buying.option import Option, ratio_range, too_close
from simulator.studies.buying.pricing import money
from simulator.units import duration

_WORTH_BUYING = 1.1  # times the present speed
_WORTH_MORE_MONEY = 1.05


class Terms(NamedTuple):
    budget: float | None
    target_tok_s: float | None
    currency: str
    objective: str
    has_prices: bool


class BreakEven(NamedTuple):
    runner_up: str
    price: float
    sentence: str


def reaches(option: Option, target_tok_s: float | None) -> bool:
    return option.fits and option._user_tok_s >= (target_tok_s or 0)


def value(speed: float, price: float, present_speed: float) -> float:
    """Doublings of speed for the money; or without a working machine, speed for the money."""
    return (math.log2(speed / present_speed) if present_speed else speed) / max(price, 1)


def _value(option: Option, current: Option | None) -> float:
    present = current._speed if current and current.fits else 0
    return value(option._speed, option.price or 0, present)


def pick_of(options: Sequence[Option], current: Option | None, terms: Terms) -> Option | None:
    """`options` are priced, within the limits, and cheapest first."""
    if terms.target_tok_s:
        is_enough = current and reaches(current, terms.target_tok_s)
        return None if is_enough or not options else options[0]
    if current and current.fits:
        options = [
            option
            for option in options
            if option._speed > current._speed * _WORTH_BUYING and not too_close(option, current)
        ]
    if not options or terms.budget is None:
        return max(options, key=lambda option: _value(option, current), default=None)
    fastest = max(option._speed for option in options)
    level = [option for option in options if option._speed * _WORTH_MORE_MONEY >= fastest]
    return min(level, key=lambda option: option._is_unusual)


def _speed_words(option: Option, terms: Terms) -> str:
    if option.total_s:
        took = f"the workload takes {duration(option.total_s)}"
        return f"decode runs at {option.tok_s:,.0f} tok/s and {took}"
    if terms.objective == "request":
        return f"a request takes {duration(1 / option._speed)}"
    return f"{terms.objective} runs at {option._speed:,.0f} tok/s"


def verdict_of(
    pick: Option | None, options: Sequence[Option], current: Option | None, terms: Terms
) -> str:
    within = f" within {money(terms.budget, terms.currency)}" if terms.budget else ""
    if pick is None:
        return _no_purchase(options, current, terms, within)
    price = money(pick.price or 0, terms.currency)
    is_rough = any(quote.date for quote in pick.prices)
    action = f"Add {pick.name[4:]}" if pick.name.startswith("add ") else f"Buy {pick.name}"
    opening = f"{action} for {'about ' * is_rough}{price}"
    opening += ", the best value" * (not terms.budget and not terms.target_tok_s)
    opening += ", if you accept its caveats" * pick._is_unusual
    mean = " on average" * (len(pick.tok_s_by_model) > 1)
    unchecked = f"; few runs check {' or '.join(sorted(pick._features))}" * bool(pick._features)
    if current and current.fits:
        low, high = ratio_range(pick, current)
        return (
            f"{opening}: {_speed_words(pick, terms)}{mean}, "
            f"{pick._speed / current._speed:.1f} times as fast as now "
            f"(likely {low:.1f} to {high:.1f}{unchecked})."
        )
    now = f", and {' and '.join(current._misfits)} then fits" if current else ""
    is_decode = terms.objective == "decode" and not pick.total_s
    doubt = f"likely {'decoding ' * (not is_decode)}{pick.low:,.0f} to {pick.high:,.0f} tok/s"
    return f"{opening}: {_speed_words(pick, terms)}{mean} ({doubt}{unchecked}){now}."


def _no_purchase(
    options: Sequence[Option], current: Option | None, terms: Terms, within: str
) -> str:
    target = terms.target_tok_s
    if current and target and reaches(current, target):
        return f"Keep what you have: it already reaches {target:g} tok/s."
    if not terms.has_prices:
        return f"No verdict: no purchase has a price in {terms.currency}. Give yours (--prices)."
    if current and current.fits and not target:
        return f"Keep what you have: {_why_no_gain(options, current, within)}."
    aim = f"reaches {target:g} tok/s" if target else "fits"
    untried = "" if current else " Builds without a GPU were not tried."
    return f"Buy nothing yet: no purchase with a price{within} {aim}.{untried}"


def _why_no_gain(options: Sequence[Option], current: Option, within: str) -> str:
    if not options:
        return f"nothing with a price{within} is faster"
    best = max(options, key=lambda option: option._speed)
    name, gain = f"the best purchase{within}, {best.name},", best._speed / current._speed
    if gain <= _WORTH_BUYING:
        return f"{name} gains only {gain - 1:.0%}"
    low, high = ratio_range(best, current)
    return (
        f"{name} may gain {gain - 1:.0%}, but that is too unsure to pay for "
        f"(likely {low - 1:+.0%} to {high - 1:+.0%})"
    )


def _without_ram(option: Option) -> list[str]:
    return [part for part in option.parts if "DDR" not in part]


def break_even(
    pick: Option | None,
    options: Sequence[Option],
    dearer: Option | None,
    current: Option | None,
    terms: Terms,
) -> BreakEven | None:
    """`dearer` is the cheapest beyond the budget that is clearly faster."""

    def wins_below(other: Option, price: float, why: str = "") -> BreakEven:
        now, then = (money(amount or 0, terms.currency) for amount in (other.price, price))
        return BreakEven(
            other.name,
            price,
            f"The runner-up is {other.name}{why}: now {now}, it would win at {then} or less.",
        )

    others = [option for option in options if option is not pick]
    if dearer and terms.budget and not (pick and terms.target_tok_s):
        base = pick or (current if current and current.fits else None)
        return wins_below(
            dearer, terms.budget, f", {dearer._speed / base._speed - 1:.0%} faster" if base else ""
        )
    if pick is None or not others:
        return None
    if terms.target_tok_s:
        # The same cards with more RAM would always cost more.
        rivals = [option for option in others if _without_ram(option) != _without_ram(pick)]
        return wins_below((rivals or others)[0], pick.price or 0)
    if terms.budget is None:
        second = max(others, key=lambda option: _value(option, current))
        ratio = _value(second, current) / _value(pick, current)
        return wins_below(second, (second.price or 0) * ratio)
    second = max(others, key=lambda option: option._speed)
    if second._speed * _WORTH_MORE_MONEY > pick._speed and (second.price or 0) < (pick.price or 0):
        sentence = (
            f"The runner-up is {second.name}: as fast for "
            f"{money(second.price or 0, terms.currency)}, if you accept its caveats."
        )
        return BreakEven(second.name, second.price or 0, sentence)
    if second._speed > pick._speed:
        return wins_below(second, pick.price or 0, ", hardly faster")
    sentence = (
        f"The runner-up is {second.name}, {1 - second._speed / pick._speed:.0%} slower: it wins if "
        f"{pick.name} costs more than {money(terms.budget, terms.currency)}."
    )
    return BreakEven(second.name, terms.budget, sentence)
