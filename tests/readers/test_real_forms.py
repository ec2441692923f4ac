"""Benchmark output, logs and configurations in the forms that people post."""

import json
import re

import pytest
from helpers import DATA, PC, records

import simulator as sim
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
    _, out, err = moesim(*case["argv"])
    text = re.sub(" +", " ", out + err)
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
    assert "GPU is RTX 3090, not RTX 4060" in warnings[0]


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
