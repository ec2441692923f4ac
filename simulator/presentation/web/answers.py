"""Answer each view with a study's result, its pictures and the ways to share it."""

import re
from collections.abc import Sequence
from typing import Any

from simulator.domain.progress import Progress
from simulator.domain.quantities import number
from simulator.domain.validation import checked_speed
from simulator.errors import InputError
from simulator.presentation.blocks import Block, Line, Table, bracketed, figure, span, whole
from simulator.presentation.csv_files import text_cell
from simulator.presentation.markdown import markdown_of
from simulator.presentation.reports import report_of
from simulator.presentation.reports.assumed import assumed
from simulator.presentation.reports.headline import OUTCOMES
from simulator.presentation.web.drawing import blocks_json, figure_json
from simulator.presentation.web.filling import fields_of
from simulator.presentation.web.reading import (
    FieldError,
    blaming,
    blaming_setup,
    flag_fields,
    flags_stated,
    job_of,
    left_to_plan,
    machine_of,
    model_of,
    options_of,
)
from simulator.presentation.web.schema import Buying, Measuring, PageSetup, Pins
from simulator.presentation.web.sharing import PRICES_FILE, shared, shell_of
from simulator.readers.model.load import load_model
from simulator.readers.pasted.words import split_flags
from simulator.readers.prices import amount_in, currency_in, item_key
from simulator.studies.buying.upgrades import upgrades
from simulator.studies.calibrate import fit_rig
from simulator.studies.diagnosis.diagnose import diagnose
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.plan import plan_job
from simulator.studies.predict import predict_job
from simulator.studies.prediction.record import Prediction
from simulator.studies.result import Warned, plain

_LONGEST_LINE = 3000
_LOG_FILE = "measured.log"


def running(setup: PageSetup) -> dict[str, Any]:
    result = predict_job(job_of(setup))
    return {
        "prediction": result.to_dict(),
        "nearest_runs": plain(result.nearest_runs),
        "assumed": blocks_json([assumed(result._assumptions)]),
        "figures": list(map(figure_json, result.plots())),
        "share": shared(result.to_markdown(), "predict", [setup]),
    }


def sharing(setup: PageSetup) -> dict[str, Any]:
    return {"share": shared(predict_job(job_of(setup)).to_markdown(), "predict", [setup])}


def planning(setup: PageSetup) -> dict[str, Any]:
    result = plan_job(job_of(left_to_plan(setup)), Goal(), shell_of(setup))
    job = job_of(setup)
    flags = flags_stated(job, split_flags(result.flags))
    return {
        "changes": flag_fields(setup, job, flags) if result.fits else {},
        "advice": result.advice,
        "blocks": blocks_json(report_of(result)),
    }


def pinned(asked: Pins) -> dict[str, Any]:
    results = []
    for position, setup in enumerate(asked.pins, 1):
        try:
            results.append(predict_job(job_of(setup)))
        except InputError as error:
            raise FieldError("pins", f"setup {position}: {error}") from None
    blocks: list[Block] = [_side_by_side(results)]
    if any(result.outcome == "oom" for result in results):
        blocks.append(Line("Speeds in brackets do not fit."))
    share = shared(markdown_of(blocks), "predict", asked.pins)
    return {"blocks": blocks_json(blocks), "share": share}


def _side_by_side(results: Sequence[Prediction]) -> Table:
    def column(p: Prediction) -> dict[str, str]:
        return {
            "Model": p.model,
            "Machine": p.machine,
            "Flags": p.flags,
            "Memory": "tight" if p.verdict == "tight" else OUTCOMES[p.outcome],
            "Depth": whole(p.decode.depth),
            "Decode tok/s": bracketed(figure(p.decode.tok_s), p.outcome),
            "Its 80% range": span(p.decode.low, p.decode.high),
            "Prefill tok/s": bracketed(figure(p.prefill.tok_s), p.outcome),
            "Workload": f"{p.workload.name}, {figure(p.workload.total_s)} s" if p.workload else "",
            "VRAM MiB": whole(sum(gpu.total_mib for gpu in p.memory.gpus)),
            "RAM MiB": whole(p.memory.host.total_mib),
        }

    columns = list(map(column, results))
    rows = [[name, *(own[name] for own in columns)] for name in columns[0]]
    heads = ["Predicted", *(f"Setup {n + 1}" for n in range(len(results)))]
    return Table("", heads, [row for row in rows if any(row[1:])])


