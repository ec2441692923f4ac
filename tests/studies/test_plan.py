import shlex

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import machines, models, moe_models

import simulator as sim
from simulator.engines.builds import CURRENT
from simulator.engines.scheduling import capacity_for
from simulator.engines.shells import quote
from simulator.readers.pasted.command import read_command

FIXED = "-c 8192 -ub 512 -t 4"
SMALL_CARDS = st.sampled_from([3, 4, 6, 8])
SERVER = sim.machine(gpu="4x RTX 3090", cpu="EPYC 7532", ram="512GB DDR4-3200")


def keeps_margin(result, margin=1024):
    loaded = result._loaded
    room = (capacity_for(loaded.job).free - loaded.footprint.buffers.total) / 2**20
    return result.outcome == "ok" and all(room[gpu] >= margin for gpu in loaded.gpus)


def fastest(model, machine, candidates, phase="decode"):
    results = [sim.predict(model, machine, f"{FIXED} {flags}") for flags in candidates]
    return max((getattr(r, phase).tok_s for r in results if keeps_margin(r)), default=0)


@settings(max_examples=24)
@given(
    models(blocks=st.integers(2, 7)),
    machines(st.just(1), SMALL_CARDS, st.just(128)),
    st.sampled_from(["decode", "prefill"]),
)
def test_plan_is_as_fast_as_brute_force(model, machine, objective):
    counts = range(model.n_blocks + 2)
    brute = fastest(
        model,
        machine,
        [f"-ngl {layers} -ncmoe {n}" for layers in counts for n in counts],
        objective,
    )
    assume(brute)
    plan = sim.plan(model, machine, FIXED, objective=objective)
    again = sim.predict(model, machine, plan.flags)
    assert keeps_margin(again)
    assert getattr(again, objective).tok_s == getattr(plan.best, objective).tok_s >= brute * 0.99


@settings(max_examples=24)
@given(moe_models(), machines(st.integers(1, 3), SMALL_CARDS, st.just(128)))
def test_plan_is_never_slower_than_fit_or_the_best_plain_n(model, machine):
    rivals = fastest(
        model, machine, ["", *(f"-ngl 99 -ncmoe {n}" for n in range(model.n_blocks + 1))]
    )
    assert sim.plan(model, machine, FIXED, objective="decode").best.decode.tok_s >= rivals * 0.99


def test_several_gpus_are_all_filled():
    plan = sim.plan("deepseek-v3", SERVER, "-c 32768")
    assert plan.fits
    table = sim.load_model("deepseek-v3").table
    block_mib = table.n_bytes[table.is_expert & (table.layer == 50)].sum() / 2**20
    for gpu in plan.best.memory.gpus:  # None has room for one more block beside the margin.
        assert gpu.capacity_mib - gpu.total_mib < block_mib + 1024
    assert plan.gain_over_layer_split > 0.2


def test_what_the_user_fixed_is_kept_and_quality_is_only_offered(pc):
    plan = sim.plan("qwen3-30b-a3b:Q6_K", pc, "-c 40960 -t 5 -ub 256 -ot ffn_norm=CPU")
    kept = read_command(plan.command).flags.settings
    assert (kept.ctx, kept.threads, kept.ubatch, kept.cache_type_k, kept.overrides[0].pattern) == (
        40960,
        5,
        256,
        "f16",
        "ffn_norm",
    )
    assert any("q8_0 cache" in choice.note for choice in plan.alternatives)
    assert "-ncmoe 30" in sim.plan("gpt-oss-120b", pc, "-ncmoe 30").flags


