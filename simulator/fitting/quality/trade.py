"""The rule that trades a rating against a quantisation: so many points for each nat of KLD."""

from collections.abc import Mapping, Sequence

import numpy as np

from simulator.fitting.quality.curves import Curve
from simulator.fitting.quality.scale import Scale, logit_of
from simulator.readers.quality import QuantisedScore, release_key

# MMLU is not on the scale, so its harder successor gives its slope.
_ON_THE_SCALE = {"mmlu": "MMLU-Pro", "aider_polyglot": "Aider polyglot"}


def points_per_nat(
    rows: Sequence[QuantisedScore], scale: Scale, curves: Mapping[str, Curve], usual: Curve
) -> dict[str, float]:
    """For each model that was scored in several quantisations, fit a line through zero.

    No file had both its score and its KLD measured, so the KLD is read off a curve.
    """
    slopes = {}
    for model in dict.fromkeys(row.model for row in rows):
        own = [row for row in rows if row.model == model]
        curve = curves.get(release_key(model), usual)
        klds = [curve.kld(row.bits_per_weight) for row in own]
        slopes[model] = float(np.sum([_points_lost(row, scale) for row in own]) / np.sum(klds))
    return slopes


def _points_lost(row: QuantisedScore, scale: Scale) -> float:
    logits = logit_of(row.benchmark, row.full_score) - logit_of(row.benchmark, row.score)
    return logits / scale.logits_per_point(_ON_THE_SCALE[row.benchmark])
