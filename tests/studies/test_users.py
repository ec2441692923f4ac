"""Several people on one server."""

import json
import re

import pytest

import simulator as sim
from simulator.studies.batch import batch

SMALL, LARGE = "gpt-oss-20b", "gpt-oss-120b"
CARD = sim.machine(gpu="RTX 3090", cpu="7950X", ram=128)
BIG_CARD = sim.machine(gpu="RTX PRO 6000", cpu="7950X", ram=128)
OFFLOADED = "-ngl 99 -ncmoe 36"


def shared(users, flags="-ngl 99", model=SMALL, **options):
    return sim.predict(model, CARD, flags, users=users, **options).workload


def test_one_user_gets_the_workload_as_it_is():
    alone, one = sim.predict(SMALL, CARD, "-ngl 99", workload="chat"), shared(1)
    assert one.total_s == alone.workload.total_s
    assert one.user_tok_s == pytest.approx(alone.decode.tok_s, rel=0.01)
    assert one.wait_s == pytest.approx(alone.first_token_s, rel=0.05)
    assert "user_tok_s" not in alone.to_dict()["workload"]


def test_more_users_each_get_less_and_wait_longer_and_get_more_in_all():
    two, eight = shared(2), shared(8)
    assert eight.user_tok_s < two.user_tok_s
    assert two.wait_s < eight.wait_s < eight.wait_p90_s < eight.wait_longest_s
    assert two.throughput_tok_s < eight.throughput_tok_s < 8 * eight.user_tok_s
    assert eight.throughput_tok_s == pytest.approx(8 * 10 * 500 / eight.total_s)


def test_experts_in_ram_gain_little_from_more_users():
    one, eight = (shared(users, OFFLOADED, LARGE).throughput_tok_s for users in (1, 8))
    assert 1 < eight / one < 2


def test_others_prompts_stall_a_reply():
    def share_of_decode(workload):
        result = sim.predict(LARGE, CARD, OFFLOADED, users=4, workload=workload)
        return 4 * result.workload.user_tok_s / result.decode.tok_s

    assert share_of_decode("chat:opening=0,prompt=1") > 0.95
    assert share_of_decode("chat:opening=0,prompt=4000,reply=100,turns=4") < 0.5


def test_stated_slots_are_kept_and_the_others_queue():
    for queued in (shared(8, "-ngl 99 -np 2"), shared(8, parallel=2)):
        assert queued.slots == 2
        assert queued.wait_s == pytest.approx(0.75 * queued.turn_s, rel=0.1)
    assert "-np 2" in sim.predict(SMALL, CARD, users=8, parallel=2).flags


def test_prompts_are_evicted_once_they_outgrow_the_prompt_cache():
    none, some, all_kept = (
        shared(8, f"-ngl 99 -np 2 -cram {mib}", workload="agent") for mib in (0, 8192, 32768)
    )
    assert none.evicted_turns == 19 > some.evicted_turns > all_kept.evicted_turns == 0
    assert none.total_s > some.total_s > all_kept.total_s
    assert none.user_tok_s < all_kept.user_tok_s
    assert shared(2, "-ngl 99 -np 2 -cram 0", workload="agent").evicted_turns == 0


@pytest.mark.parametrize(
    ("engine", "slots", "wanted"),
    [
        ("llama.cpp", 8, r"-c 589824 .*-np 8"),
        ("ollama", 8, r"OLLAMA_NUM_PARALLEL=8 .*OLLAMA_CONTEXT_LENGTH=73728"),
        ("vllm", 8, r"--max-model-len 73728 --max-num-seqs 8"),
        ("ktransformers", 8, r"--context-length 73728 .*--max-running-requests 8"),
        ("lmstudio", 1, r"--context-length 73728 .*-np 1"),
        ("koboldcpp", 1, r"--contextsize 73728"),
    ],
)
def test_a_plan_sizes_slots_and_context_within_the_models_limit(engine, slots, wanted):
    plan = sim.plan(LARGE, BIG_CARD, engine=engine, users=8, workload="agent", shell="posix")
    assert (plan.fits, plan.best.workload.slots) == (True, slots)
    assert re.search(wanted, plan.command or plan.flags)


def test_contexts_that_do_not_fit_give_fewer_slots_and_a_prompt_cache_for_the_rest():
    plan = sim.plan("qwen3-coder-30b-a3b", CARD, users=8, workload="agent")
    figures = plan.best.workload
    assert plan.fits
    assert (figures.slots < 8, figures.evicted_turns) == (True, 0)
    again = sim.predict("qwen3-coder-30b-a3b", CARD, plan.flags, users=8, workload="agent")
    assert again.workload == figures


def test_mlx_serves_fewer_at_once_where_a_mac_lacks_the_memory():
    mac = sim.machine(unified="M4 Max", ram=64)
    plan = sim.plan("qwen3-coder-30b-a3b", mac, engine="mlx", users=8, workload="agent")
    assert plan.fits
    assert 8 > plan.best.workload.slots == int(re.search(r"concurrency (\d+)", plan.command)[1])


def test_a_short_context_is_named_as_the_engine_takes_it():
    options = {"users": 8, "workload": "agent"}
    pooled = sim.predict(LARGE, BIG_CARD, "--max-model-len 8192", engine="vllm", **options)
    assert pooled.needed_context == 72_000
    assert sim.predict(LARGE, BIG_CARD, "-c 8192", **options).needed_context == 8 * 72_000


def test_a_sweep_gives_the_predictions_figures():
    swept = sim.sweep(LARGE, CARD, OFFLOADED, users=[1, 6], ram_gbs=[40, 80])
    slow = sim.machine(gpu="RTX 3090", cpu="7950X", ram=128, ram_gbs=40)
    one = sim.predict(LARGE, slow, OFFLOADED, users=6).workload
    for name in ("user_tok_s", "throughput_tok_s", "wait_s", "wait_p90_s", "total_s"):
        assert swept[name][2] == pytest.approx(getattr(one, name))


def test_solve_finds_the_most_users_and_counts_their_queue():
    flags = "-ngl 99 -np 4 -c 32768"
    found = sim.solve(SMALL, CARD, flags, axis="users", target_tok_s=30)
    assert 4 < found.low <= found.value == found.most <= found.high
    last, beyond = (shared(found.value + more, flags).served.tok_s for more in (0, 1))
    assert last >= 30 > beyond


def test_a_record_takes_users():
    record = {"model": SMALL, "hardware": {"gpus": [{"name": "RTX 3090"}]}, "users": 4}
    assert next(iter(batch(json.dumps(record))))["workload"]["slots"] == 4


def test_the_first_sentence_gives_each_users_speed(moesim):
    out = moesim("predict", SMALL, "--gpu", "3090", "--users", "4").out
    assert "for each of 4 users" in out
    assert moesim("predict", SMALL, "--gpu", "3090", "--users", "0").status
