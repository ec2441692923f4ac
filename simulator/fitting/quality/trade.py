"""The rule that trades a rating against a quantisation: so many points for each nat of KLD."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from simulator.fitting.quality.curves import Curve
from simulator.fitting.quality.scale import Scale, logit_of
from simulator.readers.quality import QuantisedScore, release_key

# MMLU is not on the scale, so its harder successor gives its slope.
_ON_THE_SCALE = {"mmlu": "MMLU-Pro", "aider_polyglot": "Aider polyglot"}


class Step(NamedTuple):
    """From a released model to one of its quantisations."""

    kld: float
    points_lost: float


def steps_by_model(
    rows: Sequence[QuantisedScore], scale: Scale, curves: Mapping[str, Curve], usual: Curve
) -> dict[str, list[Step]]:
    """No file had both its score and its KLD measured, so the KLD is read off a curve."""
    steps = defaultdict(list)
    for row in rows:
        curve = curves.get(release_key(row.model), usual)
        steps[row.model].append(Step(curve.kld(row.bits_per_weight), _points_lost(row, scale)))
    return dict(steps)


def points_per_nat(models: Sequence[Sequence[Step]]) -> float:
    """Draw a line through zero for each model. Each counts alike."""
    return geometric_mean(
        sum(step.points_lost for step in own) / sum(step.kld for step in own) for own in models
    )


def _points_lost(row: QuantisedScore, scale: Scale) -> float:
    logits = logit_of(row.benchmark, row.full_score) - logit_of(row.benchmark, row.score)
    return logits / scale.logits_per_point(_ON_THE_SCALE[row.benchmark])
