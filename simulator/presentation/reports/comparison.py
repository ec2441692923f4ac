"""Report a comparison."""

from collections.abc import Iterator
from dataclasses import replace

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
from simulator.presentation.reports.quality import quality_table
from simulator.presentation.reports.users import people
from simulator.presentation.wording.plans import a_chance
from simulator.presentation.wording.quality import USES, kld_cell, points, rating_cell
from simulator.studies.compare import Comparison, Entry
from simulator.studies.planning.goal import LONG_PROMPT
from simulator.studies.waiting import SharedWaiting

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


def grid_of(
    result: Comparison, with_quant: bool = True
) -> tuple[list[str], list[str], list[list[Entry | None]]]:
    """Give the machines (with their engines, if those differ), the models, and each entry."""
    by_engine, cells = "Engine" in differing(result), {}
    for entry in result.entries:
        machine, label = entry.prediction.machine, entry.prediction.model
        model = label if with_quant else label.rpartition(":")[0] or label
        cells[f"{machine}, {entry.engine}" if by_engine else machine, model] = entry
    machines = list(dict.fromkeys(machine for machine, _ in cells))
    models = list(dict.fromkeys(model for _, model in cells))
    return machines, models, [[cells.get((row, model)) for model in models] for row in machines]


def best_prefill(entry: Entry) -> float:
    return entry.tuned_prefill_tok_s or entry.prediction.prefill.tok_s


def comparison_report(result: Comparison) -> Iterator[Block | Detail]:
    by_quality = result.picked_by == "quality"
    if result.pick is None:
        nothing = "Nothing fits and reaches the speed." if result.below_target else "Nothing fits."
        yield Line(nothing, strong=True)
    else:
        yield from (_the_best if by_quality else _the_fastest)(result, result.pick)
    if result.entries:
        yield Line(_setting(result))
        yield from _tables(result)
    if any(entry.prediction.outcome == "oom" for entry in result.entries):
        yield BRACKETS
    if result.below_target:
        yield Line(f"{result.below_target} more are too slow or do not fit.")
    yield units_line(any(entry.tuned_prefill_tok_s for entry in result.entries))
    if result.pick and result.pick.prediction.flags:
        yield Line(f"The flags of the {'best' if by_quality else 'fastest'}:")
        yield Code(result.pick.prediction.flags)
    yield from assumed_briefly(result._assumptions)


def _the_fastest(result: Comparison, pick: Entry) -> Iterator[Line]:
    yield Line(f"The fastest is {_name(result, pick)}, which {_pace(result, pick)}.", strong=True)
    if result.pick_chance is not None:
        second = _name(result, result.entries[1])
        opening = "It is too close to call, with" if result.too_close else "There is"
        yield Line(f"{opening} {a_chance(result.pick_chance)} that it really beats {second}.")
    if "Model" in differing(result) and result.entries[1:] and pick.quality is None:
        yield Line("No model here is rated, so this says nothing of which answers best.")


def _the_best(result: Comparison, pick: Entry) -> Iterator[Line]:
    least, rating = f"{result._least_tok_s:g} tok/s", pick.quality_parts.points
    is_usable = pick._user_tok_s >= result._least_tok_s
    among = f"at {least} or more" if is_usable else "that fits"
    name, pace = _name(result, pick), _pace(result, pick)
    if rating:
        best = f"The best for {USES[result.task]} {among} is {name}"
        yield Line(f"{best}, which rates {rating_cell(rating)} and {pace}.", strong=True)
    else:
        yield Line(f"The best quantisation {among} is {name}, which {pace}.", strong=True)
    if rating and not rating.n_independent:
        yield Line("No independent score for this task backs that rating.")
    if not is_usable:
        yield Line(f"Nothing {'rated ' if rating else ''}reaches {least}.")
    if faster := result._faster:
        ratio = f"{faster._speed / pick._speed:.1f} times as fast"
        yield Line(f"{_name(result, faster)} is {ratio}, {_step_down(pick, faster)}.")


def _step_down(pick: Entry, other: Entry) -> str:
    if pick.quality is None:
        lost = other.quality_parts.points_lost - pick.quality_parts.points_lost
        return f"and loses {points(lost)} more"
    if other.quality is None:
        return "but unrated"
    if other.quality > pick.quality:
        return "but writes too slowly"
    return f"and rates {points(pick.quality - other.quality)} lower"


def _name(result: Comparison, entry: Entry) -> str:
    row = next(row for row, other in enumerate(result.entries) if other is entry)
    return ", ".join(cells[row] for cells in differing(result).values())


