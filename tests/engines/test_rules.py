"""Placement rules and engines, on cases worked by hand."""

import pytest
from helpers import synthetic_model

import simulator as sim
from simulator.readers.jobs import make_job
from simulator.studies.stages import load

TWO_CARDS = sim.machine(gpu=["RTX 3090", "RTX 3060"], cpu="7950X", ram="128GB DDR5-6000")
QWEN = "qwen3-30b-a3b"


def homes(flags, machine=TWO_CARDS, **options):
    """The device of each of four blocks and of the output layer; 2 is the host."""
    return load(
        make_job(synthetic_model(), machine, flags, **options)
    ).schedule.layout.home.tolist()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-ngl 1", [2, 2, 2, 2, 0]),
        ("-ngl 4 -ts 1,1", [2, 0, 0, 1, 1]),
        ("-ngl 99", [0, 0, 0, 0, 1]),
        ("-ngl 99 -ts 0,1", [1] * 5),
        ("-ngl 99 -sm none -mg 1", [1] * 5),
        ("-ngl 99 -dev CUDA1,CUDA0 -ts 2,3", [1, 1, 0, 0, 0]),
        ("-ngl 99 -dev none", [2] * 5),
        ("CUDA_VISIBLE_DEVICES=1 -ngl 99", [1] * 5),
    ],
)
def test_homes(flags, expected):
    assert homes(flags) == expected


def test_older_builds_count_blocks_alone_and_offload_nothing_by_default():
    assert homes("-ngl 2 -ts 1,0", build="b7000") == [2, 2, 0, 0, 2]
    assert homes("", build="b5000") == [2] * 5


def test_the_first_matching_override_wins_and_the_rest_is_warned_of(pc):
    result = sim.predict(QWEN, pc, "-c 4096 -ot exps=CUDA0 -cmoe -ot nothing=CPU")
    assert result.memory.host.weights_mib < 200
    assert any("-cmoe is shadowed" in warning for warning in result.warnings)
    assert any("matches no tensor" in warning for warning in result.warnings)


def test_n_cpu_ffn_moves_dense_blocks_and_leaves_experts(pc):
    def moved(model):
        plain, lean = (
            sim.predict(model, pc, f"-ngl 99 -c 4096 {flag}") for flag in ("", "-ncffn 2")
        )
        return lean.memory.host.weights_mib - plain.memory.host.weights_mib

    assert moved("llama-2-7b:F16") == 2 * 3 * 4096 * 11008 * 2 / 2**20
    assert moved(QWEN) == 0


def test_the_server_sizes_recurrent_state_for_four_sequences(pc):
    server, single = (
        sim.predict("qwen3.5-35b-a3b", pc, f"-ngl 99 -c 4096 {np}") for np in ("", "-np 1")
    )
    assert single.memory.gpus[0].context_mib == pytest.approx(80 + 62.81, abs=0.01)
    assert server.memory.gpus[0].context_mib == pytest.approx(80 + 4 * 62.81, abs=0.02)


def test_deepseek_v4_caches_equal_its_load_log():
    machine = sim.machine(gpu="RTX PRO 6000", ram="512GB")
    result = sim.predict(
        "deepseek-v4-flash", machine, "-ngl 99 -c 262144 -ub 128 -np 1", build="b10800"
    )
    assert result.memory.gpus[0].context_mib == pytest.approx(1730.75 + 11.64, abs=0.01)


def test_flash_next_keeps_an_indexer_row_and_leaves_its_table_on_disk(pc):
    short, long = (
        sim.predict("qwen3.8-flash-next:UD-IQ3_XXS", pc, f"-cmoe -np 1 -c {c}")
        for c in (4096, 8192)
    )
    growth = long.memory.gpus[0].context_mib - short.memory.gpus[0].context_mib
    assert growth == 12 * 4096 * (2 * 512 + 2 * 128) * 2 / 2**20
    assert short.outcome == "ok"
    assert short.memory.host.lazy_mib == pytest.approx(27466, abs=1)
    assert 0 < short.decode.disk_mib_per_token < 1


