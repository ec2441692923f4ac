"""A planned command holds only what its program takes, and pastes back to the same answer."""

import json
import random
import re
import shlex

import pytest
from helpers import DATA

import simulator as sim
from simulator.engines.registry import engines
from simulator.engines.shells import SHELLS
from simulator.presentation.request import MachineRequest, Request
from simulator.studies.commands import command_of
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.plan import plan_job
from simulator.studies.predict import predict_job
from simulator.studies.stages import load

ACCEPTED = {
    name: set(flags.split())
    for name, flags in json.loads((DATA / "accepted-flags.json").read_text()).items()
}
ENGINES = ["llama-cli", "llama-bench", *(n for n, one in engines().items() if one.about.program)]
MODELS = [
    "gpt-oss-20b", "qwen3.6-35b-a3b:Q4_K_M", "qwen3-30b-a3b:Q8_0", "qwen3-30b-a3b",
    "glm-4.5-air:Q2_K",
]  # fmt: skip
MACHINES = [
    {"gpu": "RTX 3090", "cpu": "7950X", "ram": "96GB"},
    {"gpu": "RTX 3060", "cpu": "14700K", "ram": "64GB", "os": "windows"},
    {"gpu": ["RTX 3060", "RTX 4060 Ti"], "cpu": "5950X", "ram": "96GB"},
    {"gpu": "RX 7900 XTX", "cpu": "7950X", "ram": "96GB"},
    {"unified": "Strix Halo", "ram": "128GB"},
]
STATED = [
    "-c 16384", "-ctk q8_0 -ctv q8_0", "-ctk q5_1", "-ub 1024 -b 1024", "-b 256", "-ub 256",
    "-t 6", "-tb 4", "-nkvo", "-np 2 -c 8192", "--no-mmap", "--mlock", "-lm dio", "--no-op-offload",
    "--swa-full", "--no-repack", "--jinja --port 1", "-fmoe", "-rtr", "-ctk f8_e4m3 -ctv f8_e4m3",
    "--numa distribute", "-ot exps=CPU", "-ncmoe 20", "-cmoe", "-ngl 12", "-fa off", "-fitt 512",
    "--mmproj p.gguf", "--moe-cache-mib 900 -cmoe", "-ncffn 1", "-sm none", "-dev none",
    "GGML_CUDA_DISABLE_GRAPHS=1", "GGML_OP_OFFLOAD_MIN_BATCH=1024", "CUDA_VISIBLE_DEVICES=0",
    "--no-host",
]  # fmt: skip
MAC = {"unified": "M4 Max", "ram": "128GB"}
MLX_MODELS = ["qwen3-30b-a3b:4bit", "qwen3.6-35b-a3b:8bit", "mlx-community/GLM-4.5-Air-4bit"]
STATED_TO_MLX = ["--port 1", "--prefill-step-size 512", "--decode-concurrency 2", "--temp 0.5"]
USE = ("conversation", "depth", "prompt", "prefill_from_empty")  # which no command states
LETTERS = "aZ9 '\\/$%&^()!;#=\u00e9"


def drawn_request(rng, engine):
    model, flags = rng.choice(MODELS), " ".join(rng.sample(STATED, rng.randrange(3))).split()
    if ":" in model and rng.random() < 0.5:
        folder = "".join(rng.choices(LETTERS, k=rng.randrange(8)))
        flags += ["-m", f"C:/m/{folder}/{model.replace(':', '-')}.gguf"]
    options = {"engine": engine, "draft": rng.choice([None, None, "mtp", "qwen3-0.6b"])}
    if engine == "mlx":
        flags = " ".join(rng.sample(STATED_TO_MLX, rng.randrange(3))).split()
        return Request(rng.choice(MLX_MODELS), MachineRequest(MAC), options, flags)
    return Request(model, MachineRequest(rng.choice(MACHINES)), options, flags)


def totals(answer):
    """Not their ranges, which are narrower where the engine fits the model itself."""
    devices = (*answer.memory.gpus, answer.memory.host)
    return [(one.weights_mib, one.context_mib, one.total_mib) for one in devices]


