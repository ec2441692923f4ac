"""The reports of a comparison and of a ranking of purchases."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from simulator.presentation.blocks import Block, Line, Notes, Table, figure, percent, span, whole
from simulator.studies.compare import Comparison, Entry

if TYPE_CHECKING:
    from simulator.studies.buying.upgrades import Option, Upgrades

_SHOWN_PER_KIND, _SHOWN_BUILDS = 6, 25


def differing(result: Comparison) -> dict[str, list[str]]:
    """The columns that tell the entries apart."""
    columns = {
        "Model": [entry.prediction.model for entry in result.entries],
        "Machine": [entry.prediction.machine for entry in result.entries],
        "Engine": [entry.engine for entry in result.entries],
    }
    return {name: cells for name, cells in columns.items() if len(set(cells)) > 1} or {
        "Model": columns["Model"]
    }


def comparison_report(result: Comparison) -> Iterator[Block]:
    names = differing(result)
    first = [entry.prediction for entry in result.entries[:1]]
    same = [
        text
        for p in first
        for name, text in (("Model", p.model), ("Machine", p.machine))
        if name not in names
    ]
    yield Line(
        "Each at its best placement, at a depth of "
        f"{result.depth:,}{': ' * bool(same)}{' on '.join(same)}",
        strong=True,
    )

    def cells(entry: Entry) -> list[str]:
        p = entry.prediction
        mark = "({})" if p.outcome == "oom" else "{}"
        on_gpus = sum(gpu.weights_mib for gpu in p.memory.gpus)
        return [
            f"{entry.bits_per_weight:.1f}",
            figure(entry.file_gib),
            percent(on_gpus / (on_gpus + p.memory.host.weights_mib)),
            p.outcome if entry.fits or p.outcome != "ok" else "tight",
            mark.format(figure(p.decode.tok_s)),
            span(p.decode.low, p.decode.high),
            mark.format(figure(p.prefill.tok_s)),
        ]

    rows = [
        [*own, *cells(entry)] for entry, *own in zip(result.entries, *names.values(), strict=True)
    ]
    yield Table(
        "", [*names, "Bits", "GiB", "On GPU", "Outcome", "Decode", "80% range", "Prefill"], rows
    )
    if any(entry.prediction.outcome == "oom" for entry in result.entries):
        yield Line("Speeds in brackets do not fit; they are what enough memory would give.")
    if result.below_target:
        yield Line(f"{result.below_target} more are too slow or do not fit.")
    yield Line("Speeds are in tok/s. `plan` gives the flags for any row, and --json has them too.")
    yield Notes("Assumed", result.assumptions)


def leading(result: "Upgrades") -> list["Option"]:
    """The first few of each kind, so that RAM is not buried under a hundred cards."""
    shown: list[Option] = []
    for option in result.options:
        most = _SHOWN_BUILDS if option.kind == "build" else _SHOWN_PER_KIND
        if sum(other.kind == option.kind for other in shown) < most or option.price is not None:
            shown.append(option)
    return shown


def upgrades_report(result: "Upgrades") -> Iterator[Block]:
    from simulator.studies.buying.upgrades import too_close

    yield Line(f"Purchases by {result.ranked_by}", strong=True)
    if now := result.current:
        fit = "" if now.fits else ", and it does not fit in memory"
        yield Line(f"Now: {now.name}, {figure(now.tok_s)} tok/s{fit}.")
    shown = leading(result)
    if not shown:
        yield Line("No purchase is faster, fits, and keeps within the limits that were given.")
    else:
        columns = {
            "Purchase": [option.name for option in shown],
            "Kind": [option.kind for option in shown] if now else [],
            "Decode": [figure(option.tok_s) for option in shown],
            "80% range": [span(option.low, option.high) for option in shown],
            "Gain": [percent(option.gain, "+") for option in shown],
            "Prefill": [figure(option.prefill_tok_s) for option in shown],
            "Your price": [whole(option.price) for option in shown],
            "Launch USD": [whole(option.launch_usd) for option in shown],
            "Too close to next": ["yes" * too_close(a, b) for a, b in itertools.pairwise(shown)]
            + [""],
        }
        used = {name: cells for name, cells in columns.items() if set(cells) - {"", "-"}}
        yield Table("", list(used), list(zip(*used.values(), strict=True)))
    if len(shown) < len(result.options):
        yield Line(
            f"{len(result.options) - len(shown)} more are in --json; "
            "those that you price are always shown."
        )
    yield Notes("Assumed", result.assumptions)
