"""KTransformers against the source of sglang-kt and kt-kernel 0.7.2, with sizes worked by hand."""

import pytest

import simulator as sim
from simulator.presentation.request import Request
from simulator.studies.predict import predict_job
from simulator.studies.stages import traffic_of

QWEN = "qwen3-30b-a3b"
PARTS = {"gpu": "RTX 3090", "cpu": "7950X", "ram": "128GB"}
PC = sim.machine(**PARTS)
SERVER = sim.machine(gpu="2x RTX 4090", cpu="2x Xeon Gold 6454S", ram="1TB")
EXPERT_MIB = 48 * 3 * 2048 * 768 * 2 / 2**20  # one of every block, in BF16
TOKEN_MIB = 48 * 2 * 4 * 128 * 2 / 2**20


def predict(flags, model=QWEN, machine=PC, **options):
    return sim.predict(model, machine, flags, engine="kt", **options)


def warnings(result):
    return " ".join(text for text in result.warnings if not text.startswith("Unvalidated"))


def vram_reads(result):
    traffic = traffic_of(result._loaded, "decode").traffic
    return (traffic.together or traffic.in_turn)[0].weights.read_bytes


def context(result):
    return result._loaded.schedule.context


@pytest.mark.parametrize("method", ["BF16", "AMXINT4"])
def test_the_gpus_experts_are_copies_in_the_checkpoints_format(method):
    none, quarter = (predict(f"--kt-method {method} --kt-num-gpu-experts {n}") for n in (0, 32))
    added = quarter.memory.gpus[0].weights_mib - none.memory.gpus[0].weights_mib
    assert added == pytest.approx(32 * EXPERT_MIB)
    assert quarter.memory.host.weights_mib == none.memory.host.weights_mib
    assert quarter.decode.seconds["ram"] == pytest.approx(0.75 * none.decode.seconds["ram"])
    # A token uses 8 experts of a block, and 2 of them are now read from VRAM, while the CPU works.
    assert quarter.decode.seconds["vram"] == pytest.approx(none.decode.seconds["vram"], rel=1e-3)
    dense_mib = none.memory.gpus[0].weights_mib - 151936 * 2048 * 2 / 2**20
    more_read = vram_reads(quarter) / vram_reads(none) - 1
    assert more_read == pytest.approx(2 * EXPERT_MIB / dense_mib, rel=0.02)


def test_the_ratio_wins_over_the_count():
    ratio = predict("--kt-num-gpu-experts 3 --kt-gpu-experts-ratio 0.25")
    assert ratio.decode.tok_s == predict("--kt-num-gpu-experts 32").decode.tok_s


def test_a_cut_shares_the_gpus_experts_between_the_cards():
    none, half = (predict(f"--tp 2 --kt-num-gpu-experts {n}", machine=SERVER) for n in (0, 64))
    for before, after in zip(none.memory.gpus, half.memory.gpus, strict=True):
        assert after.weights_mib - before.weights_mib == pytest.approx(32 * EXPERT_MIB)
    assert vram_reads(half) > 1.3 * vram_reads(none)


def test_a_command_without_a_count_is_warned_of():
    assert "--kt-num-gpu-experts 0" in warnings(predict("--kt-weight-path /w/cpu"))
    assert not warnings(predict("--kt-weight-path /w/cpu --kt-num-gpu-experts 0"))


def test_weights_and_cache_fill_the_static_share_of_what_was_free():
    low, high = (predict(f"--mem-fraction-static {f}").memory.gpus[0] for f in (0.5, 0.8))
    assert high.weights_mib + high.context_mib == pytest.approx(
        0.8 * (high.capacity_mib - high.overhead_mib), rel=0.005
    )
    assert (high.weights_mib + high.context_mib) / (low.weights_mib + low.context_mib) == (
        pytest.approx(0.8 / 0.5, rel=0.001)
    )


@pytest.mark.parametrize(
    ("flags", "outcome"),
    [
        ("--kt-num-gpu-experts 32 --mem-fraction-static 0.6", "oom"),  # the weights exceed it
        ("--mem-fraction-static 1", "oom"),  # the cache leaves no room to work in
        ("--mem-fraction-static 1 --max-total-tokens 8192", "ok"),
    ],
)
def test_the_static_share_can_be_too_small_or_too_large(flags, outcome):
    assert predict(flags).outcome == outcome


def test_the_context_is_the_models_as_far_as_the_cache_holds_it():
    assert context(predict("")).n_ctx == 40960
    capped = predict("--max-total-tokens 20480")
    assert context(capped).n_ctx == 20480
    assert capped.memory.gpus[0].context_mib == pytest.approx(20480 * TOKEN_MIB)
    full = predict("--kt-num-gpu-experts 32 --context-length 40960")
    assert full.verdict == "fits"
    assert 20000 < context(full).n_ctx <= full.memory.gpus[0].context_mib / TOKEN_MIB < 40960
    assert "cannot hold the context of 40,960" in warnings(full)


def test_a_hybrid_models_states_take_nearly_half_of_the_cache():
    result = predict("--kt-num-gpu-experts 40", "qwen3-next-80b-a3b")
    tokens_mib = context(result).n_ctx * 12 * 2 * 2 * 256 * 2 / 2**20
    assert 0.4 < tokens_mib / result.memory.gpus[0].context_mib < 1 / 1.9


