"""The report of what to buy."""

import itertools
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
from simulator.presentation.reports.comparison import TUNED_PREFILL
from simulator.studies.buying.option import Option, too_close
from simulator.studies.buying.pricing import money
from simulator.studies.buying.upgrades import Upgrades


def leading(result: Upgrades) -> list[Option]:
    """Those that nothing cheaper beats, the cheapest first."""
    return sorted((o for o in result.options if not o.is_beaten), key=lambda o: o.price or 0)


def upgrades_report(result: Upgrades) -> Iterator[Block | Detail]:
    yield Line(result.verdict, strong=True)
    if result.break_even:
        yield Line(str(result.break_even["sentence"]))
    if usual := result._usual_parts:
        change = percent(usual._speed / (result.pick or usual)._speed - 1, "+")
        yield Line(
            f"Without server or modded cards: {usual.name} for "
            f"{money(usual.price or 0, result.currency)}, {change} in speed."
        )
    shown, now = leading(result), result.current
    numbers = {c: n for n, c in enumerate(_caveats([*shown, *result.unpriced]), 1)}
    rows = [*filter(None, [now]), *shown]
    if rows:
        prices = ["" if o is now else money(o.price or 0, result.currency) for o in rows]
        yield _table("Purchases worth considering", result, rows, {"Price": prices}, numbers)
    for cheaper, dearer in itertools.pairwise(shown):
        is_pick = result.pick and result.pick.name == dearer.name
        if is_pick and not cheaper._is_unusual and too_close(cheaper, dearer):
            yield Line(f"The pick's lead over {cheaper.name} is within the prediction's error.")
    if beaten := len(result.options) - len(shown):
        yield Line(f"{beaten} more that you priced are beaten by something cheaper.")
    if result.unpriced:
        columns = {
            "No price for": [", ".join(o.unpriced_parts) for o in result.unpriced],
            "Left for it": [
                "" if o.budget_left is None else money(o.budget_left, result.currency)
                for o in result.unpriced
            ],
        }
        yield Detail(_table("Worth a quote", result, result.unpriced, columns, numbers))
    if rows:
        is_tuned = rows[0].tuned_prefill_tok_s is not None
        yield Line(f"Speeds are in tok/s. {TUNED_PREFILL}" if is_tuned else "Speeds are in tok/s.")
    of_pick = result.pick.caveats if result.pick else ()
    yield Notes("The pick's caveats", [f"({numbers[c]}) {c}" for c in numbers if c in of_pick])
    yield Detail(Notes("Caveats", [f"({numbers[c]}) {c}" for c in numbers if c not in of_pick]))
    if result.pick:
        yield from _flags("Flags for the pick", result.pick)
    if now and result.pick:
        yield from map(Detail, _flags("Flags now", now))
    elif now:
        yield from _flags("Flags now", now)
    if result.pick and any(quote.date for quote in result.pick.prices):
        yield Detail(_prices(result.pick))
    yield from assumed_briefly(result._assumptions)


def _caveats(options: Sequence[Option]) -> list[str]:
    return list(dict.fromkeys(caveat for option in options for caveat in option.caveats))


def _table(
    title: str,
    result: Upgrades,
    options: Sequence[Option],
    costs: dict[str, list[str]],
    numbers: dict[str, int],
) -> Table:
    def name(option: Option) -> str:
        is_pick = result.pick and result.pick.name == option.name
        return "now" if option.kind == "current" else option.name + " (pick)" * bool(is_pick)

    def by_model(option: Option, model: str) -> str:
        seconds = option.total_s_by_model.get(model)
        text = f"{whole(seconds)} s" if seconds else figure(option.tok_s_by_model[model])
        return f"({text})" if model in option._misfits else text

    models = list(options[0].tok_s_by_model)
    is_timed, is_alone = result.objective == "workload", len(models) == 1
    columns = {"Purchase": list(map(name, options)), **costs}
    for model in models:
        heading = ("Total" if is_timed else "Decode") if is_alone else model.partition(":")[0]
        columns[model if heading in columns else heading] = [by_model(o, model) for o in options]
    columns |= {
        "Mean decode" if not is_alone else "Decode" if is_timed else "80% range": [
            figure(o.tok_s) if is_timed or not is_alone else span(o.low, o.high) for o in options
        ],
        "Tuned prefill" if options[0].tuned_prefill_tok_s else "Prefill": [
            figure(o.tuned_prefill_tok_s or o.prefill_tok_s) for o in options
        ],
        "Gain": [
            percent(o.gain, "+") if result.current and result.current.fits else "" for o in options
        ],
        "Watts": [whole(option.watts) for option in options],
        "Caveats": [" ".join(map(str, sorted(numbers[c] for c in o.caveats))) for o in options],
    }
    used = {heading: cells for heading, cells in columns.items() if set(cells) - {"", "-"}}
    return Table(title, list(used), list(zip(*used.values(), strict=True)))


def _flags(title: str, option: Option) -> Iterator[Block]:
    yield Line(title, strong=True)
    for model, flags in option.flags_by_model.items():
        if model in option._misfits:
            yield Line(f"{model} does not fit.")
        else:
            yield from (Line(f"{model}:"), Code(flags))


def _prices(option: Option) -> Table:
    return Table(
        "The pick's prices",
        ["Item", "Price", "Seen", "Condition", "Date", "Quoted from", "Note"],
        [
            [
                q.item,
                whole(q.price),
                f"{whole(q.low)}-{whole(q.high)}",
                q.condition,
                q.date or "yours",
                ", ".join(
                    dict.fromkeys(urlsplit(url).netloc.removeprefix("www.") for url in q.sources)
                ),
                q.note,
            ]
            for q in option.prices
        ],
    )
