"""Benchmark output, logs and configurations in the forms that people post."""

import json
import re

import pytest
from helpers import DATA, PC, records

import simulator as sim
from simulator.presentation.wording import sentence
from simulator.readers.runs.notes import CpuExpertsHidden, PlacementHidden
from simulator.readers.runs.reading import read_measured

FORMS = DATA / "real-forms"
RUN_FILES = [
    "sweep.txt",
    "batched.txt",
    "four-slots.log",
    "ollama.log",
    "md-gptoss.txt",
    "halo.jsonl",
]
SAVED_AS = {
    "crlf utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "in a post": lambda text: f"Here is mine, thanks!\n\n```\n{text}```\nAny ideas?\n".encode(),
}


@pytest.mark.parametrize("case", records(FORMS / "cases.jsonl"), ids=lambda case: case["id"])
def test_each_case_gives_its_right_result(case, moesim, monkeypatch):
    monkeypatch.chdir(FORMS)
    verb, *arguments = case["argv"]
    if verb == "predict":
        arguments.insert(0, "--details")
    _, out, err = moesim(verb, *arguments)
    text = re.sub(" +", " ", re.sub(r"\n +(?=[^ ])", " ", out + err))  # with wrapped lines joined
    assert [pattern for pattern in case["says"] if not re.search(pattern, text)] == [], text
    assert [pattern for pattern in case["never"] if re.search(pattern, text)] == [], text


def facts(path, pc):
    runs, _ = read_measured(path, "qwen3-30b-a3b", pc)
    return [(r.flags, r.tg, r.pp, r.depth, j.model.label, j.machine.label) for r, j in runs]


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("name", RUN_FILES)
def test_runs_read_alike_however_they_were_saved(name, saved, pc, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[saved]((FORMS / name).read_text("utf-8")))
    assert facts(tmp_path / name, pc) == facts(FORMS / name, pc)


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("name", ["Modelfile", "air.kcpps", "two.ini"])
def test_configurations_read_alike_however_they_were_saved(name, saved, moesim, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[saved]((FORMS / name).read_text("utf-8")))
    theirs, ours = (
        moesim("predict", *PC, "--json", "--command-file", folder / name).json
        for folder in (tmp_path, FORMS)
    )
    assert (theirs["model"], theirs["flags"]) == (ours["model"], ours["flags"])


def test_entries_are_chosen_by_name_or_all_checked(moesim):
    def ask(entry):
        return moesim(
            "predict", *PC, "--json", "--command-file", FORMS / "two.ini", "--entry", entry
        )

    every = ask("all").json["entries"]
    assert [entry["name"] for entry in every] == ["small", "big"]
    assert [entry["prediction"]["flags"] for entry in every] == [
        ask(name).json["flags"] for name in ("small", "big")
    ]
    assert "its entries are small, big" in ask("huge").err


def test_the_python_server_is_read_with_its_own_defaults(moesim):
    command = "python -m llama_cpp.server --model /w/Qwen3-30B-A3B-Q4_K_M.gguf --n_ctx 8192"
    on_cpu, on_gpu = (
        moesim("predict", *PC, "--json", "--command", command + more).json
        for more in ("", " --n_gpu_layers -1")
    )
    assert on_cpu["memory"]["gpus"][0]["weights_mib"] == 0
    assert on_gpu["memory"]["gpus"][0]["weights_mib"] > 17_000
    assert on_gpu["decode_full"]["depth"] == 8192


def test_a_files_hardware_stands_and_the_disagreement_is_said():
    other = sim.machine(gpu="RTX 4060", cpu="5600X", os="linux")
    ((_, job), *_), warnings = read_measured(FORMS / "device-info.log", None, other)
    assert (job.machine.gpus[0].name, job.machine.cpu.name) == ("RTX 3090", "Ryzen 9 7950X")
    assert "GPU is RTX 3090, not RTX 4060" in sentence(warnings[0])


def test_a_log_without_timings_asks_for_a_speed(moesim):
    assert "with --tg" in moesim("diagnose", "gpt-oss-120b", "--log", FORMS / "ollama.log").err


