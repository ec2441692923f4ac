"""Make it exact for my machine."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Unpack

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.names import words
from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.fitting.calibration import learnt_from, stored_runs
from simulator.readers.calibration import DEFAULT_RIG, Calibration, calibration_to_add_to
from simulator.readers.files import PathLike, has_content, read_text
from simulator.readers.jobs import ExpertOptions, Flags, ModelLike
from simulator.readers.outputs import CALIBRATION, SHARED_RUNS, check_output, write_output
from simulator.readers.routing import is_routing_file
from simulator.readers.runs.reading import Measured, RunsLike, read_measured
from simulator.readers.runs.writing import record_of
from simulator.studies.measuring import notes
from simulator.studies.result import Warned
from simulator.studies.stages import load, measured_points, step_of

_CONTRADICTED = 1.25


@dataclass(frozen=True)
class FittedRun:
    rig: str
    flags: str
    depth: int
    phase: str
    measured_tok_s: float
    before_tok_s: float
    after_tok_s: float
    contradicted: bool  # the other runs disagree with it, so it was given little weight


@dataclass(frozen=True, repr=False)
class Calibrated(Warned):
    """The result of `calibrate`.

    Attributes:
        calibration: For each rig, factors on the time of its components. 2 is half the speed.
        runs: Each with its `measured_tok_s`, and the prediction `before_tok_s` and `after_tok_s`.
    """

    calibration: Calibration
    runs: list[FittedRun]
    _warnings: list[Note]
    _measured: Sequence[Measured] = ()  # without those that were stored before

    def save(self, path: PathLike, replace: bool = False) -> None:
        """Add the runs to a calibration file. `replace` drops this machine's earlier runs."""
        stored = calibration_to_add_to(path)
        added = calibrated_on(self._measured, [], stored, replace=replace)
        write_calibration(added.calibration, path)

    def share(self, path: PathLike, replace: bool = False) -> None:
        """Add the runs to a file of records for others, with no path or user's name in them."""
        check_output(path, SHARED_RUNS)
        lines = read_text(path).splitlines() if has_content(path) else []
        earlier = [json.loads(line) for line in lines]
        records = [record_of(one) for one in self._measured]
        if replace:
            rigs = {record["rig"] for record in records}
            earlier = [record for record in earlier if record["rig"] not in rigs]
        added = [records[index] for index in _not_among(records, earlier)]
        write_output(path, SHARED_RUNS, (json.dumps(record) + "\n" for record in earlier + added))


def calibrate(
    runs: RunsLike,
    model: ModelLike | None = None,
    machine: Machine | None = None,
    flags: Flags = "",
    *,
    engine: str | None = None,
    build: str | None = None,
    rig: str | None = None,
    progress: Progress = silently,
    **experts: Unpack[ExpertOptions],
) -> Calibrated:
    """Fit corrections for your own machine to measured runs.

    Args:
        runs: Files (llama-bench output, server logs, run records, typed tables), or records such
            as {"flags": "-cmoe", "tg": 21}, with `tg` and `pp` in tok/s.
        model: For runs that do not name theirs.
        machine: For runs that do not describe theirs.
        flags: The engine's own, before each run's.
        engine: Such as "llama-bench", for runs that do not name theirs.
        build: Such as "b9222".
        rig: The name of the entry to write.
        progress: Wraps the list of work, to show a progress bar.
        experts: `routing`, `hot_experts`, `expert_policy`, `expert_miss` and `prefetch`, as in
            `predict`, for runs that do not state theirs.

    Returns:
        `Calibrated`. Pass it to any study as `calibration=`, or `save` it.
    """
    measured, warnings = read_measured(runs, model, machine, flags, engine, build, rig, **experts)
    return calibrated_on(measured, warnings, progress=progress)


def calibrated_on(
    measured: Sequence[Measured],
    warnings: Sequence[Note],
    stored: Calibration | None = None,
    *,
    replace: bool = False,
    are_new: bool = False,
    progress: Progress = silently,
) -> Calibrated:
    """Every route adds runs to a calibration here.

    A run that is stored already counts once, unless the caller knows that these `are_new`.
    """
    for _, job in measured:
        _check_can_be_stored(job)
    calibration = Calibration(rigs=dict(stored.rigs) if stored else {})
    warnings, groups = list(warnings), _by_computer(measured)
    rows: dict[str, list[FittedRun]] = {}
    for own in progress(groups, "Calibrating"):
        name = _entry_name(calibration, own, warnings)
        if replace and name not in rows:
            calibration.rigs.pop(name, None)
        earlier = _earlier_runs(calibration, name, warnings)
        old = calibration.rigs.get(name, Corrections())
        if old.measured and not are_new:
            fresh = _not_stored(own, old, earlier)
            if len(fresh) < len(own):
                warnings.append(notes.AlreadyStored(name, len(own) - len(fresh)))
            own = fresh
        entry, rows[name] = fit_rig(name, earlier + own)
        kept = {
            "machines": tuple(sorted({*old.machines, *entry.machines})),
            "measured": old.measured + entry.measured[len(earlier) :],
        }
        calibration.rigs[name] = entry.model_copy(update=kept)
    all_rows = [row for own_rows in rows.values() for row in own_rows]
    if any(row.contradicted for row in all_rows):
        warnings.append(notes.RunsDisagree())
    return Calibrated(calibration, all_rows, warnings, [one for own in groups for one in own])


