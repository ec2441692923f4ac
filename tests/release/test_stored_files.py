"""Files that were stored with a release open whole: every value in them still counts."""

import csv
import json
import tomllib

import pytest
from release.interface import FILES, MODEL

import simulator as sim
from simulator.readers.calibration import load_calibration
from simulator.readers.prices import read_sheet
from simulator.readers.runs.reading import read_measured
from simulator.studies.batch import batch


def fields(record, names):
    return tuple(getattr(record, name) for name in names.split())


def test_a_machine_file():
    machine = sim.load_machine(FILES / "machine.toml")
    first, second, third = machine.gpus
    assert fields(machine, "name os backend") == ("workstation", "windows", "vulkan")
    assert fields(machine.drive, "name read_gbs") == ("old disk", 3.5)
    assert fields(machine.cpu, "name architecture sockets cores") == ("my CPU", "Zen 2", 2, 24)
    assert fields(machine.cpu, "performance_cores ghz isa quota") == (20, 2.9, "avx512", 40)
    assert fields(machine.ram, "size_gib type mts channels modules measured_gbs reserve_gib") == (
        192, "DDR4", 2933, 12, 12, 174, 6,
    )  # fmt: skip
    assert fields(first, "name free_mib") == fields(second, "name free_mib") == ("RTX 4090", 22500)
    assert fields(third, "name architecture vram_gib bandwidth_gbs fp32_tflops matrix_tflops") == (
        "a card that is not out yet", "Blackwell", 48, 2100, 120, 500,
    )  # fmt: skip
    assert fields(third, "slot pcie_gbs shared_gbs desktop_mib") == ((4, 4), 6.5, 5, 700)


def test_a_unified_machine_file_without_a_version():
    result = sim.predict("gpt-oss-20b", sim.load_machine(FILES / "unified.toml"))
    assert result.memory.gpus[0].capacity_mib == 56 * 1024


def test_a_detected_machine():
    machine = sim.load_machine(FILES / "detected.toml")
    assert machine.label == "RTX 4060 Ti 16GB, Ryzen 9 7950X, 64 GiB DDR5-6000"
    assert fields(machine.gpus[0], "vram_gib desktop_mib slot") == (16, 700, (4, 8))
    assert (machine.ram.measured_gbs, machine.ram.modules, machine.cpu.quota) == (71.3, 2, 12)


def test_a_saved_model_spec():
    model = sim.load_model(FILES / "spec.toml")
    assert fields(model, "name quant n_blocks params") == (
        "deepseek-v2-lite",
        "Q5_K_M",
        27,
        15706484224,
    )
    assert model.file_bytes / 2**30 == pytest.approx(11.04, abs=0.005)
    assert dict(model.metadata) == tomllib.loads((FILES / "spec.toml").read_text())["metadata"]


def test_a_model_spec_with_published_files():
    model = sim.load_model(FILES / "catalogue-spec.toml", "F16")
    assert model.file_bytes / 2**30 == pytest.approx(12.833, rel=0.004)


def test_run_records(moesim):
    ((run, job), (_, pasted)), warnings = read_measured(FILES / "runs.jsonl")
    machine = job.machine
    assert fields(run, "rig series tg pp vram_mib outcome grade note") == (
        "example", "n", 30.5, 210, [17000], "ok", "B", "made up",
    )  # fmt: skip
    assert fields(job.workload, "depth prompt parallel") == (2048, 1024, 2)
    assert (job.engine.tool, job.engine.build.number) == ("llama-bench", 9222)
    assert fields(machine.gpus[0], "name slot free_mib") == ("RTX 3090", (4, 8), 23000)
    assert fields(machine.ram, "size_gib mts channels measured_gbs") == (64, 5200, 2, 70)
    assert (machine.os, machine.drive.name, warnings) == ("windows", "SATA SSD", [])
    assert job.model.label == pasted.model.label == "gpt-oss-120b:MXFP4"
    answers = map(json.loads, moesim("batch", FILES / "runs.jsonl").out.splitlines())
    assert [answer["flags"].split()[2:4] for answer in answers] == [
        ["-ncmoe", "28"],
        ["-ncmoe", "36"],
    ]