@pytest.mark.parametrize(("gpu", "tokens"), [("RTX 5090", 2048), ("L40", 4096), ("H100", 8192)])
def test_the_chunk_grows_with_the_card(gpu, tokens):
    assert context(predict("", machine=sim.machine(gpu=gpu))).ubatch == tokens


def test_a_long_chunk_is_sent_to_the_gpu_but_for_the_experts_that_are_there():
    def prefill(count, prompt):
        flags = (
            f"--kt-method BF16 --kt-gpu-prefill-token-threshold 1024 --kt-num-gpu-experts {count}"
        )
        return predict(flags, prompt=prompt).prefill.seconds

    assert prefill(0, 512)["pcie"] == 0 == prefill(0, 2048)["ram"]
    assert prefill(32, 2048)["pcie"] == pytest.approx(0.75 * prefill(0, 2048)["pcie"], rel=0.001)


def test_one_thread_pool_uses_one_socket():
    both, one = (predict(f"--kt-threadpool-count {n}", machine=SERVER) for n in (2, 1))
    assert "--kt-cpuinfer 64" in both.flags
    assert "--kt-cpuinfer 32" in one.flags
    assert one.decode.seconds["ram"] == pytest.approx(2 * both.decode.seconds["ram"], rel=0.1)


@pytest.mark.parametrize(
    ("model", "machine", "words"),
    [
        (QWEN, PC, "--model-path Qwen/Qwen3-30B-A3B --kt-weight-path"),
        (f"{QWEN}:Q8_0", PC, "--kt-method LLAMAFILE --kt-cpuinfer 16 --kt-threadpool-count 1"),
        (QWEN, sim.machine(**PARTS | {"cpu": "5950X"}), "--kt-method GPTQ_INT4"),
        ("gpt-oss-120b", PC, "--kt-method MXFP4"),
        ("deepseek-v3:FP8", SERVER, "--kt-threadpool-count 2"),
    ],
)
def test_a_plan_fills_the_gpu_and_its_command_reads_back(model, machine, words):
    plan = sim.plan(model, machine, engine="kt", shell="posix")
    assert plan.fits
    assert plan.command.startswith("python -m sglang.launch_server ")
    assert words in plan.command
    again = predict_job(Request(None, machine, {"workload": "chat"}, command=plan.command).job())
    assert (again.memory, again.decode.tok_s) == (plan.best.memory, plan.best.decode.tok_s)
    count = plan.best._loaded.settings.gpu_experts
    fuller = predict(f"{plan.flags} --kt-num-gpu-experts {count + 3}", model, machine)
    assert fuller.outcome == "oom" or context(fuller).n_ctx < context(again).n_ctx


def test_a_gguf_file_on_the_hub_must_be_downloaded_and_keeps_the_checkpoint():
    flags = "-hf unsloth/Qwen3-30B-A3B-GGUF:Q4_K_M"
    command = sim.plan(QWEN, PC, flags, engine="kt", shell="posix").command
    assert "--model-path Qwen/Qwen3-30B-A3B --kt-weight-path '<path to hf://unsloth/" in command


@pytest.mark.parametrize(
    ("model", "flags", "cpu", "cause"),
    [
        (QWEN, "--kt-method AMXINT8", "5950X", "needs AVX-512"),
        ("gpt-oss-120b", "--kt-method LLAMAFILE", "7950X", "divides by 256"),
        (QWEN, "--context-length 65536", "7950X", "states 40960"),
    ],
)
def test_what_would_not_start_is_refused(model, flags, cpu, cause):
    with pytest.raises(sim.InputError, match=cause):
        predict(flags, model, sim.machine(**PARTS | {"cpu": cpu}))


def test_everyday_flags_make_no_noise_but_those_that_matter_do():
    everyday = (
        "--enable-mixed-chunk --enable-p2p-check --disable-shared-experts-fusion --tp 1 "
        "--max-running-requests 4 --watchdog-timeout 3000 --cuda-graph-bs 1 2 4 "
        "--kt-expert-placement-strategy uniform --kt-max-deferred-experts-per-token 0"
    )
    assert not warnings(predict(everyday))
    for flag in (
        "--kt-max-deferred-experts-per-token 2",
        "--kt-enable-dynamic-expert-update",
    ):
        said = warnings(predict(flag))
        assert said.startswith(flag)
        assert "is not modelled" in said
    assert "blindly" in warnings(predict("--kt-expert-placement-strategy frequency"))


@pytest.mark.parametrize("how", [{"flags": "--cpu_infer 16"}, {"flags": "", "build": "2025-03"}])
def test_the_older_program_has_the_gguf_file_throughout(how):
    model = f"{QWEN}:Q4_K_M"
    older, same = predict(model=model, **how), sim.predict(model, PC, "-cmoe -c 8192")
    assert older.memory.gpus[0].weights_mib == same.memory.gpus[0].weights_mib
    assert "--cache_lens 8192" in older.flags
    assert "older program" in warnings(older)


def test_window_layers_keep_the_whole_context():
    result = predict("--max-total-tokens 32768", "gpt-oss-20b")
    assert result.memory.gpus[0].context_mib == pytest.approx(32768 * 24 * 2 * 8 * 64 * 2 / 2**20)


def test_prefill_on_the_gpu_takes_room_for_one_blocks_experts():
    plain, sent = (
        predict(f"--kt-method BF16 --kt-gpu-prefill-token-threshold {n}").memory.gpus[0]
        for n in (0, 1024)
    )
    assert sent.compute_mib - plain.compute_mib == pytest.approx(128 * EXPERT_MIB / 48, rel=0.2)
