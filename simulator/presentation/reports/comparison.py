"""The report of a comparison."""

from collections.abc import Iterator

from simulator.presentation.blocks import Block, Code, Detail, Line, Table, figure, percent, span
from simulator.presentation.reports.assumed import assumed_briefly
from simulator.studies.compare import Comparison, Entry
from simulator.studies.planning.goal import LONG_PROMPT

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


def comparison_report(result: Comparison) -> Iterator[Block | Detail]:
    names, first = differing(result), [entry.prediction for entry in result.entries[:1]]
    pairs = [pair for p in first for pair in (("Model", p.model), ("Machine", p.machine))]
    same = [text for name, text in pairs if name not in names]
    yield Line(_winner(result), strong=True)
    aim = first[0].workload.name if first and first[0].workload else result.objective
    setting = f"Each is planned for {aim}, and shown at a depth of {result.depth:,}"
    yield Line(f"{setting}: {' on '.join(same)}" if same else f"{setting}.")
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
    is_tuned = any(entry.tuned_prefill_tok_s for entry in result.entries)
    yield Line(f"Speeds are in tok/s. {TUNED_PREFILL}" if is_tuned else "Speeds are in tok/s.")
    if first and result.entries[0].fits:
        yield Line("The flags of the fastest:")
        yield Code(first[0].flags)
    yield from assumed_briefly(result._assumptions)


def _winner(result: Comparison) -> str:
    if not result.entries or not result.entries[0].fits:
        return "Nothing fits and reaches the speed." if result.below_target else "Nothing fits."
    name = ", ".join(cells[0] for cells in differing(result).values())
    decode = result.entries[0].prediction.decode
    speed = f"{figure(decode.tok_s)} tok/s ({span(decode.low, decode.high)})"
    return f"The fastest is {name}, which decodes at {speed}."


def _in_a_cell(entry: Entry | None) -> str:
    if entry is None:
        return "-"
    p = entry.prediction
    text = f"{figure(p.decode.tok_s)} / {figure(best_prefill(entry))}"
    text = f"{figure(p.workload.total_s)} s, {text}" if p.workload else text
    return _marked(entry, text) + f", {p.outcome}" * (p.outcome in ("paging", "spill"))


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
        "Decode": _marked(entry, figure(p.decode.tok_s)),
        "80% range": span(p.decode.low, p.decode.high),
    }
    if entry.tuned_prefill_tok_s is None:
        figures["Prefill"] = _marked(entry, figure(p.prefill.tok_s))
    else:
        figures["Tuned prefill"] = _marked(entry, figure(entry.tuned_prefill_tok_s))
    if p.workload:
        figures["Total s"] = _marked(entry, figure(p.workload.total_s))
    return figures
