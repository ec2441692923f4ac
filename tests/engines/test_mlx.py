"""MLX against the source of mlx-lm 0.32.0, published sizes and the peaks that it printed."""

import json
from statistics import median

import pytest
from helpers import ROOT

import simulator as sim
from simulator.errors import InputError, RefusedError
from simulator.presentation.request import Request
from simulator.readers.runs.reading import read_measured
from simulator.readers.runs.record import Run, job_of
from simulator.studies.commands import command_of
from simulator.studies.quality import quality_of
from simulator.studies.stages import load

MAC, PC = sim.machine(unified="M4 Max", ram="64GB"), sim.machine(gpu="RTX 4090")
QWEN, REPOSITORY = "qwen3-30b-a3b", "mlx-community/Qwen3-30B-A3B-4bit"
BENCHMARK = """Running warmup..
Timing with prompt_tokens=2048, generation_tokens=128, batch_size=4.
Trial 1:  prompt_tps=1400.000, generation_tps=200.000, peak_memory=18.200, total_time=3.000
Trial 2:  prompt_tps=1600.000, generation_tps=220.000, peak_memory=18.200, total_time=3.000
"""
CONFIG = {
    "model_type": "qwen3", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "vocab_size": 1024,
    "max_position_embeddings": 32768, "tie_word_embeddings": False,
}  # fmt: skip


def predict(flags="", model=f"{QWEN}:4bit", **options):
    return sim.predict(model, MAC, flags, engine="mlx", **options)


def pasted(command):
    return load(Request(None, MAC, {}, command=command).job())


def types_of(model):
    return {tensor.name.removesuffix(".weight"): tensor.type for tensor in model.tensors}


@pytest.mark.parametrize(
    ("name", "gib"),  # the files of these repositories
    [
        (REPOSITORY, 16.0),
        ("mlx-community/gpt-oss-120b-MXFP4-Q8", 58.8),
        ("mlx-community/GLM-4.7-Flash-4bit", 15.7),
        ("mlx-community/GLM-5.1-MXFP4-Q8", 378.1),
    ],
)
def test_sizes_are_those_of_published_files(name, gib):
    model = pasted(f"mlx_lm.server --model {name}").job.model
    assert model.file_bytes / 2**30 == pytest.approx(gib, rel=0.005)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("Qwen/Qwen3-8B", "qwen3-8b:BF16"),
        ("openai/gpt-oss-20b", "gpt-oss-20b:MXFP4"),
        ("mlx-community/Qwen3-8B-4bit-DWQ", "qwen3-8b:4BIT-DWQ"),
        ("mlx-community/Qwen3.6-27B-nvfp4", "qwen3.6-27b:MLX-NVFP4"),
        ("mlx-community/Kimi-K2.6-mlx-DQ3_K_M-q8", "kimi-k2.6:DQ3_K_M-Q8"),
    ],
)
def test_a_repository_keeps_its_name_and_gives_its_format(name, label):
    loaded = pasted(f"mlx_lm.server --model {name}")
    assert (loaded.job.model.label, command_of(loaded, "posix").split()[2]) == (label, name)
    assert "Q4_K_M" not in str(loaded.job.model.assumptions)


def test_a_mixed_recipe_raises_the_ends_and_every_third_block():
    types = types_of(sim.load_model(f"{QWEN}:mixed_3_6"))
    raised = [n for n in range(48) if types[f"blk.{n}.ffn_down_exps"] == "AFFINE6_G64"]
    assert raised == [*range(6), *range(8, 42, 3), *range(42, 48)]
    assert types["output"] == types["blk.0.attn_v"] == "AFFINE6_G64"
    assert types["token_embd"] == types["blk.0.ffn_up_exps"] == "AFFINE3_G64"
    assert (types["blk.0.ffn_gate_inp"], types["output_norm"]) == ("AFFINE8_G64", "BF16")


def test_memory_is_near_the_printed_peaks():
    records = map(json.loads, (ROOT / "measurements" / "mlx.jsonl").read_text("utf-8").splitlines())
    ratios = [
        load(job_of(Run.parse(record))).footprint.buffers.total[0] / record["peak_memory_gb"] / 1e9
        for record in records
        if record["peak_memory_gb"] and record["depth"] > 4000
    ]
    assert median(ratios) == pytest.approx(1, abs=0.04)
    assert 0.9 < min(ratios) < max(ratios) < 1.2


def test_a_config_gives_its_quantisation_and_its_exceptions(tmp_path):
    exceptions = {"model.layers.1.mlp.down_proj": {"bits": 8, "group_size": 64}, "lm_head": False}
    config = CONFIG | {"quantization": {"bits": 3, "group_size": 32} | exceptions}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").touch()
    loaded = sim.predict(tmp_path, MAC)._loaded
    types = types_of(loaded.job.model)
    found = [types[name] for name in ("blk.0.ffn_down", "blk.1.ffn_down", "output")]
    assert found == ["AFFINE3_G32", "AFFINE8_G64", "BF16"]
    assert command_of(loaded, "cmd").startswith("mlx_lm.server --model")
    assert str(tmp_path) in command_of(loaded, "posix")
    assert quality_of(loaded.job.model).kld > 0


