import pytest
import tomli_w

import simulator as sim
from simulator.readers.machine import catalogue, probes
from simulator.readers.machine.completion import Seen, SeenCard, completed
from simulator.readers.machine.detect import detected
from simulator.readers.machine.typed import parse_ram

FILE = (
    'name = "pc"\ncpu = "7950X"\nram = "2x32GB DDR5-6000"\n\n[[gpu]]\nname = "RTX 3090"\n'
    "free_mib = 23000\n"
)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("3090", "RTX 3090"),
        ("rtx-3090", "RTX 3090"),
        ("NVIDIA GeForce RTX 3090Ti", "RTX 3090 Ti"),
        ("RTX 3090 24GB", "RTX 3090"),
        ("3060", "RTX 3060 12GB"),
        ("7900xtx", "RX 7900 XTX"),
        ({"name": "RTX 5060 Ti", "vram_gib": "8GB"}, "RTX 5060 Ti 8GB"),
        ("M4 Max", "Apple M4 Max 40c"),
    ],
)
def test_gpu_names_match_loosely(typed, name):
    assert sim.machine(gpu=typed).gpus[0].name == name


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("7950x", "Ryzen 9 7950X"),
        ("AMD Ryzen 9 7950X 16-Core Processor", "Ryzen 9 7950X"),
        ("13th Gen Intel(R) Core(TM) i9-13900K", "Core i9-13900K"),
        ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", "Xeon E5-2680 v4"),
    ],
)
def test_cpu_names_match_loosely(typed, name):
    assert sim.machine(cpu=typed).cpu.name == name


@pytest.mark.parametrize(
    ("table", "part"), [("gpus", "gpu"), ("cpus", "cpu"), ("unified", "unified")]
)
def test_every_catalogue_row_has_a_source_and_gives_a_prediction(table, part):
    for row in catalogue.rows(table):
        assert row["source"] or row["unchecked_fields"]
        for alias in filter(None, [row["name"], *row["aliases"].split("|")]):
            assert catalogue.index(table).find(alias) is row
        assert (
            sim.predict(
                "llama-2-7b", sim.machine(**{part: row["name"]}), "-ngl 9 -c 512"
            ).decode.tok_s
            > 0
        )


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"gpu": "RTX 3091"}, "Did you mean RTX 3090"),
        ({"gpu": "Tesla V100 SXM2"}, "ambiguous"),
        ({"cpu": "7951X"}, "unknown CPU"),
        ({"ram": "lots"}, "2x32GB DDR5-6000"),
        ({"ram": "0GB"}, "size_gib"),
        ({"gpu": {"name": "3090", "vram": 24}}, "Did you mean vram_gib"),
        ({"gpu": "3090", "vram_gbs": float("nan")}, "vram_gbs"),
        ({"gpu": "3090", "ram_gbs": -5}, "ram_gbs"),
        ({"gpu": "3090", "pcie": "9.0x16"}, "not a link"),
    ],
)
def test_bad_parts_name_their_cause(parts, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.machine(**parts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2x32GB DDR5-6000", {"size_gib": 64, "modules": 2, "type": "ddr5", "mts": 6000}),
        ("64gb ddr4 3200mhz", {"size_gib": 64, "type": "ddr4", "mts": 3200}),
        (
            "1 TB DDR5 4800 MT/s, 12 channels",
            {"size_gib": 1024, "type": "ddr5", "mts": 4800, "channels": 12},
        ),
        ("64GB (2x32GB) CL30 dual channel", {"size_gib": 64, "modules": 2, "channels": 2}),
    ],
)
def test_ram_as_people_type_it(text, expected):
    assert parse_ram(text) == expected


def ram_gbs(**parts):
    decode = sim.predict("llama-2-7b:F16", sim.machine(**parts), "-c 512").decode
    return 13.21 / decode.seconds["ram"]


