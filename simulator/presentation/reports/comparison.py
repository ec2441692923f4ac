"""Report a comparison."""

from collections.abc import Iterator

from simulator.presentation.blocks import (
    BRACKETS,
    Block,
    Code,
    Detail,
    Line,
    Table,
    bracketed,
    figure,
    percent,
    span,
)
from simulator.presentation.reports.assumed import assumed_briefly
from simulator.presentation.wording.plans import a_chance
from simulator.studies.compare import Comparison, Entry
from simulator.studies.planning.goal import LONG_PROMPT

_MOST_GRID_COLUMNS = 5


def units_line(is_tuned: bool) -> Line:
    if not is_tuned:
        return Line("Speeds are in tok/s.")
    return Line(
        "Speeds are in tok/s. Tuned prefill is what `plan --objective prefill` reaches on "
        f"{LONG_PROMPT:,} tokens, or on --prompt."
    )


def differing(result: Comparison) -> dict[str, list[str]]:
    """Give the columns that tell the entries apart."""
    columns = {
        "Model": [entry.prediction.model for entry in result.entries],
        "Machine": [entry.prediction.machine for entry in result.entries],
        "Engine": [entry.engine for entry in result.entries],
    }
    varying = {name: cells for name, cells in columns.items() if len(set(cells)) > 1}
    return varying or {"Model": columns["Model"]}


def grid_of(result: Comparison) -> tuple[list[str], list[str], list[list[Entry | None]]]:
    """Give the machines (with their engines, if those differ), the models, and each entry."""
    by_engine, cells = "Engine" in differing(result), {}
    for entry in result.entries:
        machine, model = entry.prediction.machine, entry.prediction.model
        cells[f"{machine}, {entry.engine}" if by_engine else machine, model] = entry
    machines = list(dict.fromkeys(machine for machine, _ in cells))
    models = list(dict.fromkeys(model for _, model in cells))
    return machines, models, [[cells.get((row, model)) for model in models] for row in machines]


def best_prefill(entry: Entry) -> float:
    return entry.tuned_prefill_tok_s or entry.prediction.prefill.tok_s


def comparison_report(result: Comparison) -> Iterator[Block | Detail]:
    yield Line(_winner(result), strong=True)
    if result.pick_chance is not None:
        second = ", ".join(cells[1] for cells in differing(result).values())
        opening = "It is too close to call, with" if result.too_close else "There is"
        yield Line(f"{opening} {a_chance(result.pick_chance)} that it really beats {second}.")
    if result.entries:
        yield Line(_setting(result))
        yield _table(result)
    if any(entry.prediction.outcome == "oom" for entry in result.entries):
        yield BRACKETS
    if result.below_target:
        yield Line(f"{result.below_target} more are too slow or do not fit.")
    yield units_line(any(entry.tuned_prefill_tok_s for entry in result.entries))
    if result.entries and result.entries[0].fits:
        yield Line("The flags of the fastest:")
        yield Code(result.entries[0].prediction.flags)
    yield from assumed_briefly(result._assumptions)


def _setting(result: Comparison) -> str:
    first = result.entries[0].prediction
    aim = first.workload.name if first.workload else result.objective
    setting = f"Each is planned for {aim}, and shown at a depth of {result.depth:,}"
    names = {"Model": first.model, "Machine": first.machine}
    same = [text for name, text in names.items() if name not in differing(result)]
    return f"{setting}: {' on '.join(same)}" if same else f"{setting}."


def _table(result: Comparison) -> Table:
    machines, models, grid = grid_of(result)
    if len(machines) > 1 and 1 < len(models) <= _MOST_GRID_COLUMNS:
        rows = [[name, *map(_in_a_cell, row)] for name, row in zip(machines, grid, strict=True)]
        is_timed = result.objective == "workload"
        title = "Seconds, decode / prefill" if is_timed else "Decode / tuned prefill"
        return Table(title, ["Machine", *models], rows)
    names, figures = differing(result), [_figures(entry) for entry in result.entries]
    rows = [[*own, *row.values()] for row, *own in zip(figures, *names.values(), strict=True)]
    return Table("", [*names, *figures[0]], rows)


def _winner(result: Comparison) -> str:
    if not result.entries or not result.entries[0].fits:
        return "Nothing fits and reaches the speed." if result.below_target else "Nothing fits."
    name = ", ".join(cells[0] for cells in differing(result).values())
    best = result.entries[0].prediction
    does, speed = "decodes", best.decode
    if result.objective == "prefill":
        does, speed = "prefills", best.prefill
    rate = f"{figure(speed.tok_s)} tok/s ({span(speed.low, speed.high)})"
    return f"The fastest is {name}, which {does} at {rate}."


def _in_a_cell(entry: Entry | None) -> str:
    if entry is None:
        return "-"
    p = entry.prediction
    text = f"{figure(p.decode.tok_s)} / {figure(best_prefill(entry))}"
    text = f"{figure(p.workload.total_s)} s, {text}" if p.workload else text
    return (
        f"{text}, {p.outcome}" if p.outcome in ("paging", "spill") else bracketed(text, p.outcome)
    )


def _outcome(entry: Entry) -> str:
    if entry.fits or entry.prediction.outcome != "ok":
        return entry.prediction.outcome
    return "too short" if entry.prediction.verdict == "short_context" else "tight"


def _figures(entry: Entry) -> dict[str, str]:
    p = entry.prediction
    on_gpus = sum(gpu.weights_mib for gpu in p.memory.gpus)
    figures = {
        "GiB": figure(entry.file_gib),
        "On GPU": percent(on_gpus / (on_gpus + p.memory.host.weights_mib)),
        "Outcome": _outcome(entry),
        "Decode": bracketed(figure(p.decode.tok_s), p.outcome),
        "80% range": span(p.decode.low, p.decode.high),
    }
    prefill = "Tuned prefill" if entry.tuned_prefill_tok_s else "Prefill"
    figures[prefill] = bracketed(figure(best_prefill(entry)), p.outcome)
    if p.workload:
        figures["Total s"] = bracketed(figure(p.workload.total_s), p.outcome)
    return figures
