"""-sm tensor against the buffers of llama.cpp f5e6915c2, and the other engines that have it."""

import pytest
from helpers import DATA, records, two_type_model

import simulator as sim
from simulator.readers.pasted.command import read_command

QWEN = "qwen3-30b-a3b"
CASES = records(DATA / "oracle-tensor.jsonl")


def cards(count, **changes):
    return sim.machine(gpu=f"{count}x RTX 3090", cpu="EPYC 7532", ram="256GB", **changes)


def test_each_members_buffers_match_llama_cpp():
    assert len(CASES) == 45
    for case in CASES:
        machine = sim.machine(gpu=["RTX 4090"] * case["gpus"], backend="vulkan", vram_gib=1024)
        model = two_type_model(case["model"], case["type"], case["experts_type"])
        # The recordings leave out the rotation matrices, as this build does.
        result = sim.predict(model, machine, case["flags"], build="b12200")
        for ours, real in zip(result.memory.gpus, case["buffers"], strict=True):
            assert ours.weights_mib == pytest.approx(real["model"], abs=2), case
            assert ours.context_mib == pytest.approx(real["context"], abs=2), case
            assert ours.compute_mib == pytest.approx(real["compute"], abs=70), case


@pytest.mark.parametrize(
    "model", ["deepseek-v3", "glm-4.7-flash", "minimax-m2", "nemotron-3-nano-30b-a3b"]
)
def test_llama_cpp_refuses_some_architectures_which_others_run(model):
    with pytest.raises(sim.InputError, match=r"refuses -sm tensor for .* use -sm layer"):
        sim.predict(model, cards(2), "-sm tensor")
    first, second = sim.predict(model, cards(2), "-sm graph -c 4096", engine="ik").memory.gpus
    assert first.weights_mib == pytest.approx(second.weights_mib, rel=0.05)


def test_a_latent_cache_is_copied_to_every_card():
    one, two = (
        sim.predict("deepseek-v3", cards(n), "-sm graph -c 4096", engine="ik") for n in (1, 2)
    )
    assert [gpu.context_mib for gpu in two.memory.gpus] == [one.memory.gpus[0].context_mib] * 2


def test_shares_are_equal_whatever_the_free_memory_and_nothing_is_fitted():
    machine = sim.machine(gpu=["RTX 3090", "RTX 3060"], ram="64GB")
    result = sim.predict("qwen3-32b", machine, "-sm tensor")
    assert result.flags == "-ngl 999 -sm tensor -c 40960"
    assert result.memory.gpus[0].weights_mib == pytest.approx(result.memory.gpus[1].weights_mib)
    assert result.outcome == "oom"


def test_host_experts_are_never_uploaded():
    layer, tensor = (
        sim.predict(QWEN, cards(2), f"-cmoe -c 4096 -sm {mode}") for mode in ("layer", "tensor")
    )
    assert layer.prefill.seconds["cpu_compute"] == 0 == tensor.prefill.seconds["pcie"]
    assert tensor.prefill.bottleneck == "cpu_compute"


def test_it_speeds_a_dense_model_up_unless_the_links_are_narrow():
    def gain(link, phase):
        layer, tensor = (
            getattr(
                sim.predict("llama-3-70b", cards(2, pcie=link), f"-ngl 99 -c 4096 -sm {mode}"),
                phase,
            )
            for mode in ("layer", "tensor")
        )
        return tensor.tok_s / layer.tok_s

    assert 1.4 < gain("4.0x16", "decode") < 2
    assert gain("3.0x1", "prefill") < 1 < gain("4.0x16", "prefill")


@pytest.mark.parametrize(
    ("engine", "flags"),
    [("llama-server", "-sm tensor"), ("ik", "-sm graph"), ("vllm", "--tensor-parallel-size 2")],
)
def test_every_engines_spelling_is_one_schedule_and_is_marked_unvalidated(engine, flags):
    result = sim.predict(f"{QWEN}:Q4_K_M", cards(2), f"{flags} -c 4096", engine=engine)
    llama = sim.predict(QWEN, cards(2), "-sm tensor -c 4096")
    assert result.decode.seconds["all_reduce"] == llama.decode.seconds["all_reduce"] > 0
    assert result.memory.gpus[1].weights_mib == pytest.approx(
        llama.memory.gpus[1].weights_mib, rel=0.01
    )
    assert flags in result.flags
    assert [w for w in result.warnings if w.startswith("Unvalidated") and "tensor parallelism" in w]


