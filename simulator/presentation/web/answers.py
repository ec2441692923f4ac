"""Each view's answer: a study's result, with its pictures and the ways to share it."""

import re
from collections.abc import Sequence
from typing import Any

from simulator.domain.progress import Progress
from simulator.domain.quantities import number
from simulator.domain.validation import checked_speed
from simulator.errors import InputError
from simulator.presentation.blocks import Block, Line, Table, figure, span, whole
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
from simulator.presentation.web.sharing import (
    PRICES_FILE,
    command_for,
    python_for,
    shared,
    shell_of,
)
from simulator.readers.model.load import load_model
from simulator.readers.pasted.words import split_flags
from simulator.readers.prices import amount_in, currency_in, item_key
from simulator.studies.buying.upgrades import upgrades
from simulator.studies.calibrate import fit_rig
from simulator.studies.diagnosis.diagnose import diagnose
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.plan import plan_job
from simulator.studies.predict import Prediction, predict_job
from simulator.studies.result import Result, plain

_LONGEST_LINE = 3000
_LOG_FILE = "measured.log"


def _share(result: Result, verb: str, setup: PageSetup) -> dict[str, str]:
    return shared(result.to_markdown(), [command_for(verb, setup)], [python_for(verb, setup)])


def running(setup: PageSetup) -> dict[str, Any]:
    result = predict_job(job_of(setup))
    return {
        "prediction": result.to_dict(),
        "nearest_runs": plain(result.nearest_runs),
        "assumed": blocks_json([assumed(result._assumptions)]),
        "figures": list(map(figure_json, result.plots())),
        "share": _share(result, "predict", setup),
    }


def sharing(setup: PageSetup) -> dict[str, Any]:
    return {"share": _share(predict_job(job_of(setup)), "predict", setup)}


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
    blocks += [Line("Speeds in brackets do not fit.")] * any(r.outcome == "oom" for r in results)
    commands = [command_for("predict", setup) for setup in asked.pins]
    programs = [python_for("predict", setup) for setup in asked.pins]
    return {"blocks": blocks_json(blocks), "share": shared(markdown_of(blocks), commands, programs)}


def _side_by_side(results: Sequence[Prediction]) -> Table:
    def column(p: Prediction) -> dict[str, str]:
        mark = "({})" if p.outcome == "oom" else "{}"
        return {
            "Model": p.model,
            "Machine": p.machine,
            "Flags": p.flags,
            "Memory": "tight" if p.verdict == "tight" else OUTCOMES[p.outcome],
            "Depth": whole(p.decode.depth),
            "Decode tok/s": mark.format(figure(p.decode.tok_s)),
            "Its 80% range": span(p.decode.low, p.decode.high),
            "Prefill tok/s": mark.format(figure(p.prefill.tok_s)),
            "Workload": f"{p.workload.name}, {figure(p.workload.total_s)} s" if p.workload else "",
            "VRAM MiB": whole(sum(gpu.total_mib for gpu in p.memory.gpus)),
            "RAM MiB": whole(p.memory.host.total_mib),
        }

    columns = list(map(column, results))
    rows = [[name, *(own[name] for own in columns)] for name in columns[0]]
    heads = ["Predicted", *(f"Setup {n + 1}" for n in range(len(results)))]
    return Table("", heads, [row for row in rows if any(row[1:])])


def buying(asked: Buying, progress: Progress) -> dict[str, Any]:
    setup, others = left_to_plan(asked.setup), list(filter(str.strip, asked.others))
    if asked.scope == "nothing":
        blank = dict.fromkeys(("cpu", "ram", "backend", "pcie", "figures"), "")
        setup = setup.model_copy(update=blank | {"gpu": (), "calibration": None})
    prices = {}
    for item, text in asked.prices.items():
        with blaming(f"price:{item}"):
            prices[item_key(item)] = number(amount_in(text))
            if prices[item_key(item)] < 0:
                raise InputError("a price is a number from 0")
            if currency_in(text) not in (None, asked.currency.upper() or "USD"):
                raise InputError("that is not the currency of the budget")
    with blaming("others"):
        models = [model_of(setup), *map(load_model, others)]
    limits: dict[str, Any] = {"budget": asked.budget.strip(), "currency": asked.currency.strip()}
    limits["os"] = setup.os.strip() if asked.scope == "nothing" else ""
    limits = {name: value for name, value in limits.items() if value}
    words = [*others, *(w for n, v in limits.items() if n != "os" for w in (f"--{n}", v))]
    words += ["--builds"] * (asked.scope == "both") + ["--prices", PRICES_FILE] * bool(prices)
    limits |= {"builds": asked.scope == "both", "prices": prices}
    with blaming("budget"):
        result = upgrades(
            models, machine_of(setup), setup.flags, progress=progress, **limits, **options_of(setup)
        )
    commands, programs = (
        [command_for("upgrade", setup, words)],
        [python_for("upgrades", setup, limits, others)],
    )
    sheet = "".join(f"{text_cell(item)},{price:.2f}\n" for item, price in prices.items())
    return {
        "blocks": blocks_json(report_of(result)),
        "warnings": result.warnings,
        "figure": figure_json(result.plot()),
        "items": dict(result._items),
        "currency": result.currency,
        "share": shared(result.to_markdown(), commands, programs),
        "files": {PRICES_FILE: f"item,price\n{sheet}"} if prices else {},
    }


def _bounded(text: str) -> str:
    """Long lines and runs of blank ones are what make patterns slow. Real output has neither."""
    lines = [re.sub(r"[ \t]{80,}", " ", line[:_LONGEST_LINE]) for line in text.splitlines()]
    kept = [
        line
        for line, before in zip(lines, ["", *lines], strict=False)
        if line.strip() or before.strip()
    ]
    return "\n".join(kept) + "\n"


def diagnosing(asked: Measuring, progress: Progress) -> dict[str, Any]:
    """A pasted file speaks for itself, and the setup fills its gaps but for the flags."""
    has_text = bool(asked.text.strip())
    blank = {"calibration": None, "workload": "", "draft": ""}
    blank |= dict.fromkeys(("flags", "engine", "build", "depth", "prompt") * has_text, "")
    setup, typed = asked.setup.model_copy(update=blank), dict[str, Any]()
    for name, text in (("tg", asked.tg), ("pp", asked.pp)):
        with blaming(name):
            typed |= {name: checked_speed(text)} if text.strip() else {}
    if not has_text and not typed:
        raise FieldError("text", "paste some output, or type the speed that you saw")
    with blaming("text"), blaming_setup(setup):
        result = diagnose(
            model_of(setup),
            machine_of(setup),
            setup.flags,
            runs=_bounded(asked.text) if has_text else None,
            progress=progress,
            **typed,
            **options_of(setup),
        )
    words = [word for name, value in typed.items() for word in (f"--{name}", f"{value:g}")]
    commands = [command_for("diagnose", setup, words + ["--runs", _LOG_FILE] * has_text)]
    programs = [python_for("diagnose", setup, typed | ({"runs": _LOG_FILE} if has_text else {}))]
    answer = {
        "normal": result.normal,
        "blocks": blocks_json(report_of(result)),
        "warnings": result.warnings,
        "share": shared(result.to_markdown(), commands, programs),
    }
    if len(result.rigs) > 1 or not result._timed:
        return answer
    corrections, _ = fit_rig("", result._timed)
    job = result._timed[0].job
    changes = {"calibration": corrections.model_dump(exclude_none=True, exclude={"measured"})}
    is_other = job.machine.label != getattr(machine_of(setup), "label", None)
    return answer | {"changes": changes | (fields_of(job.machine) if is_other else {})}
