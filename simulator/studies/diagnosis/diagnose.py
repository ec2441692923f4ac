"""Is my measured speed normal?"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.errors import InputError
from simulator.fitting.fitted import shipped_scatter
from simulator.fitting.points import Point
from simulator.fitting.posterior import observe, posterior_from
from simulator.readers.calibration import CalibrationLike, load_calibration, load_corrections
from simulator.readers.jobs import ExpertOptions, Flags, ModelLike
from simulator.readers.runs.reading import Measured, RunsLike, read_measured
from simulator.studies.calibrate import by_rig
from simulator.studies.diagnosis import notes
from simulator.studies.diagnosis.placement import Placement, better_placement
from simulator.studies.diagnosis.ranking import Cause, ranked_causes
from simulator.studies.diagnosis.verdicts import Verdict, verdicts_on
from simulator.studies.prediction.assumptions import assumptions_of
from simulator.studies.result import Noted
from simulator.studies.stages import load, measured_points

_TOO_GOOD = 1.5  # times the top of the range
_NOTABLE = 1.15
# Any other part is a resource of its own name.
_RESOURCES = {"card": "gpu", "attention": "gpu", "host attention": "host"}


@dataclass(frozen=True)
class RigDiagnosis:
    rig: str
    model: str
    machine: str
    normal: bool
    runs: list[Verdict]
    slowdowns: dict[str, float]  # by resource: its measured time over its predicted time
    causes: list[Cause]  # the likeliest first
    placement: Placement | None = None  # a clearly better one, or one that fits


@dataclass(frozen=True, repr=False)
class Diagnosis(Noted):
    """The result of `diagnose`.

    Attributes:
        normal: Whether every run is.
        rigs: Each with its `runs` and their verdicts, `slowdowns` by resource (2 is twice the
            predicted time), and `causes`, the likeliest first. A cause has its `evidence`, a
            `check`, a `fix`, and the `decode_tok_s` and `prefill_tok_s` after that. `placement`
            has the `flags` and speeds of a clearly better one, if there is any.
    """

    normal: bool
    rigs: list[RigDiagnosis]
    _assumptions: list[Note]
    _warnings: list[Note]
    _timed: Sequence[Measured] = ()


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
    **experts: Unpack[ExpertOptions],
) -> Diagnosis:
    """Is a measured speed normal, and if not, why?

    Args:
        model: As for `predict`. A server log among the runs can supply it.
        machine: The same; a log supplies the cards.
        flags: The engine's own, as they were run.
        tg: The measured decode speed in tok/s.
        pp: The measured prefill speed in tok/s.
        runs: Files or records, as `calibrate` reads them. Beside `tg` or `pp`, the last one
            gives the setup.
        depth: Tokens that were in the cache.
        prompt: The prompt's length in tokens.
        engine: Such as "llama-bench", for runs that do not name theirs.
        build: Such as "b9222".
        calibration: Judge against this result of `calibrate`, or the path of one.
        rig: The calibration's entry to use.
        progress: Wraps the list of work, to show a progress bar.
        experts: `routing`, `hot_experts`, `expert_policy`, `expert_miss` and `prefetch`, as in
            `predict`, for runs that do not state theirs.

    Returns:
        A `Diagnosis`: whether all is `normal`, and the likely causes for each of its `rigs`.
    """
    is_typed = tg is not None or pp is not None
    if runs is None and not is_typed:
        raise InputError("give a measured speed (--tg, --pp), or a file of runs or a log")
    given = {"tg": tg, "pp": pp, "depth": depth, "prompt_tokens": prompt}
    typed: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    sources = [typed] if runs is None else runs
    measured, warnings = read_measured(
        sources,
        model,
        machine,
        flags,
        engine,
        build,
        rig,
        typed=typed if is_typed else None,
        **experts,
    )
    timed = [one for one in measured if one.run.tg or one.run.pp]
    failed = [] if timed else [one for one in measured if one.run.outcome == "oom"][-1:]
    if not timed and not failed:
        raise InputError("no run has a measured speed; give the one that you saw with --tg or --pp")
    rigs, groups = list(map(_diagnose_failure, failed)), by_rig(timed) if timed else {}
    for name, own in progress(list(groups.items()), "Diagnosing"):
        if calibration and len(groups) > 1:
            corrections = load_calibration(calibration).entry_for(name, own[0].job.machine)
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
    verdicts = [verdict for one in rigs for verdict in one.runs]
    if any(verdict.measured_tok_s > _TOO_GOOD * verdict.high for verdict in verdicts):
        warnings.append(notes.FarTooFast())
    if any(verdict._should_not_fit for verdict in verdicts):
        warnings.append(notes.ShouldNotFit())
    assumptions = assumptions_of(load(measured[0].job)) if len(rigs) == 1 else []
    return Diagnosis(
        all(one.normal for one in rigs), rigs, assumptions, list(dict.fromkeys(warnings)), timed
    )


def _diagnose_rig(name: str, measured: Sequence[Measured]) -> RigDiagnosis:
    points = measured_points(measured)
    verdicts = verdicts_on(points)
    slow = [point for point, verdict in verdicts.items() if not verdict.is_normal]
    fastest = max(points, key=lambda p: (p.phase == "decode", verdicts[p].predicted_tok_s))
    worst = min(slow, key=lambda p: p.tok_s / verdicts[p].predicted_tok_s, default=fastest)
    reprocesses = any(run.reprocesses_prompt for run, _ in measured)
    return RigDiagnosis(
        name,
        ", ".join(dict.fromkeys(job.model.label for _, job in measured)),
        measured[0].job.machine.label,
        not slow,
        list(verdicts.values()),
        _slowdowns(points, worst) if slow else {},
        ranked_causes(points, worst, verdicts[worst].is_unexplained, reprocesses),
        better_placement(fastest.loaded, fastest.tok_s if fastest.phase == "decode" else 0),
    )


def _slowdowns(points: Sequence[Point], worst: Point) -> dict[str, float]:
    """Deal the slowest run's lost time to the resources that all the runs point at."""
    seen = observe(worst)
    predicted: dict[str, float] = defaultdict(float)
    lost: dict[str, float] = defaultdict(float)
    for telling in (list(map(observe, points)), [seen]):  # alone, if the others contradict it
        factors = posterior_from(telling, shipped_scatter().spreads).factors(seen.situation)
        for component, seconds in seen.predicted.items():
            if (factor := factors.get(component, 1)) >= _NOTABLE and seconds:
                lost[_RESOURCES.get(component.part, component.part)] += seconds * (factor - 1)
        if lost:
            break
    for component, seconds in seen.predicted.items():
        predicted[_RESOURCES.get(component.part, component.part)] += seconds
    scale = (seen.seconds - float(seen.step.total)) / (sum(lost.values()) or 1)
    ratios = {resource: 1 + lost[resource] * scale / predicted[resource] for resource in lost}
    ordered = sorted(lost, key=lambda resource: -lost[resource])
    return {name: round(ratios[name], 3) for name in ordered if ratios[name] >= _NOTABLE}


def _diagnose_failure(failed: Measured) -> RigDiagnosis:
    run, job = failed
    loaded = load(job)
    number = re.search(r"\d+$", run.failed_on)
    cards = job.machine.gpus[int(number[0]) :] if number else ()
    placement = better_placement(loaded, has_failed=True)
    fault = notes.OutOfMemory(
        device=run.failed_on,
        asked_mib=run.asked_mib,
        card_gib=cards[0].vram_gib if cards else None,
        is_predicted=loaded.footprint.outcome != "ok",
        flags=placement._arguments if placement else None,
    )
    speeds = (placement.decode_tok_s, placement.prefill_tok_s) if placement else ()
    cause = Cause.of(notes.Evidence(fault), job.machine.os, *speeds)
    return RigDiagnosis(
        run.rig, job.model.label, job.machine.label, False, [], {}, [cause], placement
    )
