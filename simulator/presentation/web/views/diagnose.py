"""Is my speed normal? The verdict on a log or a typed speed, and what can be done with it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import isclose
from typing import Any

from simulator.domain.machine import Machine
from simulator.domain.progress import Progress
from simulator.engines.loaded import Loaded
from simulator.errors import InputError
from simulator.presentation.blocks import Line
from simulator.presentation.reports.measured import diagnosis_report
from simulator.presentation.web import reading
from simulator.presentation.web.filling import Fields, machine_fields, model_fields, run_fields
from simulator.presentation.web.parts import (
    Actions,
    Part,
    Remark,
    Verdict,
    assumptions,
    cards,
)
from simulator.presentation.web.reading import MissingError
from simulator.presentation.web.running import start_of
from simulator.presentation.web.schema import Measuring, PageSetup
from simulator.presentation.web.sharing import Call, model_word, shared
from simulator.presentation.web.views import run
from simulator.readers.runs.reading import read_measured
from simulator.studies.calibrate import fit_rig
from simulator.studies.diagnosis.diagnose import Diagnosis, diagnose
from simulator.studies.predict import predict_job
from simulator.studies.stages import load, step_of

_LONGEST_LINE, _MOST_RUNS = 3000, 60
_LOG_FILE = "measured.log"
_ON_TO_RUN = {"view": "run", "calibration": "", **run.NO_MOVES}


def answer(asked: Measuring, progress: Progress) -> dict[str, Any]:
    setup = asked.setup.cleaned().without("calibration", "users")
    options: dict[str, Any] = {
        name: text for name in ("tg", "pp") if (text := getattr(asked, name))
    }
    log: dict[str, Any] = {}
    flags = lead = ""
    if asked.log.strip():
        log = {"runs": _bounded(asked.log)}
        setup = _for_the_gaps(setup, log["runs"])
        model = reading.model_of(setup) if setup.model else None
    elif options:
        start = start_of(asked.model_copy(update={"setup": setup, "hot": ""}))
        setup = start.setup
        job = start.after(asked.moves)
        model, fields = job.model, run_fields(load(job))
        flags = fields["flags"]
        options |= {name: fields[name] for name in ("engine", "depth", "prompt") if fields[name]}
        options |= {"build": setup.build} if setup.build else {}
        if start.plan:
            lead = "That is for the best flags. If you ran others, paste your command."
    else:
        raise MissingError("log", "paste some output, or type the speed that you saw")
    machine = reading.machine_if_any(setup)
    result = diagnose(model, machine, flags, progress=progress, **options, **log)

    first, *report, _ = diagnosis_report(result)
    assert isinstance(first, Line)
    top = [Verdict(first.text, "good" if result.normal else "warning"), Line(lead), *report]
    models = [model_word(setup)] if model else []
    named = options | dict.fromkeys(log, _LOG_FILE)
    shell = reading.shell_of(setup, machine.os if machine else "linux")
    call = Call("diagnose", models, reading.parts_of(setup), flags, named, shell)
    below: list[Part] = [assumptions(result._assumptions)]
    below.append(shared(result.to_markdown(), call))
    return {"cards": cards([*top, *map(Remark, result.warnings), *_onward(result, setup)], below)}


def _bounded(text: str) -> str:
    """Long lines and runs of blank ones are what make patterns slow. Real output has neither."""
    kept = [""]
    for whole_line in text.splitlines():
        line = re.sub(r"[ \t]{80,}", " ", whole_line[:_LONGEST_LINE])
        if line.strip() or kept[-1].strip():
            kept.append(line)
    return "\n".join(kept[1:]) + "\n"


def _for_the_gaps(setup: PageSetup, log: str) -> PageSetup:
    """A log speaks for itself. The form counts only where it describes the same thing."""
    machine = reading.machine_if_any(setup)
    model = reading.model_of(setup) if setup.model else None
    kept = setup.only(*reading.MACHINE_FIELDS, *reading.MODEL_FIELDS, "shell")
    with suppress(InputError):
        if model and read_measured(log, None, machine)[0][0].job.model.label != model.label:
            kept, model = kept.without(*reading.MODEL_FIELDS), None
    with suppress(InputError):
        if machine and _cards(read_measured(log, model)[0][0].job.machine) - _cards(machine):
            kept = kept.without(*reading.MACHINE_FIELDS)
    return kept


def _cards(machine: Machine) -> set[str]:
    return {gpu.name for gpu in machine.gpus}


def _onward(result: Diagnosis, setup: PageSetup) -> Iterator[Part]:
    """Offer to open the run with its calibration, and each fix that the form can give."""
    if len(result.rigs) > 1:
        return
    rig, fixes = result.rigs[0], {}
    mends = {f"Try the fix for {cause.name}": cause._mended for cause in rig.causes}
    mends["Try the better placement"] = rig.placement._loaded if rig.placement else None
    tried = [load(job).settings for _, job in result._timed[:_MOST_RUNS]]
    for label, mended in mends.items():
        if mended and mended.settings not in tried and (fields := _fix(mended, setup)):
            tried.append(mended.settings)
            fixes[label] = _ON_TO_RUN | fields
    yield Actions(fixes, is_main=True)
    if result._timed:
        with suppress(InputError):  # The form cannot describe this run.
            yield Actions({"Open this run, calibrated": _ON_TO_RUN | _calibrated(result, setup)})


def _calibrated(result: Diagnosis, setup: PageSetup) -> Fields:
    job = result._timed[0].job
    if job.engine.is_benchmark:  # The other views are about a server.
        job = replace(job, engine=replace(job.engine, tool="server"))
    fields = _fields_of(load(job), setup)
    reading.job_of(setup.changed(**fields))
    machines = (reading.machine_of(setup.changed(**fields)).label,)
    entry = fit_rig("", result._timed)[0].model_copy(update={"machines": machines})
    return fields | {"calibration": entry.model_dump_json(exclude_none=True, exclude={"measured"})}


def _fields_of(loaded: Loaded, setup: PageSetup) -> Fields:
    """The user's own words stay wherever they say the same."""
    job = loaded.job
    build, machine = job.engine.build, reading.machine_if_any(setup)
    fields = run_fields(loaded) | {"build": f"b{build.number}" if build.stated else ""}
    if machine is None or machine.label != job.machine.label:
        fields |= machine_fields(job.machine)
    else:
        fields["backend"] = setup.backend
    own = {"quant": setup.quant, "file": setup.file}
    return fields | (own if setup.model else model_fields(job.model))


def _fix(mended: Loaded, setup: PageSetup) -> Fields | None:
    """Give the fields of a fix, if they give the speed that it promises."""
    fields = _fields_of(mended, setup)
    with suppress(InputError):
        again = predict_job(reading.job_of(setup.changed(**fields)))
        if isclose(again.decode.tok_s, step_of(mended, "decode").tok_s, rel_tol=0.002):
            return fields
    return None