def _pace(result: Comparison, entry: Entry) -> str:
    if isinstance(shared := entry.prediction.workload, SharedWaiting):
        tok_s, low, high = shared.served
        return f"decodes at {figure(tok_s)} tok/s ({span(low, high)}) for each user"
    does, speed = "decodes", entry.prediction.decode
    if result.objective == "prefill":
        does, speed = "prefills", entry.prediction.prefill
    return f"{does} at {figure(speed.tok_s)} tok/s ({span(speed.low, speed.high)})"


def _setting(result: Comparison) -> str:
    first = result.entries[0].prediction
    aim = first.workload.name if first.workload else result.objective
    setting = f"Each is planned for {aim}, and shown at a depth of {result.depth:,}"
    if isinstance(first.workload, SharedWaiting):
        setting = f"Each is planned for {aim} with {people(first.workload.users)}"
    names = {"Model": first.model, "Machine": first.machine}
    same = [text for name, text in names.items() if name not in differing(result)]
    return f"{setting}: {' on '.join(same)}" if same else f"{setting}."


def _tables(result: Comparison) -> Iterator[Block | Detail]:
    by_quality = result.picked_by == "quality"
    qualities = quality_table({e.prediction.model: e.quality_parts for e in result._ranked})
    machines, models, grid = grid_of(result)
    is_full = "Engine" not in differing(result) or all(map(all, grid))
    if is_full and len(machines) > 1 and 1 < len(models) <= _MOST_GRID_COLUMNS:
        rows = [[name, *map(_in_a_cell, row)] for name, row in zip(machines, grid, strict=True)]
        is_timed = result.objective == "workload"
        title = "Seconds, decode / prefill" if is_timed else "Decode / tuned prefill"
        if isinstance(result.entries[0].prediction.workload, SharedWaiting):
            title = "Seconds, tok/s for each user / in all"
        yield Table(title, ["Machine", *models], rows)
        if by_quality:
            yield qualities
        return
    names = differing(replace(result, entries=result._ranked))
    figures = [_figures(entry, by_quality) for entry in result._ranked]
    if by_quality and all(row["Outcome"] == "ok" for row in figures):  # Leave room for the names.
        for row in figures:
            del row["Outcome"]
    rows = [[*own, *row.values()] for row, *own in zip(figures, *names.values(), strict=True)]
    yield Table("", [*names, *figures[0]], rows)
    if by_quality:
        yield Line("A KLD with ~ is read off a curve, and any other was measured.")
        yield Detail(qualities)


def _in_a_cell(entry: Entry | None) -> str:
    if entry is None:
        return "-"
    p = entry.prediction
    text = f"{figure(p.decode.tok_s)} / {figure(best_prefill(entry))}"
    if isinstance(p.workload, SharedWaiting):
        text = f"{figure(p.workload.served.tok_s)} / {figure(p.workload.throughput_tok_s)}"
    text = f"{figure(p.workload.total_s)} s, {text}" if p.workload else text
    return (
        f"{text}, {p.outcome}" if p.outcome in ("paging", "spill") else bracketed(text, p.outcome)
    )


def _outcome(entry: Entry) -> str:
    if entry.fits or entry.prediction.outcome != "ok":
        return entry.prediction.outcome
    return "too short" if entry.prediction.verdict == "short_context" else "tight"


def _figures(entry: Entry, with_quality: bool) -> dict[str, str]:
    p = entry.prediction
    on_gpus = sum(gpu.weights_mib for gpu in p.memory.gpus)
    figures = {"GiB": figure(entry.file_gib)}
    if with_quality:
        figures["Quality"] = rating_cell(entry.quality_parts.points)
        figures["KLD"] = kld_cell(entry.quality_parts)
    else:
        figures["On GPU"] = percent(on_gpus / (on_gpus + p.memory.host.weights_mib))
    figures["Outcome"] = _outcome(entry)
    if isinstance(shared := p.workload, SharedWaiting):
        own = {"Each tok/s": shared.served.tok_s, "All tok/s": shared.throughput_tok_s}
        own |= {"Wait s": shared.wait_s, "Total s": shared.total_s}
        return figures | {name: bracketed(figure(value), p.outcome) for name, value in own.items()}
    figures |= {
        "Decode": bracketed(figure(p.decode.tok_s), p.outcome),
        "80% range": span(p.decode.low, p.decode.high),
    }
    prefill = "Tuned prefill" if entry.tuned_prefill_tok_s else "Prefill"
    figures[prefill] = bracketed(figure(best_prefill(entry)), p.outcome)
    if p.workload and not (with_quality and entry.tuned_prefill_tok_s):
        figures["Total s"] = bracketed(figure(p.workload.total_s), p.outcome)
    return figures
