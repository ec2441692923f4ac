"""The model of errors: what a run is evidence for, what a range holds, and what a ratio shares."""

import json
from dataclasses import replace

import numpy as np
import pytest

import simulator as sim
from simulator.errors import InputError
from simulator.fitting.effects import FREEDOM, PRIOR_SPREADS, kind_of
from simulator.fitting.points import Point
from simulator.fitting.posterior import observe
from simulator.fitting.predictive import effects_of, speed_ratio, summed
from simulator.fitting.spreads import SpreadFitter
from simulator.readers.calibration import load_calibration
from simulator.readers.jobs import make_job
from simulator.readers.runs.reading import Measured
from simulator.readers.runs.record import Run
from simulator.studies.calibrate import calibrated_on
from simulator.studies.stages import load, step_of

MODEL, OTHER = "qwen3-30b-a3b", "gpt-oss-20b"
FLAGS = [f"-ngl 99 -c 4096 -ncmoe {n}" for n in (0, 20, 48)]


def machine(**parts):
    return sim.machine(**{"gpu": "RTX 3090", "cpu": "7950X", "ram": "64GB DDR5-6000"} | parts)


def width(speed):
    return np.log(speed.high / speed.low)


def slowed(model, pc, factor):
    return [
        {"model": model, "flags": f, "tg": sim.predict(model, pc, f).decode.tok_s / factor}
        for f in FLAGS
    ]


def slowdown(model, pc, calibration):
    plain, own = (sim.predict(model, pc, "-cmoe", calibration=c) for c in (None, calibration))
    return plain.decode.tok_s / own.decode.tok_s


def test_one_models_small_miss_stays_with_it_and_one_that_models_share_carries_over(pc):
    one = sim.calibrate(slowed(MODEL, pc, 1.25), machine=pc)
    models = (MODEL, "gemma-4-26b-a4b:Q5_K_M", "deepseek-v2-lite:Q8_0")
    three = sim.calibrate([run for m in models for run in slowed(m, pc, 1.25)], machine=pc)
    assert slowdown(MODEL, pc, one) == pytest.approx(1.25, rel=0.02)
    assert 1.03 < slowdown(OTHER, pc, one) < 1.15
    assert slowdown(OTHER, pc, one) + 0.03 < slowdown(OTHER, pc, three) < 1.25


def test_runs_narrow_only_what_they_are_evidence_for(pc):
    on_the_card = sim.calibrate(slowed(MODEL, pc, 1)[:1] * 3, machine=pc)

    def narrowing(model, flags, phase="decode"):
        plain, own = (sim.predict(model, pc, flags, calibration=c) for c in (None, on_the_card))
        return width(getattr(own, phase)) / width(getattr(plain, phase))

    assert narrowing(MODEL, FLAGS[0]) < 0.6 < narrowing(OTHER, FLAGS[0]) < 0.97
    assert narrowing(MODEL, "-ngl 0") == pytest.approx(1, abs=0.03)
    assert narrowing(MODEL, FLAGS[0], "prefill") == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("phase", "speed"), [("decode", "tg"), ("prefill", "pp")])
def test_slow_attention_on_the_cpu_is_told_from_a_slow_host(phase, speed):
    cpu_only, bench = sim.machine(cpu="7950X", ram="64GB DDR5-6000"), {"engine": "llama-bench"}

    def step(depth, calibration=None):
        answer = sim.predict(MODEL, cpu_only, depth=depth, calibration=calibration, **bench)
        return getattr(answer, phase)

    def true_tok_s(depth):
        seconds = step(depth).seconds
        total = sum(seconds.values())
        return step(depth).tok_s * total / (total + 3 * seconds["cpu_attention"])

    runs = [{"tool": "llama-bench", "depth": n, speed: true_tok_s(n)} for n in (0, 8192)]
    calibration = sim.calibrate(runs, MODEL, cpu_only)
    for depth in (0, 8192, 30000):
        assert step(depth, calibration).tok_s == pytest.approx(true_tok_s(depth), rel=0.15)


def test_an_unknown_link_widens_only_what_crosses_it():
    known, unknown = (sim.predict(MODEL, pc, FLAGS[2]) for pc in (machine(pcie="4x16"), machine()))
    assert unknown.prefill.tok_s == known.prefill.tok_s
    assert width(unknown.prefill) > 1.03 * width(known.prefill)
    assert width(unknown.decode) == pytest.approx(width(known.decode), rel=1e-3)


