"""The faults that people have reported in other estimators, each with the right value."""

import struct

import pytest
from helpers import synthetic_model, write_gguf

import simulator as sim

BIG = sim.machine(gpu={"like": "RTX 4090", "vram_gib": 1024}, cpu="7950X", ram="1TB DDR5-6000")
RX6900 = sim.machine(gpu="RX 6900 XT", ram="64GB DDR4-3200", backend="vulkan")


def on_gpu(model, flags, **options):
    return sim.predict(model, BIG, f"-ngl 999 -np 1 {flags}", **options).memory.gpus[0]


def test_memory_counts_all_experts():  # llmfit issue 230 and pull 497
    result = sim.predict(
        "qwen3.5-122b-a10b", sim.machine(unified="M4 Pro", ram="48GB"), "-ngl 99 -c 4096"
    )
    assert result.outcome == "oom"
    assert 70 <= result.memory.gpus[0].total_mib / 1024 <= 75
    assert 370 <= on_gpu("deepseek-v3", "-c 4096").total_mib / 1024 <= 400


def test_speed_counts_active_experts():  # llmfit issue 474: 34.7 tok/s for a measured 77.6
    decode = sim.predict("qwen3.5-35b-a3b:UD-Q2_K_XL", RX6900, "-ngl 99 -c 4096").decode
    assert 77.6 / 1.6 < decode.tok_s < 77.6 * 1.6  # a loose bound: the prediction is half too high


def test_offloaded_experts_pay_for_the_host():  # llmfit pull 544: 28.3 tok/s for a measured 10.3
    decode = sim.predict("qwen3-coder-next", RX6900, "-ngl 99 -cmoe -c 4096").decode
    assert 10.3 < decode.tok_s < 10.3 * 2  # a loose bound: the report names no CPU or RAM speed


def test_the_context_that_was_assumed_is_stated():  # llmfit issue 302
    result = sim.predict("llama-3-8b", sim.machine(gpu="RTX 4060 Laptop", ram="16GB"))
    assert result.outcome == "ok"
    assert any("No context was given" in note for note in result.assumptions)


def test_window_layers_are_capped():  # gguf-parser-go issue 32
    assert on_gpu("gpt-oss-20b", "-c 131072").context_mib / 1024 == pytest.approx(3.05, abs=0.05)


def test_kv_heads_are_read_per_layer(tmp_path):  # gguf-parser-go issue 31: LFM2-1.2B
    attending = (2, 5, 8, 10, 12, 14)
    convolving = {
        block: {"shortconv.in_proj": (2048, 6144)} for block in range(16) if block not in attending
    }
    heads = [8 * (block in attending) for block in range(16)]
    model = synthetic_model(
        16,
        2048,
        0,
        architecture="lfm2",
        heads=32,
        kv_heads=heads,
        extra_stems=convolving,
        shortconv__l_cache=3,
    )
    file = write_gguf(tmp_path / "lfm2.gguf", model, whole=False)
    assert on_gpu(file, "-c 32768").context_mib == pytest.approx(384, abs=0.2)


def test_recurrent_layers_have_no_growing_cache():  # gguf-parser-go issue 28, LM Studio issue 1862
    assert on_gpu("qwen3.6-27b", "-c 65536").context_mib == pytest.approx(4096 + 149.6, abs=0.1)
    served = sim.predict("qwen3.6-27b:Q8_0", BIG, "-ngl 99 -c 262144").memory.gpus[0]
    assert served.context_mib == pytest.approx(16384 + 598.5, abs=0.1)


def test_partial_offload_needs_room_for_uploads():  # gguf-parser-go issue 45
    full, partial = (
        sim.predict("qwen3-30b-a3b", BIG, f"-ngl {n} -c 4096").memory.gpus[0] for n in (99, 4)
    )
    assert partial.compute_mib > full.compute_mib + 100


