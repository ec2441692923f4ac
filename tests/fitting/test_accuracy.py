"""The fit, its held-out errors, and the files that are generated from them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT

from simulator.fitting import features
from simulator.fitting.constants import CONSTANTS, PRIORS
from simulator.fitting.fit import Fitter
from simulator.fitting.fitted import fitted
from simulator.fitting.folds import folds_by_rig, source_groups
from simulator.fitting.points import equal_weights, points_of, weighted_quantile
from simulator.fitting.scores import (
    OTHER_MODEL,
    OTHER_MODELS,
    SAME_MODEL,
    SPECULATION_GAIN,
    WITH_GRADE_C,
)
from simulator.presentation.accuracy_page import pages
from simulator.readers.runs.record import Run, shipped_runs
from simulator.studies.validate import load_runs, refit

STALE = "out of date: run `moesim validate --refit --docs docs`"


def test_refitting_gives_the_stored_constants_the_pages_and_the_target_accuracy():
    """One test, because the cross-validation is slow and workers do not share fixtures."""
    result, stored = refit()
    assert stored["constants"] == pytest.approx(fitted()["constants"], rel=0.02), STALE
    for table in ("spreads", "memory"):
        assert stored[table] == pytest.approx(fitted()[table], rel=0.1), STALE
    for phase, reach in stored["reach"].items():
        assert reach == pytest.approx(fitted()["reach"][phase], rel=0.1), STALE

    def figures(page):
        return [float(n) for n in re.findall(r"\| (\d+)%", page.partition("## Method")[0])]

    page = (ROOT / "docs" / "accuracy.md").read_text("utf-8")
    assert figures(pages(result, stored)["accuracy.md"]) == pytest.approx(
        figures(page), rel=0.05, abs=1.5
    ), STALE

    score = {(s.quantity, s.placement): s for s in result.scores}
    for placement in ("all", "offloaded"):
        assert score["decode", placement].median <= 0.14
        assert score["decode", placement].p90 <= 0.60
    assert score["prefill", "offloaded"].median <= 0.25
    assert score["decode, MLX", "all"].median <= 0.15
    assert score["prefill, MLX", "all"].median <= 0.30
    for feature in features.SCORED:
        own = score["decode", feature]
        is_supported = own.sources >= features.LEAST_SOURCES and own.median <= features.MOST_MEDIAN
        is_supported = is_supported and own.median_high <= features.MOST_INTERVAL_END
        is_held_back = feature == features.SOCKETS
        assert (is_supported and not is_held_back) == (feature in features.VALIDATED), own
    gain = score[SPECULATION_GAIN, "all"]
    assert gain.median < gain.roofline_median
    assert score["decode, with grade C", "all"].rigs > score["decode", "all"].rigs
    assert score["vram", "all"].median <= 0.05
    assert score[f"decode, {SAME_MODEL}", "all"].median <= 0.06
    carried = score[f"decode, {OTHER_MODELS}", "all"]
    assert carried.median < carried.roofline_median
    carried = score[f"prefill, {OTHER_MODEL}", "all"]
    assert carried.median < 0.75 * carried.roofline_median
    for phase in ("decode", "prefill"):
        for case in ("", f", {WITH_GRADE_C}", f", {SAME_MODEL}", f", {OTHER_MODEL}"):
            assert 0.72 <= score[phase + case, "all"].coverage <= 0.88
    for row in result.ratios:
        assert row.coverage >= 0.7, row
        assert row.was_faster >= row.mean_chance - 0.06, row
    ran, failed = result.outcomes.confusion
    assert sum(failed[1:]) == sum(run.outcome == "oom" for run in shipped_runs())
    assert failed.fits <= 0.05 * sum(failed[1:])
    assert ran.fails <= 0.015 * sum(ran[1:])
    assert ran.tight <= 0.11 * sum(ran[1:])
    assert sum(band.runs for band in result.outcomes.chances) > 500
    for band in result.outcomes.chances:
        assert band.loaded_share >= band.mean_chance - 0.05, band
    scored = sum(bool(run.tg) for run in shipped_runs() if run.is_scored)
    assert score["decode", "all"].runs == scored


def test_constants_planted_in_synthetic_runs_are_recovered():
    planted = {
        "ram_share": 0.6,
        "vram_share": 0.75,
        "fixed_rocm": 3.0,
        "visit_vulkan_us": 500,
        "sampling_ms": 2.0,
    }
    truth = PRIORS | planted
    loaded = load_runs(run for run in shipped_runs() if run.is_healthy)
    points = [point for run, one in loaded for point in points_of(run, one)]
    # Each made-up run is its own rig, so that the data outweigh the priors.
    synthetic = [
        replace(
            p,
            tok_s=p.step(truth).tok_s,
            run=p.run.model_copy(update={"rig": str(n)}),
        )
        for n, p in enumerate(points)
    ]
    found = Fitter(synthetic).fit()
    assert {name: found[name] for name in planted} == pytest.approx(planted, rel=0.08)


def test_constants_keep_within_their_bounds():
    assert list(fitted()["constants"]) == [constant.name for constant in CONSTANTS]
    assert all(c.low <= fitted()["constants"][c.name] <= c.high for c in CONSTANTS)


def test_a_rig_with_many_runs_counts_once():
    weights = equal_weights(["a"] * 9 + ["b", "c"])
    assert weighted_quantile(np.array([0.9] * 9 + [0.1, 0.2]), weights, 0.5) == 0.2


def test_rigs_of_one_source_share_a_fold_in_every_assignment():
    urls = {
        "a": ["https://github.com/x/y/blob/HEAD/one.md"],
        "b": ["https://github.com/x/y/blob/HEAD/two.md", "https://example.org/post"],
        "c": ["https://example.org/other"],
        "d": ["https://github.com/x/y/issues/1"],
    } | {f"rig{n}": [f"https://site{n}.example"] for n in range(30)}
    runs = [Run.parse({"rig": rig, "source": {"url": url}}) for rig in urls for url in urls[rig]]
    groups = source_groups(runs)
    assert [groups[rig] for rig in "abcd"] == ["a", "a", "a", "d"]
    folds = [folds_by_rig(groups, number) for number in range(3)]
    assert all(own["a"] == own["b"] == own["c"] for own in folds)
    assert folds[0] != folds[1]
