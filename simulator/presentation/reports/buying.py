"""Report what to buy."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from simulator.presentation.blocks import (
    Block,
    Code,
    Detail,
    Line,
    Notes,
    Table,
    figure,
    percent,
    span,
    whole,
)
from simulator.presentation.reports.assumed import assumed_briefly
from simulator.presentation.reports.comparison import units_line
from simulator.presentation.reports.contest import contest
from simulator.presentation.reports.recommendation import doubts_about, how_to_get, name_of
from simulator.presentation.wording.buying import money
from simulator.presentation.wording.plans import a_chance
from simulator.presentation.wording.quality import rating_cell
from simulator.studies.buying.option import Option
from simulator.studies.buying.upgrades import Upgrades


def leading(result: Upgrades) -> list[Option]:
    """List the options that nothing cheaper beats, the cheapest first."""
    return sorted((o for o in result.options if not o.is_beaten), key=lambda o: o._cost)


def upgrades_report(result: Upgrades) -> Iterator[Block | Detail]:
    yield Line(result.verdict, strong=True)
    yield from _by_quality(result) if result.ranked_by == "quality" else _by_speed(result)
    if result.pick and any(quote.date for quote in result.pick.prices):
        yield Detail(_prices(result.pick))
    yield from assumed_briefly(result._assumptions)


def _by_quality(result: Upgrades) -> Iterator[Block | Detail]:
    rows = []
    for option in filter(None, (result.current, *leading(result))):
        if runs := option.runs:
            bought = [name_in(result, option), _amount(option.price, result)]
            rating = rating_cell(runs.quality_parts.points)
            rows.append([*bought, name_of(runs), rating, figure(runs.user_tok_s)])
    if result.options:
        columns = ["Purchase", "Price", "Best model", "Quality", "Decode"]
        yield Table("The cheapest purchase for each better model", columns, rows)
    shown = result.pick or result.current
    if shown and shown.runs:
        yield Notes("The pick's caveats", shown.caveats)
        yield from how_to_get(shown.runs)
        yield from doubts_about(shown.runs)


def _by_speed(result: Upgrades) -> Iterator[Block | Detail]:
    if result.break_even:
        yield Line(str(result.break_even["sentence"]))
    if result._rival and result.pick_chance is not None:
        rival = "what you have" if result._rival is result.current else result._rival.name
        yield Line(f"There is {a_chance(result.pick_chance)} that the pick really beats {rival}.")
    if usual := result._usual_parts:
        change = percent(usual._speed / (result.pick or usual)._speed - 1, "+")
        yield Line(
            f"Without server or modded cards: {usual.name} for "
            f"{_amount(usual.price, result)}, {change} in speed."
        )
    shown, now = leading(result), result.current
    yield from contest(result)
    picked = [result.pick] if result.pick else []
    caveats = dict.fromkeys(c for o in (*picked, *shown, *result.unpriced) for c in o.caveats)
    numbers = {caveat: number for number, caveat in enumerate(caveats, 1)}
    rows = [now, *shown] if now else shown
    if shown:
        prices = {"Price": [_amount(option.price, result) for option in rows]}
        prices["To own"] = [_amount(option.owning_cost, result) for option in rows]
        yield Detail(_table("Purchases worth considering", result, rows, prices, numbers))
    if beaten := len(result.options) - len(shown):
        yield Detail(Line(f"{beaten} more that you priced are beaten by something cheaper."))
    if result.unpriced:
        columns = {
            "No price for": [", ".join(o.unpriced_parts) for o in result.unpriced],
            "Left for it": [_amount(o.budget_left, result) for o in result.unpriced],
        }
        yield Detail(_table("Worth a quote", result, result.unpriced, columns, numbers))
    if shown:
        yield Detail(units_line(is_tuned=rows[0].tuned_prefill_tok_s is not None))
    of_pick = result.pick.caveats if result.pick else ()
    yield Notes("The pick's caveats", of_pick)
    yield Detail(Notes("Caveats", [f"({number}) {caveat}" for caveat, number in numbers.items()]))
    if result.pick:
        yield from _flags("Flags for the pick", result.pick)
    if now and result.pick:
        yield from map(Detail, _flags("Flags now", now))
    elif now:
        yield from _flags("Flags now", now)


def _amount(amount: float | None, result: Upgrades) -> str:
    return "" if amount is None else money(amount, result.currency)


def name_in(result: Upgrades, option: Option) -> str:
    if option.kind == "current":
        return "now"
    is_pick = result.pick and result.pick.name == option.name
    return f"{option.name} (pick)" if is_pick else option.name


def _table(
    title: str,
    result: Upgrades,
    options: Sequence[Option],
    costs: dict[str, list[str]],
    numbers: dict[str, int],
) -> Table:
    def by_model(option: Option, model: str) -> str:
        seconds = option.total_s_by_model.get(model)
        text = f"{whole(seconds)} s" if seconds else figure(option.tok_s_by_model[model])
        return f"({text})" if model in option._misfits else text

    models = list(options[0].tok_s_by_model)
    columns = {"Purchase": [name_in(result, option) for option in options], **costs}
    if len(models) > 1:
        for model in models:
            short = model.partition(":")[0]
            columns[model if short in columns else short] = [by_model(o, model) for o in options]
        columns["Mean decode"] = [figure(o.tok_s) for o in options]
    elif result.objective == "workload":
        columns["Total"] = [by_model(o, models[0]) for o in options]
        columns["Decode"] = [figure(o.tok_s) for o in options]
    else:
        columns["Decode"] = [by_model(o, models[0]) for o in options]
        columns["80% range"] = [span(o.low, o.high) for o in options]
    prefill = "Tuned prefill" if options[0].tuned_prefill_tok_s else "Prefill"
    if options[0].wait_s:
        columns = {"Each user" if "ecode" in name else name: own for name, own in columns.items()}
        columns["Wait s"] = [figure(o.wait_s) for o in options]
    else:
        columns[prefill] = [figure(o.tuned_prefill_tok_s or o.prefill_tok_s) for o in options]
    if result.current and result.current.fits:
        columns["Gain"] = [percent(o.gain, "+") for o in options]
    columns["Watts"] = [whole(o.watts) for o in options]
    columns["Caveats"] = [
        " ".join(str(number) for caveat, number in numbers.items() if caveat in o.caveats)
        for o in options
    ]
    used = {heading: cells for heading, cells in columns.items() if set(cells) - {"", "-"}}
    return Table(title, list(used), list(zip(*used.values(), strict=True)))


def _flags(title: str, option: Option) -> Iterator[Block]:
    yield Line(title, strong=True)
    for model, flags in option.flags_by_model.items():
        if model in option._misfits:
            yield Line(f"{model} does not fit.")
        else:
            yield from (Line(f"{model}:"), Code(option._commands.get(model, flags)))


def _prices(option: Option) -> Table:
    rows = []
    for q in option.prices:
        sites = dict.fromkeys(urlsplit(url).netloc.removeprefix("www.") for url in q.sources)
        seen, date = f"{whole(q.low)}-{whole(q.high)}", q.date or "yours"
        rows.append([q.item, whole(q.price), seen, q.condition, date, ", ".join(sites), q.note])
    columns = ["Item", "Price", "Seen", "Condition", "Date", "Quoted from", "Note"]
    return Table("The pick's prices", columns, rows)
