"""Of a calibration's entries, each machine gets its own, and only what was learnt on its parts."""

import pytest

import simulator as sim
from simulator.readers.calibration import Calibration

MODEL, FLAGS = "qwen3-30b-a3b", "-cmoe -c 4096"


def machine(cpu="7950X", gpu="RTX 3090", name=None):
    return sim.machine(gpu=gpu, cpu=cpu, ram="64GB DDR5-6000", name=name)


def entry(own, factor):
    return {"host_memory": factor, "cpu": own.cpu.name, "machines": [own.label], "runs": 3}


def ram_factor(own, entries, **options):
    calibration = Calibration.parse({"rigs": entries})
    plain = sim.predict(MODEL, own, FLAGS)
    corrected = sim.predict(MODEL, own, FLAGS, calibration=calibration, **options)
    return pytest.approx(corrected.decode.seconds["ram"] / plain.decode.seconds["ram"])


def test_an_entry_is_picked_by_rig_before_the_machines_name():
    pc = machine(name="b")
    entries = {name: entry(pc, factor) for name, factor in (("a", 2), ("b", 3), ("c", 4))}
    assert ram_factor(pc, entries) == 3
    assert ram_factor(pc, entries, rig="c") == 4


def test_machines_under_one_name_are_told_apart_by_their_parts():
    machines = [machine(), machine(gpu="RTX 4090"), machine(cpu="9950X")]
    names = ["my-machine", "my-machine~2", "my-machine~3"]
    entries = {
        name: entry(own, n + 2) for n, (name, own) in enumerate(zip(names, machines, strict=True))
    }
    assert [ram_factor(own, entries) for own in machines] == [2, 3, 4]


def test_an_unnamed_machine_takes_the_entry_with_its_cpu_or_is_asked_to_choose():
    entries = {"a": entry(machine(cpu="9950X"), 2), "b": entry(machine(), 3)}
    assert ram_factor(machine(gpu="RTX 4090"), entries) == 3
    with pytest.raises(sim.InputError, match="--rig: a, b"):
        ram_factor(machine(cpu="7700X"), entries)


def test_the_hosts_factors_do_not_follow_to_another_cpu():
    entries = {"a": entry(machine(), 2)}
    other = machine(cpu="9950X")
    assert ram_factor(other, entries) == 1
    result = sim.predict(MODEL, other, FLAGS, calibration=Calibration.parse({"rigs": entries}))
    assert any("only its GPU corrections apply" in warning for warning in result.warnings)


def test_diagnose_judges_each_rig_against_its_own_entry():
    pc, tok_s = machine(), sim.predict(MODEL, machine(), FLAGS).decode.tok_s
    calibration = Calibration.parse({"rigs": {"fast": entry(pc, 1), "slow": entry(pc, 4)}})
    runs = [{"rig": rig, "flags": FLAGS, "tg": tok_s / 3} for rig in ("slow", "fast")]
    result = sim.diagnose(MODEL, pc, runs=runs, calibration=calibration)
    assert {rig.rig: rig.normal for rig in result.rigs} == {"slow": True, "fast": False}


def test_factors_written_by_hand_do_not_narrow_the_range():
    pc = sim.machine(gpu="RTX 3060", cpu="7950X", ram="64GB DDR5-6000", os="windows")
    calibration = Calibration.parse({"rigs": {"a": entry(pc, 1) | {"overflow": 1}}})
    plain = sim.predict(MODEL, pc, "-ngl 99 -c 4096")
    corrected = sim.predict(MODEL, pc, "-ngl 99 -c 4096", calibration=calibration)
    assert plain.outcome == "spill"
    assert corrected.decode.low == pytest.approx(plain.decode.low, rel=0.01)
