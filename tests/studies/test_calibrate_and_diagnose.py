import json

import pytest
from helpers import PC

import simulator as sim
from simulator.readers.calibration import Calibration
from simulator.readers.pasted.command import read_command
from simulator.studies.batch import batch

MODEL = "qwen3-30b-a3b"


def planted(host=1.0, gpu=1.0, link=1.0):
    return Calibration.parse(
        {"rigs": {"x": {"host_memory": host, "link": link, "gpus": {"RTX 3090": {"decode": gpu}}}}}
    )


def runs_of(machine, truth, ns):
    results = {
        n: sim.predict(MODEL, machine, f"-ngl 99 -c 4096 -ncmoe {n}", calibration=truth) for n in ns
    }
    return [
        {"flags": r.flags, "tg": r.decode.tok_s, "pp": r.prefill.tok_s} for r in results.values()
    ]


def learnt(runs, machine):
    return sim.calibrate(runs, MODEL, machine).calibration.rigs["my-machine"]


def slowdowns(runs, machine, model=MODEL):
    """Give the learnt factor on the time of the host and the card in decode, and of the link."""
    plain, own = (
        sim.predict(model, machine, "-ngl 99 -c 4096 -ncmoe 30", calibration=calibration)
        for calibration in (None, sim.calibrate(runs, MODEL, machine))
    )
    terms = ("decode", "ram"), ("decode", "vram"), ("prefill", "pcie")
    return [getattr(own, p).seconds[t] / getattr(plain, p).seconds[t] for p, t in terms]


def test_planted_corrections_are_recovered(pc):
    runs = runs_of(pc, planted(host=2.5, gpu=1.3, link=1.8), [0, 20, 48])
    assert slowdowns(runs, pc) == pytest.approx([2.5, 1.3, 1.8], rel=0.06)


def test_a_part_that_is_out_of_order_is_so_for_another_model_too(pc):
    runs = runs_of(pc, planted(host=3, link=4), [0, 20, 48])
    assert slowdowns(runs, pc, "gpt-oss-120b") == pytest.approx([3, 1, 4], rel=0.1)


def test_a_servers_tiny_prompt_teaches_nothing_about_prefill(pc):
    found = learnt([{"flags": "-cmoe", "tg": 40, "pp": 24, "prompt_tokens": 12}], pc)
    assert found.host_memory and not found.host_prefill


def test_one_run_can_move_a_component_several_fold_and_leaves_the_others(pc):
    found = learnt(runs_of(pc, planted(host=5), [48]), pc)
    assert found.host_memory == pytest.approx(5, rel=0.06)
    assert found.gpus["RTX 3090"].decode == pytest.approx(1, abs=0.05)
    assert learnt(runs_of(pc, planted(gpu=1.5), [0]), pc).host_memory is None


def test_a_contradicted_run_does_not_spoil_the_rest(pc):
    runs = runs_of(pc, planted(host=2.5), [8, 16, 30, 48])
    runs[0]["tg"] /= 3
    result = sim.calibrate(runs, MODEL, pc)
    assert slowdowns(runs, pc)[0] == pytest.approx(2.5, rel=0.06)
    assert [(run.flags, run.phase) for run in result.runs if run.contradicted] == [
        (runs[0]["flags"], "decode")
    ]


def test_the_hosts_correction_survives_another_gpu(pc):
    calibration = sim.calibrate(runs_of(pc, planted(host=3, gpu=1.5), [0, 20, 48]), MODEL, pc)
    other = sim.machine(gpu="RTX 4090", cpu="7950X", ram="64GB DDR5-6000")
    plain, corrected = (
        sim.predict(MODEL, other, "-cmoe -c 4096", calibration=c).decode
        for c in (None, calibration)
    )
    assert corrected.seconds["ram"] == pytest.approx(3 * plain.seconds["ram"], rel=0.05)
    assert corrected.seconds["vram"] == plain.seconds["vram"]


def test_the_file_keeps_other_rigs_and_batch_picks_by_name(moesim, tmp_path):
    record = {
        "hardware": {"gpus": ["RTX 3090"], "cpu": "7950X"},
        "model": MODEL,
        "flags": "-cmoe -c 4096",
        "grade": "C",
    }
    for rig, tg in (("a", 10), ("b", 20)):
        (tmp_path / "runs.jsonl").write_text(json.dumps(record | {"rig": rig, "tg": tg}))
        assert (
            moesim("calibrate", tmp_path / "runs.jsonl", "-o", tmp_path / "mine.json").status == 0
        )
    (tmp_path / "ask.jsonl").write_text(
        "\n".join(json.dumps(record | {"rig": rig}) for rig in "abc")
    )
    lines = moesim(
        "batch", tmp_path / "ask.jsonl", "--calibration", tmp_path / "mine.json"
    ).out.splitlines()
    uncalibrated = next(batch(json.dumps(record)))["decode"]["tok_s"]
    assert [json.loads(line)["decode"]["tok_s"] for line in lines] == pytest.approx(
        [10, 20, uncalibrated], rel=0.03
    )


def test_calibrate_never_replaces_another_kind_of_file(moesim, tmp_path):
    (runs := tmp_path / "runs.csv").write_text("ncmoe,tg\n30,20\n")
    assert moesim("calibrate", runs, "--model", MODEL, *PC, "-o", runs).status == 2
    assert runs.read_text() == "ncmoe,tg\n30,20\n"


def test_the_suggested_benchmark_spans_the_placements_that_fit(moesim):
    suggested = read_command(moesim("calibrate", "--suggest", "--model", "gpt-oss-120b", *PC).out)
    assert suggested.engine.tool == "llama-bench"
    assert suggested.flags.lists["-ncmoe"] == ["24", "36"]


def test_validate_scores_a_users_runs_and_counts_an_unanswered_one_as_a_miss(moesim, tmp_path, pc):
    tok_s = sim.predict(MODEL, pc, "-cmoe -c 4096").decode.tok_s
    good = {"rig": "a", "model": MODEL, "flags": "-cmoe -c 4096", "tg": tok_s / 1.1}
    (tmp_path / "runs.jsonl").write_text(
        "\n".join(map(json.dumps, [good, good | {"rig": "b", "model": "nothing"}]))
    )
    overall = moesim("validate", tmp_path / "runs.jsonl", *PC, "--json").json["scores"][0]
    assert (overall["median"], overall["p90"], overall["coverage"]) == (
        pytest.approx(0.1),
        None,
        0.5,
    )