def test_a_sweep_has_the_ranges_of_single_predictions_also_when_calibrated(pc):
    calibration = sim.calibrate(slowed(MODEL, pc, 1.4), machine=pc)
    rows = sim.sweep(
        MODEL, pc, "-ngl 99 -c 4096", n_cpu_moe=[5, 40], depth=[0, 2000], calibration=calibration
    )
    alone = sim.predict(MODEL, pc, "-ngl 99 -c 4096 -ncmoe 40", depth=2000, calibration=calibration)
    swept = [rows[f"decode_{column}"][-1] for column in ("low", "tok_s", "high")]
    assert swept == pytest.approx([alone.decode.low, alone.decode.tok_s, alone.decode.high])


def test_a_saved_calibration_predicts_the_same_and_a_cut_covariance_is_refused(pc, tmp_path):
    made, path = sim.calibrate(slowed(MODEL, pc, 1.4), machine=pc), tmp_path / "mine.json"
    made.save(path)
    data = json.loads(path.read_text())
    assert data["version"] == 3
    path.write_text(json.dumps(data, sort_keys=True))
    first, second = (sim.predict(MODEL, pc, "-cmoe", calibration=c).decode for c in (made, path))
    assert (second.low, second.high) == pytest.approx((first.low, first.high))
    next(iter(data["rigs"]["my-machine"]["covariance"].values())).pop()
    path.write_text(json.dumps(data))
    with pytest.raises(InputError, match="covariance lacks"):
        load_calibration(path)


def effects(pc, flags, phase="decode"):
    loaded = load(make_job(MODEL, pc, flags))
    return effects_of(loaded, phase, step_of(loaded, phase))


def test_a_ratio_is_surer_the_more_its_two_sides_share(pc):
    others = (pc, FLAGS[2].replace("48", "46")), (machine(gpu="RTX 4090"), FLAGS[2])
    base = effects(pc, FLAGS[2])
    placement, card, host = (
        speed_ratio(1.08, effects(*other), base)
        for other in (*others, (machine(cpu="9700X"), FLAGS[2]))
    )
    assert placement.chance > card.chance > host.chance > 0.5
    assert host.low < 1 < placement.low < 1.08 < placement.high


def test_a_ratio_leans_against_the_side_with_more_doubt_whichever_way_it_is_asked(pc):
    uploading = effects(pc, FLAGS[2], "prefill")
    on_the_card = effects(pc, FLAGS[0], "prefill")
    one, back = speed_ratio(0.5, uploading, on_the_card), speed_ratio(2, on_the_card, uploading)
    assert 0.5 / one.low > 1.1 * one.high / 0.5
    assert (1 / back.high, 1 / back.low, 1 - back.chance) == pytest.approx(one)


def test_a_sum_of_steps_weighs_each_by_its_time(pc):
    decode, prefill = effects(pc, FLAGS[2]), effects(pc, FLAGS[2], "prefill")
    both = summed([(3 / decode.seconds, decode), (1 / prefill.seconds, prefill)])
    host = "host in decode: Ryzen 9 7950X"
    assert both.seconds == pytest.approx(4)
    assert both.weights[host] == pytest.approx(0.75 * decode.weights[host])


def test_planted_spreads_are_recovered(pc):
    planted = {"host in decode": 0.45, "noise in decode": 0.03, "link": 0.15}
    truth, random = {**PRIOR_SPREADS, **planted}, np.random.RandomState(0)
    setups = [load(make_job(m, pc, flags)) for m in (MODEL, OTHER) for flags in FLAGS[::2]]
    plain = [observe(Point(Run(), one, p, 1)) for one in setups for p in ("decode", "prefill")]
    weights = [one.weights() for one in plain]
    rigs, seen = [], []
    for rig in range(500):
        wildness = np.sqrt(FREEDOM / random.chisquare(FREEDOM))
        drawn = {e: random.normal(0, truth[kind_of(e)]) for own in weights for e in own}
        for one, own in zip(plain, weights, strict=True):
            error = sum(drawn[e] * weight for e, weight in own.items())
            error += random.normal(0, truth[one.situation.noise])
            seen.append(one._replace(seconds=one.step.total * np.exp(error * wildness)))
            rigs.append(str(rig))
    found = SpreadFitter(rigs, seen).fit(np.ones(len(seen), dtype=bool))
    assert found.spreads["host in decode"] == pytest.approx(0.45, rel=0.2)
    assert found.spreads["link"] < 0.24
    assert found.reach["decode"] == pytest.approx([1.4, 1.4], rel=0.2)


def test_a_stand_in_teaches_the_whole_model(pc):
    """Its blocks are 1.3 times as slow as predicted, in a copy that differs only in its mark."""
    whole = sim.load_model(MODEL)
    stand_in = replace(whole, stands_for=whole.shapes_name)
    measured = []
    for flags in FLAGS:
        job = make_job(stand_in, pc, flags)
        measured.append(Measured(Run(rig="a", tg=step_of(load(job), "decode").tok_s / 1.3), job))
    assert slowdown(MODEL, pc, calibrated_on(measured, [])) == pytest.approx(1.3, rel=0.03)
