"""The report of a configuration file's entries."""

from collections.abc import Iterator

from simulator.presentation.blocks import Block, Line, Notes, Table, figure, span, whole
from simulator.studies.entries import Entries


def entries_report(result: Entries) -> Iterator[Block]:
    yield Line(f"{len(result.entries)} entries, each running alone", strong=True)
    yield Table(
        "",
        ["Entry", "Model", "Outcome", "Decode", "80% range", "Prefill", "VRAM MiB", "RAM MiB"],
        [
            [
                entry.name,
                p.model,
                p.outcome,
                figure(p.decode.tok_s),
                span(p.decode.low, p.decode.high),
                figure(p.prefill.tok_s),
                whole(sum(gpu.total_mib for gpu in p.memory.gpus)),
                whole(p.memory.host.total_mib),
            ]
            for entry in result.entries
            if (p := entry.prediction)
        ],
    )
    yield Notes("Not answered", [f"{e.name}: {e.error}" for e in result.entries if e.error])