def test_the_expert_cache_is_an_alternative_on_a_build_that_has_it():
    machine = sim.machine(gpu="RTX 3060", cpu="5600X", ram="32GB DDR4-3200")
    unstated, old, new = (
        sim.plan("qwen3.5-35b-a3b", machine, build=build) for build in (None, "b9222", CURRENT)
    )
    assert unstated.flags == new.flags and "--moe-cache-mib" not in new.flags
    cached = next(c for c in new.alternatives if "with the expert cache" in c.note)
    assert "--moe-cache-mib" in cached.flags and cached.gain > 0.1
    assert not any(
        "--moe-cache-mib" in c.flags or "-lm" in c.flags for c in (old, *old.alternatives)
    )
    assert "--no-mmap" in old.flags
    asked = sim.plan("qwen3.5-35b-a3b", machine, cached.flags)
    assert asked.fits and asked.best.expert_cache_hit_rate


def test_a_long_prompt_takes_a_larger_micro_batch(pc):
    for objective in ("prefill", "request"):
        plan = sim.plan("gpt-oss-120b", pc, objective=objective, prompt=8192, reply=64)
        assert read_command(plan.command).flags.settings.ubatch >= 2048


def test_when_nothing_fits_it_says_what_would(pc):
    plan = sim.plan("qwen3-235b-a22b", pc, "--no-mmap")
    assert (plan.fits, plan.command, plan.best.outcome) == (False, None, "oom")
    assert "RAM is" in plan.advice[0]
    assert sim.plan(f"qwen3-235b-a22b:{plan.advice[1].split()[0]}", pc).fits


def test_little_spare_ram_is_warned_of():
    machine = sim.machine(gpu="RTX 3090", cpu="7950X", ram="44GB DDR5-6000")
    assert any(
        "of RAM is left" in warning for warning in sim.plan("gpt-oss-120b", machine).best.warnings
    )


@pytest.mark.parametrize(
    "engine",
    [
        "ik",
        "ollama",
        "lmstudio",
        "koboldcpp",
        "tensorsharp",
        "ktransformers",
        "vllm",
        "llama-bench",
    ],
)
def test_every_engine_gets_flags_that_it_reads_back(pc, engine):
    plan = sim.plan("qwen3-30b-a3b:Q8_0", pc, "-c 8192", engine=engine)
    assert plan.fits
    workload = plan.best.workload and "chat"
    again = sim.predict("qwen3-30b-a3b:Q8_0", pc, plan.flags, engine=engine, workload=workload)
    assert again.decode.tok_s == pytest.approx(plan.best.decode.tok_s)


def test_an_old_build_is_planned_with_all_layers_although_it_defaults_to_none(pc):
    free, told = (sim.plan("gpt-oss-120b", pc, flags, build="b6300") for flags in ("", "-ngl 99"))
    assert free.best.decode.tok_s >= told.best.decode.tok_s


def test_the_command_keeps_all_that_was_asked_for(pc):
    asked = "--override-kv glm4moe.expert_used_count=int:4 -c 8192 --jinja --port 81"
    plan = sim.plan("glm-4.5-air:Q3_K_M", pc, asked, draft="mtp", shell="posix")
    assert plan.command.endswith("--jinja --port 81")
    again = sim.predict("glm-4.5-air:Q3_K_M", pc, plan.flags, workload="chat")
    assert again.decode.tok_s == pytest.approx(plan.best.decode.tok_s)


def test_the_split_over_several_cards_is_written_down():
    machine = sim.machine(gpu=["RTX 3090", "RTX 3090"], ram="64GB")
    assert "-ts " in sim.plan("llama-3-70b", machine, "-c 2048 -sm layer").flags


def test_commands_are_quoted_for_each_shell():
    words = ["-m", "it's $HOME & 50%.gguf", "-ts", "1,2"]
    assert shlex.split(quote(words)) == words
    assert quote(words, "powershell") == "-m 'it''s $HOME & 50%.gguf' -ts '1,2'"
    assert quote(words, "cmd") == '-m "it\'s $HOME & 50"^%".gguf" -ts "1,2"'


CARDS = st.sampled_from(
    ["RTX 5090", "RTX 3090", "RTX 3060", "GTX 1060 6GB", "RX 7900 XTX", "Arc B580"]
)


