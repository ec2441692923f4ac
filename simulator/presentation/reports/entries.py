"""Report many predictions at once: a configuration file's entries, or a batch."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from simulator.presentation.blocks import Block, Line, Notes, Table, figure, span, whole
from simulator.presentation.reports.users import decode_shown
from simulator.presentation.wording.pasted import listed
from simulator.readers.pasted.notes import MODELS_MAX
from simulator.studies.entries import Entries
from simulator.studies.neighbours import CheckedSet
from simulator.studies.prediction.record import Prediction


def entries_report(result: Entries) -> Iterator[Block]:
    answered = [(entry, entry.prediction) for entry in result.entries if entry.prediction]
    yield Line(_summary(result), strong=True)
    columns = ["Entry", "Model", "Outcome", "Decode", "80% range", "Prefill", "VRAM", "RAM"]
    columns.append("Load s")
    rows = [_row(entry.name, prediction) for entry, prediction in answered]
    if result.sets:
        columns.append("Alone")
        for row, (entry, _) in zip(rows, answered, strict=True):
            row.append(figure(entry.alone_tok_s) if entry.beside else "")
    yield Table("", columns, rows)
    alone = " Alone is the decode speed without the others." if result.sets else ""
    yield Line(f"Speeds are in tok/s, and memory in MiB.{alone}")
    if result._has_router:
        yield Line(
            f"The router keeps up to {MODELS_MAX} models loaded. If you start it with "
            "--models-max 1, add `-- --models-max 1` here."
        )
    if result.sets:
        columns = ["Set", "Entries", "Fullest device", "MiB", "Of MiB", "Fits"]
        yield Table("Loaded together", columns, list(map(_set_row, result.sets)))
    yield Notes("Not answered", [f"{e.name}: {e.error}" for e in result.entries if e.error])


def _summary(result: Entries) -> str:
    count = f"{len(result.entries)} entries"
    if not result.sets:
        return f"{count}, each running alone"
    failing = [e.name for e in result.entries if e.prediction and e.prediction.outcome != "ok"]
    verdict = "all fit" if all(one.fits for one in result.sets) else "some must move to RAM"
    if failing:
        verdict = f"no room for {listed(failing)}"
    return f"{count}, each loaded last beside those that stay loaded: {verdict}"


def _set_row(one: CheckedSet) -> list[str]:
    entries = ", ".join([*one.entries, *(f"{name} (not counted)" for name in one.not_counted)])
    sizes = [whole(one.total_mib), whole(one.capacity_mib)]
    return [one.name, entries, one.device, *sizes, "yes" if one.fits else "no"]


def _row(name: str, p: Prediction) -> list[str]:
    outcome = f"{p.outcome}, tight" if p.tight else p.outcome
    decode = decode_shown(p)
    speeds = [figure(decode.tok_s), span(decode.low, decode.high), figure(p.prefill.tok_s)]
    others_mib = sum(p._loaded.job.neighbours.cards_mib)
    vram_mib = max(sum(gpu.total_mib for gpu in p.memory.gpus) - others_mib, 0)
    sizes = [whole(vram_mib), whole(p.memory.host.total_mib)]
    return [name, p.model, outcome, *speeds, *sizes, figure(p.load_s)]


def batch_table(results: Iterable[Mapping[str, Any]]) -> Table:
    def row(result: Mapping[str, Any]) -> list[str]:
        if "error" in result:
            return ["", "", "", result["error"], "", ""]
        speeds = (figure(result[phase]["tok_s"]) for phase in ("decode", "prefill"))
        return [*(result[name] for name in ("model", "machine", "flags", "outcome")), *speeds]

    columns = ["Model", "Machine", "Flags", "Outcome", "Decode", "Prefill"]
    return Table("Predicted tok/s", columns, list(map(row, results)))