def test_ram_bandwidth_follows_channels_and_is_capped_by_ccds_cores_and_numa():
    assert ram_gbs(cpu="7950X", ram="1x64GB DDR5-6000") == pytest.approx(
        ram_gbs(cpu="7950X", ram="64GB DDR5-6000") / 2, rel=0.02
    )
    assert ram_gbs(cpu="7700X", ram="DDR5-8000") == pytest.approx(
        ram_gbs(cpu="7700X", ram="DDR5-6000")
    )
    assert ram_gbs(cpu="7700X", ram="DDR5-6000") < 63
    assert ram_gbs(cpu={"name": "7950X", "cores": 1}, ram="DDR5-6000") < 30
    assert ram_gbs(cpu={"name": "EPYC 7532", "sockets": 2}) < 1.9 * ram_gbs(cpu="EPYC 7532")
    assert ram_gbs(cpu="7700X", ram_gbs=90) > 75


@pytest.mark.parametrize(
    ("cpu", "ram", "mts", "is_warned"),
    [
        ("7950X", "4x48GB DDR5", 3600, False),
        ("7950X", "192GB", 3600, False),
        ("7950X", "192GB DDR5-6000", 6000, True),
        ("7950X", "4x32GB DDR5-6000", 6000, True),
        ("7950X", "2x32GB DDR5-6000", 6000, False),
        ("7950X", "128GB", 5600, False),
        ("5600X", "4x32GB", 3200, False),
        ("EPYC 9354", "768GB", 4800, False),
    ],
)
def test_four_ddr5_modules_run_at_their_rating_unless_a_speed_is_stated(cpu, ram, mts, is_warned):
    machine = sim.machine(cpu=cpu, ram=ram)
    assert (machine.ram.mts, bool(machine.warnings)) == (mts, is_warned)


@pytest.mark.parametrize(
    "parts",
    [
        {"gpu": "RX 7900 XTX", "backend": "cuda"},
        {"gpu": "RTX 3090", "backend": "rocm"},
        {"gpu": "RTX 3090", "backend": "sycl"},
        {"gpu": "RTX 3090", "backend": "metal"},
        {"gpu": "RTX 3090", "backend": "cuda", "os": "macos"},
        {"gpu": "MI300X", "backend": "vulkan"},
        {"unified": "M4 Max", "backend": "cuda"},
        {"unified": "M2 Max", "backend": "metal", "os": "linux"},
        {"unified": "Strix Halo", "backend": "cuda"},
    ],
)
def test_a_backend_that_cannot_run_the_gpu_is_refused(parts):
    with pytest.raises(sim.InputError, match="backend cannot run"):
        sim.machine(**parts)


def test_a_backend_uses_only_the_cards_that_it_can_run():
    machine = sim.machine(gpu=["RX 7900 XTX", "RTX 3090"], backend="cuda")
    assert [gpu.name for gpu in machine.gpus] == ["RTX 3090"]
    unlisted = {"name": "Prototype", "vram_gib": 16, "bandwidth_gbs": 500}
    assert sim.machine(gpu=unlisted, backend="rocm").gpus


def test_a_log_that_calls_radeons_cuda_devices_is_of_a_rocm_build():
    seen = Seen(cards=(SeenCard("Radeon RX 7900 XTX"),), backend="cuda")
    assert completed(None, seen, was_run=True)[0].backend == "rocm"


@pytest.mark.parametrize(
    ("gpu", "cpu", "slot", "link"),
    [
        ("RTX 5060 Ti", "7950X", None, "PCIe 5.0 x8"),
        ("RTX 5090", "Core i7-7700", None, "PCIe 3.0 x16"),
        ("RTX 5090", "7950X", "OCuLink", "PCIe 4.0 x4"),
        ("RTX 3090", "7950X", "Thunderbolt 4", "PCIe 3.0 x4"),
    ],
)
def test_the_link_is_the_narrower_of_card_and_slot(gpu, cpu, slot, link):
    machine = sim.machine(gpu={"name": gpu, "pcie": slot}, cpu=cpu)
    assert str(machine.pcie_of(machine.gpus[0])) == link


