"""Word the notes about comparisons and purchases."""

from simulator.presentation.wording.phrase import Wording
from simulator.presentation.wording.quality import points
from simulator.studies.buying import notes
from simulator.studies.buying.notes import Bar, Condition, Drawback, Loss
from simulator.units import duration

_CONDITIONS = {
    Condition.RATED_WATTS: (
        "Watts are the rated power of the cards or the chip, and an allowance for the rest."
    ),
    Condition.REMOTES_IGNORED: (
        "Purchases are ranked for this computer alone, without its [[remote]] ones."
    ),
    Condition.BUDGET_NEEDS_PRICES: (
        "Only purchases whose parts all have a price are held against the budget."
    ),
    Condition.CURRENCY_ASSUMED: (
        "Your prices name no currency, and are taken as USD; --currency names another."
    ),
}
_DRAWBACKS = {
    Drawback.HEADLESS: "The {} has no display output, and no fan: it needs forced cooling.",
    Drawback.DATA_CENTRE_DRIVER: "On Windows the {} needs a data-centre driver; Linux is easier.",
    Drawback.MODDED: "The {} is modded: no maker's warranty, and often a loud blower.",
    Drawback.OLD_CUDA: "CUDA 13 dropped the {}, so it needs a CUDA 12 build and an old driver.",
    Drawback.OLD_ROCM: "Current ROCm has dropped the {}; it needs an old one, or Vulkan.",
    Drawback.INTEL: "Predictions for Intel cards are rough.",
    Drawback.MORE_POWER: "It draws more than now: check the power supply.",
    Drawback.SERVER_BOARD: (
        "A server board has only a basic console, and needs a cooler and strong airflow."
    ),
    Drawback.TWO_FREE_SLOTS: "Adding RAM needs two free slots.",
    Drawback.USED: "Used parts may have no warranty.",
    Drawback.LITTLE_RAM: "It leaves little RAM for other programs.",
    Drawback.RAISED_LIMIT: "The GPU's share of its memory must be raised first; `plan` says how.",
}


def money(amount: float, currency: str) -> str:
    return f"${amount:,.0f}" if currency == "USD" else f"{amount:,.0f} {currency}"


def _starter_prices(note: notes.StarterPrices) -> str:
    months = note.first_month
    if note.last_month != note.first_month:
        months += f" to {note.last_month}"
    return (
        f"Starter prices are rough, second-hand US figures of {months}, when prices were rising. "
        "Check them, and give your own."
    )


def _several_cards(note: notes.SeveralCards) -> str:
    risers = ", and risers" if note.count > 2 else ""
    return f"{note.count} cards need slots of x8 or more{risers}."


def _fixed_memory(note: notes.FixedMemory) -> str:
    systems = {"Apple": "It runs macOS, and its", "NVIDIA": "It runs Linux on Arm, and its"}
    return f"{systems.get(note.vendor, 'Its')} memory cannot be added to."


def _buy(note: notes.Buy) -> str:
    about = "about " if note.has_starter_prices else ""
    text = f"{_action(note)} for {about}{money(note.price, note.currency)}"
    if note.sale:
        text += f", less {money(note.sale, note.currency)} for what you sell"
    if not note.budget and not note.target_tok_s:
        text += ", the best value"
    if note.is_unusual:
        text += ", if you accept its caveats"
    text += f": {_speed(note)}"
    if note.models > 1:
        text += " on average"

    unchecked = f"; few runs check {' or '.join(note.unchecked)}" if note.unchecked else ""
    if note.times_as_fast:
        times, low, high = note.times_as_fast
        doubt = f"likely {low:.1f} to {high:.1f}{unchecked}"
        return f"{text}, {times:.1f} times as fast as now ({doubt})."
    _, low, high = note.tok_s
    likely = "likely" if note.objective == "decode" else "likely decoding"
    text += f" ({likely} {low:,.0f} to {high:,.0f} tok/s{unchecked})"
    if note.then_fitting:
        text += f", and {' and '.join(note.then_fitting)} then fits"
    return f"{text}."


def _buy_to_run(note: notes.BuyToRun) -> str:
    price, (tok_s, low, high) = money(note.price, note.currency), note.tok_s
    speed = f"{tok_s:,.0f} tok/s (likely {low:,.0f} to {high:,.0f})"
    text = f"{_action(note)} for about {price}: it runs {note.model} at {speed}"
    if note.points_gained is None:
        return f"{text}."
    return f"{text}, which rates {points(note.points_gained)} above the best that you can run now."


def _action(note: notes.Buy | notes.BuyToRun) -> str:
    return note.name[0].upper() + note.name[1:] if note.is_addition else f"Buy {note.name}"


def _no_better_model(note: notes.NoBetterModel) -> str:
    return (
        f"Keep what you have: nothing with a price{_within(note)} runs a clearly better model "
        f"than {note.model} at {note.target_tok_s:g} tok/s. Name it to buy for speed."
    )


def _speed(note: notes.Buy) -> str:
    seconds = duration(1 / note.speed)
    if note.objective == "workload":
        whom = " for each user" if note.has_users else ""
        return f"decode runs at {note.tok_s[0]:,.0f} tok/s{whom} and the workload takes {seconds}"
    if note.objective == "request":
        return f"a request takes {seconds}"
    return f"{note.objective} runs at {note.speed:,.0f} tok/s"


def _within(note: notes.Verdict) -> str:
    return f" within {money(note.budget, note.currency)}" if note.budget else ""


def _gain_too_small(note: notes.GainTooSmall) -> str:
    best = f"the best purchase{_within(note)}, {note.name},"
    return f"Keep what you have: {best} gains only {note.gain:.0%}."


