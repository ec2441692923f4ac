"""Make it exact for my machine."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.progress import Progress, silently
from simulator.errors import InputError
from simulator.fitting.calibration import corrections_from, observe, telling_points
from simulator.readers.calibration import Calibration
from simulator.readers.files import PathLike, write_atomically
from simulator.readers.jobs import Flags, ModelLike
from simulator.readers.runs.reading import Measured, RunsLike, read_measured
from simulator.studies.result import Result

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
class Calibrated(Result):
    """The result of `calibrate`.

    Attributes:
        calibration: For each rig, factors on the time of its components. 2 is half the speed.
        runs: Each with its `measured_tok_s`, and the prediction `before_tok_s` and `after_tok_s`.
    """

    calibration: Calibration
    runs: list[FittedRun]
    warnings: list[str]

    def save(self, path: PathLike) -> None:
        """Write the calibration as JSON."""
        self.calibration.save(path)

    def share(self, path: PathLike) -> None:
        """Write the runs as records for others, with no path or user's name in them."""
        records = (record for rig in self.calibration.rigs.values() for record in rig.measured)
        write_atomically(path, (json.dumps(record) + "\n" for record in records))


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

    Returns:
        `Calibrated`. Pass it to any study as `calibration=`, or `save` it.
    """
    measured, warnings = read_measured(runs, model, machine, flags, engine, build, rig)
    return calibrated_on(measured, warnings, progress)


def calibrated_on(
    measured: Sequence[Measured], warnings: list[str], progress: Progress = silently
) -> Calibrated:
    rigs, fitted = {}, []
    for name, own in progress(list(by_rig(measured).items()), "Calibrating"):
        rigs[name], rows = fit_rig(name, own)
        fitted += rows
    if any(row.contradicted for row in fitted):
        warnings.append(
            "Some runs disagree with the others and count for little; "
            "`diagnose` looks for the cause."
        )
    return Calibrated(Calibration(rigs=rigs), fitted, warnings)


def by_rig(measured: Sequence[Measured]) -> dict[str, list[Measured]]:
    groups = defaultdict(list)
    for one in measured:
        if one.run.outcome == "ok" and (one.run.tg or one.run.pp):
            groups[one.run.rig].append(one)
    if not groups:
        raise InputError("no run has a measured speed (tg or pp)")
    return groups


def fit_rig(name: str, measured: Sequence[Measured]) -> tuple[Corrections, list[FittedRun]]:
    points = telling_points(measured)
    seen = [observe(point) for point in points]
    corrections = corrections_from(measured, seen)
    rows = []
    for point, before in zip(points, seen, strict=True):
        job = replace(point.loaded.job, corrections=corrections)
        after = float(replace(point.loaded, job=job).step(point.phase).tok_s)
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