@settings(max_examples=8)
@given(
    st.sampled_from(["gpt-oss-20b", "qwen3-30b-a3b:Q8_0", "gpt-oss-120b"]),
    st.lists(CARDS, min_size=1, max_size=2),
    CARDS,
    st.sampled_from([{}, {"objective": "prefill"}, {"workload": "chat"}]),
)
def test_adding_a_card_or_memory_never_makes_a_plan_slower(model, cards, added, aim):
    def speed(**parts):
        best = sim.plan(model, sim.machine(cpu="9950X", **parts), "-ub 512", **aim).best
        return (
            1 / best.workload.total_s
            if best.workload
            else getattr(best, aim.get("objective", "decode")).tok_s
        )

    least = 0.98 * speed(gpu=cards, ram=64)  # each preference for plainer flags may cost 1%
    assert speed(gpu=[*cards, added], ram=64) >= least
    assert speed(gpu=cards, ram=128) >= least


def test_a_weak_card_is_left_idle_and_the_command_pastes_back(moesim):
    parts = ["--gpu", "Arc A380", "--gpu", "RTX 5090", "--cpu", "9950X", "--json"]
    plan = moesim("plan", "gpt-oss-20b", *parts).json
    assert (plan["backend"], plan["memory"]["gpus"][0]["weights_mib"]) == ("cuda", 0)
    assert "-dev CUDA0" in plan["flags"]
    again = moesim("predict", *parts, "--workload", "chat", "--command", plan["command"]).json
    assert again["decode"]["tok_s"] == pytest.approx(plan["decode"]["tok_s"])


def test_gains_that_cost_decode_nothing_are_taken(pc):
    slow_link = sim.machine(gpu="RTX 3090", cpu="7950X", ram=64, pcie="thunderbolt")
    assert "--no-op-offload" in sim.plan("gpt-oss-120b", slow_link, objective="decode").flags
    flags = sim.plan("gpt-oss-120b", pc, objective="decode").flags
    assert "-lm none" in flags and "--no-op-offload" not in flags


@pytest.mark.parametrize("free_mib", range(9000, 11000, 400))
def test_a_pattern_must_gain_a_hundredth_over_plain_flags(free_mib):
    machine = sim.machine(gpu="RTX 3060", cpu="5600X", ram=128, free_mib=free_mib)
    plan = sim.plan("gpt-oss-120b", machine, FIXED, objective="decode", build="b11000")
    plain = fastest("gpt-oss-120b", machine, [f"-ngl 99 -ncmoe {n}" for n in range(28, 37)])
    most = max(plan.best.decode.tok_s, *(choice.decode_tok_s for choice in plan.runners_up))
    assert "-ot" not in plan.flags or most > 1.01 * plain


def test_the_draft_length_follows_the_acceptance(pc):
    def length(acceptance):
        plan = sim.plan("qwen3.6-35b-a3b", pc, draft="mtp", acceptance=acceptance)
        return read_command(plan.command).flags.settings.draft_tokens

    assert length(0.3) < length(0.95)


def test_half_the_context_is_not_said_to_lower_quality(pc):
    notes = [choice.note for choice in sim.plan("llama-3-70b:Q2_K", pc, "-c 32768").alternatives]
    assert any(note.endswith("with half the context") for note in notes)


def test_the_expert_cache_of_unlike_cards_still_fits_once_the_split_is_written_down():
    machine = sim.machine(gpu=["RTX 3090", "RTX 5090"], cpu="7950X", ram="64GB DDR5-6000")
    plan = sim.plan("gpt-oss-120b:Q8_0", machine, "-sm layer -c 131072", objective="decode")
    cached = next(c.flags for c in plan.alternatives if "with the expert cache" in c.note)
    assert "--moe-cache-mib" in cached and "-ts " in cached
    assert keeps_margin(sim.predict("gpt-oss-120b:Q8_0", machine, cached))
