"""vLLM against the source of 0.36.0. The sizes are worked by hand."""

import pytest

import simulator as sim

QWEN, HYBRID = "qwen3-30b-a3b:FP8", "qwen3-next-80b-a3b:INT4"
PARTS = {"gpu": "RTX 3090", "cpu": "7950X", "ram": "128GB"}
PC, WSL = sim.machine(**PARTS), sim.machine(**PARTS, os="wsl")
EXPERTS = "--cpu-offload-params experts --max-model-len 8192 --cpu-offload-gb"


def predict(flags, model=QWEN, machine=PC, **options):
    return sim.predict(model, machine, flags, engine="vllm", **options)


def warnings(result):
    return " ".join(text for text in result.warnings if not text.startswith("Unvalidated"))


def context(result):
    return result._loaded.schedule.context


@pytest.mark.parametrize(
    ("model", "gib", "factor"),
    [
        (QWEN, 13.5, 768 / 576),  # 384 MiB of gate and up become 512, and 192 of down 256
        ("gpt-oss-120b", 45, 1024 / 1012.5),  # its scales are apart, or it would be nearly twice
    ],
)
def test_pinned_parameters_are_rounded_up_to_powers_of_two(model, gib, factor):
    pinned = predict(f"{EXPERTS} {gib}", model).memory.host
    bare = predict(
        f"VLLM_WEIGHT_OFFLOADING_DISABLE_PIN_MEMORY=1 {EXPERTS} {gib}", model
    ).memory.host
    added = pinned.total_mib - bare.total_mib
    assert added == pytest.approx((factor - 1) * bare.weights_mib, abs=60)


def test_the_rounding_can_decide_whether_it_fits():
    small = sim.machine(**PARTS | {"ram": "18GB"})
    assert predict(f"{EXPERTS} 13.5", machine=small).outcome == "oom"  # 18 GiB once pinned
    assert predict(f"{EXPERTS} 10", machine=small).outcome == "ok"


def test_a_hybrid_model_needs_a_block_for_each_sequence():
    usual = predict(f"{EXPERTS} 19", HYBRID)
    state_mib = (32 * 128 * 128 + 3 * 8192) * 2 / 2**20
    assert usual.outcome == "oom"
    assert usual.memory.gpus[0].context_mib == pytest.approx(256 * 12 * state_mib)
    assert "lower --max-num-seqs" in warnings(usual)
    for flag in ("--max-num-seqs 8", "--enforce-eager"):
        result = predict(f"{EXPERTS} 19 {flag}", HYBRID)
        assert (result.outcome, warnings(result)) == ("ok", "")


def test_a_plan_states_its_sequences_and_fits_many_users():
    plan = sim.plan(QWEN, PC, engine="vllm", parallel=8)
    assert plan.fits
    assert "--max-model-len 16384 --max-num-seqs 8" in plan.command
    assert context(plan.best).n_ctx >= 8 * 6500  # a chat for each, from one pool
    assert "wait" in warnings(predict(f"{EXPERTS} 16 --max-num-seqs 2", parallel=8))


def test_wsl_copies_whole_layers_unless_pinning_is_switched_on():
    unpinned = predict(f"{EXPERTS} 12", machine=WSL)
    pinned = predict(f"VLLM_WSL2_ENABLE_PIN_MEMORY=1 {EXPERTS} 12", machine=WSL)
    assert unpinned.decode.seconds["pcie"] > 10 * pinned.decode.seconds["pcie"]  # 8 of 128 are used
    assert "VLLM_WSL2_ENABLE_PIN_MEMORY=1" in warnings(unpinned)
    assert not warnings(pinned)
    plan = sim.plan(QWEN, WSL, engine="vllm", shell="posix")
    assert plan.command.startswith("VLLM_WSL2_ENABLE_PIN_MEMORY=1 vllm serve")