def test_several_gpus_do_not_multiply_memory():  # Ollama issue 10740
    three = sim.machine(gpu="3x RTX 3090", ram="64GB")
    result = sim.predict("qwen3-32b:Q6_K", three, "num_ctx=32768", engine="ollama")
    assert sum(gpu.total_mib for gpu in result.memory.gpus) / 1024 == pytest.approx(36, rel=0.06)
    assert result.memory.host.weights_mib < 1024


@pytest.mark.parametrize("extra", [{"projector_mib": 900}, {"draft": "mtp"}])
def test_fit_leaves_room_for_a_projector_and_an_mtp_head(extra):  # llama.cpp issues 19980, 23472
    machine = sim.machine(gpu="RTX 5060 Ti", ram="64GB")
    plain, more = (sim.predict("qwen3.5-35b-a3b", machine, "-c 65536", **o) for o in ({}, extra))
    assert more.outcome == "ok"
    assert more.memory.host.weights_mib > plain.memory.host.weights_mib + 400


def test_metadata_may_be_a_list_or_missing(tmp_path):  # textgen issue 7012
    missing = {
        "context_length": None,
        "attention__key_length": None,
        "attention__value_length": None,
    }
    model = synthetic_model(
        4, 512, 0, architecture="deci", heads=4, kv_heads=[2, 0, 2, 1], **missing
    )
    result = sim.predict(write_gguf(tmp_path / "deci.gguf", model), BIG, "-ngl 99 -c 1024")
    assert result.memory.gpus[0].context_mib == 5 * 2 * 128 * 2 * 1024 / 2**20
    assert any("'deci' is unknown" in warning for warning in result.warnings)


@pytest.mark.parametrize("type_id", [99, 153])
def test_an_unknown_tensor_type_is_sized_from_offsets(tmp_path, type_id):  # lilbee pull 759
    model = synthetic_model()
    data = write_gguf(tmp_path / "m.gguf", model).read_bytes()
    dimensions = struct.pack("<I3Q", 3, 256, 256, 8)
    (tmp_path / "m.gguf").write_bytes(
        data.replace(dimensions + struct.pack("<I", 12), dimensions + struct.pack("<I", type_id))
    )
    loaded = sim.load_model(tmp_path / "m.gguf")
    assert f"type{type_id}" in {tensor.type for tensor in loaded.tensors}
    assert loaded.file_bytes == model.file_bytes


def test_an_unknown_quantisation_is_not_sized_as_another():
    with pytest.raises(sim.InputError, match="unknown quantisation"):
        sim.load_model("qwen3-32b:Q9_Z")


def test_head_sizes_are_read_and_not_derived():  # Unsloth pull 4757, at each model's full context
    assert on_gpu("deepseek-v3.1", "-c 163840").context_mib / 1024 == pytest.approx(10.72, abs=0.01)
    qwen = synthetic_model(28, 1024, 0, architecture="qwen3", heads=16, kv_heads=8, head_size=128)
    assert on_gpu(qwen, "-c 40960").context_mib / 1024 == pytest.approx(4.38, abs=0.01)
    gemma = synthetic_model(
        62,
        5376,
        0,
        architecture="gemma3",
        heads=32,
        kv_heads=16,
        head_size=128,
        attention__sliding_window=1024,
    )
    # The report's 10.41 leaves out the micro-batch that llama.cpp adds to each window.
    assert on_gpu(gemma, "-c 131072").context_mib / 1024 == pytest.approx(10.41 + 0.2, abs=0.01)


def test_vllm_keeps_window_layers_short(pc):  # hf-mem issue 60 has 73,728 with them whole
    short, long = (
        sim.predict("gpt-oss-120b", pc, f"--max-model-len {n}", engine="vllm") for n in (4096, 8192)
    )
    assert (
        long.memory.gpus[0].context_mib - short.memory.gpus[0].context_mib
    ) * 2**20 / 4096 == 73728 / 2