def _gain_too_unsure(note: notes.GainTooUnsure) -> str:
    return (
        f"Keep what you have: the best purchase{_within(note)}, {note.name}, may gain "
        f"{note.gain:.0%}, but that is too unsure to pay for "
        f"(likely {note.low:+.0%} to {note.high:+.0%})."
    )


def _nothing_will_do(note: notes.NothingWillDo) -> str:
    aim = f"reaches {note.target_tok_s:g} tok/s" if note.target_tok_s else "fits"
    return f"Buy nothing yet: no purchase with a price{_within(note)} {aim}."


def _wins_if_cheaper(note: notes.WinsIfCheaper) -> str:
    name = note.runner_up
    if note.is_hardly_faster:
        name += ", hardly faster"
    elif note.lead is not None:
        name += f", {_than(1 + note.lead)}"
    now, then = money(note.present_price, note.currency), money(note.price, note.currency)
    return f"The runner-up is {name}: now {now}, it would win at {then} or less in all."


def _wins_if_pick_is_dearer(note: notes.WinsIfPickIsDearer) -> str:
    behind = f"{note.lag:.0%} slower"
    if note.lag < 0:
        behind = f"perhaps {-note.lag:.0%} faster, though few runs check it"
    return (
        f"The runner-up is {note.runner_up}, {behind}: it wins if {note.pick} "
        f"costs more than {money(note.price, note.currency)}."
    )


_LOSSES: dict[Loss | Bar, str] = {
    Loss.DOES_NOT_FIT: "does not fit",
    Loss.NO_PRICE: "has no price",
    Loss.OVER_BUDGET: "{money} over budget",
    Loss.BELOW_TARGET: "below the target",
    Loss.UNCHECKED: "few runs check its speed",
    Loss.UNUSUAL: "has server or modded cards",
    Loss.DEARER: "costs {money} more",
    Loss.AS_FAST: "as fast, but {money} more",
    Loss.SLOWER: "{speed}",
    Loss.HARDLY_FASTER: "only {speed}",
    Loss.GAIN_UNSURE: "its gain is too unsure",
    Loss.LESS_VALUE: "{speed}, but {money} more",
    Bar.NOT_ASKED_FOR: "could win with --builds",
    Bar.OTHER_SYSTEM: "could win, but runs macOS",
}


def _than(times_as_fast: float) -> str:
    if times_as_fast >= 2 or times_as_fast <= 1 / 2:
        times = max(times_as_fast, 1 / times_as_fast)
        return f"{times:.1f}x as {'fast' if times_as_fast > 1 else 'slow'}"
    return f"{abs(times_as_fast - 1):.0%} {'faster' if times_as_fast > 1 else 'slower'}"


def _why_not(note: notes.WhyNot) -> str:
    speed = _than(note.times_as_fast) if note.times_as_fast else ""
    return _LOSSES[note.reason].format(speed=speed, money=money(note.money, note.currency))


def _cost_of_owning(note: notes.CostOfOwning) -> str:
    text = "The cost of owning is the price"
    if note.sells:
        text += ", less what the parts that it frees sell for"
    if note.kwh_price is not None:
        text += (
            f", plus those watts for {note.hours_a_day:g} hours a day and {note.years:g} years at "
            f"{note.kwh_price:g} {note.currency} a kWh. Real use draws less, and idling is left out"
        )
    return f"{text}."


SENTENCES: Wording = {
    notes.FamiliesLeftOut: lambda note: (
        f"Left out, since {note.engine} does not run this there: {', '.join(note.families)}."
    ),
    notes.WhyNot: _why_not,
    notes.CostOfOwning: _cost_of_owning,
    notes.Converted: (
        "Starter prices are converted at {rate:g} {currency} to the dollar, with no tax."
    ),
    notes.LeftOut: "Left out: {refusal}.",
    notes.AboutEntry: "{entry}: {warning}",
    notes.Ranking: lambda note: _CONDITIONS[note.condition],
    notes.StarterPrices: _starter_prices,
    notes.OwnPricesOnly: (
        "Starter prices are in USD, so only your own, in {currency}, are used; see --rate."
    ),
    notes.Caveat: lambda note: _DRAWBACKS[note.drawback].format(note.card),
    notes.OtherBackend: "It needs a {backend} build, and that maker's driver.",
    notes.SeveralCards: _several_cards,
    notes.FixedMemory: _fixed_memory,
    notes.Unchecked: "Its plan uses {feature}, which few runs check.",
    notes.Buy: _buy,
    notes.BuyToRun: _buy_to_run,
    notes.NoBetterModel: _no_better_model,
    notes.AlreadyFastEnough: "Keep what you have: it already reaches {target_tok_s:g} tok/s.",
    notes.NoPrices: "No verdict: no purchase has a price in {currency}. Give --prices or --rate.",
    notes.NothingFaster: lambda note: (
        f"Keep what you have: nothing with a price{_within(note)} is faster."
    ),
    notes.GainTooSmall: _gain_too_small,
    notes.GainTooUnsure: _gain_too_unsure,
    notes.NothingWillDo: _nothing_will_do,
    notes.WinsIfCheaper: _wins_if_cheaper,
    notes.AsFastWithCaveats: lambda note: (
        f"The runner-up is {note.runner_up}: as fast for {money(note.price, note.currency)}, "
        "if you accept its caveats."
    ),
    notes.WinsIfPickIsDearer: _wins_if_pick_is_dearer,
}
BRIEFS: Wording = {}
