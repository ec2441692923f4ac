"""Measured runs with their jobs, completed by whatever the user states beside them."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.sandbox import check_time
from simulator.engines.job import Job
from simulator.engines.registry import find_engine
from simulator.engines.secrets import without_secrets, words_without_secrets
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.readers.calibration import DEFAULT_RIG
from simulator.readers.files import PathLike, decode, read_text
from simulator.readers.jobs import Flags, ModelLike
from simulator.readers.machine.completion import completed
from simulator.readers.model.load import load_model
from simulator.readers.model.named import reconciled
from simulator.readers.runs import notes
from simulator.readers.runs.formats import records_in
from simulator.readers.runs.formats.found import Found
from simulator.readers.runs.placement import placed_job
from simulator.readers.runs.record import Run, job_of
from simulator.readers.tables import MAX_ROWS

# A file, its text, or a list of files and run records.
RunsLike: TypeAlias = PathLike | Iterable[PathLike | Mapping[str, Any]]
_SHOWN = 6
_OF_ONE_REQUEST = ("tg", "pp", "depth", "prompt_tokens", "cached_tokens", "parallel", "outcome")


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
    typed: Mapping[str, Any] | None = None,
) -> tuple[list[Measured], list[Note]]:
    """Give the runs that can be simulated, and warnings. `typed` is a speed for a log."""
    given = None if model is None else load_model(model)
    rig = rig or (machine.name if machine else "") or DEFAULT_RIG
    warnings: list[Note] = []
    records = _records(runs, warnings)
    if typed:
        setup = {k: v for k, v in records[-1].record.items() if k not in _OF_ONE_REQUEST}
        records = [records[-1]._replace(record=setup | dict(typed))]
    # Rows mostly name the same model and machine. These caches end with this call.
    model_of = cache(partial(reconciled, given=given, was_run=True))
    machine_of = cache(partial(completed, machine, was_run=True))

    def job_for(run: Run, found: Found) -> Job:
        if found.model is None or found.machine is None:
            if given and run.model.quant and not run.model.name:
                return job_of(run, load_model(given, run.model.quant), machine)
            return job_of(run, given, machine)
        own_model, of_model = model_of(found.model)
        own_machine, of_machine = machine_of(found.machine)
        warnings.extend([*of_model, *own_model.cautions, *of_machine])
        return placed_job(run, found, own_model, own_machine, warnings)

    measured, skipped = [], []
    for found in records:
        check_time()
        run = _with_stated(Run.parse(found.record, found.where), flags, engine, build, rig)
        try:
            measured.append(Measured(run, job_for(run, found)))
        except InputError as error:
            skipped.append(notes.RunSkipped(found.where, str(error)))
            if unanswered is not None:
                unanswered.append(run)
    if not records:
        raise InputError("no runs were given")
    if not measured:
        raise InputError(f"{skipped[0].where}: {skipped[0].error}")
    shown = _first_few(dict.fromkeys(warnings), notes.MoreWarnings)
    return measured, shown + _first_few(skipped, notes.MoreRunsSkipped)


def _first_few(found: Iterable[Note], more: Callable[[int], Note]) -> list[Note]:
    listed = list(found)
    return listed if len(listed) <= _SHOWN else [*listed[:_SHOWN], more(len(listed) - _SHOWN)]


def _records(runs: RunsLike, warnings: list[Note]) -> list[Found]:
    found = []
    sources = [runs] if isinstance(runs, str | os.PathLike | Mapping) else runs
    for number, source in enumerate(sources, 1):
        if isinstance(source, str) and "\n" in source:
            text = decode(source.encode(errors="replace"), "the text")
            found += records_in(text, "the text", warnings)
        elif isinstance(source, str | os.PathLike):
            found += records_in(read_text(source), str(source), warnings)
        else:
            found.append(Found(f"run {number}", source))
        if len(found) > MAX_ROWS:
            raise InputError(f"there are more runs than the limit of {MAX_ROWS:,}")
    return found


def _with_stated(run: Run, flags: Flags, engine: str | None, build: str | None, rig: str) -> Run:
    """Add what the user states for all the runs. A run's own flags come last, so they win."""
    name, tool = run.engine.name, run.tool
    if engine:
        named = find_engine(engine)
        name, tool = name or named.about.name, tool or named.tool
    if build:
        find_engine(name, build)  # This refuses a build that the engine cannot have.
        build = f"b{build}" if str(build).isdecimal() else build
    own = run.engine.model_copy(update={"name": name, "build": build or run.engine.build})
    text = f"{_as_text(flags)} {_as_text(run.flags)}".strip()
    if run.command and not run.flags:
        text = ""  # Any flags would take the place of its command.
    return run.model_copy(
        update={"flags": text, "engine": own, "tool": tool, "rig": run.rig or rig}
    )


def _as_text(flags: Flags) -> str:
    return without_secrets(flags) if isinstance(flags, str) else quote(words_without_secrets(flags))
