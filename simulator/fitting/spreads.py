"""Estimate how large each kind of effect is, and how far a range must reach, from held-out errors.

Two runs of one rig have errors that agree as far as they share effects. The spreads maximise the
summed likelihood of such pairs, each a bivariate Student's t, under log-normal priors.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from simulator.domain.workload import PHASES
from simulator.fitting.effects import FREEDOM, PRIOR_SPREADS, Effect, kind_of
from simulator.fitting.fitted import Scatter
from simulator.fitting.points import equal_weights, weighted_quantile
from simulator.fitting.posterior import Observation
from simulator.units import Floats, Mask

_COLUMNS = {kind: column for column, kind in enumerate(PRIOR_SPREADS)}
_PRIOR_LOG_SD = 0.5
_MOST_PAIRS = 60  # of one rig
# Of all machines, unhealthy ones too, a range leaves out these shares. The fast one is over a
# tenth, because the same range holds more than four in five of the well-documented ones.
_FAST_TAIL, _SLOW_TAIL = 0.125, 0.1


class SpreadFitter:
    def __init__(self, rigs: Sequence[str], seen: Sequence[Observation]):
        self._errors = np.array([one.error for one in seen])
        self._phases = np.array([one.situation.phase for one in seen])
        self._rig_weights = equal_weights(zip(rigs, self._phases, strict=True))
        weights = [one.weights() for one in seen]
        self._alone = np.array([_shared(own, own) for own in weights])
        for row, one in enumerate(seen):
            self._alone[row, _COLUMNS[one.situation.noise]] = 1
        self._pairs, self._pair_weights = _pairs(rigs)
        self._shared = np.array([_shared(weights[a], weights[b]) for a, b in self._pairs])

    def fit(self, is_used: Mask) -> Scatter:
        """Whole rigs are used or left out."""
        spreads = self._spreads(is_used[self._pairs[:, 0]])
        standard = self._errors / np.sqrt(self._alone @ spreads**2)
        reach = {}
        for phase in PHASES:
            own = is_used & (self._phases == phase)
            fast, slow = (
                weighted_quantile(standard[own], self._rig_weights[own], share)
                for share in (_FAST_TAIL, 1 - _SLOW_TAIL)
            )
            reach[str(phase)] = [round(-fast, 3), round(slow, 3)]
        return Scatter(dict(zip(_COLUMNS, spreads.round(3).tolist(), strict=True)), reach)

    def _spreads(self, is_pair_used: Mask) -> Floats:
        from scipy.optimize import minimize

        first, second = self._pairs[is_pair_used].T
        x, y, weights = self._errors[first], self._errors[second], self._pair_weights[is_pair_used]
        of_x, of_y, of_both = self._alone[first], self._alone[second], self._shared[is_pair_used]
        priors = np.log(list(PRIOR_SPREADS.values()))

        def loss_and_slope(logs: Floats) -> tuple[float, Floats]:
            squares = np.exp(2 * logs)
            xx, yy, xy = of_x @ squares, of_y @ squares, of_both @ squares
            determinant = xx * yy - xy**2
            distance = (yy * x**2 + xx * y**2 - 2 * xy * x * y) / determinant
            loss = np.log(determinant) + (FREEDOM + 2) * np.log1p(distance / FREEDOM)

            pull = (FREEDOM + 2) / (FREEDOM + distance)
            room, scale = 1 - pull * distance, weights / determinant
            slope = (scale * (room * yy + pull * y**2)) @ of_x
            slope += (scale * (room * xx + pull * x**2)) @ of_y
            slope -= 2 * (scale * (room * xy + pull * x * y)) @ of_both
            off = (logs - priors) / _PRIOR_LOG_SD
            return (weights @ loss + off @ off) / 2, slope * squares + off / _PRIOR_LOG_SD

        best = minimize(loss_and_slope, priors, jac=True, method="L-BFGS-B", tol=1e-7)
        spreads: Floats = np.exp(best.x)
        return spreads


def _shared(one: dict[Effect, float], other: dict[Effect, float]) -> Floats:
    """Give what each kind's squared spread adds to the covariance of two runs."""
    by_kind = np.zeros(len(_COLUMNS))
    for effect, weight in one.items():
        by_kind[_COLUMNS[kind_of(effect)]] += weight * other.get(effect, 0)
    return by_kind


def _pairs(rigs: Sequence[str]) -> tuple[np.ndarray, Floats]:
    """Pair up each rig's rows. A rig with n rows weighs as much as sqrt(n) single ones."""
    rows_of = defaultdict(list)
    for row, rig in enumerate(rigs):
        rows_of[rig].append(row)
    random = np.random.RandomState(0)
    pairs, weights = [], []
    for rows in (rows for rows in rows_of.values() if len(rows) > 1):
        own = random.permutation(list(combinations(rows, 2)))[:_MOST_PAIRS]
        pairs += own.tolist()
        weights += [len(rows) ** 0.5 / 2 / len(own)] * len(own)
    return np.array(pairs), np.array(weights)
