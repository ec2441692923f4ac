"""Run a few benchmarks on this computer, and calibrate on them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.progress import Progress, silently
from simulator.domain.validation import Positive, Validated
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.readers.calibration import Calibration
from simulator.readers.files import PathLike
from simulator.readers.jobs import Flags, ModelLike, make_job
from simulator.readers.model.load import load_model
from simulator.readers.outputs import SHARED_RUNS, check_distinct, check_output
from simulator.readers.runs.bench_program import find_bench
from simulator.studies.calibrate import Calibrated
from simulator.studies.measuring import notes
from simulator.studies.measuring.by_file import measure_file
from simulator.studies.measuring.by_stand_ins import USUAL_MODELS, measure_stand_ins
from simulator.studies.measuring.measurement import Measurement
from simulator.studies.measuring.session import Session
from simulator.studies.planning.plan import Plan, plan
from simulator.units import GIB


class _Budget(Validated):
    minutes: Annotated[Positive, Field(le=24 * 60)]
    disk_gib: Annotated[Positive, Field(le=100_000)]


def measure(
    model: ModelLike | None = None,
    machine: Machine | None = None,
    flags: Flags = "",
    *,
    llama_bench: PathLike | None = None,
    minutes: float = 5,
    disk_gib: float = 8,
    scratch: PathLike | None = None,
    output: PathLike | None = None,
    share: PathLike | None = None,
    replace: bool = False,
    dry_run: bool = False,
    announce: Callable[[str], None] = lambda line: None,
    progress: Progress = silently,
) -> Measurement:
    """Run your llama-bench on a model, or on stand-ins for it, and calibrate on the results.

    Args:
        model: A local GGUF file is run as it is. Any other model needs no download: short copies
            with random weights stand in for it. With none, three unlike models are measured.
        machine: This computer. By default it is detected, and written beside `output` as TOML.
        flags: The engine's own for every run, such as "-t 8".
        llama_bench: That program or `llama`, or its folder. By default it is looked for on
            the PATH.
        minutes: The time for everything, writing included.
        disk_gib: The most that stand-ins may take on disk. They are deleted afterwards.
        scratch: The folder for them. By default a temporary one that is not in RAM.
        output: The calibration to write, after every benchmark. Its earlier runs are kept.
        share: A file to add the runs to as records, with no path or user's name.
        replace: Drop this machine's earlier runs from both files.
        dry_run: Only announce what would be run, and write nothing.
        announce: Is given each line that says what will be run.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        A `Measurement`, also after a failed benchmark or Ctrl-C, if any benchmark finished.
    """
    budget = _Budget.parse({"minutes": minutes, "disk_gib": disk_gib})
    program = find_bench(llama_bench)
    models = [load_model(one) for one in (USUAL_MODELS if model is None else [model])]
    check_distinct([output, share])
    if share:
        check_output(share, SHARED_RUNS)
    session = Session(program, 60 * budget.minutes, output, announce, replace)
    machine = machine or session.this_computer(saves=not dry_run)
    jobs = [_job(one, machine, flags) for one in models]
    by_stand_ins = not _is_local(models[0])
    try:
        if by_stand_ins:
            measure_stand_ins(session, jobs, budget.disk_gib * GIB, scratch, dry_run, progress)
        else:
            measure_file(session, jobs[0], dry_run, progress)
    except KeyboardInterrupt:
        if session.result is None:
            raise
        session.warnings.append(notes.Interrupted())
    if dry_run:
        return Measurement(Calibration(rigs={}), [], session.warnings, stand_ins=by_stand_ins)
    result = session.calibrated()
    if share:
        result.share(share, replace)
    answer = None if model is None else _plan(session.as_found(jobs[0]), result)
    return Measurement(**vars(result), stand_ins=by_stand_ins, plan=answer)


def _is_local(model: Model) -> bool:
    return bool(model.location) and Path(model.location).expanduser().is_file()


def _job(model: Model, machine: Machine, flags: Flags) -> Job:
    if _is_local(model):
        path = Path(model.location).expanduser().absolute()
        model = dataclasses.replace(model, location=str(path))
    job = make_job(model, machine, flags, engine="llama-bench")
    if job.settings.states("n_gpu_layers", "overrides", "rpc", "fit_target", "fit_ctx"):
        raise InputError("measure chooses the placements, on this computer alone; leave those out")
    return job


def _plan(job: Job, result: Calibrated) -> Plan:
    """The flags that every benchmark had are kept, in the server's spelling."""
    flags = dataclasses.replace(job.engine, tool="server").arguments(job.settings)
    return plan(job.model, job.machine, flags, calibration=result, rig=result.runs[-1].rig)