def write_calibration(calibration: Calibration, path: PathLike) -> None:
    """The calibration must have been made from what the file holds, which this replaces."""
    write_output(path, CALIBRATION, calibration.model_dump_json(indent=2, exclude_none=True) + "\n")


def _by_computer(measured: Sequence[Measured]) -> list[list[Measured]]:
    groups = defaultdict(list)
    for rig, own in by_rig(measured).items():
        for one in own:
            groups[rig, _host_of(one.job.machine)].append(one)
    return list(groups.values())


def _host_of(machine: Machine) -> str:
    return "" if "cpu" in machine.assumed else machine.cpu.name


def _entry_name(calibration: Calibration, runs: Sequence[Measured], warnings: list[Note]) -> str:
    """A named machine stays itself while it keeps its CPU. An unnamed one is its parts."""
    rig, host = runs[0].run.rig, _host_of(runs[0].job.machine)
    labels = {one.job.machine.label for one in runs}
    names = calibration.named(rig)
    same = [name for name in names if labels.intersection(calibration.rigs[name].machines)]
    for name in names:
        entry = calibration.rigs[name]
        has_same_host = not (host and entry.cpu) or words(host) == words(entry.cpu)
        if has_same_host and (rig != DEFAULT_RIG or not entry.machines):
            same.append(name)
    if same:
        return same[0]
    name = _free_name(calibration, rig)
    if name != rig:
        warnings.append(notes.EntryTaken(rig, name))
    return name


def _free_name(calibration: Calibration, rig: str) -> str:
    names = (f"{rig}~{number}" if number > 1 else rig for number in count(1))
    return next(name for name in names if name not in calibration.rigs)


def _earlier_runs(calibration: Calibration, name: str, warnings: list[Note]) -> list[Measured]:
    """An entry that cannot be added to, such as one of version 1, moves to another name."""
    if name not in calibration.rigs:
        return []
    with suppress(InputError):
        earlier = stored_runs(calibration.rigs[name])
        if measured_points(earlier):
            return earlier
    aside = _free_name(calibration, f"{name}~old")
    calibration.rigs[aside] = calibration.rigs.pop(name)
    warnings.append(notes.EntrySetAside(name, aside))
    return []


def _check_can_be_stored(job: Job) -> None:
    """A stored run names no path, so it would be fitted again with another hit rate."""
    source = job.model.routing_source
    if not source or not is_routing_file(source):
        return
    hot = load(job).schedule.hot
    if job.settings.moe_cache_mib or (hot and hot.policy and any(hot.shares)):
        raise InputError(
            "a calibration keeps its runs to fit them again, and cannot keep the routing file "
            "that this one's hit rate depends on. Calibrate on runs without hot experts or a "
            "cache; the corrections carry over"
        )


def _not_stored(
    runs: Sequence[Measured], entry: Corrections, earlier: Sequence[Measured]
) -> list[Measured]:
    """Another release may have spelled a run differently, so today's spelling is tried too."""
    records = [record_of(one) for one in runs]
    fresh = set(_not_among(records, entry.measured))
    return [runs[index] for index in _not_among(records, map(record_of, earlier)) if index in fresh]


def _not_among(
    records: Iterable[Mapping[str, Any]], earlier: Iterable[Mapping[str, Any]]
) -> list[int]:
    """Find the indices of the new records. Each earlier one accounts for one that is the same."""
    unmatched = Counter(json.dumps(record, sort_keys=True) for record in earlier)
    fresh = []
    for index, record in enumerate(records):
        text = json.dumps(record, sort_keys=True)
        unmatched[text] -= 1
        if unmatched[text] < 0:
            fresh.append(index)
    return fresh


def by_rig(measured: Sequence[Measured]) -> dict[str, list[Measured]]:
    groups = defaultdict(list)
    for one in measured:
        if one.run.outcome == "ok" and (one.run.tg or one.run.pp):
            groups[one.run.rig].append(one)
    if not groups:
        raise InputError("no run has a measured speed (tg or pp)")
    return groups


def fit_rig(name: str, measured: Sequence[Measured]) -> tuple[Corrections, list[FittedRun]]:
    points = measured_points(measured)
    corrections, seen = learnt_from(measured, points)
    rows = []
    for point, before in zip(points, seen, strict=True):
        job = replace(point.loaded.job, corrections=corrections)
        after = float(step_of(replace(point.loaded, job=job), point.phase).tok_s)
        is_off = max(after / point.tok_s, point.tok_s / after) > _CONTRADICTED
        rows.append(
            FittedRun(
                name,
                point.run.flags_text,
                job.workload.depth,
                point.phase,
                point.tok_s,
                float(before.step.tok_s),
                after,
                is_off,
            )
        )
    return corrections, rows
