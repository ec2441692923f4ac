"""Buffers and --fit against llama.cpp b9222, and against load logs of real GPUs."""

import re
import statistics
from functools import cache

import numpy as np
import pytest
from helpers import DATA, records, two_type_model

import simulator as sim
from simulator.readers.runs.record import Setup, job_of
from simulator.studies.predict import predict_job

FILES = ["oracle.jsonl", "oracle-unseen.jsonl"]


def predicted(case, flags=None):
    card = {"name": "RTX 4090", "vram_gib": 1024, "free_mib": case.get("vram", 2**20)}
    machine = sim.machine(gpu=[card] * case["gpus"], ram="4TB", backend="vulkan")
    model = two_type_model(case["model"], case["type"], case["experts_type"])
    return sim.predict(model, machine, flags or case["flags"], engine="llama-cli", build="b9222")


def sizes(result):
    devices = [*result.memory.gpus, result.memory.host]
    return np.array([[d.weights_mib, d.context_mib, d.compute_mib] for d in devices])


@cache
def compared(file, fitted):
    """Each case with our and llama.cpp's MiB, by device and by buffer."""
    cases = [case for case in records(DATA / file) if ("vram" in case) == fitted]
    assert len(cases) == (54 if fitted else 351)
    return [
        (c, sizes(predicted(c)), np.array([list(b.values()) for b in c["buffers"].values()]))
        for c in cases
    ]


@pytest.mark.parametrize("file", FILES)
def test_weights_and_context_match_within_2_mib_on_every_device(file):
    wrong = [
        (c["model"], c["flags"])
        for c, ours, real in compared(file, False)
        if abs(ours - real)[:, :2].max() > 2
    ]
    assert wrong == []


@pytest.mark.parametrize("file", FILES)
def test_compute_buffers_match_in_85_percent_of_cases(file):
    close = [
        (abs(ours - real)[:, 2] <= np.maximum(64, 0.15 * real[:, 2])).all()
        for _, ours, real in compared(file, False)
    ]
    assert np.mean(close) >= 0.85


@pytest.mark.parametrize("file", FILES)
def test_fit_leaves_as_much_on_the_gpus_in_85_percent_of_cases(file):
    totals = [(ours[:-1, :2].sum(), real[:-1, :2].sum()) for _, ours, real in compared(file, True)]
    assert np.mean([abs(ours - real) <= max(400, 0.03 * real) for ours, real in totals]) >= 0.85


def test_the_flags_that_fit_chooses_give_the_same_placement_again():
    for case, ours, _ in compared(FILES[0], True):
        assert sizes(predicted(case, predicted(case).flags)) == pytest.approx(ours)


def test_the_margin_covers_what_planned_flags_really_take():
    cases = records(DATA / "oracle-plans.jsonl")
    assert len(cases) == 80
    for case in cases:
        ours = predicted(case | {"gpus": len(case["free_mib"])})
        for index, free in enumerate(case["free_mib"]):
            real = sum(case["buffers"].get(f"Vulkan{index}", {}).values())
            assert real <= min(free, sizes(ours)[index].sum() + 1024), case["flags"]


def test_catalogue_models_match_real_load_logs():
    errors = []
    for log in records(DATA / "load-logs.jsonl"):
        on_gpus = [buffers for device, buffers in log["buffers"].items() if device != "host"]
        known = [
            (b["model"], b.get("context", b.get("kv")), b["compute"])
            for b in on_gpus
            if "model" in b and "compute" in b
        ]
        if not log["flags"] or not known or any(None in three for three in known):
            continue
        cards = [
            {"name": re.sub(r" \(RADV.*", "", g["name"]), "free_mib": g["free_mib_before"]}
            for g in log["gpus"]
        ]
        setup = Setup.parse(log | {"tool": "other", "hardware": {"gpus": cards, "os": log["os"]}})
        real = sum(map(sum, known)) + sum(b.get("recurrent") or 0 for b in on_gpus)
        errors.append(abs(sizes(predict_job(job_of(setup)))[:-1].sum() / real - 1))
    assert len(errors) >= 30
    assert statistics.median(errors) <= 0.02
    assert max(errors) <= 0.20