def buying(asked: Buying, progress: Progress) -> dict[str, Any]:
    setup, others = left_to_plan(asked.setup), [name for name in asked.others if name.strip()]
    if asked.scope == "nothing":
        setup = setup.without("gpu", "cpu", "ram", "backend", "pcie", "figures", "calibration")
    prices = _typed_prices(asked)
    with blaming("others"):
        models = [model_of(setup), *map(load_model, others)]
    limits: dict[str, Any] = {"budget": asked.budget.strip(), "currency": asked.currency.strip()}
    limits["os"] = setup.os.strip() if asked.scope == "nothing" else ""
    limits |= {"builds": asked.scope == "both", "prices": prices}
    limits = {name: value for name, value in limits.items() if value}
    with blaming("budget"):
        result = upgrades(
            models, machine_of(setup), setup.flags, progress=progress, **limits, **options_of(setup)
        )
    sheet = "".join(f"{text_cell(item)},{price:.2f}\n" for item, price in prices.items())
    return _reported(result) | {
        "figure": figure_json(result.plot()),
        "items": dict(result._items),
        "currency": result.currency,
        "share": shared(result.to_markdown(), "upgrade", [setup], limits, others),
        "files": {PRICES_FILE: f"item,price\n{sheet}"} if prices else {},
    }


def _typed_prices(asked: Buying) -> dict[str, float]:
    prices = {}
    for item, text in asked.prices.items():
        with blaming(f"price:{item}"):
            prices[item_key(item)] = number(amount_in(text))
            if prices[item_key(item)] < 0:
                raise InputError("a price is a number from 0")
            if currency_in(text) not in (None, asked.currency.upper() or "USD"):
                raise InputError("that is not the currency of the budget")
    return prices


def _reported(result: Warned) -> dict[str, Any]:
    return {"blocks": blocks_json(report_of(result)), "warnings": result.warnings}


def _bounded(text: str) -> str:
    """Long lines and runs of blank ones are what make patterns slow. Real output has neither."""
    kept = [""]
    for whole_line in text.splitlines():
        line = re.sub(r"[ \t]{80,}", " ", whole_line[:_LONGEST_LINE])
        if line.strip() or kept[-1].strip():
            kept.append(line)
    return "\n".join(kept[1:]) + "\n"


def diagnosing(asked: Measuring, progress: Progress) -> dict[str, Any]:
    """A pasted file speaks for itself, and the setup fills its gaps but for the flags."""
    setup = asked.setup.without("calibration", "workload", "draft")
    stated: dict[str, Any] = {}
    for name, text in (("tg", asked.tg), ("pp", asked.pp)):
        if text.strip():
            with blaming(name):
                stated[name] = checked_speed(text)
    in_a_file = {}
    if asked.text.strip():
        setup = setup.without("flags", "engine", "build", "depth", "prompt")
        stated["runs"], in_a_file = _bounded(asked.text), {"runs": _LOG_FILE}
    if not stated:
        raise FieldError("text", "paste some output, or type the speed that you saw")
    with blaming("text"), blaming_setup(setup):
        model, machine = model_of(setup), machine_of(setup)
        result = diagnose(
            model, machine, setup.flags, progress=progress, **stated, **options_of(setup)
        )
    share = shared(result.to_markdown(), "diagnose", [setup], stated | in_a_file)
    answer = _reported(result) | {"normal": result.normal, "share": share}
    if len(result.rigs) > 1 or not result._timed:
        return answer
    corrections, _ = fit_rig("", result._timed)
    job = result._timed[0].job
    changes = {"calibration": corrections.model_dump(exclude_none=True, exclude={"measured"})}
    if machine is None or job.machine.label != machine.label:
        changes |= fields_of(job.machine)
    return answer | {"changes": changes}