def test_a_typed_table(pc):
    [(run, job)], warnings = read_measured(FILES / "table.csv", machine=pc)
    assert fields(run, "rig tg pp vram_mib note") == ("desk", 22.5, 640, [14000], "made up")
    assert fields(job.settings, "n_gpu_layers ctx threads ubatch batch load_mode") == (
        99, 16384, 12, 1024, 4096, "none",
    )  # fmt: skip
    assert [rule.end_block for rule in job.settings.overrides] == [30]
    assert fields(job.workload, "depth prompt parallel") == (8192, 2048, 2)
    assert (job.model.label, job.engine.tool, job.engine.build.number, warnings) == (
        "qwen3-30b-a3b:Q8_0", "llama-bench", 9222, [],
    )  # fmt: skip


def test_a_price_sheet_with_every_item_of_the_template(pc):
    rows = list(csv.DictReader((FILES / "prices.csv").read_text().splitlines()))
    assert sorted(read_sheet(FILES / "prices.csv").prices.values()) == [
        float(r["price"]) for r in rows
    ]
    options = sim.upgrades(MODEL, pc, prices=FILES / "prices.csv", budget=29).options
    assert {option.name: option.price for option in options}["RTX 5090"] == 29


def test_a_calibration(pc):
    stored = json.loads((FILES / "calibration.json").read_text())["rigs"]["example"]
    card = stored["gpus"]["RTX 3090"]
    plain, calibrated = (
        sim.predict(MODEL, pc, "-ncmoe 26 -c 4096", calibration=file)
        for file in (None, FILES / "calibration.json")
    )
    for phase, term, factor in (
        ("decode", "ram", stored["host_memory"]),
        ("decode", "vram", card["decode"]),
        ("prefill", "gpu_compute", card["prefill"]),
        ("prefill", "pcie", stored["link"]),
    ):
        before, after = (getattr(result, phase).seconds[term] for result in (plain, calibrated))
        assert after / before == pytest.approx(factor, rel=1e-6)


@pytest.mark.parametrize("version", [2, 3])
def test_a_calibration_gives_its_measured_speed_whatever_the_constants(version):
    file = FILES.parent / f"calibration-{version}.json"
    (record,) = json.loads(file.read_text())["rigs"]["desk"]["measured"]
    answer = next(batch(json.dumps(record | {"rig": "desk"}), load_calibration(file)))
    assert answer["decode"]["tok_s"] == pytest.approx(22.5, rel=0.05)
    assert not [warning for warning in answer["warnings"] if "older constants" in warning]


def test_a_calibration_of_version_2_gains_a_range_and_is_added_to_as_version_3(pc, tmp_path):
    stored = json.loads((FILES.parent / "calibration-2.json").read_text())
    (record,) = stored["rigs"]["desk"]["measured"]
    stored["rigs"]["by hand"] = {"runs": 3, "host_memory": 1.4, "gpus": {"RTX 3090": {"decode": 2}}}
    (file := tmp_path / "mine.json").write_text(json.dumps(stored))
    question = json.dumps(record | {"rig": "desk"})
    plain, own = (next(batch(question, c))["decode"] for c in (None, load_calibration(file)))
    assert own["high"] / own["low"] < plain["high"] / plain["low"]

    sim.calibrate([{"rig": "desk", "flags": "-cmoe", "tg": 14}], MODEL, pc).save(file)
    saved = json.loads(file.read_text())
    assert (saved["version"], saved["rigs"]["desk"]["runs"]) == (3, 2)
    assert saved["rigs"]["desk"]["measured"][0] == record
    assert stored["rigs"]["by hand"].items() <= saved["rigs"]["by hand"].items()
