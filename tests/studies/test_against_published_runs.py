"""The shipped constants against measured runs. test_accuracy.py has the held-out errors."""

import json
import statistics
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from helpers import ROOT, measured_records, ratio_error, records

import simulator as sim
from simulator.studies.batch import batch

ARTICLES = records(ROOT / "measurements" / "articles.jsonl")
SLOW_RIGS = [
    "rtx5090-9800x3d-a",
    "rtxpro6000x2-xeon6952p-a",
    "rtx5060ti-9700x-ddr5-a",
    "rtx3090-epyc7343-ddr4-3200-a",
    "rtx5090-unknownhost-a",
]


def answers(runs, calibration=None):
    return list(batch("\n".join(map(json.dumps, runs)), calibration))


@cache
def answered():
    runs = measured_records()
    return list(zip(runs, answers(runs), strict=True))


def test_every_run_gets_an_answer():
    assert [run["rig"] for run, answer in answered() if "error" in answer] == []


def test_the_articles_vram_readings_are_within_5_percent():
    runs = [run for run in ARTICLES if run["vram_mib"] and run["engine"]["name"] == "llama.cpp"]
    totals = [sum(gpu["total_mib"] for gpu in answer["memory"]["gpus"]) for answer in answers(runs)]
    assert (
        statistics.median(
            ratio_error(t, sum(r["vram_mib"])) for t, r in zip(totals, runs, strict=True)
        )
        <= 0.05
    )


def test_runs_that_failed_do_not_fit_and_those_that_ran_do():
    outcomes = defaultdict(list)
    for run, answer in answered():
        outcomes[run["outcome"]].append(answer.get("outcome"))
    assert np.isin(outcomes["oom"], ["oom", "spill"]).mean() >= 0.80
    assert np.isin(outcomes["ok"], ["oom"]).mean() <= 0.03


def curve_over_n(rig, series):
    run = next(r for r in measured_records() if (r["rig"], r["series"]) == (rig, series))
    words = run["flags"].split()
    at = words.index("-ncmoe") + 1
    context = " -c 4096" * (run["tool"] == "server" and "-c" not in words)
    runs = [
        run | {"flags": " ".join([*words[:at], str(n), *words[at + 1 :]]) + context}
        for n in range(41)
    ]
    return np.array([answer["decode"]["tok_s"] for answer in answers(runs)])


def test_the_rtx_5060_ti_sweep_peaks_near_11_and_falls_off_a_cliff():
    curve = curve_over_n("rtx5060ti-9700x-ddr5-a", "qwen36-ncmoe")
    assert abs(curve.argmax() - 11) <= 2
    assert curve[5] < 0.6 * curve.max()


@pytest.mark.parametrize(
    ("rig", "least_n_before_the_cliff"),
    [
        ("rtx3060-e5-2666v3-ddr3-1600-a", 20),
        ("rtx3060laptop-11800h-ddr4-3200-a", 33),
        ("rtx5070-32g-win-a", 16),
    ],
)
def test_the_other_windows_cliffs(rig, least_n_before_the_cliff):
    assert abs(curve_over_n(rig, "q36-ncmoe").argmax() - least_n_before_the_cliff) <= 2


def test_calibrated_on_the_ends_of_a_sweep_its_middle_is_within_10_percent():
    sweeps = defaultdict(dict)
    for run in ARTICLES:
        words = (run["flags"] or "").split()
        if run["tg"] and "-ncmoe" in words:
            sweeps[run["rig"], run["series"]][int(words[words.index("-ncmoe") + 1])] = run
    errors = []
    for (rig, _), by_n in sweeps.items():
        runs = [run for n, run in sorted(by_n.items()) if n >= 11 or "5060ti" not in rig]
        if len(runs) >= 3:
            calibration = sim.calibrate([runs[0], runs[-1]]).calibration
            middle = zip(runs[1:-1], answers(runs[1:-1], calibration), strict=True)
            errors += [ratio_error(answer["decode"]["tok_s"], run["tg"]) for run, answer in middle]
    assert len(errors) >= 20
    assert statistics.median(errors) <= 0.10


@pytest.mark.parametrize("rig", SLOW_RIGS)
def test_diagnose_flags_the_offloaded_runs_of_the_slow_machines(rig):
    def is_offloaded(run):
        return run["hardware"]["gpus"] and "-ncmoe 0" not in run["flags"]

    runs = [
        r
        for r in ARTICLES
        if r["rig"] == rig and r["engine"]["name"] == "llama.cpp" and r["tg"] and is_offloaded(r)
    ]
    assert runs
    assert [run["flags"] for run in runs if sim.diagnose(runs=[run | {"pp": None}]).normal] == []
    assert next(iter(sim.diagnose(runs=runs).rigs[0].slowdowns)) == "host"


def test_diagnose_passes_85_percent_of_grade_a_runs():
    runs = [
        r
        for r in measured_records()
        if r["grade"] == "A" and r["outcome"] == "ok" and (r["tg"] or r["pp"])
    ]
    assert np.mean([sim.diagnose(runs=[run]).normal for run in runs]) >= 0.85
