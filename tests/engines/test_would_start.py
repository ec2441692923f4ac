"""An answer is that of what the engine would really load, and what it would refuse is an error."""

from dataclasses import replace

import pytest

import simulator as sim
from simulator.engines.parser import parse_flags
from simulator.engines.registry import find_engine
from simulator.errors import RefusedError
from simulator.presentation.request import Request
from simulator.readers.jobs import job_from_parts
from simulator.readers.pasted import calls
from simulator.studies.commands import command_of
from simulator.studies.predict import predict_job

QWEN = "qwen3-30b-a3b"
ONE_CARD = {"gpu": "RTX 3090"}


def warned(result, words):
    return any(words in warning for warning in result.warnings)


def from_command(machine, command):
    return predict_job(Request(None, machine, {}, command=command).job())


@pytest.mark.parametrize(
    ("engine", "model", "parts", "flags", "cause"),
    [
        ("vllm", "gpt-oss-20b", {"gpu": "3x RTX 3090"}, "-tp 3", "64 attention heads"),
        ("vllm", "gpt-oss-20b", {"unified": "M4 Max"}, "", "metal"),
        ("vllm", QWEN, ONE_CARD, "--max-model-len 65536", "states 40960"),
        ("llama-server", QWEN, ONE_CARD, "-ctk q6_0", "q5_1 or q8_0"),
        ("llama-server", QWEN, ONE_CARD, "--numa mirror", "--numa distribute"),
        ("llama-server", QWEN, ONE_CARD, "-sm row", "-sm layer"),
        ("llama-server", QWEN, ONE_CARD, "-fa off -ctv q8_0", "needs flash attention"),
        ("llama-server", "deepseek-v4-flash", ONE_CARD, "-ctk q8_0", "unlike -ctk and -ctv"),
        ("llama-server", "glm-4.7-flash", ONE_CARD, "-ctk f8_e4m3 -ctv f8_e4m3", "write q8_0"),
        ("ik", QWEN, ONE_CARD, "-ctk f8_e4m3", "write q8_0"),
    ],
)
def test_what_would_not_start_is_refused(engine, model, parts, flags, cause):
    with pytest.raises(RefusedError, match=cause):
        sim.predict(model, sim.machine(**parts, ram="128GB"), flags, engine=engine)


def test_vllm_takes_a_longer_context_when_it_is_told_to(pc):
    flags = "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 --max-model-len 65536"
    assert "65536" in sim.predict(QWEN, pc, flags, engine="vllm").flags


def test_a_run_that_was_measured_keeps_all_its_settings(pc):
    engine = find_engine()
    parsed = parse_flags(["-ctk", "q6_0", "-rtr"], engine)
    job = job_from_parts(sim.load_model(QWEN), pc, engine, parsed, {}, {}, was_run=True)
    assert job.settings.run_time_repack
    assert warned(predict_job(job), "refuses a q6_0 cache")


def test_mtp_needs_a_head_in_a_real_file(pc):
    file = replace(sim.load_model(QWEN), entry="", location="/m/a.gguf")
    with pytest.raises(RefusedError, match="has no MTP block"):
        sim.predict(file, pc, draft="mtp")
    with pytest.raises(RefusedError, match="has no MTP block"):
        sim.plan(file, pc, draft="mtp")
    assert sim.predict(file, pc, "--spec-type draft-mtp -md mtp-a.gguf").speculation
    assert warned(sim.predict(QWEN, pc, draft="mtp"), "has no MTP block")


@pytest.mark.parametrize(
    ("engine", "build", "model", "drafts"),
    [
        ("llama-server", None, "glm-4.5-air", True),
        ("llama-server", "b8000", "glm-4.5-air", False),
        ("llama-bench", None, "glm-4.5-air", False),
        ("llama-batched-bench", None, "glm-4.5-air", False),
        ("ik", None, "glm-4.5-air", True),
        ("ik", "2026-01", "glm-4.5-air", False),
        ("ollama", None, "glm-4.5-air", True),
        ("ollama", "0.12", "glm-4.5-air", False),
        ("tensorsharp", None, "glm-4.5-air", False),
        ("llama-cpp-python", None, "glm-4.5-air", False),
    ],
)
def test_mtp_is_in_the_speed_only_where_a_command_can_ask_for_it(pc, engine, build, model, drafts):
    result = sim.predict(model, pc, "-c 4096", engine=engine, build=build, draft="mtp")
    assert (result.speculation is not None) == drafts