@pytest.mark.parametrize(
    ("start", "program", "flags"),
    [
        ("python -m mlx_lm server", "server", "--prompt-cache-bytes 8000MB --port 9000"),
        ("uv run mlx_lm.generate", "generate", "--kv-bits 4 -p 'what is 2 + 2' -m 100"),
        ("python3 -m mlx_lm.benchmark", "benchmark", "-p 2048 -g 256 -n 3"),
        ("mlx_lm.chat", "chat", "--max-kv-size 1024"),
    ],
)
def test_a_pasted_command_is_printed_again(start, program, flags):
    loaded = pasted(f"{start} --model {REPOSITORY} {flags}")
    assert not loaded.job.warnings
    assert command_of(loaded, "posix") == f"mlx_lm.{program} --model {REPOSITORY} {flags}"


def test_the_cache_is_quantised_from_its_start_and_rotates():
    def context_mib(flags):
        return predict(flags).memory.gpus[0].context_mib

    token_mib = 48 * 2 * 4 * 128 * 2 / 2**20
    assert context_mib("-c 8192") == pytest.approx(8192 * token_mib)
    assert context_mib("-c 8192 --kv-bits 4") == pytest.approx(8192 * token_mib * 4.5 / 16)
    assert context_mib("-c 4096 --kv-bits 4") == context_mib("-c 4096")
    assert context_mib("-c 65536 --max-kv-size 2048") == pytest.approx((2048 + 2048) * token_mib)
    assert "makes its own cache" in str(predict("--max-kv-size 2048", "gpt-oss-20b").warnings)


def test_the_server_is_never_given_a_flag_that_it_lacks():
    command = command_of(predict("--kv-bits 8 --port 9000 --temp 0.5")._loaded, "posix")
    assert command == f"mlx_lm.generate --model {REPOSITORY} --kv-bits 8 --temp 0.5"


def test_what_would_not_start_is_refused():
    with pytest.raises(RefusedError, match="sliding window"):
        predict("--kv-bits 4", "gpt-oss-20b")
    with pytest.raises(RefusedError, match="rolled back"):
        predict(model="qwen3.5-27b", draft="qwen3-0.6b")
    with pytest.raises(RefusedError, match="no GGUF"):
        predict(model="Qwen3-8B-Q4_K_M.gguf")
    with pytest.raises(RefusedError, match="Apple silicon"):
        sim.predict(QWEN, PC, engine="mlx")
    with pytest.raises(InputError, match="not 7"):
        predict("--kv-bits 7")


def test_the_advice_on_the_wired_limit_makes_it_fit():
    model = "qwen3-next-80b-a3b:5bit"
    over = predict(model=model)
    assert over.outcome == "oom"
    assert "iogpu.wired_limit_mb=54272` after each start, and ask again with --set vram_gib=53" in (
        str(over.warnings)
    )
    raised = sim.predict(model, sim.machine(unified="M4 Max", ram="64GB", vram_gib=53))
    assert raised.outcome == "ok"
    assert "over 90% of the wired limit" in str(raised.warnings)


def test_users_beyond_the_decode_concurrency_queue():
    assert predict("--decode-concurrency 2", users=8)._loaded.job.workload.parallel == 2
    assert "--decode-concurrency 40" in predict(model="qwen3-0.6b", users=40).flags


def test_printed_results_are_read():
    command = f"$ mlx_lm.benchmark --model {REPOSITORY} -p 2048 -g 128 -b 4\n"
    [(run, job)], _ = read_measured(command + BENCHMARK, machine=MAC)
    assert (run.tg, run.pp, run.depth, run.parallel) == (210, 1500, 2112, 4)
    assert (job.engine.label, job.model.label) == ("mlx", f"{QWEN}:4BIT")
    reply = "Prompt: 12 tokens, 9.5 tokens-per-sec\r\nGeneration: 400 tokens, 31.0 tokens-per-sec\n"
    [(run, _)], _ = read_measured(reply, f"{QWEN}:4bit", MAC)
    assert (run.tg, run.pp, run.depth) == (31, None, 212)


def test_a_plan_on_a_mac_weighs_both_engines():
    free = sim.plan(QWEN, MAC)
    assert free.command.startswith(f"mlx_lm.server --model {REPOSITORY}")
    assert "(--engine llama.cpp)" in str(free.advice)
    named = sim.plan(f"{QWEN}:Q4_K_M", MAC)
    assert named.command.startswith("llama-server")
    assert "MLX with 4BIT is +" in str(named.advice)
    for tied in (sim.plan(QWEN, MAC, "-ub 512"), sim.plan(QWEN, MAC, engine="llama.cpp")):
        assert "MLX" not in tied.to_text()


def test_a_comparison_adds_it_once_and_only_on_the_mac():
    entries = sim.compare("qwen3-8b", [MAC, PC], quants=["Q4_K_M", "IQ4_XS"]).entries
    added = [(e.prediction.model, e.prediction.machine) for e in entries if e.engine == "mlx"]
    assert (added, len(entries)) == ([("qwen3-8b:4BIT", MAC.label)], 5)


def test_it_is_recommended_where_only_it_is_fast_enough():
    tok_s = sim.plan(f"{QWEN}:4bit", MAC).best.decode.tok_s * 0.99
    pick = sim.recommend(MAC, models=[QWEN], min_tok_s=tok_s).pick
    assert pick.command.startswith(f"mlx_lm.server --model {REPOSITORY}")


def test_its_four_bits_lose_more_than_the_usual_gguf_file_and_less_than_its_three():
    quants = ("Q4_K_M", "4bit-g32", "4bit", "3bit")
    losses = [quality_of(sim.load_model("qwen3-32b", quant)).kld for quant in quants]
    assert losses == sorted(set(losses))