def assert_pastes_back(command, answer, request, shell):
    job = answer._loaded.job
    use = {name: getattr(job.workload, name) for name in USE}
    pasted = Request(None, request.hardware, {}, command=command).job().with_workload(**use)
    if job.engine.label == "mlx":  # whose cache grows with use, so that no flag sizes it
        pasted = pasted.stating(ctx=answer._loaded.ctx)
    again = predict_job(pasted)
    assert pasted.engine.label == job.engine.label, command
    assert pasted.model.location == job.model.location or not job.model.location, command
    assert (pasted.model.shapes_name, pasted.model.quant) == (
        job.model.shapes_name,
        job.model.quant,
    )
    assert totals(again) == totals(answer), command
    assert (again.decode, again.prefill) == (answer.decode, answer.prefill), command
    complaints = "refuse|nknown flag|no option|kipped|left out"
    assert not [warning for warning in again.warnings if re.search(complaints, warning)], command
    accepted = ACCEPTED.get(job.engine.label)
    if accepted and shell == "posix":
        used = {word for word in shlex.split(command) if re.fullmatch(r"--?[a-z][\w-]*", word)}
        assert used <= accepted, command


def check_round_trip(rng, engine, is_planned):
    """False if the engine would not start with what was drawn."""
    request, shell = drawn_request(rng, engine), rng.choice(SHELLS)
    try:
        if is_planned:
            planned = plan_job(request.job(), Goal(), shell)
            answer, command = planned.best, planned.command
        else:
            answer = predict_job(request.job())
            command = command_of(answer._loaded, shell)
    except sim.InputError:
        return False
    if command is None:
        return False
    assert_pastes_back(command, answer, request, shell)
    return True


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("is_planned", "count"), [(False, 20), (True, 5)])
def test_a_command_is_accepted_and_pastes_back_alone(engine, is_planned, count):
    rng = random.Random(f"{engine} {is_planned}")
    checked = [check_round_trip(rng, engine, is_planned) for _ in range(count)]
    assert sum(checked) >= count * 0.3


def printed(pc, command, **options):
    return command_of(load(Request(None, pc, options, command=command).job()), "posix")


@pytest.mark.parametrize(
    ("engine", "flags", "words"),
    [
        ("koboldcpp", "-ctk q8_0 -ctv q8_0 -ub 1024 -cmoe", "--moecpu --contextsize"),
        ("koboldcpp", "-ctk q8_0 -ctv q8_0 -ub 1024 -cmoe", "--batchsize 1024 --quantkv 1"),
        ("vllm", "-ctk f8_e4m3 -ctv f8_e4m3", "--kv-cache-dtype fp8_e4m3"),
        ("vllm", "--kv-cache-dtype float16", "--kv-cache-dtype auto"),
        ("llama-bench", "--no-repack -fa off", "--repack 0"),
        ("llama-bench", "--no-repack -fa off", "-fa 0"),
        ("ik", "-fa off", "-no-fa"),
        ("tensorsharp", "-c 4096", "MAX_CONTEXT=4096 TensorSharp.Server.Host --model"),
        ("tensorsharp", "-cmoe", "--cpu-moe --backend ggml_cuda"),
    ],
)
def test_values_are_spelled_as_each_program_takes_them(pc, engine, flags, words):
    answer = sim.predict("gpt-oss-20b", pc, flags, engine=engine)
    assert words in command_of(answer._loaded, "posix")


@pytest.mark.parametrize(
    ("engine", "flags"),
    [("koboldcpp", "-ctk q5_1"), ("llama-cpp-python", "-ncmoe 20"), ("llama-server", "-rtr")],
)
def test_what_a_program_has_no_option_for_is_not_in_its_speed(pc, engine, flags):
    plain, asked = (
        sim.predict("gpt-oss-20b", pc, f"-ngl 99 -c 8192 {own}", engine=engine)
        for own in ("", flags)
    )
    assert (asked.decode, asked.memory) == (plain.decode, plain.memory)
    assert any(f"no option for {flags.split()[0]}" in warning for warning in asked.warnings)


FILE = "/m/gpt-oss-20b-mxfp4.gguf"


