"""Rank the suspects: how common each is, times how well it reproduces the measured speeds."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from simulator.domain.workload import PHASES, Phase
from simulator.engines.loaded import Loaded
from simulator.errors import RefusedError
from simulator.fitting.effects import FREEDOM
from simulator.fitting.points import Point
from simulator.fitting.predictive import effects_of, log_scales
from simulator.fitting.robust import student_residual
from simulator.studies.diagnosis.cpu_suspects import cpu_suspects
from simulator.studies.diagnosis.engine_suspects import engine_suspects
from simulator.studies.diagnosis.gpu_suspects import gpu_suspects
from simulator.studies.diagnosis.memory_suspects import memory_suspects
from simulator.studies.diagnosis.notes import Check, Evidence, Fault, Fix
from simulator.studies.diagnosis.suspect import AS_DESCRIBED, Suspect
from simulator.studies.result import worded
from simulator.studies.stages import step_of
from simulator.units import Floats

_RUN_SCATTER = 0.1  # of one machine's runs, in log units
_MOST_POINTS, _MOST_CAUSES = 8, 5
_LEAST_SHARE = 0.02  # of the best score
_LEAST_EFFECT = 1.08  # of a cause on the slow run, or of its fix
_WORTH_MENDING = 1.25  # where the speed is normal for the description


@dataclass(frozen=True)
class Cause:
    _name: Fault
    _evidence: Evidence
    _check: Check
    _fix: Fix
    # Predicted for the run after the fix.
    decode_tok_s: float | None = None
    prefill_tok_s: float | None = None
    _mended: Loaded | None = None

    @classmethod
    def of(cls, evidence: Evidence, os: str, *speeds: Any) -> "Cause":
        fault = evidence.fault
        return cls(fault, evidence, Check(fault, os), Fix(fault, os), *speeds)

    @property
    def name(self) -> str:
        return worded(self._name)

    @property
    def evidence(self) -> str:
        return worded(self._evidence)

    @property
    def check(self) -> str:
        return worded(self._check)

    @property
    def fix(self) -> str:
        return worded(self._fix)


class _Scored(NamedTuple):
    score: float
    suspect: Suspect
    gain: float  # in speed, from mending it
    cause: Cause

    @property
    def is_worth_changing(self) -> bool:
        return self.suspect.is_certain or (self.suspect.is_stated and self.gain >= _WORTH_MENDING)


def ranked_causes(
    points: Sequence[Point], worst: Point, is_slow: bool, reprocesses: bool
) -> list[Cause]:
    """List the likeliest causes of a slow run, and any stated fault that is worth changing."""
    step = math.ceil(len(points) / _MOST_POINTS)
    telling = list(dict.fromkeys([worst, *points[::step]]))
    loaded, judged = worst.loaded, [worst] if is_slow else telling
    suspects = [
        *memory_suspects(loaded),
        *cpu_suspects(loaded),
        *gpu_suspects(loaded),
        *engine_suspects(loaded, reprocesses),
    ]
    scored = []
    for suspect in suspects:
        if is_slow or suspect.is_stated:
            with suppress(RefusedError):  # the engine would not run with that fix
                mended = suspect.mend(loaded)
                gain = max(_ratio(mended, loaded, point) for point in judged)
                scored += _scored(suspect, telling, mended, gain)
    scored.sort(key=lambda one: (not one.suspect.is_certain, -one.score))
    least = _LEAST_SHARE * max((one.score for one in scored), default=0)
    likeliest = [one for one in scored[:_MOST_CAUSES] if is_slow and one.score >= least]
    return [one.cause for one in scored if one in likeliest or one.is_worth_changing]


def _ratio(mended: Loaded, loaded: Loaded, point: Point) -> float:
    return float(step_of(mended, point.phase).tok_s / step_of(loaded, point.phase).tok_s)


def _scatter(loaded: Loaded, phase: Phase, offsets: Floats) -> Floats:
    """The more that was guessed about a machine, the less a cause must match its speed."""
    faster, slower = log_scales(effects_of(loaded, phase, step_of(loaded, phase)))
    return np.where(offsets > 0, faster, slower)


def _scored(
    suspect: Suspect, points: Sequence[Point], mended: Loaded, gain: float
) -> list[_Scored]:
    worst = points[0]
    speeds = np.array([[s.tok_s(p.loaded, p.phase) for p in points] for s in suspect.severities])
    healthy = AS_DESCRIBED.tok_s(worst.loaded, worst.phase)
    has_effect = suspect.is_certain or gain >= _LEAST_EFFECT
    if not has_effect and speeds[:, 0].min() * _LEAST_EFFECT > healthy:
        return []
    errors = np.log([point.tok_s for point in points]) - np.log(speeds)
    surprise = np.zeros(len(speeds))
    for phase in PHASES:
        if (own := errors[:, [point.phase == phase for point in points]]).size:
            offset = np.median(own, axis=1, keepdims=True)
            scatter = _scatter(worst.loaded, phase, offset[:, 0])
            surprise += student_residual(offset[:, 0], scatter, FREEDOM) ** 2
            surprise += np.sum(student_residual(own - offset, _RUN_SCATTER, FREEDOM) ** 2, axis=1)
    likelihood = np.exp(-surprise / 2)
    best = int(likelihood.argmax())
    severity, speed = suspect.severities[best], float(speeds[best, 0])
    evidence = Evidence(suspect.fault)
    is_felt = speed * _LEAST_EFFECT < healthy  # a fault of the other phase has nothing to show here
    if is_felt and not severity.is_as_described:
        evidence = Evidence(suspect.fault, severity.amount, severity.factor, worst.phase, speed)
    after = (float(step_of(mended, phase).tok_s) for phase in PHASES)
    cause = replace(Cause.of(evidence, worst.loaded.job.machine.os, *after), _mended=mended)
    return [_Scored(suspect.prior * float(likelihood.mean()), suspect, gain, cause)]