def test_an_unreleased_gpu_needs_only_its_memory_and_bandwidth():
    future = sim.machine(gpu={"name": "next year's", "vram_gib": 96, "bandwidth_gbs": 3000})
    result = sim.predict("gpt-oss-120b", future, "-c 4096")
    assert (
        result.decode.tok_s
        > sim.predict("gpt-oss-120b", sim.machine(gpu="RTX 6000 Ada", vram_gib=96)).decode.tok_s
    )
    assert any("not in the catalogue" in note for note in result.assumptions)


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.replace("cpu", "CPU")
        .replace("free_mib", "Free-MiB")
        .replace("[[gpu]]", "[[GPU]]")
        .encode(),
        FILE.replace("23000", '"23 000 MiB"').replace('"pc"', "\u201cpc\u201d").encode(),
        f"version = 1\n{FILE}".encode(),
    ],
)
def test_machine_files_as_people_save_them(tmp_path, content):
    (tmp_path / "m.toml").write_bytes(content)
    expected = sim.machine(
        name="pc", cpu="7950X", ram="2x32GB DDR5-6000", gpu={"name": "3090", "free_mib": 23000}
    )
    assert sim.load_machine(tmp_path / "m.toml") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 2\ncpu = 1", "version 2"),
        ("gpu = RTX", "not valid TOML"),
        ("cpus = 1", "Did you mean cpu"),
        ("", "no hardware"),
    ],
)
def test_bad_machine_files(tmp_path, text, cause):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(sim.InputError, match=cause):
        sim.load_machine(tmp_path / "m.toml")


def with_probes(monkeypatch, tmp_path, **answers):
    for probe, answer in answers.items():
        monkeypatch.setattr(probes, probe, lambda answer=answer: answer)
    content, missing = detected(measure=False)
    (tmp_path / "m.toml").write_text(tomli_w.dumps(content))
    return sim.load_machine(tmp_path / "m.toml"), missing


def test_detect_turns_probes_into_a_machine(monkeypatch, tmp_path):
    machine, missing = with_probes(
        monkeypatch,
        tmp_path,
        system="windows",
        ram_gib=63.2,
        memory_modules=[("DDR5", 6400), ("DDR5", 6000)],  # They run at the slower speed.
        cpu={
            "name": ("AMD Ryzen 9 7950X 16-Core Processor"),
            "sockets": 1,
            "cores": 16,
            "isa": "avx512",
            "quota": None,
        },
        nvidia_gpus=[
            {
                "name": ("NVIDIA GeForce RTX 4060 Ti"),
                "vram_gib": 16,
                "desktop_mib": 700,
                "pcie": "4.0x8",
            }
        ],
        other_gpus=[{"name": "AMD Radeon(TM) Graphics"}],
    )
    assert machine.label == "RTX 4060 Ti 16GB, Ryzen 9 7950X, 64 GiB DDR5-6000"
    assert (machine.os, machine.gpus[0].desktop_mib, len(missing)) == ("windows", 700, 1)


def test_detect_finds_a_macs_gpu_bin(monkeypatch, tmp_path):
    cpu = {"name": "Apple M4 Max", "sockets": 1, "cores": 14, "isa": "neon", "quota": None}
    machine, missing = with_probes(
        monkeypatch,
        tmp_path,
        system="macos",
        ram_gib=36,
        memory_modules=[],
        cpu=cpu,
        apple_gpu_cores=32,
    )
    assert (machine.gpus[0].name, machine.ram.size_gib, missing) == ("Apple M4 Max 32c", 36, [])


def test_amd_cards_are_read_from_sysfs(monkeypatch, tmp_path):
    monkeypatch.setattr(probes, "system", lambda: "linux")
    device = tmp_path / "card0" / "device"
    device.mkdir(parents=True)
    files = {
        "vendor": "0x1002",
        "product_name": "Radeon RX 7900 XTX",
        "mem_info_vram_total": 25753026560,
        "mem_info_vram_used": 2**29,
    }
    for name, value in (
        files | {"max_link_speed": "16.0 GT/s PCIe", "current_link_width": 16}
    ).items():
        (device / name).write_text(f"{value}\n")
    assert probes.other_gpus(tmp_path) == [
        {"name": "Radeon RX 7900 XTX", "vram_gib": 24, "desktop_mib": 512, "pcie": "4.0x16"}
    ]