def test_the_flags_for_a_failed_load_fit():
    failed = sim.diagnose(runs=FORMS / "oom.log", machine=sim.machine(ram=128)).rigs[0]
    machine = sim.machine(gpu="2x RTX 3090", ram=128)
    assert sim.predict("gpt-oss-120b:F16", machine, failed.placement.flags).outcome == "ok"


def test_too_many_rows_are_refused(pc):
    row = json.dumps({"flags": "-cmoe", "tg": 20}) + "\n"
    with pytest.raises(sim.InputError, match="limit of 10,000"):
        read_measured(row * 10_001, "gpt-oss-20b", pc)


TABLE = """\
| model                          |      size |  params | backend  | ngl |  test |          t/s |
| ------------------------------ | --------: | ------: | -------- | --: | ----: | -----------: |
| qwen3moe 30B.A3B Q4_K - Medium | 17.28 GiB | 30.53 B | CUDA,RPC |  99 | tg128 | 21.20 ± 0.10 |
"""
QUIET_LOG = (FORMS / "quiet.log").read_text("utf-8")
SMALL_PC = sim.machine(gpu="RTX 4070", cpu="7700X", ram="32GB")


def placed(text):
    runs, warnings = read_measured(text, "qwen3-30b-a3b", SMALL_PC)
    return [([r.end_block for r in j.settings.overrides], j.settings) for _, j in runs], warnings


def test_a_stock_build_with_rpc_gets_no_second_computer_and_asks_for_the_hidden_n():
    [(_, settings)], warnings = placed(TABLE)
    assert settings.rpc == ()
    assert CpuExpertsHidden() in warnings


@pytest.mark.parametrize(
    "text",
    [
        f"PS C:\\llama> .\\llama-bench.exe -m a.gguf -ncmoe 30 -t 5 -d 0,8192 -ngl 1\n{TABLE}",
        f"$ ./llama-bench -m a.gguf \\\n  -ncmoe 30 \\\n  -t 5 -ub 512,1024\n{TABLE}",
        f"{TABLE}\nI ran:\nllama-bench -ncmoe 30 -t 5\n",
        f"me@pc:~$ llama-server -m a.gguf --n-cpu-moe 30 -t 5 -ngl 99 2>&1 | tee log\n{QUIET_LOG}",
    ],
    ids=["powershell", "continued", "afterwards", "log"],
)
def test_a_pasted_command_supplies_what_its_output_hides(text):
    runs, warnings = placed(text)
    assert {(*n, own.threads, own.n_gpu_layers, own.ubatch) for n, own in runs} == {
        (30, 5, 99, 512)
    }
    assert not any(isinstance(note, PlacementHidden | CpuExpertsHidden) for note in warnings)


def test_each_command_belongs_to_the_output_below_it():
    text = f"llama-bench -ncmoe 30\n{TABLE}\nWith none:\n\n{TABLE}\nllama-bench -ncmoe 20\n{TABLE}"
    assert [n for n, _ in placed(text)[0]] == [[30], [], [20]]


def test_ollamas_own_output_names_the_model(pc, moesim):
    timed = "$ ollama run {} --verbose\neval count: 410 token(s)\neval rate: 11.52 tokens/s\n"
    runs, _ = read_measured(timed.format("gpt-oss:120b") + timed.format("gpt-oss:20b"), None, pc)
    assert [job.model.name for _, job in runs] == ["gpt-oss-120b", "gpt-oss-20b"]
    shown = "# FROM gpt-oss:120b\n\nFROM /models/blobs/sha256-90a618fe\nPARAMETER num_ctx 32768\n"
    assert (
        moesim("predict", "--command", shown, *PC, "--json").json["model"] == "gpt-oss-120b:MXFP4"
    )


def test_a_unified_machine_keeps_no_part_of_a_desktop(pc):
    [(_, job), *_], _ = read_measured(FORMS / "md-gptoss.txt", None, pc)
    assert job.machine.label == sim.machine(unified="Ryzen AI Max+ 395").label
    mac = sim.machine(gpu="M4 Max", cpu="9700X", ram="64GB DDR5-6000", os="windows")
    real = sim.machine(gpu="M4 Max", ram="64GB")
    assert (mac.cpu, mac.ram, mac.gpus, mac.os) == (real.cpu, real.ram, real.gpus, "macos")
    assert "9700X" in sentence(mac.warnings[0])
