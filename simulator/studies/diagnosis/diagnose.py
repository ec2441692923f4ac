"""Is my measured speed normal?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from simulator.domain.machine import Machine
from simulator.domain.progress import Progress, silently
from simulator.errors import InputError
from simulator.fitting.calibration import fit_factors, observe, telling_points
from simulator.fitting.pipeline import load
from simulator.fitting.points import Point
from simulator.fitting.ranges import speed_range
from simulator.readers.calibration import CalibrationLike, load_calibration, load_corrections
from simulator.readers.jobs import Flags, ModelLike
from simulator.readers.runs.reading import Measured, RunsLike, read_measured
from simulator.studies.calibrate import by_rig
from simulator.studies.diagnosis.causes import Cause, Clues, ranked_causes
from simulator.studies.notes import assumptions_of
from simulator.studies.result import Result

# One healthy run in sixteen lies below its range, so a run is slow only some way below it.
_BELOW_RANGE = {"decode": 0.92, "prefill": 0.75}
_ALWAYS_SLOW = {"decode": 0.55, "prefill": 0.2}  # of the prediction, however wide the range
_TOO_GOOD = 1.5  # times the top of the range
_NOTABLE = 1.15
_RESOURCES = {
    "host_memory": "host",
    "host_prefill": "host",
    "link": "link",
    "overhead": "overhead",
    "overflow": "overflow",
}


@dataclass(frozen=True)
class Verdict:
    flags: str
    phase: str
    measured_tok_s: float
    predicted_tok_s: float
    low: float
    high: float
    verdict: str  # normal, fast, slow, or overflowing: as slow as its spill or paging predicts

    @property
    def is_normal(self) -> bool:
        return self.verdict in ("normal", "fast")


@dataclass(frozen=True)
class RigDiagnosis:
    rig: str
    model: str
    machine: str
    normal: bool
    runs: list[Verdict]
    slowdowns: dict[str, float]  # by resource: its measured time over its predicted time
    causes: list[Cause]  # the likeliest first


@dataclass(frozen=True, repr=False)
class Diagnosis(Result):
    """The result of `diagnose`.

    Attributes:
        normal: Whether every run is.
        rigs: Each with its `runs` and their verdicts, `slowdowns` by resource (2 is twice the
            predicted time), and `causes`, the likeliest first, with their `evidence` and a `check`.
    """

    normal: bool
    rigs: list[RigDiagnosis]
    assumptions: list[str]
    warnings: list[str]


def diagnose(
    model: ModelLike | None = None,
    machine: Machine | None = None,
    flags: Flags = "",
    *,
    tg: float | None = None,
    pp: float | None = None,
    runs: RunsLike | None = None,
    depth: int | str | None = None,
    prompt: int | str | None = None,
    engine: str | None = None,
    build: str | None = None,
    calibration: CalibrationLike | None = None,
    rig: str | None = None,
    progress: Progress = silently,
) -> Diagnosis:
    """Is a measured speed normal, and if not, why?

    Args:
        model: As for `predict`. A server log among the runs can supply it.
        machine: The same; a log supplies the cards.
        flags: The engine's own, as they were run.
        tg: The measured decode speed in tok/s.
        pp: The measured prefill speed in tok/s.
        runs: In place of those two, files or records as `calibrate` reads them.
        depth: Tokens that were in the cache.
        prompt: The prompt's length in tokens.
        engine: Such as "llama-bench", for runs that do not name theirs.
        build: Such as "b9222".
        calibration: Judge against this result of `calibrate`, or the path of one.
        rig: The calibration's entry to use.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        A `Diagnosis`: whether all is `normal`, and the likely causes for each of its `rigs`.
    """
    if (runs is None) == (tg is None and pp is None):
        raise InputError("give either a measured speed (--tg, --pp) or a file of runs or a log")
    typed: dict[str, Any] = {"tg": tg, "pp": pp, "depth": depth, "prompt_tokens": prompt}
    measured, warnings = read_measured(
        [typed] if runs is None else runs, model, machine, flags, engine, build, rig
    )
    rigs, groups = [], by_rig(measured)
    for name, own in progress(list(groups.items()), "Diagnosing"):
        if calibration and len(groups) > 1:
            corrections = load_calibration(calibration).rigs.get(name)
        else:
            corrections = load_corrections(
                calibration, rig if calibration else None, own[0].job.machine
            )
        rigs.append(
            _diagnose_rig(
                name, [Measured(run, replace(job, corrections=corrections)) for run, job in own]
            )
        )
    warnings += [warning for _, job in measured for warning in job.warnings]
    if any(v.measured_tok_s > _TOO_GOOD * v.high for one in rigs for v in one.runs):
        warnings.append(
            "A run is far faster than this setup allows: check the model, machine and flags, "
            "and whether it used speculation or several sequences."
        )
    if any(load(job).footprint.outcome == "oom" for _, job in measured):
        warnings.append(
            "A run should not fit as described, and is compared with what enough memory would "
            "give: either it spilled, or the model, machine or flags are not the ones that ran."
        )
    assumptions = assumptions_of(load(measured[0].job)) if len(rigs) == 1 else []
    return Diagnosis(
        all(one.normal for one in rigs), rigs, assumptions, list(dict.fromkeys(warnings))
    )


def _verdict(point: Point) -> Verdict:
    step = point.loaded.step(point.phase)
    low, high = map(float, speed_range(point.loaded, point.phase, step))
    bar = max(low * _BELOW_RANGE[point.phase], step.tok_s * _ALWAYS_SLOW[point.phase])
    verdict = "slow" if point.tok_s < bar else "fast" if point.tok_s > high else "normal"
    if verdict == "normal" and point.loaded.kind == "overflowing":
        verdict = "overflowing"
    return Verdict(
        point.run.flags_text, point.phase, point.tok_s, float(step.tok_s), low, high, verdict
    )


def _diagnose_rig(name: str, measured: Sequence[Measured]) -> RigDiagnosis:
    points = telling_points(measured)
    verdicts = [_verdict(point) for point in points]
    abnormal = [
        (v.measured_tok_s / v.predicted_tok_s, p)
        for v, p in zip(verdicts, points, strict=True)
        if not v.is_normal
    ]
    reprocesses = any(run.reprocesses_prompt for run, _ in measured)
    job, slowdowns, causes = measured[0].job, dict[str, float](), list[Cause]()
    if abnormal or reprocesses:
        slow = [point for _, point in abnormal]
        slowdowns, blame = _shortfall(points)
        if slow and not slowdowns:  # the others contradict the slow runs, so look at those alone
            slowdowns, blame = _shortfall(slow)
        worst = min(abnormal, key=lambda pair: pair[0])[1] if abnormal else points[0]
        after_cliff = _after_cliff(points)
        prefill_only = all(point.phase == "prefill" for point in slow)
        clues = Clues(
            (after_cliff or worst).loaded,
            slowdowns,
            blame,
            bool(after_cliff),
            reprocesses,
            prefill_only,
        )
        causes = ranked_causes(clues)[: None if abnormal else 1]
    models = ", ".join(dict.fromkeys(job.model.label for _, job in measured))
    return RigDiagnosis(name, models, job.machine.label, not abnormal, verdicts, slowdowns, causes)


def _shortfall(points: Sequence[Point]) -> tuple[dict[str, float], dict[str, float]]:
    """By resource: how many times slower it is, and its share of the time that is lost."""
    seen = [observe(point) for point in points]
    slowdowns: dict[str, float] = {}
    lost: dict[str, float] = defaultdict(float)
    for component, factor in fit_factors(seen).items():
        resource = _RESOURCES.get(component.factor, "gpu")
        if factor >= _NOTABLE:
            slowdowns[resource] = max(slowdowns.get(resource, 1), factor)
            lost[resource] += sum(
                one.predicted.get(component, 0) * (factor - 1) / one.seconds for one in seen
            )
    ordered = sorted(slowdowns, key=lambda resource: -lost[resource])
    blame = {resource: lost[resource] / sum(lost.values()) for resource in ordered}
    blame["host"] = blame.get("host", 0) + blame.get("overhead", 0)  # a busy CPU slows both
    return {resource: slowdowns[resource] for resource in ordered}, blame


def _after_cliff(points: Sequence[Point]) -> Point | None:
    """A run that put more on the GPU than a like one, and was clearly slower for it."""

    def conditions(point: Point) -> tuple[object, ...]:
        job = point.loaded.job
        return (
            point.phase,
            job.model.label,
            job.workload.depth,
            job.engine.name,
            job.settings.threads,
            job.settings.ubatch,
        )

    def on_gpu(point: Point) -> float:
        return float(point.loaded.footprint.buffers.weights[point.loaded.gpus].sum())

    decoding = [point for point in points if point.phase == "decode"]
    return next(
        (
            fuller
            for fuller in sorted(decoding, key=on_gpu)
            for other in decoding
            if conditions(fuller) == conditions(other)
            and on_gpu(fuller) > on_gpu(other) > 0
            and fuller.tok_s < 0.8 * other.tok_s
        ),
        None,
    )
