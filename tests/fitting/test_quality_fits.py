"""The fits of quality recover what made-up evidence was made from."""

import math

import pytest

from simulator.fitting.quality import curves
from simulator.fitting.quality.figures import shipped_figures
from simulator.fitting.quality.scale import ANCHOR, fit_scale, usable
from simulator.readers.quality import Quantisation, Score, evidence_checksum, release_key


def scored(model, benchmark, logit, by="independent", mode="not stated"):
    share = 1 / (1 + math.exp(-logit))
    share = 0.25 + 0.75 * share if benchmark == ANCHOR else share
    return Score(model, benchmark, "general", 100 * share, "percent", mode, by)


def test_the_shipped_figures_are_of_the_shipped_evidence():
    figures = shipped_figures()
    assert figures.checksum == evidence_checksum(), "run benchmarks/quality_evidence.py"
    assert len(set(map(release_key, figures.ratings))) == len(figures.ratings)


def test_a_hard_benchmark_and_a_makers_flattery_are_seen_through():
    scores = []
    for number in range(-4, 5):
        name, skill = f"model {number}", number / 3
        scores += [scored(name, ANCHOR, skill), scored(name, "Hard", skill - 1.5)]
        scores.append(scored(name, "Hard", skill - 1.5 + 0.6, "maker"))
    scores += [scored("modest", "Hard", -0.5), scored("boastful", "Hard", -0.5, "maker")]
    scale = fit_scale(scores)
    modest, boastful = (scale.rating(name, "general") for name in ("modest", "boastful"))
    assert modest.value == pytest.approx(60, abs=1)
    assert boastful.value == pytest.approx(54, abs=1)
    assert boastful.high - boastful.low > modest.high - modest.low


def test_only_a_thinkers_scores_without_thought_are_left_out():
    kept = [scored("thinker", "A", 1, mode="thinking"), scored("plain", "A", 0, mode="off")]
    assert usable([*kept, scored("thinker", "A", 0, mode="off")]) == kept


def test_a_model_left_out_does_not_shape_its_own_curve():
    rows = [
        Quantisation(model, "", bits, level * (4 / bits) ** 4, "")
        for model, level in (("a", 0.02), ("b", 0.02), ("odd", 0.2))
        for bits in (2, 3, 4, 6)
    ]
    misses = curves.misses_of_unseen_models(rows)
    assert misses["odd"] == pytest.approx([math.log(10)] * 4, abs=0.02)