def test_detect_on_this_computer_writes_a_usable_file_and_keeps_an_edited_one(
    moesim, tmp_path, monkeypatch
):
    cpu = probes.cpu()  # It takes a second, so it is asked once.
    monkeypatch.setattr(probes, "cpu", lambda: cpu)
    monkeypatch.setattr(probes, "_LEAST_SCANNED_BYTES", 0)
    monkeypatch.setattr(probes, "_TRIAL_SECONDS", 0.05)
    path = tmp_path / "here.toml"
    assert moesim("detect", "-o", path).status == 0
    assert sim.load_machine(path).ram.measured_gbs > 0
    edited = path.read_text() + "# mine\n"
    path.write_text(edited)
    assert moesim("detect", "--no-measure", "-o", path).status == 2
    assert path.read_text() == edited


def cpu_named(name, cores):
    return {"name": name, "sockets": 1, "cores": cores, "isa": "avx2", "quota": None}


def test_detect_knows_a_dgx_spark(monkeypatch, tmp_path):
    machine, _ = with_probes(
        monkeypatch, tmp_path, system="linux", ram_gib=119.7, cpu=cpu_named("Cortex-X925", 20),
        nvidia_gpus=[{"name": "NVIDIA GB10"}], other_gpus=[], memory_modules=[],
    )  # fmt: skip
    assert machine.label == "DGX Spark GB10, 128 GiB LPDDR5X-8533"


@pytest.mark.parametrize(
    "name",
    [
        "Advanced Micro Devices, Inc. [AMD/ATI] Strix Halo [Radeon Graphics / Radeon 8050S "
        "Graphics / Radeon 8060S Graphics] (rev c1)",
        "AMD Radeon Graphics",
    ],
)
def test_detect_adds_strix_halos_carve_out_to_its_memory(monkeypatch, tmp_path, name):
    machine, _ = with_probes(
        monkeypatch, tmp_path, system="linux", ram_gib=31, nvidia_gpus=[], memory_modules=[],
        cpu=cpu_named("AMD RYZEN AI MAX+ 395 w/ Radeon 8060S", 16),
        other_gpus=[{"name": name, "vram_gib": 96}],
    )  # fmt: skip
    assert machine.label == "Ryzen AI Max+ 395, 128 GiB LPDDR5X-8000"


@pytest.mark.parametrize(
    ("probed", "listed"),
    [
        ({"name": "Navi 31 [Radeon RX 7900 XT/7900 XTX]", "vram_gib": 19.98}, "RX 7900 XT"),
        ({"name": "AMD Radeon RX 9060 XT", "vram_gib": 7.9}, "RX 9060 XT 8GB"),
    ],
)
def test_detect_tells_radeons_apart_by_their_memory(monkeypatch, tmp_path, probed, listed):
    machine, _ = with_probes(
        monkeypatch, tmp_path, system="linux", ram_gib=31, nvidia_gpus=[], memory_modules=[],
        cpu=cpu_named("AMD Ryzen 5 5600X 6-Core Processor", 6), other_gpus=[probed],
    )  # fmt: skip
    assert ([gpu.name for gpu in machine.gpus], machine.warnings) == ([listed], ())


def test_a_radeons_link_is_its_slots_and_not_the_one_inside_it(tmp_path):
    port = tmp_path
    for name, speed, width in [("root", 16, 8), ("up", 32, 8), ("down", 32, 16), ("gpu", 32, 16)]:
        (port := port / name).mkdir()
        (port / "max_link_speed").write_text(f"{speed}.0 GT/s PCIe")
        (port / "current_link_width").write_text(str(width))
    assert probes._slot_link(port) == "4.0x8"


@pytest.mark.parametrize(
    ("flags", "isa"), [(["avx2", "avx512f"], "avx512"), (["avx2"], "avx2"), (["sse4_2"], "sse4")]
)
def test_the_widest_instruction_set_is_detected(flags, isa):
    assert probes._instruction_set("X86_64", flags) == isa
