"""Fit measurements/quality/fitted.json, and cross-validate each part for docs/quality.md.

python benchmarks/quality_evidence.py
"""

from collections.abc import Iterator, Sequence

import numpy as np

from simulator.fitting.quality import curves
from simulator.fitting.quality.figures import FILE, Figures, fit_figures
from simulator.fitting.quality.scale import Z80, Scale, fit_scale, reading, usable
from simulator.fitting.quality.trade import points_per_nat, steps_by_model
from simulator.readers.quality import Quantisation, QuantisedScore, Score, evidence

FOLDS = 5


def score_misses(kept: Sequence[Score], hidden: Sequence[Score]) -> Iterator[tuple[float, bool]]:
    """Yield each hidden score's miss in points, and whether its 80% range holds it."""
    scale = fit_scale(kept)
    models = {score.model for score in kept}
    for score in hidden:
        if score.model in models and score.benchmark in scale.noise:
            predicted, spread = scale.independent_logit(score.model, score.task, score.benchmark)
            logit, edge_variance = reading(score)
            is_held = abs(logit - predicted) <= Z80 * np.sqrt(spread**2 + edge_variance)
            yield (predicted - logit) / scale.logits_per_point(score.benchmark), is_held


def check_ratings(scores: Sequence[Score]) -> None:
    independent = [score for score in scores if score.is_independent]
    for title, unit_of in (
        ("Independent scores, from the model's other scores", lambda score: score),
        ("Independent scores, from makers' figures alone", lambda score: score.model),
    ):
        units = list(dict.fromkeys(map(unit_of, independent)))
        folds = dict(
            zip(units, np.random.default_rng(0).permutation(len(units)) % FOLDS, strict=True)
        )
        results = []
        for fold in range(FOLDS):
            hidden = [score for score in independent if folds[unit_of(score)] == fold]
            results += score_misses([score for score in scores if score not in hidden], hidden)
        misses, held = np.array(results).T
        middle, far = np.quantile(abs(misses), [0.5, 0.9])
        print(
            f"{title}: {len(misses)} scores, median miss {middle:.1f} points, 90th percentile "
            f"{far:.1f}, bias {np.median(misses):+.1f}, covered {held.mean():.0%}"
        )


def check_curves(title: str, misses: dict[str, list[float]]) -> None:
    """Each model counts alike, and its range comes from the other models' misses."""
    covered = []
    for model, own in misses.items():
        low, high = np.log(curves.middle_factors([m for k, m in misses.items() if k != model]))
        covered.append(np.mean([low <= miss <= high for miss in own]))
    factors = {model: np.exp(np.median(np.abs(own))) for model, own in misses.items()}
    worst = max(factors, key=factors.__getitem__)
    print(
        f"{title}: {len(misses)} models, median factor {np.median(list(factors.values())):.2f}, "
        f"worst {factors[worst]:.1f} ({worst}), covered {np.mean(covered):.0%}"
    )


def check_rule(scale: Scale, figures: Figures) -> None:
    steps = steps_by_model(evidence(QuantisedScore), scale, figures.curves, figures.usual_curve)
    for model, own in steps.items():
        rate = points_per_nat([other for other in steps.values() if other is not own])
        misses = [abs(rate * step.kld - step.points_lost) for step in own]
        print(
            f"{model}: {points_per_nat([own]):.1f} points a nat in {len(own)} files; by the "
            f"others' rate, median miss {np.median(misses):.1f} points, worst {max(misses):.1f}"
        )


def main() -> None:
    figures = fit_figures()
    FILE.write_text(figures.to_json(), "utf-8")
    scores, rows = usable(evidence(Score)), evidence(Quantisation)
    scale = fit_scale(scores)
    n_rated = sum(map(bool, figures.ratings.values()))
    print(f"{len(scores)} scores on {len(scale.noise)} benchmarks rate {n_rated} models")
    print(f"Makers' figures are {scale.usual_flattery:.1f} points high; spreads {scale.spreads}")
    check_ratings(scores)
    print(f"{figures.usual_curve}; a cache loses {figures.cache_share:.2f} of that")
    print(f"Ranges: {figures.usual_range} for other models, {figures.own_range} for measured ones")
    check_curves("KLD, from other models", curves.misses_of_unseen_models(rows))
    own_misses = curves.misses_of_unseen_files(rows, figures.usual_curve)
    check_curves("KLD, from the model's other files", own_misses)
    print(f"The rule: {figures.points_per_nat:.1f} points a nat")
    check_rule(scale, figures)


if __name__ == "__main__":
    main()
