"""Compare: the pinned setups side by side."""

from typing import Any

from simulator.domain.progress import Progress
from simulator.errors import InputError
from simulator.presentation.blocks import Table, bracketed, figure, span, whole
from simulator.presentation.markdown import markdown_of
from simulator.presentation.reports.users import decode_shown, people
from simulator.presentation.web.parts import Actions, Part, Remark, cards
from simulator.presentation.web.running import Start, start_of
from simulator.presentation.web.schema import Pins, Tuned
from simulator.presentation.web.sharing import calibrated, shared
from simulator.presentation.web.views import run
from simulator.units import duration


def answer(asked: Pins, progress: Progress) -> dict[str, Any]:
    """A setup that fails says why, and the others stay."""
    rows, calls, files = [], [], dict[str, str]()
    below: list[Part] = []
    for n, pin in enumerate(progress(asked.pins, "Planning each setup")):
        try:
            start = start_of(pin)
            rows.append({"Pin": str(n + 1)} | _row(pin, start))
            calls.append(run.call_for(pin, start))
            files |= calibrated(pin.setup, start.job.machine).files
        except InputError as error:
            below.append(Remark(f"Pin {n + 1}: {error}", "bad"))
    below += _buttons(asked.pins)
    if not rows:
        return {"cards": cards(below)}
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    table = Table("", columns, [[row[column] for column in columns] for row in rows])
    return {"cards": cards([table, *below], [shared(markdown_of([table]), *calls, files=files)])}


def _buttons(pins: list[Tuned]) -> list[Part]:
    dumped = [pin.model_dump(exclude_defaults=True) for pin in pins]
    opening, dropping = {}, {}
    for n, pin in enumerate(pins):
        fields = pin.model_dump()
        opening[f"Open {n + 1}"] = fields.pop("setup") | fields | {"view": "run"}
        dropping[f"Unpin {n + 1}"] = {"pins": dumped[:n] + dumped[n + 1 :]}
    return [Actions(opening), Actions(dropping)]


def _row(pin: Tuned, start: Start) -> dict[str, str]:
    result = start.predicted(pin.moves)
    decode, wait = decode_shown(result), result.workload
    notes = run.changes_in_words(start, pin.moves)
    plan = None if notes else start.plan
    if not start.plan and not start.is_hot:
        notes.insert(0, result.flags)
    if not start.job.engine.about.is_reference:
        notes.append(start.job.engine.about.title)
    if users := start.job.workload.users:
        notes.append(f"{people(users)}, and the speed of each")
    if start.job.corrections:
        notes.append("calibrated")
    return {
        "Model": result.model,
        "Machine": result.machine,
        "Memory": run.verdict(result, plan).text,
        "Decode tok/s": bracketed(figure(decode.tok_s), result.outcome),
        "Likely": span(decode.low, decode.high),
        "At depth": whole(result.decode.depth),
        "Prefill tok/s": bracketed(figure(result.prefill.tok_s), result.outcome),
        "Workload": f"{duration(wait.total_s)} of {wait.name}" if wait else "",
        "With": "; ".join(notes),
    }
