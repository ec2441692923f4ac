"""The report of a comparison."""

from collections.abc import Iterator

from simulator.presentation.blocks import Block, Code, Line, Table, figure, percent, span
from simulator.presentation.reports.assumed import assumed
from simulator.studies.compare import Comparison, Entry
from simulator.studies.planning.best import LONG_PROMPT

_MOST_GRID_COLUMNS = 5
TUNED_PREFILL = (
    f"Tuned prefill is what `plan --objective prefill` reaches on {LONG_PROMPT:,} tokens, "
    "or on --prompt."
)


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


def grid_of(result: Comparison) -> tuple[list[str], list[str], list[list[Entry | None]]]:
    """Machines (with their engines, if those differ), models, and an entry for each pair."""
    by_engine = "Engine" in differing(result)
    cells = {
        (e.prediction.machine + f", {e.engine}" * by_engine, e.prediction.model): e
        for e in result.entries
    }
    machines, models = (list(dict.fromkeys(pair[n] for pair in cells)) for n in (0, 1))
    return machines, models, [[cells.get((row, model)) for model in models] for row in machines]


def best_prefill(entry: Entry) -> float:
    return entry.tuned_prefill_tok_s or entry.prediction.prefill.tok_s


def _marked(entry: Entry, text: str) -> str:
    return f"({text})" if entry.prediction.outcome == "oom" else text


def comparison_report(result: Comparison) -> Iterator[Block]:
    names, first = differing(result), [entry.prediction for entry in result.entries[:1]]
    pairs = [pair for p in first for pair in (("Model", p.model), ("Machine", p.machine))]
    same = [text for name, text in pairs if name not in names]
    yield Line(
        f"Each planned for {result.objective}, at a depth of "
        f"{result.depth:,}{': ' * bool(same)}{' on '.join(same)}",
        strong=True,
    )
    machines, models, grid = grid_of(result)
    if len(machines) > 1 and 1 < len(models) <= _MOST_GRID_COLUMNS:
        rows = [[name, *map(_in_a_cell, row)] for name, row in zip(machines, grid, strict=True)]
        title = "Seconds, decode / prefill" if first[0].workload else "Decode / tuned prefill"
        yield Table(title, ["Machine", *models], rows)
    else:
        figures = [_figures(entry) for entry in result.entries]
        rows = [[*own, *row.values()] for row, *own in zip(figures, *names.values(), strict=True)]
        yield Table("", [*names, *(figures[0] if figures else ())], rows)
    if any(entry.prediction.outcome == "oom" for entry in result.entries):
        yield Line("Speeds in brackets do not fit; they are what enough memory would give.")
    if result.below_target:
        yield Line(f"{result.below_target} more are too slow or do not fit.")
    yield Line("Speeds are in tok/s. " + TUNED_PREFILL * (result.objective != "workload"))
    if first and result.entries[0].fits:
        yield Line(f"The fastest is {', '.join(cells[0] for cells in names.values())}, with:")
        yield Code(first[0].flags)
    yield assumed(result.assumptions)


def _in_a_cell(entry: Entry | None) -> str:
    if entry is None:
        return "-"
    p = entry.prediction
    text = f"{figure(p.decode.tok_s)} / {figure(best_prefill(entry))}"
    text = f"{figure(p.workload.total_s)} s, {text}" if p.workload else text
    return _marked(entry, text) + f", {p.outcome}" * (p.outcome in ("paging", "spill"))


def _figures(entry: Entry) -> dict[str, str]:
    p = entry.prediction
    on_gpus = sum(gpu.weights_mib for gpu in p.memory.gpus)
    figures = {
        "Bits": f"{entry.bits_per_weight:.1f}",
        "GiB": figure(entry.file_gib),
        "On GPU": percent(on_gpus / (on_gpus + p.memory.host.weights_mib)),
        "Outcome": p.outcome if entry.fits or p.outcome != "ok" else "tight",
        "Decode": _marked(entry, figure(p.decode.tok_s)),
        "80% range": span(p.decode.low, p.decode.high),
        "Prefill": _marked(entry, figure(p.prefill.tok_s)),
    }
    if not p.workload:
        return figures | {"Tuned prefill": _marked(entry, figure(entry.tuned_prefill_tok_s))}
    times = {"Turn s": p.workload.turn_s, "Total s": p.workload.total_s}
    return figures | {name: _marked(entry, figure(value)) for name, value in times.items()}
