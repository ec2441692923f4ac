"""Devices are things: a new one is data alone, and none is known by where it stands."""

from dataclasses import replace

import numpy as np
import pytest

import simulator as sim
from simulator.domain.devices import DeviceKind, Devices, LinkKind
from simulator.domain.machine import Machine, Tier
from simulator.domain.schedule import Where
from simulator.domain.workload import PHASES
from simulator.engines.scheduling import capacity_for
from simulator.physics.memory.footprint import footprint_of
from simulator.studies.stages import step_of
from simulator.units import GIB

MODEL, RAM_GBS = "gpt-oss-120b", 60
PC = sim.machine(gpu="RTX 3090", cpu="7950X", ram="96GB DDR5-6000", ram_gbs=RAM_GBS)
CXL = Tier("CXL", capacity_gib=128, bandwidth_gbs=20)


def loaded_with(*tiers, flags="-cmoe -c 4096", machine=PC):
    return sim.predict(MODEL, replace(machine, tiers=tiers), flags, depth=4000)._loaded


def moved_to(tier, flags="-cmoe -c 4096", machine=PC):
    """Store the experts and the host's caches on a new device. The CPU still computes."""
    loaded = loaded_with(tier, flags=flags, machine=machine)
    job, layout = loaded.job, loaded.schedule.layout
    (index,) = [device.index for device in job.machine.devices if device.name == tier.name]
    stored = Where(
        np.where(layout.host_experts, index, layout.stored.tensors),
        np.where(layout.stored.caches == layout.devices.host, index, layout.stored.caches),
    )
    schedule = loaded.schedule._replace(layout=replace(layout, stored=stored))
    footprint = footprint_of(schedule, job.machine, capacity_for(job))
    return replace(loaded, schedule=schedule, footprint=footprint)


def test_each_device_and_link_has_a_name_a_kind_and_rates():
    gpu, host, drive, tier = replace(PC, tiers=(CXL,)).devices
    assert (gpu.kind, gpu.capacity_gib, gpu.bandwidth_gbs) == ("gpu", 24, pytest.approx(936, 0.01))
    assert gpu.link[:3] == ("PCIe 4.0 x16", LinkKind.PCIE, pytest.approx(31.5, 0.01))
    assert (host.kind, host.capacity_gib, host.bandwidth_gbs) == ("host", 96, 96)
    assert (drive.kind, drive.bandwidth_gbs) == ("drive", PC.drive.read_gbs)
    assert (tier.kind, tier.name, tier.capacity_gib, tier.bandwidth_gbs) == ("tier", "CXL", 128, 20)


def test_a_tier_holds_what_ram_could_not_up_to_its_capacity():
    small = sim.machine(gpu="RTX 3090", cpu="7950X", ram="16GB DDR5-6000")
    loaded, table = moved_to(CXL, machine=small), sim.load_model(MODEL).table
    (tier,), footprint = loaded.job.machine.devices.tiers, loaded.footprint
    assert (loaded_with(CXL, machine=small).footprint.outcome, footprint.outcome) == (
        "paging",
        "ok",
    )
    assert footprint.total[tier] == pytest.approx(table.n_bytes @ table.is_expert)
    assert footprint.room[tier] == pytest.approx(128 * GIB - footprint.total[tier])
    assert moved_to(CXL._replace(capacity_gib=32)).footprint.outcome == "oom"


def test_a_tier_as_fast_as_ram_takes_the_time_of_ram():
    flags = "-cmoe -nkvo -c 4096 --no-op-offload"
    on_tier = moved_to(CXL._replace(bandwidth_gbs=RAM_GBS), flags)
    for phase in PHASES:
        in_ram = step_of(loaded_with(flags=flags), phase)
        assert step_of(on_tier, phase).total == pytest.approx(in_ram.total)


def test_a_tier_is_read_at_its_own_rate():
    model, in_ram = sim.load_model(MODEL), step_of(loaded_with(), "decode")
    used_bytes = (model.table.n_bytes * model.activation_ratio) @ model.table.is_expert
    slow, fast = (step_of(moved_to(CXL._replace(bandwidth_gbs=n)), "decode") for n in (20, 200))
    assert slow.seconds["tier"] == pytest.approx(used_bytes / 20e9, rel=0.01)
    assert slow.tok_s < in_ram.tok_s < fast.tok_s
    assert step_of(moved_to(CXL), "prefill").tok_s < step_of(loaded_with(), "prefill").tok_s


@pytest.mark.parametrize(
    ("flags", "place"),
    [
        ("", []),
        ("-cmoe -c 4096 --moe-cache-mib 9000", []),
        ("-c 4096 -sm tensor -ncmoe 20", []),
        ("-c 4096 --rpc a -ncmoe 10", []),
        ("-c 4096", ["experts:0-9=nvme", "experts:10-29=stream", "cache=ram"]),
    ],
)
def test_no_answer_depends_on_the_order_of_devices_or_on_unused_ones(monkeypatch, flags, place):
    def answer(*tiers):
        machine = sim.machine(gpu="2x RTX 3090", cpu="7950X", ram="32GB DDR5-6000", os="windows")
        result = sim.predict(MODEL, replace(machine, tiers=tiers), flags, place=place)
        return result.to_text(details=True)

    def reordered(machine, usual=Machine.devices.func):
        """GPUs keep their places, since those are their numbers."""
        gpus = [device for device in usual(machine) if device.kind is DeviceKind.GPU]
        others = [device for device in usual(machine) if device.kind is not DeviceKind.GPU]
        return Devices(replace(one, index=n) for n, one in enumerate(gpus + others[::-1]))

    expected = answer()
    monkeypatch.setattr(Machine, "devices", property(reordered))
    assert answer(CXL) == expected
