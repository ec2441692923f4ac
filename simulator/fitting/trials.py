"""What is tried on a held-out rig: predictions without its runs and with some, and speculation."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simulator.fitting.fitted import Scatter
from simulator.fitting.points import Point
from simulator.fitting.posterior import Observation, posterior_from
from simulator.fitting.predictive import Belief, part_covariances, range_within
from simulator.fitting.scores import (
    OTHER_MODEL,
    OTHER_MODELS,
    OTHER_PARTS,
    SAME_MODEL,
    SPECULATION_GAIN,
    Trial,
)

RUNS, DRAWS = 3, 3
_OF_THE_DRAFT = ("spec_", "draft_")


class HeldOut(NamedTuple):
    point: Point
    seen: Observation  # with constants that never saw its source
    roofline_tok_s: float


def plain_trial(one: HeldOut, scatter: Scatter) -> Trial:
    return _trial(one, one.point.phase, Belief(scatter), one.roofline_tok_s)


def _trial(one: HeldOut, quantity: str, belief: Belief, baseline: float) -> Trial:
    point, (split, _, step, situation) = one.point, one.seen
    factors = belief.posterior.factors(situation)
    tok_s = float(step.tokens / sum(seconds * factors[c] for c, seconds in split.items()))
    covariances = part_covariances(belief, situation)
    low, high = np.array(range_within(covariances, point.phase, step, belief.scatter)) / step.tok_s
    return Trial(
        point.run,
        quantity,
        point.loaded.kind,
        point.tok_s,
        tok_s,
        float(low * tok_s),
        float(high * tok_s),
        baseline,
        situation.features,
    )


def calibrated_trials(runs: Sequence[HeldOut], scatter: Scatter, seed: int) -> Iterator[Trial]:
    """`runs` are one rig's, in one phase. The baseline is the prediction without calibration."""
    for taught, asked in _lessons(runs, seed):
        posterior = posterior_from([runs[index].seen for index in taught], scatter.spreads)
        for index, case in asked.items():
            one = runs[index]
            quantity, before = f"{one.point.phase}, {case}", float(one.seen.step.tok_s)
            yield _trial(one, quantity, Belief(scatter, posterior), before)


def _lessons(runs: Sequence[HeldOut], seed: int) -> Iterator[tuple[list[int], dict[int, str]]]:
    """Yield the runs to calibrate on, and those to predict, each with what it is a case of."""
    setups = [(one.seen.situation.model, one.point.loaded.job.machine.label) for one in runs]
    rows_of = defaultdict(list)
    for index, setup in enumerate(setups):
        rows_of[setup].append(index)
    random = np.random.RandomState(zlib.crc32(f"{seed} {runs[0].point.run.rig}".encode()))
    for (model, machine), rows in rows_of.items():
        if len(rows) < RUNS or len(runs) == RUNS:
            continue
        cases = [
            OTHER_MODEL if own != model else SAME_MODEL if parts == machine else OTHER_PARTS
            for own, parts in setups
        ]
        for _ in range(DRAWS if len(rows) > RUNS else 1):
            drawn = random.permutation(rows)[:RUNS].tolist()
            yield drawn, {index: case for index, case in enumerate(cases) if index not in drawn}
    for model in dict.fromkeys(model for model, _ in setups):
        if others := [index for index, (own, _) in enumerate(setups) if own != model]:
            yield others, {i: OTHER_MODELS for i, (own, _) in enumerate(setups) if own == model}


def speculation_trials(runs: Sequence[HeldOut]) -> Iterator[Trial]:
    """Compare each speculative run of a rig with the closest run that has no draft."""
    points = {one.point: float(one.seen.step.tok_s) for one in runs}  # with their predictions

    def setup(point: Point) -> tuple[object, ...]:
        job = point.loaded.job
        return job.model.name, job.model.quant, job.machine.label, job.workload.parallel

    def differences(one: Point, other: Point) -> int:
        settings = [dict(point.loaded.job.settings) for point in (one, other)]
        names = (name for name in settings[0] if not name.startswith(_OF_THE_DRAFT))
        depths = one.loaded.job.workload.depth != other.loaded.job.workload.depth
        return depths + sum(settings[0][name] != settings[1].get(name) for name in names)

    for drafting in (point for point in points if point.loaded.job.draft):
        plain = [p for p in points if not p.loaded.job.draft and setup(p) == setup(drafting)]
        twin = min(plain, key=lambda point: differences(drafting, point), default=None)
        if twin and differences(drafting, twin) <= 1:
            with_draft, without = points[drafting], points[twin]
            gain = drafting.tok_s / twin.tok_s
            kind = drafting.loaded.kind
            yield Trial(
                drafting.run, SPECULATION_GAIN, kind, gain, with_draft / without, roofline=1
            )