def test_vllm_takes_the_first_cards_and_offloads_from_each():
    result = sim.predict(f"{QWEN}:FP8", cards(4), "-tp 2 --cpu-offload-gb 3 -c 4096", engine="vllm")
    assert [gpu.weights_mib > 0 for gpu in result.memory.gpus] == [True, True, False, False]
    assert 6 * 1024 <= result.memory.host.weights_mib < 6.3 * 1024


def test_a_pasted_graph_split_is_the_forks():
    assert read_command("llama-server -m x.gguf -sm graph").engine.about.name == "ik_llama.cpp"


def test_a_plan_keeps_it_and_moves_experts_until_it_fits():
    plan = sim.plan("gpt-oss-120b", cards(2), "-sm tensor -c 8192")
    assert (plan.fits, "-sm tensor" in plan.flags, "-ot" in plan.flags) == (True, True, False)
    again = sim.predict("gpt-oss-120b", cards(2), plan.flags, depth=plan.best.decode.depth)
    assert again.decode == plan.best.decode


@pytest.mark.parametrize(
    ("flags", "engine", "cause"),
    [
        ("-sm tensor -fa off", None, "needs flash attention"),
        ("-sm tensor -cmoe --moe-cache-mib 900", None, "expert cache refuses"),
        ("-sm tensor -dev none", None, "needs a GPU"),
        ("-sm tensor", "ollama", "not modelled for Ollama"),
        ("-tp 3", "vllm", "has 2 visible GPU"),
    ],
)
def test_what_cannot_run(flags, engine, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.predict(QWEN, cards(2), flags, engine=engine)


@pytest.mark.parametrize("model", ["qwen3-32b:Q6_K", "gpt-oss-120b", "llama-3-70b"])
def test_a_plan_gives_unlike_cards_unlike_shares(model):
    unlike = sim.machine(gpu=["RTX 3090", "RTX 3060 12GB"], cpu="7950X", ram="128GB")
    free, even, stated = (
        sim.plan(model, unlike, f"-sm tensor -c 8192 {shares}").best
        for shares in ("", "-ts 1,1", "-ts 2,1")
    )
    assert free.decode.tok_s > 1.2 * even.decode.tok_s
    assert free.decode.tok_s > 0.98 * stated.decode.tok_s
    assert "-ts 2,1" in stated.flags


def test_a_comparison_leaves_out_what_an_engine_refuses():
    result = sim.compare(
        [QWEN, "deepseek-v3"], cards(2), "-sm tensor -c 4096", engines=["llama.cpp", "ollama"]
    )
    assert [(e.prediction.model, e.engine) for e in result.entries] == [
        (f"{QWEN}:Q4_K_M", "llama-server")
    ]
    left_out = " ".join(w for w in result.warnings if w.startswith("Left out"))
    assert "deepseek-v3" in left_out
    assert "Ollama" in left_out
    with pytest.raises(sim.InputError, match="refuses -sm tensor"):
        sim.compare("deepseek-v3", cards(2), "-sm tensor")


@pytest.mark.parametrize(
    ("flags", "used", "outcome", "warning"),
    [
        ("", 1, "oom", "only the first card"),
        ("-tp 1", 1, "oom", "only the first card"),
        ("-pp 3", 3, "ok", "Unvalidated"),
        ("-tp 2 -pp 2", 4, "ok", "predicted as -tp 4"),
    ],
)
def test_vllm_uses_the_cards_that_it_is_given(flags, used, outcome, warning):
    result = sim.predict("llama-3-70b:INT4", cards(4), f"{flags} -c 4096", engine="vllm")
    assert sum(gpu.weights_mib > 0 for gpu in result.memory.gpus) == used
    assert result.outcome == outcome
    assert warning in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("quant", "flag"),
    [("INT4", "--tensor-parallel-size 2"), ("Q6_K", "--pipeline-parallel-size 3")],
)
def test_a_plan_for_vllm_spreads_as_the_heads_and_the_memory_allow(quant, flag):
    model = f"llama-3-70b:{quant}"
    plan = sim.plan(model, cards(3), "-c 4096", engine="vllm")
    assert plan.command.endswith(flag)
    again = sim.predict(model, cards(3), plan.flags, engine="vllm", depth=plan.best.decode.depth)
    assert again.decode == plan.best.decode
