"""Plans and verdicts for someone who states nothing, in cases that are easy to get wrong."""

import re

import pytest
from helpers import synthetic_model, write_gguf

import simulator as sim

PC = ["--gpu", "3090", "--cpu", "7950X", "--ram", "64GB DDR5-6000"]


def context_of(plan):
    return int(re.search(r"-c (\d+)", plan.flags)[1])


def test_with_nothing_stated_every_study_is_for_a_chat_in_a_usual_context(pc):
    plan = sim.plan("gpt-oss-120b", pc)
    assert (plan.objective, plan.best.workload.name, context_of(plan)) == (
        "workload",
        "chat",
        16384,
    )
    assert plan.to_dict() == sim.plan("gpt-oss-120b", pc, workload="chat").to_dict()
    assert sim.compare("gpt-oss-120b", pc).entries[0].prediction.flags == plan.flags
    assert context_of(sim.plan("gpt-oss-120b", pc, objective="prefill")) == 16384


@pytest.mark.parametrize(
    ("model", "flags", "tokens"),
    [("gpt-oss-20b", "-c 4096", 4096), ("gpt-oss-20b", "-c 512", 512), ("llama-2-7b", "", 4096)],
)
def test_the_unstated_chat_is_cut_to_a_short_context(pc, model, flags, tokens):
    plan = sim.plan(model, pc, flags)
    assert plan.fits and context_of(plan) == tokens
    assert tokens - 600 < plan.best.workload.tokens <= tokens


def test_a_context_that_does_not_hold_the_workload_is_no_fit(pc):
    short = sim.plan("gpt-oss-120b", pc, "-c 8192", workload="agent")
    assert (short.fits, short.command) == (False, None)
    assert short.advice[-1] == "A context of 73728 tokens would fit."
    assert sim.plan("gpt-oss-120b", pc, "-c 73728", workload="agent").fits
    for users, fits in ((2, True), (3, False)):  # a chat takes 6,500 tokens
        assert sim.plan("gpt-oss-20b", pc, "-c 16384", workload="chat", parallel=users).fits is fits


def test_no_context_beyond_the_models_own_is_chosen(pc):
    plan = sim.plan("qwen3-8b", pc, workload="agent")
    assert (plan.fits, plan.command, context_of(plan)) == (False, None, 40960)
    assert "72,000" in plan.advice[0] and "40,960" in plan.advice[0]


def test_the_context_that_is_said_to_fit_does_and_holds_the_workload():
    mac = sim.machine(unified="M4 Max", ram=36)
    plan = sim.plan("qwen3-32b:Q5_K_M", mac, "-c 40960", workload="chat:turns=20")
    (ctx,) = re.findall(r"A context of (\d+)", " ".join(plan.advice))
    assert not plan.fits and int(ctx) >= 12_500
    assert sim.plan("qwen3-32b:Q5_K_M", mac, f"-c {ctx}", workload="chat:turns=20").fits


@pytest.mark.parametrize(
    ("model", "parts", "aim", "rival"),
    [
        (
            "gpt-oss-120b",
            {"gpu": "3090", "cpu": "7950X", "ram": "128GB", "pcie": "3.0x1"},
            {"objective": "prefill"},
            "-ngl 999 -ncmoe 24 --no-op-offload",
        ),
        (
            "nemotron-3-nano-30b-a3b",
            {"gpu": "4090", "cpu": "7950X", "ram": "96GB DDR5-6000", "pcie": "thunderbolt"},
            {"workload": "document"},
            "-ub 2048 --no-op-offload",
        ),
        (
            "qwen3.5-122b-a10b",
            {"gpu": "4060", "cpu": "EPYC 7532", "ram": "128GB DDR4-3200", "pcie": "3.0x8"},
            {"workload": "chat"},
            "-ngl 999 -ncmoe 48 --no-op-offload",
        ),
        (
            "qwen3-30b-a3b",
            {"gpu": "GTX 1060 6GB", "cpu": "EPYC 9354", "ram": "768GB DDR5-4800"},
            {"objective": "decode"},
            "-dev none",
        ),
    ],
)
def test_a_slow_link_or_card_does_not_mislead_the_plan(model, parts, aim, rival):
    def speed(result):
        return 1 / result.workload.total_s if result.workload else getattr(result, phase).tok_s

    machine, phase = sim.machine(**parts), aim.get("objective")
    plan = sim.plan(model, machine, **aim)
    flags = f"-c {context_of(plan)} {rival}"
    other = sim.predict(model, machine, flags, workload=aim.get("workload"))
    assert other.outcome == "ok" and speed(other) <= 1.01 * speed(plan.best)


