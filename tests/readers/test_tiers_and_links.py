"""Tiers, several drives and NVLink as people describe them, and computers named by their boxes."""

import pytest

import simulator as sim
from simulator.readers.machine import catalogue
from simulator.readers.machine.nvlink import nvlink_row
from simulator.readers.runs.hardware import RunHardware, hardware_of, machine_of

CXL = {"name": "CXL", "capacity_gib": 128, "bandwidth_gbs": 20}
FILE = """
gpu = "2x RTX 3090"
nvlink = true
drive = { name = "Samsung 990 Pro", count = 4 }

[[tier]]
name = "CXL"
capacity_gib = "1 TB"
bandwidth_gbs = 20
latency_us = 0.25
"""


def test_a_machine_file_and_a_run_record_keep_them(tmp_path):
    (path := tmp_path / "box.toml").write_text(FILE)
    read = sim.load_machine(path)
    recorded = machine_of(RunHardware.parse(hardware_of(read)), None, "")
    for machine in (read, recorded):
        assert machine.tiers == (("CXL", 1024, 20, 0.25),)
        assert machine.drive[1:] == (6, 4)
        assert machine.nvlinked == [(0, 1)]
    unlinked = sim.machine(gpu="2x H100 SXM", nvlink=False)
    assert machine_of(RunHardware.parse(hardware_of(unlinked)), None, "").nvlinked == []


def test_a_figure_changes_every_tier_or_the_one_that_it_names():
    figures = {"tier_gbs:b": 7, "tier_gbs": 5}
    machine = sim.machine(ram=64, tier=[CXL, CXL | {"name": "B"}], **figures)
    assert [tier.bandwidth_gbs for tier in machine.tiers] == [5, 7]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"tier": CXL | {"name": "RAM"}}, "already has a place 'RAM'"),
        ({"tier": CXL | {"name": "gpu 1"}}, "already has a place"),
        ({"tier": CXL | {"name": "a=b"}}, "cannot name a tier"),
        ({"tier": [CXL, CXL | {"name": "cxl"}]}, "two tiers are named"),
        ({"tier": {"name": "cxl", "capacity_gib": 8}}, "bandwidth_gbs"),
        ({"tier": CXL | {"latency_us": -1}}, "latency_us"),
        ({"tier": CXL, "tier_gbs:pmem": 5}, "the machine has CXL"),
        ({"tier_gbs": 5}, "the machine has none"),
        ({"remote": {"ram": 64, "tier": [CXL]}}, "only your own computer"),
        ({"drive": "0x NVMe"}, "count"),
        ({"drive": "NVMe x4"}, "several like '4x NVMe'"),
        ({"drive": {"name": "2x NVMe", "count": 3}}, "give one count"),
        ({"gpu": "2x RTX 4090", "nvlink": True}, "no NVLink is listed for RTX 4090"),
        ({"gpu": "2x RTX 4090 NVLink"}, "no NVLink is listed for RTX 4090"),
        ({"gpu": "2x DGX Spark"}, "a computer of its own.*--rpc"),
        ({"unified": "2x DGX Spark"}, "a computer of its own"),
        ({"cpu": "two DGX Spark"}, "a computer of its own"),
    ],
)
def test_what_cannot_be_is_refused_with_its_cause(parts, message):
    with pytest.raises(sim.InputError, match=message):
        sim.machine(**parts)


@pytest.mark.parametrize(
    ("typed", "gbs", "count"),
    [
        ("4x Samsung 990 Pro 2TB", 6, 4),
        ("four NVMe drives in RAID 0", 6, 4),
        ("2 SATA SSDs", 0.45, 2),
        ("4 TB NVMe", 6, 1),
        ({"name": "2x NVMe, as measured", "read_gbs": 11}, 11, 1),
    ],
)
def test_drives_are_counted_as_typed(typed, gbs, count):
    assert sim.machine(drive=typed).drive[1:] == (gbs, count)


@pytest.mark.parametrize(
    ("typed", "joined"),
    [
        ("2x RTX 3090", []),
        ("dual 3090 + NVLink", [(0, 1)]),
        ("P40 + 2x 3090 (PCIe 4.0 x8, NVLink)", [(1, 2)]),
        ("5x 3090 with NVLink bridges", [(0, 1), (2, 3)]),
        ("4x H100 SXM", [(0, 1, 2, 3)]),
        ("4x H100 SXM (no NVLink)", []),
        ({"name": "RTX 5090", "count": 3, "nvlink_gbs": 100}, [(0, 1, 2)]),
    ],
)
def test_nvlink_joins_the_cards_that_it_can(typed, joined):
    machine = sim.machine(gpu=typed)
    assert (machine.nvlinked, machine.warnings) == (joined, ())


@pytest.mark.parametrize("parts", [{"gpu": "3090"}, {"gpu": "2x 3090", "backend": "vulkan"}])
def test_nvlink_that_is_left_out_is_warned_of(parts):
    result = sim.predict("gpt-oss-20b", sim.machine(nvlink=True, **parts))
    assert any("NVLink is left out" in warning for warning in result.warnings)


def test_nvlink_is_listed_as_assumed_only_where_it_is_used():
    linux, windows = (sim.machine(gpu="2x H100 SXM", os=os) for os in ("linux", "windows"))
    assert ("nvlink" in linux.assumed, "nvlink" in windows.assumed) == (True, False)


def test_every_row_of_the_nvlink_table_is_for_a_listed_card():
    cards = [row["name"] for table in ("gpus", "more_gpus") for row in catalogue.rows(table)]
    used = {row["cards"] for row in map(nvlink_row, cards) if row}
    assert used == {row["cards"] for row in catalogue.rows("nvlink")}


@pytest.mark.parametrize(
    ("typed", "chip", "gib"),
    [
        ("Framework Desktop 128GB", "Ryzen AI Max+ 395", 128),
        ("Framework Desktop (32 GB)", "Ryzen AI Max 385", 32),
        ("M4 Max 64 GB", "Apple M4 Max 40c", 64),
        ("MacBook Pro M4 Max", "Apple M4 Max 40c", 128),
    ],
)
def test_a_computer_is_found_by_the_name_on_its_box(typed, chip, gib):
    machine = sim.machine(unified=typed)
    assert (machine.gpus[0].name, machine.ram.size_gib) == (chip, gib)
