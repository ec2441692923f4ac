import json

import pytest

import simulator as sim
from simulator.studies.batch import batch

MODEL, FLAGS = "gpt-oss-120b", "-ngl 99 -ncmoe 28 -c 81920 -ub 1024"


def turn(pc, depth, prompt, reply=400):
    reading = sim.predict(MODEL, pc, FLAGS, depth=depth, prompt=prompt).first_token_s
    writing = sim.predict(MODEL, pc, FLAGS, depth=depth + prompt + reply // 2).decode.tok_s
    return reading + reply / writing


def test_an_agents_times_are_the_sums_of_its_turns(pc):
    later = [turn(pc, 24_000 + 2400 * n, 2000) for n in range(1, 20)]
    wait = sim.predict(MODEL, pc, FLAGS, workload="agent").workload
    assert (wait.first_turn_s, wait.turn_s, wait.cache_miss_s, wait.total_s) == pytest.approx(
        (
            turn(pc, 0, 26_000),
            sum(later) / 19,
            turn(pc, 0, 71_600),
            turn(pc, 0, 26_000) + sum(later),
        ),
        rel=0.002,
    )
    assert wait.total_low_s < wait.total_s < wait.total_high_s


def test_every_number_can_be_overridden_in_text_a_mapping_or_a_record(pc):
    numbers = {"opening": 1024, "turns": 1, "prompt": 50, "reply": 20}
    typed = sim.predict(MODEL, pc, FLAGS, workload="Chat:opening=1k,turns=1,prompt=50,reply=20")
    assert typed.workload == sim.predict(MODEL, pc, FLAGS, workload=numbers).workload
    assert typed.workload.total_s == pytest.approx(turn(pc, 0, 1074, 20))
    hardware = {"gpus": ["RTX 3090"], "cpu": "7950X", "ram_gib": 64, "ram_mts": 6000}
    record = {"model": MODEL, "hardware": hardware, "flags": FLAGS, "workload": numbers}
    assert next(batch(json.dumps(record)))["workload"]["total_s"] == typed.workload.total_s


@pytest.mark.parametrize(
    ("text", "cause"),
    [("agnet", "Did you mean agent"), ("chat:turn=2", "turns"), ("chat:turns=0", "turns")],
)
def test_a_bad_workload_is_refused(pc, text, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.predict(MODEL, pc, workload=text)


def test_a_plan_for_it_holds_it_and_beats_the_plan_for_decode(pc):
    plan = sim.plan(MODEL, pc, workload="agent")
    for_decode = sim.plan(MODEL, pc, "-c 73728", objective="decode")
    other = sim.predict(MODEL, pc, for_decode.flags, workload="agent")
    assert plan.objective == "workload" and plan.best.decode_full.depth >= 72_000
    assert plan.best.workload.total_s < 0.9 * other.workload.total_s


def test_a_comparison_ranks_by_the_wait_and_not_by_decode():
    machines = [sim.machine(unified="M4 Max", ram=128), sim.machine(unified="DGX Spark")]

    def leader(**aim):
        return sim.compare(MODEL, machines, **aim).entries[0].prediction.machine

    assert "M4 Max" in leader()
    assert "Spark" in leader(workload="document") and "Spark" in leader(objective="prefill")


def test_a_comparison_shows_the_prefill_that_tuning_reaches(pc):
    (entry,) = sim.compare(MODEL, pc).entries
    tuned = sim.plan(MODEL, pc, objective="prefill", prompt=4096).best.prefill.tok_s
    assert entry.tuned_prefill_tok_s == pytest.approx(tuned, rel=0.02)
    assert tuned > 3 * entry.prediction.prefill.tok_s