def test_a_hundredth_is_not_bought_with_the_speed_of_a_full_context():
    machine = sim.machine(gpu="3090", cpu="14900K", ram="128GB")
    for aim in ({}, {"objective": "decode"}):
        best = sim.plan("mixtral-8x7b", machine, "-c 32768 --op-offload", **aim).best
        assert best.decode_full.tok_s > 0.85 * best.decode.tok_s


def test_tensor_parallelism_is_an_alternative_unless_asked_for():
    machine = sim.machine(gpu="2x RTX 3090", cpu="7950X", ram=64)
    plan = sim.plan("qwen3-32b", machine)
    assert "-sm tensor" not in plan.flags
    assert any("-sm tensor" in c.flags and c.gain > 0 for c in plan.alternatives)
    assert "-sm tensor" in sim.plan("qwen3-32b", machine, "-sm tensor").flags


def test_a_second_socket_is_an_alternative_unless_the_model_needs_its_ram():
    machine = sim.machine(gpu="RTX 3090", cpu="2x EPYC 7532", ram="512GB DDR4-3200")
    plan = sim.plan("gpt-oss-120b", machine)
    assert "--numa isolate" in plan.flags and "-t 32" in plan.flags
    assert any("several sockets" in choice.note for choice in plan.alternatives)
    assert "--numa" not in sim.plan("deepseek-v3", machine).flags


def test_mtp_is_considered_for_a_file_with_the_head_and_for_no_other(pc, tmp_path):
    drafting = sim.plan("qwen3.6-35b-a3b-mtp", pc)
    assert "--spec-type draft-mtp" in drafting.flags
    assert drafting.best.decode.tok_s > 1.1 * sim.plan("qwen3.6-35b-a3b", pc).best.decode.tok_s
    assert "mtp" not in sim.plan("qwen3.6-35b-a3b-mtp", pc, "--spec-type none").flags
    assert "mtp" not in sim.plan("gpt-oss-20b", pc, draft="mtp").command
    headless = write_gguf(tmp_path / "own-Q4_K.gguf", synthetic_model())
    assert "draft" not in sim.plan(headless, pc).flags


def test_ik_keeps_a_blocks_gate_with_its_up():
    for free_mib in range(20_000, 21_200, 150):
        machine = sim.machine(gpu="3090", cpu="7950X", ram=128, free_mib=free_mib)
        plan = sim.plan("gpt-oss-120b", machine, engine="ik", objective="decode")
        for choice in (plan, *plan.runners_up):
            assert "ffn_gate_exps" not in choice.flags


def test_a_plan_is_never_tight_whatever_the_margin(pc):
    plan = sim.plan("qwen3-30b-a3b:Q8_0", pc, margin_mib=0, objective="decode")
    assert plan.fits and not plan.best.tight


@pytest.mark.parametrize("name", ["M4 Max", "Strix Halo"])
def test_a_unified_machine_of_64_gb_does_not_hold_a_model_of_59_gib(name):
    assert not sim.plan("gpt-oss-120b", sim.machine(unified=name, ram=64)).fits