def test_windows_and_gguf_files_are_warned_of():
    windows = sim.machine(**PARTS, os="windows")
    assert "Windows" in warnings(predict(f"{EXPERTS} 12", machine=windows))
    assert "vllm-gguf-plugin" in warnings(predict("", "qwen3-30b-a3b:Q4_K_M"))
    assert "vllm-gguf-plugin" in warnings(predict("-m gpt-oss-20b-mxfp4.gguf", "gpt-oss-20b"))
    assert not warnings(predict("", "gpt-oss-20b"))


@pytest.mark.parametrize(("typed", "tokens"), [("32k", 32000), ("32K", 32768), ("25.6k", 25600)])
def test_a_small_k_is_a_thousand(typed, tokens):
    assert f"--max-model-len {tokens}" in predict(f"--max-model-len {typed}").flags


@pytest.mark.parametrize("typed", ["auto", "-1"])
def test_an_automatic_context_is_as_long_as_fits(typed):
    assert context(predict(f"--cpu-offload-gb 14 --max-model-len {typed}")).n_ctx == 40960
    result = predict(f"--cpu-offload-gb 9 --max-model-len {typed}")
    assert result.verdict == "fits"
    longer = context(result).n_ctx + 8192
    assert predict(f"--cpu-offload-gb 9 --max-model-len {longer}").outcome == "oom"


def test_a_stated_cache_has_that_size_whatever_the_share():
    sized = "--cpu-offload-gb 12 --gpu-memory-utilization 0.5 --kv-cache-memory-bytes"
    result = predict(f"{sized} 3G --max-model-len auto")
    assert (result.outcome, result.memory.gpus[0].context_mib) == ("ok", 3072)
    assert context(result).n_ctx == 32768  # at 96 KiB a token
    assert predict(f"{sized} 9G").outcome == "oom"
    with pytest.raises(sim.InputError, match="needs 3,840 MiB of cache"):
        predict(f"{sized} 3G")


@pytest.mark.parametrize(
    ("parts", "tokens"),
    [({"gpu": "H100"}, 8192), ({"gpu": "A100 80GB"}, 2048), ({"unified": "DGX Spark"}, 2048)],
)
def test_some_large_cards_keep_the_small_batch(parts, tokens):
    assert context(predict("", machine=sim.machine(**parts))).ubatch == tokens


@pytest.mark.parametrize(
    "flags",
    [
        "-ep -q fp8 --dtype bfloat16",
        "-cc.mode=3 --limit-mm-per-prompt.image 0",
        "--no-enable-prefix-caching --disable-log-stats --no-enforce-eager -O3",
        "--load-format fastsafetensors --generation-config vllm --uvicorn-log-level warning",
    ],
)
def test_harmless_flags_are_kept_in_silence(flags):
    assert not warnings(predict(f"{EXPERTS} 12 {flags}"))


@pytest.mark.parametrize(
    "flags",
    ["-q awq", "--dtype float32", "-dp 2", "--config a.yaml", "--no-enable-chunked-prefill"],
)
def test_flags_that_can_change_the_answer_are_warned_of(flags):
    assert "is not modelled" in warnings(predict(f"{EXPERTS} 12 {flags}"))


def test_q_k_and_v_are_pinned_as_one_parameter():
    flags = "--cpu-offload-params self_attn --cpu-offload-gb 9"
    pinned = predict(flags).memory.host
    bare = predict(f"VLLM_WEIGHT_OFFLOADING_DISABLE_PIN_MEMORY=1 {flags}").memory.host
    assert pinned.total_mib - bare.total_mib == pytest.approx(48 * (16 - 10), abs=1)


@pytest.mark.parametrize("engine", ["vllm", "kt"])
def test_the_users_float_of_eight_bits_stays(engine):
    result = sim.predict(QWEN, PC, "--kv-cache-dtype fp8_e5m2", engine=engine)
    assert "--kv-cache-dtype fp8_e5m2" in result.flags
    assert context(result).key_bits == 8
