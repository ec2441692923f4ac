"""Measured runs with their jobs, completed by whatever the user states beside them."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, Unpack

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.sandbox import check_time
from simulator.engines.job import Job
from simulator.engines.registry import find_engine
from simulator.engines.secrets import without_secrets, words_without_secrets
from simulator.engines.shells import quote
from simulator.errors import InputError
from simulator.readers.calibration import DEFAULT_RIG
from simulator.readers.files import PathLike, decode, read_text
from simulator.readers.jobs import ExpertOptions, Flags, ModelLike, check_names
from simulator.readers.machine.completion import Seen, completed
from simulator.readers.model.load import load_model
from simulator.readers.model.named import Named, reconciled
from simulator.readers.pasted.words import split_flags
from simulator.readers.runs import notes
from simulator.readers.runs.formats import records_in
from simulator.readers.runs.formats.named_hardware import backend_named
from simulator.readers.runs.formats.output import is_log
from simulator.readers.runs.found import Found
from simulator.readers.runs.placement import placed_job
from simulator.readers.runs.precedence import filled, overruled
from simulator.readers.runs.record import Run, job_of
from simulator.readers.runs.statements import with_statements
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
    **experts: Unpack[ExpertOptions],
) -> tuple[list[Measured], list[Note]]:
    """Give the runs that can be simulated, and warnings. `typed` is a speed for a log."""
    check_names(experts, ExpertOptions.__annotations__)
    given = None if model is None else load_model(model)
    rig = rig or (machine.name if machine else "") or DEFAULT_RIG
    warnings: list[Note] = []
    flags = _as_text(flags)
    records = _records(runs, engine, flags, warnings)
    if typed:
        setup = {k: v for k, v in records[-1].record.items() if k not in _OF_ONE_REQUEST}
        records = [records[-1]._replace(record=setup | dict(typed))]
    # Rows mostly name the same model and machine. These caches end with this call.
    model_of = cache(partial(_model_of, given=given))
    machine_of = cache(partial(completed, machine, was_run=True))

    def job_for(run: Run, found: Found) -> Job:
        if found.model is None or found.machine is None:
            own = given
            if given and run.model.quant and not run.model.name:
                own = load_model(given, run.model.quant)
            return job_of(
                run, own, machine, after_command=split_flags(flags) if run.command else ()
            )
        own_model, of_model = model_of(found.model, found.is_model_hinted)
        own_machine, of_machine = machine_of(_with_backend_used(found, found.machine))
        warnings.extend([*of_model, *own_model.cautions, *of_machine])
        return placed_job(run, found, own_model, own_machine, warnings)

    measured, skipped = [], []
    for found in records:
        check_time()
        run = _with_stated(Run.parse(found.record, found.where), engine, build, rig)
        run = run.completed(experts, found.folder)
        try:
            run = _with_flags(run, found, flags, warnings)
            job = job_for(run, found)
            run = run.model_copy(update={"stands_for": job.model.stands_for})
            measured.append(Measured(_labelled(run, job), job))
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


def _records(runs: RunsLike, engine: str | None, flags: str, warnings: list[Note]) -> list[Found]:
    def read(text: str, origin: str) -> list[Found]:
        records = records_in(text, origin, warnings)
        return with_statements(records, text, is_log(text), engine, flags, warnings)

    found = []
    sources = [runs] if isinstance(runs, str | os.PathLike | Mapping) else runs
    for number, source in enumerate(sources, 1):
        if isinstance(source, str) and "\n" in source:
            found += read(decode(source.encode(errors="replace"), "the text"), "the text")
        elif isinstance(source, str | os.PathLike):
            records, folder = read(read_text(source), str(source)), Path(source).parent
            found += [record._replace(folder=folder) for record in records]
        else:
            found.append(Found(f"run {number}", source))
        if len(found) > MAX_ROWS:
            raise InputError(f"there are more runs than the limit of {MAX_ROWS:,}")
    return found


def _model_of(named: Named, is_hinted: bool, given: Model | None) -> tuple[Model, list[Note]]:
    """The name that a client asked for gives way to the user's, and says no quantisation itself."""
    model, warnings = reconciled(named, given, was_run=not is_hinted)
    if is_hinted and not given and model.has_default_quant and model.architecture != "gpt-oss":
        raise InputError(
            f"the output calls its model {named.title!r}, which gives no quantisation; name the "
            f"model as {model.name}:QUANT"
        )
    return model, warnings


def _with_backend_used(found: Found, seen: Seen) -> Seen:
    """A build may have several backends. The devices that the run was given show which it used."""
    devices = re.findall(r"(?:^| )(?:-dev|--device) (\S+)", found.record["flags"])
    used = backend_named(devices[-1]) if devices else None
    return seen._replace(backend=used or seen.backend)


def _with_flags(run: Run, found: Found, flags: str, warnings: list[Note]) -> Run:
    """Fill the gaps of a run's own flags with the user's, and then with what is only guessed."""
    if run.command and not run.flags:
        return run  # Any flags would take the place of its command.
    engine, own = find_engine(run.engine.name), _as_text(run.flags)
    if flags:
        warnings += map(notes.FlagOverruled, overruled(own, flags, found, engine))
    stated = filled(own, flags, engine, found.unset)
    return run.model_copy(update={"flags": filled(stated, found.guessed, engine)})


def _labelled(run: Run, job: Job) -> Run:
    """A pasted command may be a whole script, so its run goes by the flags that were read."""
    if run.flags or not run.command:
        return run
    return run.model_copy(update={"flags": quote(job.engine.arguments(job.settings))})


def _with_stated(run: Run, engine: str | None, build: str | None, rig: str) -> Run:
    """Add what the user states for all the runs."""
    name, tool = run.engine.name, run.tool
    if engine:
        named = find_engine(engine)
        name, tool = name or named.about.name, tool or named.tool
    if build:
        find_engine(name, build)  # This refuses a build that the engine cannot have.
        build = f"b{build}" if str(build).isdecimal() else build
    own = run.engine.model_copy(update={"name": name, "build": build or run.engine.build})
    return run.model_copy(update={"engine": own, "tool": tool, "rig": run.rig or rig})


def _as_text(flags: Flags) -> str:
    return without_secrets(flags) if isinstance(flags, str) else quote(words_without_secrets(flags))
