"""The options on experts mean the same in every place that takes them."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import PC

import simulator as sim
from simulator.domain.routing import replay
from simulator.domain.sandbox import Sandbox, during
from simulator.studies.batch import batch

MODEL, FLAGS = "gpt-oss-20b", "-ngl 99 -cmoe -c 4096"
HARDWARE = {"gpus": ["RTX 3090"], "cpu": "7950X", "ram_gib": 64, "ram_mts": 6000}
RECORD = {"model": MODEL, "hardware": HARDWARE, "flags": FLAGS}
OPTIONS = {
    "routing": "zipf:1.2",
    "hot_experts": "25%",
    "expert_policy": "lru",
    "expert_miss": "upload",
    "prefetch": "0.5",
}
TYPED = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]


@pytest.fixture
def trace(tmp_path):
    """Every token takes the same four of the 32 experts, so any hot set of four always hits."""
    (tmp_path / "runs").mkdir()
    np.savez(tmp_path / "runs" / "same.npz", experts=np.broadcast_to([3, 9, 20, 31], (64, 24, 4)))
    return tmp_path / "runs" / "same.npz"


def test_the_command_line_python_and_a_record_agree(moesim, pc, tmp_path):
    def essence(answer):
        return round(answer["decode"]["tok_s"], 6), answer["flags"]

    expected = essence(sim.predict(MODEL, pc, FLAGS, **OPTIONS).to_dict())
    for name in OPTIONS:
        fewer = sim.predict(MODEL, pc, FLAGS, **OPTIONS | {name: None})
        assert essence(fewer.to_dict()) != expected, name
    (tmp_path / "stated.jsonl").write_text(json.dumps(RECORD | OPTIONS))
    (tmp_path / "plain.jsonl").write_text(json.dumps(RECORD))
    answers = [
        moesim("predict", MODEL, *PC, *TYPED, "--json", "--", *FLAGS.split()),
        moesim("batch", tmp_path / "stated.jsonl", "--hot-experts", "0.9"),  # Its own wins.
        moesim("batch", tmp_path / "plain.jsonl", *TYPED),
    ]
    assert [essence(one.json) for one in answers] == [expected] * 3


def test_measured_runs_take_them_and_a_calibration_keeps_them(pc):
    expected = sim.predict(MODEL, pc, FLAGS, **OPTIONS).decode.tok_s
    diagnosis = sim.diagnose(MODEL, pc, FLAGS, tg=50, **OPTIONS)
    assert diagnosis.rigs[0].runs[0].predicted_tok_s == pytest.approx(expected)
    [entry] = sim.calibrate([{"tg": 50}], MODEL, pc, FLAGS, **OPTIONS).calibration.rigs.values()
    [again] = batch(json.dumps(entry.measured[0]))
    assert again["decode"]["tok_s"] == pytest.approx(expected)


def test_a_records_trace_is_found_beside_its_file_but_not_for_a_visitor(moesim, trace):
    record = RECORD | {"routing": "same.npz", "hot_experts": 0.125, "tg": 100}
    runs = trace.with_name("runs.jsonl")
    runs.write_text(json.dumps(record))
    assert moesim("batch", runs).json["expert_cache_hit_rate"] == 1
    with pytest.raises(sim.InputError, match="cannot keep the routing file"):
        sim.calibrate(runs)
    runs.write_text(json.dumps(record | {"hot_experts": 0}))
    fit = sim.calibrate(runs)
    assert "same.npz" not in fit.calibration.model_dump_json()
    with during(Sandbox(10)):
        [answer] = batch(json.dumps(record | {"routing": str(trace)}))
    assert "server" in answer["error"]


@pytest.mark.parametrize("option", ["--hot-experts=25", "--prefetch=25", "--vary=hot_experts=5,25"])
def test_a_percentage_needs_its_sign(moesim, option):
    answer = moesim("sweep", MODEL, *PC, "--vary=depth=0,1", option)
    assert (answer.status, "write 25% or 0.25" in answer.err) == (2, True)


def test_every_point_of_a_grid_is_a_prediction(pc):
    axes = {
        "hot_experts": "0:50%:25%",
        "skew": [0, 1],
        "expert_policy": "static,lru",
        "expert_miss": ["cpu", "upload"],
        "prefetch": [0, "50%"],
    }
    rows = sim.sweep(MODEL, pc, FLAGS, **axes).to_pandas().to_dict("records")
    assert len(rows) == 48
    for row in rows:
        options = {name: row[name] for name in axes if name != "skew"}
        one = sim.predict(MODEL, pc, FLAGS, routing=f"zipf:{row['skew']}", **options)
        hit_rate = np.nan if one.expert_cache_hit_rate is None else one.expert_cache_hit_rate
        swept = [row["decode_tok_s"], row["prefill_tok_s"], row["expert_cache_hit_rate"]]
        assert swept == pytest.approx([one.decode.tok_s, one.prefill.tok_s, hit_rate], nan_ok=True)
        assert row["flags"] == one.flags


@pytest.mark.parametrize("axis", ["quant=Q4_K_M,Q8_0", f"model={MODEL},{MODEL}:Q8_0"])
def test_the_routing_outlasts_a_change_of_model(moesim, trace, axis):
    options = ["--routing", trace, "--hot-experts=0.125", "--json", "--", *FLAGS.split()]
    answer = moesim("sweep", MODEL, *PC, "--vary", axis, *options)
    assert answer.json["columns"]["expert_cache_hit_rate"] == [1, 1]


def test_a_sweep_over_the_hot_share_replays_a_trace_once(pc, trace, monkeypatch):
    replaying = Mock(wraps=replay.cache_hits)
    monkeypatch.setattr(replay, "cache_hits", replaying)
    sim.sweep(MODEL, pc, FLAGS, routing=trace, expert_policy="lru", hot_experts="0.1:0.9")
    assert replaying.call_count == 24  # once for each block


def test_a_dense_rival_does_not_stop_a_comparison_with_routing(pc):
    compared = sim.compare([MODEL, "llama-2-7b"], pc, routing="zipf:1", hot_experts="10%")
    assert len(compared.entries) == 2


def test_one_tiers_figure_is_an_axis(tmp_path):
    def machine(gbs):
        tiers = [("CXL-1", gbs), ("other", 5)]
        listed = [{"name": name, "capacity_gib": 64, "bandwidth_gbs": rate} for name, rate in tiers]
        return sim.machine(gpu="RTX 3090", cpu="7950X", tier=listed)

    place = ["experts:0-11=CXL-1", "experts=other"]
    swept = sim.sweep(MODEL, machine(1), FLAGS, place=place, **{"tier_gbs:CXL-1": [8, 16]})
    each = [sim.predict(MODEL, machine(gbs), FLAGS, place=place).decode.tok_s for gbs in (8, 16)]
    assert swept["decode_tok_s"] == pytest.approx(each)
    assert each[0] < each[1]
    for _ in range(2):  # The second time, it knows the file for its own.
        swept.to_csv(tmp_path / "tiers.csv")


def test_a_sweep_of_n_without_a_gpu_blames_no_ngl():
    warnings = sim.sweep(MODEL, sim.machine(cpu="9950X"), n_cpu_moe=[0, 1]).warnings
    assert not any("-ngl" in warning for warning in warnings)