def test_fit_gives_up_context_before_weights(pc):
    assert sim.predict("qwen3-32b", pc).flags.startswith("-ngl 999 -c ")
    tight = sim.predict("gpt-oss-120b", pc)
    assert "-c 4096" in tight.flags
    assert "exps=CPU" in tight.flags


def test_ollama_split_whole_layers_and_now_fits_experts(pc):
    old, new = (sim.predict("gpt-oss-120b", pc, engine="ollama", build=b) for b in ("0.12", None))
    assert old.flags.startswith("num_gpu=1")
    assert "num_ctx=32768" in new.flags
    assert new.decode.tok_s > 1.15 * old.decode.tok_s
    assert (old.outcome, new.outcome) == ("ok", "ok")


@pytest.mark.parametrize(
    ("engine", "own", "same"),
    [
        ("ollama", "num_gpu=20 num_ctx=8192", "-ngl 20 -c 8192"),
        ("ollama", "LLAMA_ARG_CPU_MOE=1 num_ctx=4096", "-cmoe -c 4096"),
        ("lmstudio", "--gpu 0.5 --context-length 8192", "-ngl 24 -c 8192"),
        ("lmstudio", "--gpu max --experts-on-cpu", "-ngl 99 -cmoe -c 4096"),
        (
            "koboldcpp",
            "--gpulayers 99 --moecpu 10 --contextsize 4096 --quantkv 1",
            "-ngl 99 -ncmoe 10 -c 4096 -ctk q8_0 -ctv q8_0",
        ),
        ("tensorsharp", "--n-cpu-moe all -c 4096", "-cmoe -c 4096"),
        ("ktransformers", "--cpu_infer 8 -c 4096", "-cmoe -c 4096"),
        ("ik_llama.cpp", "-ot exps=CPU -rtr -fmoe -mla 3 -c 4096", "-cmoe -c 4096"),
    ],
)
def test_other_engines_spell_llama_cpp_placements(pc, engine, own, same):
    model = f"{QWEN}:Q4_K_M"
    theirs, ours = sim.predict(model, pc, own, engine=engine), sim.predict(model, pc, same)
    again = sim.predict(model, pc, theirs.flags, engine=engine)
    for result in (theirs, again):
        assert result.memory.host.weights_mib == ours.memory.host.weights_mib
        assert result.memory.gpus[0].context_mib == ours.memory.gpus[0].context_mib
    assert (engine in ("ollama", "ik_llama.cpp", "koboldcpp")) != any(
        "rests on measured runs" in w for w in theirs.warnings
    )


def test_repacked_weights_are_never_uploaded(pc):
    plain, repacked = (sim.predict(QWEN, pc, f"-cmoe {rtr}", engine="ik") for rtr in ("", "-rtr"))
    assert plain.prefill.seconds["pcie"] > 0 == repacked.prefill.seconds["pcie"]


def test_vllm_streams_weights_and_computes_nothing_on_the_cpu(pc):
    def run(flags):
        return sim.predict(f"{QWEN}:FP8", pc, f"--max-model-len 4096 {flags}", engine="vllm")

    assert run("").outcome == "oom"
    uva, experts = (
        run("--cpu-offload-gb 12"),
        run("--cpu-offload-gb 12 --cpu-offload-params experts"),
    )
    prefetch = run("--offload-group-size 2")
    assert 12 * 1024 <= uva.memory.host.weights_mib < 12.3 * 1024
    assert (uva.outcome, uva.decode.bottleneck, uva.decode.seconds["ram"]) == ("ok", "pcie", 0)
    assert experts.decode.tok_s > uva.decode.tok_s > 4 * prefetch.decode.tok_s
    assert run("--cpu-offload-gb 12 --cpu-offload-params expert").memory.host.weights_mib == 0
    assert any("Unvalidated" in warning for warning in uva.warnings)
