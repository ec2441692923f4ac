"""`measure` without the weights, against a made-up llama-bench whose true costs are known."""

import errno
import json
import os
import shlex
import signal
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import PC

import simulator as sim
from simulator.domain.stand_ins import token_bytes
from simulator.readers import scratch
from simulator.readers.calibration import load_calibration
from simulator.readers.runs.record import Run, job_of
from simulator.studies.measuring import by_stand_ins
from simulator.studies.measuring import measure as measuring

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the made-up program is a script")
MODEL, BLOCKS = "gpt-oss-120b", 36
# Milliseconds of a decoded token, or of a prompt of 512. They owe nothing to moesim's formulas.
# The fixed cost, the whole output layer, a block on the GPU, one with its experts in RAM, and what
# a depth of 8,192 adds to a block. A prompt skips the last block's experts.
TRUTH = """
COSTS = {"decode": (0.1, 0.9, 0.22, 1.75, 0.03), "prefill": (0.1, 0.9, 4.8, 125, 1.2)}

def true_tok_s(phase, blocks, in_ram, depth, output_share=1):
    fixed, output, gpu_block, ram_block, deep = COSTS[phase]
    ms = fixed + output * output_share + blocks * deep * depth / 8192
    ms += (blocks - in_ram) * gpu_block + in_ram * ram_block
    if phase == "prefill":
        ms -= (ram_block if in_ram == blocks else gpu_block) - gpu_block / 4
    return (512 if phase == "prefill" else 1) / ms * 1000
"""
PROGRAM = """
import json, os, signal, sys, time
words = sys.argv[1:]
value = lambda flag: int(words[words.index(flag) + 1]) if flag in words else 0
with open(LOG, "a+") as log:
    log.write(json.dumps(words) + "\\n")
    log.seek(0)
    fault = FAULTS.get(len(log.readlines()))
if fault == "architecture":
    if "-v" in words:
        print("llama_model_load: error loading model: unknown model architecture", file=sys.stderr)
    sys.exit("llama_bench: error: failed to load model")
if fault:
    os.kill(os.getppid(), getattr(signal, fault))
    time.sleep(60)
assert os.listdir(os.path.dirname(words[1])) == [os.path.basename(words[1])]
blocks, whole = json.load(open(words[1]))
for phase, prompt, tokens in ("prefill", value("-p"), 0), ("decode", 0, value("-n")):
    speed = true_tok_s(phase, blocks, value("-ncmoe"), value("-d"), blocks / whole) / SLOWNESS
    if prompt or tokens:
        print(json.dumps(dict(
            n_gpu_layers=value("-ngl") or 99, n_cpu_moe=value("-ncmoe"), n_prompt=prompt,
            n_gen=tokens, n_depth=value("-d"), flash_attn=1, avg_ts=speed, backends="CUDA",
            model_filename=words[1], gpu_info=CARDS,
        )))
"""
exec(TRUTH, truth := {})
true_tok_s = truth["true_tok_s"]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A stand-in's file holds only its length here, which is all that the program needs."""
    (folder := tmp_path / "scratch").mkdir()
    program, log, written = tmp_path / "llama-bench", tmp_path / "calls", []

    def write(model, path, progress):
        written.append(model)
        whole = int(model.stands_for.split()[1].partition("x")[0])
        path.write_text(json.dumps([model.n_blocks, whole]))

    def arguments(model=MODEL, faults=(), cards="NVIDIA GeForce RTX 3090", slowness=1, parts=PC):
        stated = {"LOG": str(log), "FAULTS": dict(faults), "CARDS": cards, "SLOWNESS": slowness}
        settings = "".join(f"{name} = {value!r}\n" for name, value in stated.items())
        program.write_text(f"#!{sys.executable} -S\n{settings}{TRUTH}{PROGRAM}")
        program.chmod(0o755)
        files = ["--llama-bench", program, "--scratch", folder, "-o", tmp_path / "c.json"]
        return ["measure", *filter(None, [model]), *parts, *files]

    monkeypatch.setattr(by_stand_ins, "write_stand_in", write)
    monkeypatch.setattr(measuring, "plan", lambda *_, **__: None)  # It is slow, and tested once.
    monkeypatch.setattr(by_stand_ins, "free_ram_bytes", lambda: 64e9)
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda _: SimpleNamespace(free=100e9))
    yield SimpleNamespace(
        arguments=arguments,
        output=tmp_path / "c.json",
        written=written,
        write=write,
        calls=lambda: [json.loads(line) for line in log.read_text().splitlines()],
    )
    assert list(folder.iterdir()) == []  # after every test


@pytest.mark.parametrize("vram_gib", [24, 6])
def test_the_whole_models_true_speeds_are_found_for_any_placement(moesim, lab, vram_gib):
    ran = moesim(*lab.arguments(), "--set", f"vram_gib={vram_gib}", "--json")
    assert ran.status == 0, ran.err
    assert max(model.file_bytes for model in lab.written) < 8e9
    roomy = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000", vram_gib=80)

    def errors(calibration):
        for in_ram, depth in (0, 0), (0, 8192), (12, 0), (26, 4096), (36, 0):
            # The made-up model routes evenly, and only a server's prompt is taken to use all that.
            options = {"depth": depth, "routing": "uniform", "calibration": calibration}
            for phase, engine in ("decode", "llama-bench"), ("prefill", "llama-server"):
                flags = f"-ngl 99 -fa on -c 16384 -ncmoe {in_ram}"
                if in_ram or vram_gib == 24:  # The small card never runs it so.
                    found = sim.predict(MODEL, roomy, flags, engine=engine, **options)
                    true = true_tok_s(phase, BLOCKS, in_ram, depth)
                    yield phase, abs(getattr(found, phase).tok_s / true - 1)

    assert any(error > 0.3 for _, error in errors(None))
    allowed = {"decode": 0.06, "prefill": 0.08}
    assert [(phase, error) for phase, error in errors(lab.output) if error > allowed[phase]] == []