def test_a_speed_target_is_each_users(pc):
    together = sim.plan("gpt-oss-20b", pc, parallel=8).best.decode.tok_s
    between = together / 2
    assert not sim.compare("gpt-oss-20b", pc, parallel=8, min_tok_s=between).entries
    assert sim.compare("gpt-oss-20b", pc, parallel=8, min_tok_s=together / 9).entries
    plan = sim.plan("gpt-oss-20b", pc, parallel=8, min_tok_s=between)
    assert plan.advice[0].startswith("No quantisation")
    bought = sim.upgrades("gpt-oss-20b", pc, parallel=8, target_tok_s=between, currency="EUR")
    assert "already reaches" not in bought.verdict
    solved = sim.solve("gpt-oss-20b", pc, "-c 32768", axis="parallel", target_tok_s=60)
    speeds = [
        sim.predict("gpt-oss-20b", pc, "-c 32768", parallel=users).decode.tok_s / users
        for users in (solved.most, solved.most + 1)
    ]
    assert speeds[0] >= 60 > speeds[1]


@pytest.mark.parametrize("objective", [None, "request"])
def test_upgrades_now_is_plans_answer(objective):
    machine = sim.machine(gpu="2x RTX 4070", cpu="5600X", ram="64GB DDR4-3200", os="windows")
    now = sim.upgrades("qwen3.5-35b-a3b", machine, objective=objective, budget=1).current
    planned = sim.plan("qwen3.5-35b-a3b", machine, objective=objective).best
    assert now.tok_s_by_model == {planned.model: planned.decode.tok_s}


def test_slow_cards_can_be_replaced_by_as_many():
    machine = sim.machine(gpu="2x Tesla P40", cpu="EPYC 9354", ram="768GB DDR5-4800")
    prices = {"RTX 4070 Ti Super": 900}
    result = sim.upgrades("qwen3.5-35b-a3b", machine, prices=prices, budget="2000 EUR")
    assert result.pick.parts == ("RTX 4070 Ti Super",) * 2


@pytest.mark.parametrize(
    "words",
    [
        ["predict", "gpt-oss-120b", *PC],
        ["predict", "gpt-oss-120b", *PC, "--", "-ngl", "99", "-ncmoe", "10", "-c", "32768"],
        ["predict", "kimi-k2", *PC],
        ["plan", "gpt-oss-120b", *PC],
    ],
)
def test_the_short_answer_leads_with_the_speed_and_fills_one_screen(moesim, words):
    short, full = moesim(*words), moesim(words[0], "--details", *words[1:])
    lines = [line for line in short.out.splitlines() if not line.startswith("  llama-server")]
    assert len(lines) <= 24 and max(map(len, lines + short.err.splitlines())) <= 100
    assert re.match(r"It .*decode [\d.]+ tok/s \([\d.]+-[\d.]+\), prefill", lines[0])
    for detail in ("Routine:", "Speed in tok/s"):
        assert detail in full.out and detail not in short.out
    assert "whole-layer" not in short.out and "Runners-up" not in short.out


@pytest.mark.parametrize("flags", ["-ngl 99 -ncmoe 10 -c 32768", "-ngl 99 -ncmoe 23 -c 8192"])
def test_what_does_not_fit_comes_with_flags_that_do(pc, flags):
    lines = str(sim.predict("gpt-oss-120b", pc, flags)).splitlines()
    offered = next(lines[n + 1] for n, line in enumerate(lines) if "would fit" in line)
    assert flags.split(" -c ")[1] in offered
    assert sim.predict("gpt-oss-120b", pc, offered).verdict == "fits"


def test_the_headline_says_when_it_is_tight(pc):
    result = sim.predict("gpt-oss-120b", pc, "-ngl 99 -ncmoe 23 -c 4096")
    assert result.tight and str(result).startswith("It is tight")


def test_ollamas_context_is_each_users_and_is_not_multiplied_by_their_number(pc):
    planned = sim.plan("qwen3-30b-a3b", pc, engine="ollama", parallel=4)
    assert planned.fits
    assert "OLLAMA_NUM_PARALLEL=4" in planned.command
    assert "OLLAMA_CONTEXT_LENGTH=16384" in planned.command


def test_mtp_is_planned_for_decode_and_not_for_prefill(pc):
    assert "draft-mtp" in sim.plan("qwen3.6-35b-a3b-mtp", pc, objective="decode").flags
    assert "mtp" not in sim.plan("qwen3.6-35b-a3b-mtp", pc, objective="prefill").flags
