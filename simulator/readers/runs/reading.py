"""Measured runs with their jobs, completed by whatever the user states beside them."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from simulator.domain.machine import MAX_REMOTES, Machine
from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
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
from simulator.readers.runs.formats import records_in
from simulator.readers.runs.found import Found
from simulator.readers.runs.record import Run, job_of
from simulator.readers.tables import MAX_ROWS
from simulator.units import GIB, MIB

# A file, its text, or a list of files and run records.
RunsLike: TypeAlias = PathLike | Iterable[PathLike | Mapping[str, Any]]
_SHOWN = 6
_OF_ONE_REQUEST = ("tg", "pp", "depth", "prompt_tokens", "cached_tokens", "parallel", "outcome")
_HIDDEN_PLACEMENT = {
    True: "The log does not show the placement, so --fit's choice stands in. Give the server's "
    "flags after `--`, or start it with -lv 4.",
    False: "The output does not show the placement, so the engine's usual choice stands in. Give "
    "its options after `--`, or its server's log.",
}

_HIDDEN_N = (
    "The table shows no -ncmoe, and the model is larger than the VRAM. Some builds do not print "
    "it: if it was used, paste the command above the table, or give it after `--`."
)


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
) -> tuple[list[Measured], list[str]]:
    """The runs that can be simulated, and warnings. `typed` is a speed that goes with a log."""
    joiner = _Joiner(None if model is None else load_model(model), machine)
    measured, errors, records = [], [], _records(runs, joiner.warnings)
    if typed:
        setup = {k: v for k, v in records[-1].record.items() if k not in _OF_ONE_REQUEST}
        records = [records[-1]._replace(record=setup | dict(typed))]
    for found in records:
        check_time()
        name = rig or (machine and machine.name) or DEFAULT_RIG
        run = _completed(Run.parse(found.record, found.where), flags, engine, build, name)
        try:
            measured.append(Measured(run, joiner.job(run, found)))
        except InputError as error:
            errors.append(f"{found.where}: {error}")
            if unanswered is not None:
                unanswered.append(run)
    if not measured:
        raise InputError(errors[0] if errors else "no runs were given")
    warnings = list(dict.fromkeys(joiner.warnings))
    return measured, _first_few(warnings, "warnings") + _first_few(
        [f"Skipped {e}" for e in errors], "runs were skipped"
    )


def _first_few(lines: list[str], what: str) -> list[str]:
    return lines[:_SHOWN] + [f"{len(lines) - _SHOWN} more {what}."] * (len(lines) > _SHOWN)


def _records(runs: RunsLike, warnings: list[AnyNote]) -> list[Found]:
    found = []
    sources = [runs] if isinstance(runs, str | os.PathLike | Mapping) else runs
    for number, source in enumerate(sources, 1):
        if isinstance(source, str) and "\n" in source:
            found += records_in(
                decode(source.encode(errors="replace"), "the text"), "the text", warnings
            )
        elif isinstance(source, str | os.PathLike):
            found += records_in(read_text(source), str(source), warnings)
        else:
            found.append(Found(f"run {number}", source))
        if len(found) > MAX_ROWS:
            raise InputError(f"there are more runs than the limit of {MAX_ROWS:,}")
    return found


def _completed(run: Run, flags: Flags, engine: str | None, build: str | None, rig: str) -> Run:
    """A run's own flags come last, so they win."""
    shared = (
        without_secrets(flags) if isinstance(flags, str) else quote(words_without_secrets(flags))
    )
    named = find_engine(engine) if engine else None
    name = run.engine.name or (named.name if named else "")
    if build:
        find_engine(name, build)
    stated = f"b{build}" if build and str(build).isdecimal() else build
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


class _Joiner:
    """Joins what each run's file says with what the user gave. Rows mostly say the same."""

    def __init__(self, model: Model | None, machine: Machine | None):
        self.model, self.machine = model, machine
        self.warnings: list[AnyNote] = []
        self._model_of = cache(partial(reconciled, given=model, was_run=True))
        self._machine_of = cache(partial(completed, machine, was_run=True))

    def job(self, run: Run, found: Found) -> Job:
        if found.model is None or found.machine is None:
            model = self.model
            if model and run.model.quant and not run.model.name:
                model = load_model(model, run.model.quant)
            return job_of(run, model, self.machine)
        (model, of_model), (machine, of_machine) = (
            self._model_of(found.model),
            self._machine_of(found.machine),
        )
        self.warnings += [*of_model, *model.cautions, *of_machine]
        job = job_of(run, model, machine)
        if found.has_rpc and not job.settings.rpc:
            job = self._over_rpc(run, job)
        vram_gib = sum(gpu.vram_gib for gpu in job.machine.all_gpus)
        if found.may_hide_n and _is_all_on_gpus(job) and 0 < vram_gib < job.model.file_bytes / GIB:
            self.warnings.append(_HIDDEN_N)
        is_placed = job.settings.states("n_gpu_layers", "overrides") or not machine.gpus
        if found.hides_placement and not is_placed and run.outcome == "ok":
            self.warnings.append(_HIDDEN_PLACEMENT[job.engine.is_reference])
        return _with_inferred_experts(job, run.gpu_weights_mib) if run.gpu_weights_mib else job

    def _over_rpc(self, run: Run, job: Job) -> Job:
        """It names no servers, but a model that is too large for this computer shows some."""
        machine = job.machine
        room = sum(gpu.vram_gib for gpu in machine.gpus) or machine.ram.size_gib or math.inf
        # Stock builds all have it, so a model that RAM could take a share of shows nothing.
        has_cards = any(not gpu.integrated for gpu in machine.gpus)
        beside = (machine.ram.size_gib or math.inf) if has_cards else 0
        size = job.model.file_bytes / GIB
        needs_more = _is_all_on_gpus(job) and size > room + beside
        servers = min(math.floor(size / room), MAX_REMOTES) * needs_more
        self.warnings.append(
            f"The backend includes RPC, and the model needs it: {servers} more computer(s) like "
            "this one are assumed. Describe them, and give --rpc after `--`."
            if servers
            else "The backend includes RPC, and no server is assumed. If any was used, give --rpc "
            "after `--`."
        )
        if not servers:
            return job
        addresses = ",".join(f"remote{number + 1}" for number in range(servers))
        flags = f"--rpc {addresses} {run.flags_text}"
        return job_of(run.model_copy(update={"flags": flags}), job.model, machine)


def _is_all_on_gpus(job: Job) -> bool:
    return not (job.settings.has_overrides or 0 <= job.settings.n_gpu_layers < job.model.n_blocks)


def _with_inferred_experts(job: Job, gpu_weights_mib: float) -> Job:
    """A log does not list overrides unless it is verbose, but the buffers' sizes do."""
    table, n_blocks = job.model.table, job.model.n_blocks
    if not (job.model.n_experts and _is_all_on_gpus(job)):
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