def test_llama_bench_fits_only_when_the_user_says_so(pc):
    def flags(stated):
        return sim.predict("gpt-oss-120b", pc, stated, engine="llama-bench", depth=8192).flags

    assert flags("-ngl 999 -ncmoe 30") == flags("-ngl 999 -ncmoe 30 -fitc 0 -fitt 0")
    assert flags("-ngl 999 -ncmoe 30") == "-ngl 999 -ncmoe 30"
    assert flags("-ngl 999 -ncmoe 8 -fitc 8704") == flags("-fitc 8704")
    assert flags("-fitc 8704").split()[:4] == flags("-fitt 1").split()[:4]  # with no margin
    assert flags("-fitc 131072").split()[:4] != flags("-fitc 8704").split()[:4]
    assert "-fit" not in sim.plan("gpt-oss-120b", pc, "-fitt 512", engine="llama-bench").command


def test_unlike_cards_are_numbered_by_the_bus_and_named():
    def predicted(gpu, flags=""):
        result = sim.predict(QWEN, sim.machine(gpu=gpu), f"{flags} -c 4096")
        return result, command_of(result._loaded, "posix")

    result, command = predicted(["RTX 3060 12GB", "RTX 4090"])
    assert command.startswith("CUDA_DEVICE_ORDER=PCI_BUS_ID llama-server")
    assert warned(result, "CUDA0 is the RTX 3060 12GB, CUDA1 is the RTX 4090")
    assert predicted("2x RTX 3090")[1].startswith("llama-server")
    own = "CUDA_DEVICE_ORDER=FASTEST_FIRST"
    assert predicted(["RTX 4090", "RTX 3060"], own)[1].startswith(f"{own} llama-server")


def test_a_vulkan_number_that_an_integrated_gpu_shifted_is_taken_and_kept():
    machine = sim.machine(gpu="RX 7900 XTX", backend="vulkan", ram="128GB")
    first, shifted = (sim.predict("gpt-oss-120b", machine, f"-dev Vulkan{n}") for n in (0, 1))
    assert shifted.decode == first.decode
    assert "Vulkan0" not in shifted.flags
    assert warned(shifted, "Vulkan1 is the RX 7900 XTX")
    with pytest.raises(sim.InputError, match="1 visible GPU"):
        sim.predict(QWEN, machine, "-dev Vulkan2")


def test_ik_takes_the_whole_training_context(pc):
    plain, whole = (
        sim.predict("glm-4.5-air", pc, f"-cmoe {own}", engine="ik") for own in ("", "-c 131072")
    )
    assert (plain.outcome, plain.memory) == ("oom", whole.memory)


@pytest.mark.parametrize(
    ("flags", "is_parted"),
    [
        ("gate_exps=CUDA0", True),
        ("(gate|up)_exps=CUDA0", False),
        ("gate_exps=CUDA0 -no-fmoe", False),
    ],
)
def test_ik_warns_of_a_gate_that_is_parted_from_its_up(pc, flags, is_parted):
    result = sim.predict(QWEN, pc, f"-ot blk.14.ffn_{flags} -cmoe -c 4096", engine="ik")
    assert warned(result, "from block 14") == is_parted


def test_a_checkpoint_is_the_published_weights(pc):
    result = from_command(pc, "vllm serve Qwen/Qwen3-30B-A3B --max-model-len 8192")
    assert (result.model, result.outcome) == (f"{QWEN}:BF16", "oom")
    assert result.memory.gpus[0].weights_mib == pytest.approx(30.5e9 * 2 / 2**20, rel=0.01)
    assert from_command(pc, "vllm serve Qwen/Qwen3-30B-A3B-FP8").model.endswith(":FP8")
    assert sim.predict("deepseek-v3", pc, engine="vllm").model.endswith(":FP8")


@pytest.mark.parametrize(
    ("flags", "bits"),
    [
        ("--kt-weight-path /w/Qwen3-30B-A3B --kt-method BF16", 16),
        ("--kt-weight-path /w/cpu --kt-method AMXINT8", 8),
        ("--kt-weight-path /w/cpu", 4),
        ("--kt-weight-path /w/Qwen3-30B-A3B-Q6_K --kt-method LLAMAFILE", 6.5),
    ],
)
def test_ktransformers_takes_its_experts_by_the_method_and_the_rest_as_published(pc, flags, bits):
    result = from_command(pc, f"python -m sglang.launch_server --model /w/Qwen3-30B-A3B {flags}")
    table = result._loaded.job.model.table
    experts = table.is_expert
    assert 8 * table.n_bytes[experts].sum() / table.params[experts].sum() == pytest.approx(
        bits, abs=0.6
    )
    assert 8 * table.n_bytes[~experts].sum() / table.params[~experts].sum() >= 16


def test_a_configuration_is_read_once_for_all_its_entries(pc, monkeypatch):
    entry = "  m{0}:\n    cmd: llama-server -m gpt-oss-20b-mxfp4.gguf -c {0}\n"
    text = "models:\n" + "".join(entry.format(size) for size in (512, 1024, 2048))
    each = Request(None, pc, {}, command=text).each_alone()
    monkeypatch.delattr(calls, "read_config")
    assert [job().settings.ctx for job in each.values()] == [512, 1024, 2048]
