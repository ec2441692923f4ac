"""Measurements add up, and an output replaces only its own kind."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import PC, ROOT

import simulator as sim
from simulator.readers import outputs
from simulator.readers.calibration import load_calibration
from simulator.studies.batch import MAX_RECORDS, batch

MODEL, FLAGS = "qwen3-30b-a3b", "-cmoe -c 4096"
RELEASE = ROOT / "tests" / "release"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pc.toml").write_text('gpu = "RTX 3090"\ncpu = "7950X"\nram = "2x32GB DDR5-6000"\n')
    (tmp_path / "a.csv").write_text("ncmoe,tg\n48,20\n48,20\n30,28\n")
    (tmp_path / "b.csv").write_text("ncmoe,tg\n20,31\n")
    return tmp_path


@pytest.fixture(params=["command line", "python"])
def add(request, moesim):
    def call(runs, model=MODEL, replace=False):
        if request.param == "python":
            result = sim.calibrate(runs, model, sim.load_machine("pc.toml"), "-c 4096")
            result.save("c.json", replace=replace)
            result.share("s.jsonl", replace=replace)
            return
        words = ["calibrate", runs, "--model", model, "--machine", "pc.toml", "-o", "c.json"]
        words += ["--replace"] if replace else []
        ran = moesim(*words, "--share", "s.jsonl", "--", "-c", "4096")
        assert ran.status == 0, ran.err

    return call


def speeds(name="pc"):
    return [record["tg"] for record in load_calibration("c.json").rigs[name].measured]


def test_runs_add_up_count_once_and_go_only_when_asked(add, folder):
    def shared():
        return [json.loads(line)["tg"] for line in (folder / "s.jsonl").read_text().splitlines()]

    add("a.csv")
    add("b.csv", "gpt-oss-20b")
    add("a.csv")
    add("s.jsonl")  # under the name that it was shared as
    assert speeds() == shared() == [20, 20, 28, 31]
    assert len(load_calibration("c.json").rigs["pc"].models) == 2
    add("b.csv", replace=True)
    assert speeds() == shared() == [31]
    assert len(load_calibration("c.json").rigs) == 2


def test_a_version_1_entry_is_kept_aside(add, folder):
    old = {"runs": 2, "cpu": "Ryzen 9 7950X", "host_memory": 3.0}
    (folder / "c.json").write_text(json.dumps({"version": 1, "rigs": {"pc": old}}))
    add("b.csv")
    assert (speeds(), load_calibration("c.json").rigs["pc~old"].host_memory) == ([31], 3)


def test_the_runs_that_a_release_stored_are_added_to(folder):
    shutil.copy(RELEASE / "calibration-2.json", "c.json")
    ((name, before),) = load_calibration("c.json").rigs.items()
    sim.calibrate([before.measured[0] | {"rig": name, "tg": 19.5}]).save("c.json")
    *earlier, added = load_calibration("c.json").rigs[name].measured
    assert (tuple(earlier), added["tg"]) == (before.measured, 19.5)


def test_each_unnamed_machine_gets_an_entry_that_is_found_again():
    parts = [("3090", "7950X", 64), ("4090", "14900K", 64), ("4090", "7950X", 64)]
    machines = [sim.machine(gpu=g, cpu=c, ram=r) for g, c, r in [*parts, ("3090", "7950X", 128)]]
    measured = dict(zip((10, 15, 20, 25), machines, strict=True))
    for tg, machine in measured.items():
        sim.calibrate([{"flags": FLAGS, "tg": tg}], MODEL, machine).save("c.json")
    for tg, machine in measured.items():
        answer = sim.predict(MODEL, machine, FLAGS, calibration="c.json")
        assert answer.decode.tok_s == pytest.approx(tg, rel=0.03)
    record = {"hardware": {"gpus": ["4090"], "cpu": "14900K"}, "model": MODEL, "flags": FLAGS}
    answer = next(batch(json.dumps(record), load_calibration("c.json")))
    assert answer["decode"]["tok_s"] == pytest.approx(15, rel=0.1)


def test_another_calibration_never_displaces_the_outputs_entry(moesim):
    machine = sim.load_machine("pc.toml")
    sim.calibrate("a.csv", MODEL, machine).save("old.json")
    sim.calibrate("b.csv", MODEL, machine).save("c.json")
    other = ("--rig", "other", "--calibration", "old.json", "-o", "c.json")
    assert (
        "keeps its own entry pc" in moesim("calibrate", "a.csv", "--model", MODEL, *PC, *other).err
    )
    assert speeds() == [31]


WRITERS = {
    "page": ["predict", "gpt-oss-20b", *PC, "--html"],
    "sweep": ["sweep", "gpt-oss-20b", *PC, "--vary", "n_cpu_moe=0,4", "--csv"],
    "calibration": ["calibrate", "b.csv", "--model", MODEL, *PC, "-o"],
    "shared": ["calibrate", "b.csv", "--model", MODEL, *PC, "--share"],
    "spec": ["inspect", "gpt-oss-20b", "--save"],
    "machine": ["detect", "--no-measure", "-o"],
    "prices": ["upgrade", *PC, "--write-prices"],
}


def test_an_output_replaces_an_empty_file_or_its_own_kind_alone(moesim, folder, monkeypatch):
    monkeypatch.setattr(
        "simulator.readers.machine.detect.detected", lambda _: ({"cpu": "7950X"}, [])
    )
    for kind, words in WRITERS.items():
        (folder / f"{kind}.toml").touch()
        assert [moesim(*words, f"{kind}.toml").status for _ in range(2)] == [0, 0], kind
    shutil.copy(RELEASE / "99ad1f8" / "runs.jsonl", "typed.toml")
    shutil.copy(RELEASE / "99ad1f8" / "prices.csv", "filled.toml")
    shutil.copy("a.csv", "table.toml")
    (folder / "edited.toml").write_text((folder / "machine.toml").read_text().replace("79", "99"))
    before = {file.name: file.read_bytes() for file in folder.glob("*.toml")}
    for kind, words in WRITERS.items():
        for name in before.keys() - {f"{kind}.toml"}:
            assert "would be lost" in moesim(*words, name).err, (kind, name)
    assert {file.name: file.read_bytes() for file in folder.glob("*.toml")} == before
    assert moesim(*WRITERS["machine"], "edited.toml", "--force").status == 0


def test_python_keeps_the_same_rule(pc):
    calibrated = sim.calibrate("b.csv", MODEL, pc)
    swept = sim.sweep("gpt-oss-20b", pc, n_cpu_moe=[0, 4])
    for write in (calibrated.save, calibrated.share, swept.to_csv, swept.save_html):
        with pytest.raises(sim.InputError, match="would be lost"):
            write("a.csv")


def test_a_bad_output_is_refused_before_the_work(moesim):
    start = ["calibrate", "absent.csv", "--model", MODEL, *PC]
    assert "would be lost" in moesim(*start, "--html", "a.csv").err
    assert "two outputs" in moesim(*start, "-o", "s.json", "--share", "./s.json").err
    assert "no folder" in moesim(*start, "-o", "absent/c.json").err


def test_too_many_records_are_refused_before_the_first_is_answered():
    with pytest.raises(sim.InputError, match="limit"):
        next(batch("{}\n" * (MAX_RECORDS + 1)))


@pytest.mark.skipif(os.name == "nt", reason="it has neither modes nor this signal")
def test_a_file_keeps_its_mode_and_a_terminated_write_leaves_nothing(folder):
    outputs.write_output("m.toml", outputs.MACHINE, "")
    (folder / "m.toml").chmod(0o600)
    outputs.write_output("m.toml", outputs.MACHINE, "ram = 64")
    assert (folder / "m.toml").stat().st_mode & 0o777 == 0o600

    before = set(folder.iterdir())
    script = (
        "import os; from simulator.presentation.cli import main; "
        f"os.fsync = lambda _: os.kill(os.getpid(), {signal.SIGTERM.value}); main()"
    )
    command = [sys.executable, "-c", script, *WRITERS["spec"], folder / "spec.toml"]
    assert subprocess.run(command, cwd=ROOT).returncode == 128 + signal.SIGTERM
    assert set(folder.iterdir()) == before
