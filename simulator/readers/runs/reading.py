"""Measured runs with their jobs, completed by whatever the user states beside them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.engines.job import Job
from simulator.engines.registry import find_engine
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.readers.files import PathLike, read_text
from simulator.readers.jobs import Flags, ModelLike
from simulator.readers.model.load import load_model, load_named_file
from simulator.readers.runs.formats import Found, records_in
from simulator.readers.runs.record import Run, RunModel, job_of, machine_of
from simulator.units import MIB

# A file, its text, or a list of files and run records.
RunsLike: TypeAlias = PathLike | Iterable[PathLike | Mapping[str, Any]]
DEFAULT_RIG = "my-machine"
_SHOWN_ERRORS = 3


class Measured(NamedTuple):
    run: Run
    job: Job


def read_measured(
    runs: RunsLike,
    model: ModelLike | None = None,
    machine: Machine | None = None,
    flags: Flags = "",
    engine: str | None = None,
    build: str | None = None,
    rig: str | None = None,
    unanswered: list[Run] | None = None,
) -> tuple[list[Measured], list[str]]:
    """The runs that can be simulated, and warnings about those that cannot."""
    loaded_model = None if model is None else load_model(model)
    measured, errors = [], []
    for found in _records(runs):
        run = _completed(
            Run.parse(found.record, found.where),
            flags,
            engine,
            build,
            rig or (machine and machine.name) or DEFAULT_RIG,
        )
        try:
            measured.append(Measured(run, _job(run, found.from_engine, loaded_model, machine)))
        except InputError as error:
            errors.append(f"{found.where}: {error}")
            if unanswered is not None:
                unanswered.append(run)
    if not measured:
        raise InputError(errors[0] if errors else "no runs were given")
    more = [f"{len(errors) - _SHOWN_ERRORS} more runs were skipped."] * (
        len(errors) > _SHOWN_ERRORS
    )
    return measured, [f"Skipped {error}" for error in errors[:_SHOWN_ERRORS]] + more


def _records(runs: RunsLike) -> list[Found]:
    found = []
    for number, source in enumerate(
        [runs] if isinstance(runs, str | os.PathLike | Mapping) else runs, 1
    ):
        if isinstance(source, str) and "\n" in source:
            found += records_in(source, "the text")
        elif isinstance(source, str | os.PathLike):
            found += records_in(read_text(source), str(source))
        else:
            found.append(Found(f"run {number}", source))
    return found


def _completed(run: Run, flags: Flags, engine: str | None, build: str | None, rig: str) -> Run:
    """A run's own flags come last, so they win."""
    shared = flags if isinstance(flags, str) else quote(flags)
    named = find_engine(engine) if engine else None
    name = run.engine.name or (named.name if named else "")
    if build:
        find_engine(name, build)
    stated = f"b{build}" if build and build.isdecimal() else build
    own = run.engine.model_copy(update={"name": name, "build": stated or run.engine.build})
    own_flags = run.flags if isinstance(run.flags, str) else quote(run.flags)
    text = f"{shared} {own_flags}".strip() if own_flags or not run.command else ""
    return run.model_copy(
        update={
            "flags": text,
            "engine": own,
            "tool": run.tool or (named.tool if named else ""),
            "rig": run.rig or rig,
        }
    )


def _job(run: Run, from_engine: bool, model: Model | None, machine: Machine | None) -> Job:
    if not from_engine:
        if model and run.model.quant and not run.model.name:
            model = load_model(model, run.model.quant)
        return job_of(run, model, machine)
    named = run.model
    if model is None and (named.path or named.name):
        model = load_named_file(named.path, named.file_gib, named.name)
    if model is None:
        raise InputError("the output does not name its model; give it with --model")
    if run.hardware and run.hardware.gpus and not (machine and machine.gpus):
        seen = machine_of(run.hardware, run.engine.backend, run.rig)
        if machine:  # the cards are the log's, and the host is the user's
            assumed = {
                topic: text
                for topic, text in machine.assumed.items()
                if topic != "os" or "os" in seen.assumed
            }
            seen = replace(
                machine,
                gpus=seen.gpus,
                backend=seen.backend,
                os=seen.os if "os" in machine.assumed else machine.os,
                assumed=assumed,
            )
        machine = seen
    if machine is None:
        raise InputError(
            "the output does not name its hardware; give it with --machine, or --gpu, "
            "--cpu and --ram"
        )
    job = job_of(run.model_copy(update={"model": RunModel(), "hardware": None}), model, machine)
    return _with_inferred_experts(job, run.gpu_weights_mib) if run.gpu_weights_mib else job


def _with_inferred_experts(job: Job, gpu_weights_mib: float) -> Job:
    """A quiet log does not list overrides, but the size of the GPU's buffer gives them away."""
    table, n_blocks = job.model.table, job.model.n_blocks
    if (
        job.settings.has_overrides
        or not job.model.n_experts
        or 0 <= job.settings.n_gpu_layers < n_blocks
    ):
        return job
    by_block = np.bincount(table.layer[table.is_expert], table.n_bytes[table.is_expert], n_blocks)
    on_gpu = table.n_bytes[table.layer >= 0].sum() - np.concatenate([[0], by_block.cumsum()])
    n = int(np.abs(on_gpu - gpu_weights_mib * MIB).argmin())
    note = f"The log's buffer sizes amount to --n-cpu-moe {n}."
    return (
        replace(job, settings=job.settings.with_n_cpu_moe(n), assumptions=(*job.assumptions, note))
        if n
        else job
    )
