"""Put models on one scale, by the benchmarks that they share.

    logit of a score = level of its benchmark + slope of its benchmark x skill
    skill = the model's ability + its leaning to the task + its maker's flattery, if a maker ran it

Leanings and flatteries are random effects. Their spreads and each benchmark's noise are found by
expectation maximisation, around a Gauss-Newton fit with Student's t for the noise.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simulator.domain.quality import Rating, Task
from simulator.fitting.robust import student_precision
from simulator.readers.quality import Score
from simulator.units import Floats

Z80 = 1.2816  # so many standard deviations either way hold 80%
ANCHOR = "GPQA Diamond"  # whose logit is 0 at 50 points, and grows by 1 with each 10
_MIDDLE, _POINTS_PER_LOGIT = 50, 10
_CHANCE = {"GPQA": 0.25, "MMLU-Pro": 0.1, "mmlu": 0.25}  # what guessing scores
_EDGE = 0.02  # a share is kept so far from 0 and 1, where its logit runs away
_SHARE_NOISE = 0.015  # from the finite number of questions
_ARENA_MIDDLE, _ARENA_PER_LOGIT = 1400, 50
_MAKERS_WEIGHT = 0.5
_FREEDOM = 4
_USUAL_NOISE, _USUAL_NOISE_WEIGHT = 0.25, 4  # a benchmark's noise starts with so many such misses
_ROUNDS = 40
_THINKING, _HELD_BACK = {"thinking", "high", "xhigh", "max"}, {"off", "minimal", "low"}
# A specialist is scored only where it shines, so those scores do not rate it for general use.
_RESTS_ON = {
    "general": {"general"},
    "coding": {"coding", "agent", "general"},
    "agent": {"agent", "coding", "general"},
}
# Each kind of unknown has this prior mean and standard deviation, in logits of the anchor.
_PRIORS = {
    "ability": (0.0, 2.0), "leaning": (0.0, 0.3), "flattery": (0.0, 0.2),
    "usual flattery": (0.0, 0.5), "level": (0.0, 3.0), "log slope": (0.0, 0.4),
}  # fmt: skip
_LEARNT_SPREADS = ("leaning", "flattery")

Unknown = tuple[str, ...]  # its kind, and whose it is


def logit_of(benchmark: str, percent: float) -> float:
    share = _share(benchmark, percent)
    return float(np.log(share / (1 - share)))


def _share(benchmark: str, percent: float) -> float:
    chance = _CHANCE.get(benchmark.split()[0], 0)
    return min(max((percent / 100 - chance) / (1 - chance), _EDGE), 1 - _EDGE)


def reading(score: Score) -> tuple[float, float]:
    """Return a score as a logit, and the variance that its nearness to 0 or 100% adds."""
    if score.unit == "rating":
        return (score.score - _ARENA_MIDDLE) / _ARENA_PER_LOGIT, 0.0
    share = _share(score.benchmark, score.score)
    return logit_of(score.benchmark, score.score), (_SHARE_NOISE / (share * (1 - share))) ** 2


def usable(scores: Sequence[Score]) -> list[Score]:
    """Leave out an index, which repeats other scores, and a thinker's runs without thought."""
    thinkers = {score.model for score in scores if score.reasoning_mode in _THINKING}
    return [
        score
        for score in scores
        if score.unit != "index"
        and not (score.model in thinkers and score.reasoning_mode in _HELD_BACK)
    ]


