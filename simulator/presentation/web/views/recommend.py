"""What can I run? The recommendation, and quality against speed."""

from collections.abc import Iterator
from typing import Any

from simulator.domain.progress import Progress
from simulator.engines.registry import find_engine
from simulator.engines.rivals import engine_for
from simulator.engines.shells import quote
from simulator.presentation.blocks import Table
from simulator.presentation.reports.recommendation import (
    doubts_about,
    how_to_get,
    name_of,
    recommendation_report,
)
from simulator.presentation.web import reading
from simulator.presentation.web.filling import model_fields, run_fields
from simulator.presentation.web.parts import (
    Actions,
    Chart,
    Fold,
    Part,
    Remark,
    Verdict,
    assumptions,
    cards,
    detail_blocks,
    short_blocks,
)
from simulator.presentation.web.schema import Recommending
from simulator.presentation.web.sharing import Call, calibrated, shared
from simulator.presentation.web.views import run
from simulator.presentation.wording import sentence
from simulator.studies.quality import QualityBasis
from simulator.studies.recommending.option import ModelOption
from simulator.studies.recommending.recommend import Recommendation, recommend


def answer(asked: Recommending, progress: Progress) -> dict[str, Any]:
    setup = asked.setup.cleaned()
    machine = reading.machine_of(setup)
    flags, shell = quote(reading.flags_in_fields(setup)), reading.shell_of(setup, machine.os)
    aims = {name: text for name, text in (("task", asked.task), ("min_tok_s", asked.least)) if text}
    options = reading.options_of(setup) | aims
    entry, named, files = calibrated(setup, machine)
    result = recommend(machine, flags, shell=shell, progress=progress, **options, **entry)
    call = Call("recommend", [], reading.parts_of(setup), flags, options | named, shell)
    _, _, *report = recommendation_report(result)
    table = next((n for n, part in enumerate(report) if isinstance(part, Table)), 0)
    rest = short_blocks(report[table:])
    folds: list[Part] = [
        Fold("Details", detail_blocks(report)),
        assumptions(result._assumptions),
        shared(result.to_markdown(), call, files=files),
    ]
    return {"cards": cards(_top(result, bool(entry)), [*_picture(result), *rest], folds)}


def _top(result: Recommendation, is_calibrated: bool) -> Iterator[Part]:
    yield Verdict(result.verdict, "good" if result.pick else "warning")
    if shown := result.pick or result.nearest:
        yield run.figures(shown.prediction)
        yield Remark(f"On {result.machine}. {run.conditions(shown.prediction)}", "muted")
        yield from how_to_get(shown)
        yield from doubts_about(shown)
    if is_calibrated:
        yield run.CALIBRATED
    yield from map(Remark, result.warnings)


def _picture(result: Recommendation) -> Iterator[Part]:
    if result.options:
        yield Chart(result.plot())
        yield Actions({f"Open {name_of(option)}": _fields_of(option) for option in result.options})
        yield Remark(sentence(QualityBasis()), "muted")


def _fields_of(option: ModelOption) -> dict[str, str]:
    job = option.prediction._loaded.job
    is_quantised = option.quality_parts.cache.basis != "none"
    fields = run_fields(option.prediction._loaded)
    kept = {"engine": fields["engine"], "workload": fields["workload"]}
    if engine_for(job.model, job.machine, find_engine()) != find_engine():
        del kept["engine"]  # The quantisation says it, and goes with the model.
    if kept["workload"] == "chat":  # as any plan's is
        del kept["workload"]
    cache = {"cache": option.cache if is_quantised else "", "own": "", "view": "run"}
    return model_fields(job.model) | kept | cache
