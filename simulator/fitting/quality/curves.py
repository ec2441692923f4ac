"""A quantisation's KL divergence, as a curve over its bits per weight."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simulator.readers.quality import Quantisation
from simulator.units import Floats

FULL_BITS = 16  # which lose nothing
_FIRST_GUESS = (0.05, 4.0)
_PULL = (0.05, 1.0)  # of each figure's log to the usual curve's, against a row's log miss
_FAR_MISS = 0.3  # beyond which a row pulls less


class Curve(NamedTuple):
    at_four_bits: float
    power: float

    def kld(self, bits_per_weight: float) -> float:
        return float(self.at_four_bits * (4 / bits_per_weight) ** self.power)

    def of_cache(self, key_bits: float, value_bits: float) -> float:
        """The mean of what weights of the keys' bits and of the values' would lose."""
        return sum(self.kld(bits) for bits in (key_bits, value_bits) if bits < FULL_BITS) / 2


def by_model(rows: Sequence[Quantisation]) -> dict[str, list[Quantisation]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.model].append(row)
    return dict(grouped)


def log_misses(curve: Curve, rows: Sequence[Quantisation]) -> list[float]:
    return [float(np.log(row.kld / curve.kld(row.bits_per_weight))) for row in rows]


def own_curve(rows: Sequence[Quantisation], usual: Curve) -> Curve:
    """Fit one model's rows. What they leave open stays as in the usual curve."""
    from scipy.optimize import least_squares

    def residuals(logs: Floats) -> Floats:
        pulls = np.multiply(_PULL, logs - np.log(usual))
        return np.concatenate([log_misses(Curve(*np.exp(logs)), rows), pulls])

    found = least_squares(residuals, np.log(usual), loss="soft_l1", f_scale=_FAR_MISS)
    return Curve(*np.exp(found.x).tolist())


def pooled_curves(rows: Sequence[Quantisation]) -> dict[str, Curve]:
    """Fit each model that is fit for pooling, without help from the others."""
    pooled = by_model([row for row in rows if not row.flag])
    return {model: own_curve(own, Curve(*_FIRST_GUESS)) for model, own in pooled.items()}


def usual_curve(curves: Sequence[Curve]) -> Curve:
    return Curve(*np.exp(np.log(curves).mean(axis=0)).tolist())


def misses_of_unseen_models(rows: Sequence[Quantisation]) -> dict[str, list[float]]:
    """Predict each model by the usual curve of the others. Flagged models are scored too."""
    curves = pooled_curves(rows)
    return {
        model: log_misses(usual_curve([c for name, c in curves.items() if name != model]), own)
        for model, own in by_model(rows).items()
    }


def misses_of_unseen_files(rows: Sequence[Quantisation], usual: Curve) -> dict[str, list[float]]:
    """Predict each row by the curve of its model's other rows."""
    misses: dict[str, list[float]] = defaultdict(list)
    for model, own in by_model(rows).items():
        for row in own:
            others = [other for other in own if other is not row]
            misses[model] += log_misses(own_curve(others, usual), [row])
    return dict(misses)


def middle_factors(misses: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Return the factors between which 80% of these log misses lie. Each model counts alike."""
    evenly = np.linspace(0.025, 0.975, 20)
    low, high = np.exp(np.quantile([np.quantile(own, evenly) for own in misses], [0.1, 0.9]))
    return float(low), float(high)
