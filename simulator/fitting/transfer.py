"""Trials of what three runs of a rig teach about its others, and of the gain from speculation."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from simulator.fitting.factors import fit_factors, observe
from simulator.fitting.points import Point
from simulator.fitting.scores import (
    CALIBRATED_DECODE,
    OTHER_MODEL,
    OTHER_PARTS,
    SPECULATION_GAIN,
    Trial,
)
from simulator.physics.timing.constants import Constants

RUNS, DRAWS = 3, 3
_OF_THE_DRAFT = ("spec_", "draft_")


def calibrated_trials(points: Sequence[Point], constants: Constants) -> Iterator[Trial]:
    """`points` are one rig's, in one phase. The three share a model and the machine's parts."""
    setups = defaultdict(list)
    for index, point in enumerate(points):
        job = point.loaded.job
        setups[job.model.shapes_name, job.machine.label].append(index)
    teaching = {setup: rows for setup, rows in setups.items() if len(rows) >= RUNS}
    if not teaching or len(points) == RUNS:
        return
    seen = [observe(point, constants) for point in points]
    random = np.random.RandomState(zlib.crc32(points[0].run.rig.encode()))
    for (model, machine), rows in teaching.items():
        for _ in range(DRAWS if len(rows) > RUNS else 1):
            drawn = random.permutation(rows)[:RUNS].tolist()
            factors = fit_factors([seen[index] for index in drawn])
            for (own_model, own_machine), own in setups.items():
                quantity = CALIBRATED_DECODE if own_machine == machine else OTHER_PARTS
                for index in sorted(set(own) - set(drawn)):
                    point, (split, _, step) = points[index], seen[index]
                    seconds = sum(time * factors.get(c, 1.0) for c, time in split.items())
                    yield Trial(
                        point.run,
                        quantity if own_model == model else OTHER_MODEL,
                        point.loaded.kind,
                        point.tok_s,
                        float(step.tokens / seconds),
                        roofline=float(step.tok_s),
                    )


def speculation_trials(points: Sequence[Point], constants: Constants) -> Iterator[Trial]:
    """Compare each speculative run of a rig with the closest run that has no draft."""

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
            with_draft, without = (float(point.step(constants).tok_s) for point in (drafting, twin))
            gain = drafting.tok_s / twin.tok_s
            kind = drafting.loaded.kind
            yield Trial(
                drafting.run, SPECULATION_GAIN, kind, gain, with_draft / without, roofline=1
            )