@dataclass(frozen=True)
class Scale:
    scores: Sequence[Score]
    place: dict[Unknown, int]
    values: Floats
    covariance: Floats
    spreads: dict[str, float]  # of each kind of unknown
    noise: dict[str, float]  # of each benchmark, in its logits

    def rates(self, model: str, task: Task) -> bool:
        return any(score.model == model and score.task in _RESTS_ON[task] for score in self.scores)

    def rating(self, model: str, task: str) -> Rating:
        parts = [("ability", model), ("leaning", model, task)]
        places = [self.place[part] for part in parts if part in self.place]
        own = [score for score in self.scores if (score.model, score.task) == (model, task)]
        variance = self.covariance[np.ix_(places, places)].sum()
        if not own:
            variance += self.spreads["leaning"] ** 2
        value = _MIDDLE + _POINTS_PER_LOGIT * float(self.values[places].sum())
        reach = _POINTS_PER_LOGIT * Z80 * float(np.sqrt(variance))
        n_independent = sum(score.is_independent for score in own)
        return Rating(value, value - reach, value + reach, len(own), n_independent)

    def logits_per_point(self, benchmark: str) -> float:
        return float(np.exp(self.values[self.place["log slope", benchmark]])) / _POINTS_PER_LOGIT

    def independent_logit(self, model: str, task: str, benchmark: str) -> tuple[float, float]:
        """Predict what an independent run would score, with its standard deviation."""
        rating, slope = self.rating(model, task), self.logits_per_point(benchmark)
        level = self.values[self.place["level", benchmark]]
        doubt = slope * (rating.high - rating.value) / Z80
        return level + slope * (rating.value - _MIDDLE), np.hypot(doubt, self.noise[benchmark])

    @property
    def usual_flattery(self) -> float:
        """A maker's figure is worth so many points more than an independent one."""
        return _POINTS_PER_LOGIT * float(self.values[self.place["usual flattery",]])


def _skill_parts(score: Score) -> list[Unknown]:
    parts: list[Unknown] = [("ability", score.model), ("leaning", score.model, score.task)]
    if not score.is_independent:
        parts += [("usual flattery",), ("flattery", score.model)]
    return parts


def fit_scale(scores: Sequence[Score]) -> Scale:
    from scipy.sparse import csr_array

    benchmarks = Counter(score.benchmark for score in scores)
    unknowns = [part for score in scores for part in _skill_parts(score)]
    unknowns += [(kind, name) for kind in ("level", "log slope") for name in benchmarks]
    place = {unknown: index for index, unknown in enumerate(dict.fromkeys(unknowns))}
    kinds = np.array([unknown[0] for unknown in place])
    means, spreads = np.array([_PRIORS[kind] for kind in kinds]).T
    spreads[[place["level", ANCHOR], place["log slope", ANCHOR]]] = 1e-4

    rows = np.arange(len(scores))
    in_skill = np.zeros((len(scores), len(place)))
    for row, score in enumerate(scores):
        in_skill[row, [place[part] for part in _skill_parts(score)]] = 1
    levels = [place["level", score.benchmark] for score in scores]
    log_slopes = [place["log slope", score.benchmark] for score in scores]
    benchmark = np.array([list(benchmarks).index(score.benchmark) for score in scores])
    logits, edge_variance = np.array([reading(score) for score in scores]).T
    trust = np.array([1 if score.is_independent else _MAKERS_WEIGHT for score in scores])

    values, noise = means.copy(), np.full(len(benchmarks), _USUAL_NOISE)
    for done in range(_ROUNDS):
        skill, slope = in_skill @ values, np.exp(values[log_slopes])
        misses = logits - values[levels] - slope * skill
        variance = noise[benchmark] ** 2 + edge_variance
        belief = student_precision(misses**2 / variance, 1, _FREEDOM) if done > 2 else 1.0
        weights = trust * belief / variance

        jacobian = in_skill * slope[:, None]
        jacobian[rows, levels], jacobian[rows, log_slopes] = 1, slope * skill
        sparse = csr_array(jacobian)
        covariance = np.linalg.inv(sparse.T @ (jacobian * weights[:, None]) + np.diag(spreads**-2))
        values += covariance @ (jacobian.T @ (weights * misses) - (values - means) / spreads**2)
        if done <= 2:  # The first misses say nothing about the noise.
            continue

        for kind in _LEARNT_SPREADS:
            own = kinds == kind
            spreads[own] = np.sqrt(np.mean(values[own] ** 2 + np.diag(covariance)[own]))
        fit_variance = (sparse @ covariance * jacobian).sum(axis=1)
        squares = belief * (misses**2 + fit_variance) * noise[benchmark] ** 2 / variance
        total = np.bincount(benchmark, squares) + _USUAL_NOISE_WEIGHT * _USUAL_NOISE**2
        noise = np.sqrt(total / (np.bincount(benchmark) + _USUAL_NOISE_WEIGHT))
    learnt = {kind: float(spreads[kinds == kind][0]) for kind in _LEARNT_SPREADS}
    return Scale(
        scores, place, values, covariance, learnt, dict(zip(benchmarks, noise, strict=True))
    )
