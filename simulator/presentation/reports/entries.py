"""Report many predictions at once: a configuration file's entries, or a batch."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from simulator.presentation.blocks import Block, Line, Notes, Table, figure, span, whole
from simulator.presentation.reports.users import decode_shown
from simulator.studies.entries import CheckedSet, Entries
from simulator.studies.prediction.record import Prediction


def entries_report(result: Entries) -> Iterator[Block]:
    yield Line(f"{len(result.entries)} entries, each running alone", strong=True)
    columns = ["Entry", "Model", "Outcome", "Decode", "80% range", "Prefill", "VRAM MiB", "RAM MiB"]
    yield Table("", columns, [_row(e.name, e.prediction) for e in result.entries if e.prediction])
    if result.sets:
        columns = ["Set", "Entries", "Fullest device", "MiB", "Of MiB", "Fits"]
        yield Table("Loaded together", columns, list(map(_set_row, result.sets)))
    yield Notes("Not answered", [f"{e.name}: {e.error}" for e in result.entries if e.error])


def _set_row(one: CheckedSet) -> list[str]:
    entries = ", ".join([*one.entries, *(f"{name} (not counted)" for name in one.not_counted)])
    sizes = [whole(one.total_mib), whole(one.capacity_mib)]
    return [one.name, entries, one.device, *sizes, "yes" if one.fits else "no"]


def _row(name: str, p: Prediction) -> list[str]:
    outcome = f"{p.outcome}, tight" if p.tight else p.outcome
    decode = decode_shown(p)
    speeds = [figure(decode.tok_s), span(decode.low, decode.high), figure(p.prefill.tok_s)]
    vram_mib = sum(gpu.total_mib for gpu in p.memory.gpus)
    return [name, p.model, outcome, *speeds, whole(vram_mib), whole(p.memory.host.total_mib)]


def batch_table(results: Iterable[Mapping[str, Any]]) -> Table:
    def row(result: Mapping[str, Any]) -> list[str]:
        if "error" in result:
            return ["", "", "", result["error"], "", ""]
        speeds = (figure(result[phase]["tok_s"]) for phase in ("decode", "prefill"))
        return [*(result[name] for name in ("model", "machine", "flags", "outcome")), *speeds]

    columns = ["Model", "Machine", "Flags", "Outcome", "Decode", "Prefill"]
    return Table("Predicted tok/s", columns, list(map(row, results)))