@pytest.mark.parametrize(
    ("before", "start", "after"),
    [
        ("A_B=1", f"./build/bin/llama-server -m {FILE}", "--port 9 --new-thing=x --other a b"),
        ("GGML_X=1", f"~/ik_llama.cpp/llama-server -m {FILE}", "--port 9 -wgt 4"),
        ("A_B=1", f"koboldcpp --model {FILE}", "--port 9 --multiuser 2 --usecuda mmq"),
        ("VLLM_X=1", "vllm serve openai/gpt-oss-20b", "--seed 3 --generation-config vllm"),
        ("A_B=1", f"python -m llama_cpp.server --model {FILE}", "--port 9 --verbose False"),
        ("A_B=1", f"TensorSharp.Server.Host --model {FILE}", "--max-tokens 9"),
        ("OLLAMA_HOST=0.0.0.0", "ollama run gpt-oss:20b", "--keepalive 1h"),
        ("CUDA_VISIBLE_DEVICES=3", f"llama-bench -m {FILE}", "-r 2 -n 64"),
    ],
)
def test_the_users_program_model_arguments_and_variables_are_kept(pc, before, start, after):
    command = printed(pc, f"{before} {start} {after}")
    assert before in command.partition(start)[0]
    assert start in command
    assert command.endswith(after)


def test_a_scripts_own_variables_and_a_routers_keys_stay_out(pc):
    script = f"export N=7 OMP_PLACES=cores\nllama-server -m {FILE} -ncmoe $N --port $PORT"
    command = printed(pc, script)
    assert command.startswith("OMP_PLACES=cores llama-server")
    assert "--port" not in command
    preset = f"[a]\nmodel = {FILE}\njinja = true\nwebui = false\nload-on-startup = true\ntemp = 1"
    assert printed(pc, preset).endswith(" --jinja --no-webui --temp 1")


def test_another_programs_flags_are_left_out(pc):
    command = printed(pc, f"llama-server -m {FILE} --port 9 --top-k 3", engine="koboldcpp")
    assert command.startswith("koboldcpp ")
    assert command.endswith("--port 9")


ON_HUB = "hf://o/r/gpt-oss-20b-mxfp4.gguf"


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ("llama-server", "-hf o/r -hff gpt-oss-20b-mxfp4.gguf"),
        ("llama-cpp-python", "--hf_model_repo_id o/r --model gpt-oss-20b-mxfp4.gguf"),
        ("koboldcpp", "--model https://huggingface.co/o/r/resolve/main/gpt-oss-20b-mxfp4.gguf"),
        ("ollama", "ollama run hf.co/o/r:gpt-oss-20b-mxfp4.gguf"),
        ("ik", f"-m '<path to {ON_HUB}>'"),
        ("vllm", f"serve '<path to {ON_HUB}>'"),
        ("tensorsharp", f"--model '<path to {ON_HUB}>'"),
    ],
)
def test_a_file_on_the_hub_is_named_as_each_engine_takes_it(pc, monkeypatch, engine, words):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    answer = sim.predict("gpt-oss-20b", pc, "-hf o/r -hff gpt-oss-20b-mxfp4.gguf", engine=engine)
    command = command_of(answer._loaded, "posix")
    assert words in command
    if engine != "koboldcpp":  # its address would be fetched
        assert Request(None, pc, {}, command=command).job().model.location == ON_HUB


def test_ollamas_steps_load_the_model_with_its_parameters(pc):
    modelfile = f"FROM {FILE}\nPARAMETER num_batch 1024\nPARAMETER num_ctx 8192\nPARAMETER top_k 3"
    lines = printed(pc, modelfile).splitlines()
    assert lines[0] == "OLLAMA_CONTEXT_LENGTH=8192 ollama serve"
    assert lines[2:] == [
        rf"printf '%s\n' 'FROM {FILE}' > moesim.Modelfile",
        r"printf '%s\n' 'PARAMETER num_batch 1024' >> moesim.Modelfile",
        r"printf '%s\n' 'PARAMETER top_k 3' >> moesim.Modelfile",
        "ollama create moesim-gpt-oss-20b -f moesim.Modelfile",
        "ollama run moesim-gpt-oss-20b",
    ]