def test_it_says_what_it_needs_and_ends_with_the_whole_models_plan(
    moesim, lab, tmp_path, monkeypatch
):
    monkeypatch.setattr(measuring, "plan", sim.plan)
    ran = moesim(*lab.arguments(parts=[*PC, "--set", "ram_gib=96"]), "--share", tmp_path / "s")
    said = ran.err.splitlines()
    most_gib = max(model.file_bytes for model in lab.written) / 2**30
    assert f"at most 5 min, and {most_gib:.1f} GiB" in said[0]
    assert all(" ".join(words) in ran.err for words in lab.calls())
    _, *next_command = shlex.split(said[-1])
    planned = moesim(*next_command[: next_command.index("--workload")]).out
    assert planned.startswith("It fits")
    assert planned in ran.out

    for line in (tmp_path / "s").read_text().splitlines():
        assert str(tmp_path) not in line
        run = Run.parse(json.loads(line) | {"grade": "A"})
        assert (run.stands_for, run.model.name, run.is_healthy) == ("gpt-oss 36x2880", "", False)
        assert job_of(run).model.n_blocks < BLOCKS


def test_with_no_model_unlike_ones_are_measured_and_an_unknown_one_is_left_out(moesim, lab):
    ran = moesim(*lab.arguments(None, {1: "architecture"}))
    assert ran.status == 0
    assert "does not know the architecture qwen3moe" in " ".join(ran.err.split())
    runs = load_calibration(lab.output).rigs["my-machine"].measured
    assert {run["stands_for"].split()[0] for run in runs} == {"gpt-oss", "qwen35moe"}


def test_an_unknown_architecture_is_a_clear_error(moesim, lab):
    ran = moesim(*lab.arguments(faults={1: "architecture"}))
    assert "does not know the architecture gpt-oss" in ran.err
    assert (ran.status, len(lab.written), lab.output.exists()) == (2, 1, False)


def test_a_slow_computer_gets_less_work(moesim, lab):
    moesim(*lab.arguments(cards="", slowness=400), "--minutes", 2)
    seconds = 0
    for words in lab.calls()[1:]:
        value = dict(pairwise(words))
        blocks = int(Path(words[1]).name.partition("-")[0])
        prompt, tokens, repeats, depth = (int(value.get(f"-{flag}", 0)) for flag in "pnrd")
        prefill, decode = (true_tok_s(phase, blocks, 0, 0) / 400 for phase in ("prefill", "decode"))
        seconds += (prompt + repeats * (prompt + depth)) / prefill + repeats * tokens / decode
        assert value["-dev"] == "none"
        assert seconds < 120
    assert seconds > 10


def test_a_prompt_that_cannot_finish_gives_way_to_decode(moesim, lab):
    ran = moesim(*lab.arguments(cards="", slowness=40_000), "--minutes", 1)
    assert {dict(pairwise(words))["-p"] for words in lab.calls()[1:]} == {"0"}
    assert "no prompt" in " ".join(ran.err.split())


def test_a_server_without_a_gpu_gets_a_stand_in_that_outgrows_its_cache(moesim, lab):
    moesim(*lab.arguments(cards="", parts=["--cpu", "EPYC 9654", "--ram", "12x32GB DDR5-4800"]))
    assert token_bytes(lab.written[0]) >= 2 * 384 * 2**20  # AMD gives its L3 as 384 MB.


def test_ctrl_c_keeps_the_finished_runs(moesim, lab):
    ran = moesim(*lab.arguments(faults={3: "SIGINT"}))
    assert (ran.status, "Interrupted" in ran.err) == (0, True)
    assert load_calibration(lab.output).rigs["my-machine"].runs == 2


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_an_ending_signal_leaves_nothing(moesim, lab, name):
    with pytest.raises(SystemExit):
        moesim(*lab.arguments(faults={1: name}))
    assert signal.getsignal(getattr(signal, name)) == signal.SIG_DFL


@pytest.mark.parametrize(("files", "status"), [(0, 2), (1, 0)])
def test_a_disk_that_fills_loses_no_finished_run(moesim, lab, monkeypatch, files, status):
    def write(model, path, progress):
        lab.write(model, path, progress)
        if len(lab.written) > files:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(by_stand_ins, "write_stand_in", write)
    ran = moesim(*lab.arguments())
    assert "No space left on device" in " ".join(ran.err.split())
    assert (ran.status, lab.output.exists()) == (status, bool(files))


def test_nothing_is_written_in_a_dry_run_or_without_room(moesim, lab, monkeypatch):
    assert "-ncmoe" in moesim(*lab.arguments(), "--dry-run").err
    assert "raise --disk-gib" in moesim(*lab.arguments(), "--disk-gib", 0.1).err
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda _: SimpleNamespace(free=2e9))
    assert "GiB free" in moesim(*lab.arguments()).err
    assert (lab.written, lab.output.exists()) == ([], False)


def test_a_temporary_folder_in_ram_is_passed_over(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def chosen(kind):
        mounts = [("/", "ext4"), (str(tmp_path.resolve()), kind)]
        listed = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts]
        monkeypatch.setattr(scratch.psutil, "disk_partitions", lambda all: listed)
        return scratch.scratch_parent(None, 0, 0)

    assert chosen("ext4") == tmp_path != chosen("tmpfs")
