"""Names of parts and models: found as people and programs spell them, and never swapped."""

import re

import pytest

import simulator as sim
from simulator.domain.names import words
from simulator.readers.machine import catalogue
from simulator.readers.model.catalogue import (
    catalogue_entry_for,
    known_name,
)
from simulator.readers.model.releases import releases


def changed(name, suffixes):
    """The name with one number changed, one suffix added, or one of those taken away."""
    for number in re.finditer(r"\d+", name):
        for other in (int(number[0]) + 1, int(number[0]) + 10, f"{number[0]}0"):
            yield f"{name[: number.start()]}{other}{name[number.end() :]}"
    for suffix in suffixes:
        yield name.replace(suffix, "") if f"{suffix} " in f"{name} " else name + suffix


@pytest.mark.parametrize(
    ("table", "suffixes"),
    [
        ("gpus", [" Ti", " Super", " XT", " XTX", " Laptop", "M", " GRE"]),
        ("more_gpus", [" Ti", " XT", " Laptop", "M"]),
        ("cpus", ["X", "X3D", "H", "HX", "G", "U", "T", " v2"]),
        ("unified", [" Pro", " Ultra"]),
        ("integrated", ["M", "V"]),
    ],
)
def test_a_changed_number_or_suffix_never_gives_the_neighbour(table, suffixes):
    index = catalogue.index(table)
    for name, row in index.entries.items():
        assert index.get(name) is row
        listed = {words(alias) for alias in row["aliases"].split("|")}
        for other in changed(name, suffixes):
            assert index.get(other) is not row or words(other) in listed, other


def test_a_changed_model_name_never_gives_the_neighbour():
    for name in {release.shapes for release in releases().values()}:
        siblings = [one for one in releases().values() if one.shapes == name]
        listed = [spelling for one in siblings for spelling in (one.name, *one.other_names)]
        for other in changed(name, ["-air", "-flash", "-lite", "-mini", "-pro"]):
            if other not in listed and not re.search(r"-2\d{3}$", other):  # a later date may share
                assert known_name(other) != name, other
                entry = catalogue_entry_for(f"{other}-Q4_K_M.gguf")
                assert (
                    entry is None
                    or known_name(entry.partition(":")[0]) != name
                    or any(other.startswith(one) for one in listed if one != name)
                ), other


@pytest.mark.parametrize(
    ("typed", "listed"),
    [
        ("NVIDIA GB10", "DGX Spark GB10"),
        ("NVIDIA A16", "A16 PCIe"),
        ("NVIDIA GeForce GTX 1050", "GTX 1050"),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", "RTX 4060 Laptop"),
        ("NVIDIA GeForce RTX 3050 6GB Laptop GPU", "RTX 3050 Laptop 6GB"),
        ("NVIDIA GeForce RTX 2070 with Max-Q Design", "RTX 2070 Max-Q"),
        ("NVIDIA RTX 2000 Ada Generation Laptop GPU", "RTX 2000 Ada Laptop"),
        ("NVIDIA RTX A3000 12GB Laptop GPU", "RTX A3000 Laptop 12GB"),
        ("NVIDIA A100-SXM4-80GB", "A100 SXM4 80GB"),
        ("NVIDIA A100 80GB PCIe", "A100 PCIe 80GB"),
        ("Tesla V100-PCIE-32GB", "Tesla V100 PCIe 32GB"),
        ("NVIDIA GeForce RTX 5090 D v2", "RTX 5090 D V2"),
        ("NVIDIA Corporation GA102 [GeForce RTX 3090] (rev a1)", "RTX 3090"),
        ("GA106 [GeForce RTX 3060 Lite Hash Rate] [10de:2504]", "RTX 3060 12GB"),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", "RX 7900 XTX"),
        ("AMD Radeon RX 7900 XT, gfx1100 (0x1100)", "RX 7900 XT"),
        ("AMD Radeon RX 9060", "RX 9060"),
        ("Radeon 8060S Graphics (RADV GFX1151)", "Ryzen AI Max+ 395"),
        ("AMD Radeon(TM) 780M Graphics", "Radeon 780M DDR5-5600"),
        ("Intel(R) Arc(tm) A770 Graphics (DG2)", "Arc A770 16GB"),
        ("Intel(R) Arc(TM) 140V GPU (16GB)", "Arc 140V"),
        ("Intel(R) UHD Graphics 770", "UHD Graphics 770"),
        ("Apple M3 Max (30-core GPU)", "Apple M3 Max 30c"),
        ("M4 Max 32", "Apple M4 Max 32c"),
        ("ASUS RTX 4070 Ti SUPER OC", "RTX 4070 Ti Super"),
    ],
)
def test_a_gpu_is_found_as_its_driver_spells_it(typed, listed):
    found = sim.machine(gpu=typed)
    assert ([gpu.name for gpu in found.gpus], found.warnings) == ([listed], ())


@pytest.mark.parametrize(
    ("typed", "listed"),
    [
        ("AMD Ryzen 9 7950X 16-Core Processor", "Ryzen 9 7950X"),
        ("AMD Ryzen 7 2700X Eight-Core Processor", "Ryzen 7 2700X"),
        ("AMD Ryzen Threadripper PRO 5975WX 32-Cores", "Threadripper PRO 5975WX"),
        ("AMD Ryzen 7 7840HS w/ Radeon 780M Graphics", "Ryzen 7 7840HS"),
        ("Model name:   13th Gen Intel(R) Core(TM) i9-13900K", "Core i9-13900K"),
        ("Intel(R) Xeon(R) CPU E5-2696 v4 @ 2.20GHz", "Xeon E5-2696 v4"),
        ("Intel(R) Core(TM) Ultra 9 285H", "Core Ultra 9 285H"),
        ("Apple M2", "Apple M2 10c"),
    ],
)
def test_a_cpu_is_found_as_lscpu_spells_it(typed, listed):
    found = sim.machine(cpu=typed)
    assert (found.cpu.name, found.gpus, found.warnings) == (listed, (), ())


def test_a_count_may_follow_the_name():
    found = sim.machine(cpu="EPYC 9135*2", gpu="RTX 3090 x3")
    assert (found.cpu.sockets, len(found.gpus)) == (2, 3)


@pytest.mark.parametrize("typed", ["AMD RTX 3090", "NVIDIA A770", "RTX 3090 Super", "RX 7900 XTXX"])
def test_a_card_that_does_not_exist_is_refused(typed):
    with pytest.raises(sim.InputError, match="unknown GPU"):
        sim.machine(gpu=typed)


def test_a_family_from_lspci_is_told_apart_by_its_memory_or_else_warned_of():
    name = "Advanced Micro Devices, Inc. [AMD/ATI] Navi 31 [Radeon RX 7900 XT/7900 XTX] (rev c8)"
    sized = sim.machine(gpu={"name": name, "vram_gib": 24})
    assert (sized.gpus[0].name, sized.warnings) == ("RX 7900 XTX", ())
    assert sim.machine(gpu=name).warnings[0].candidates == ("RX 7900 XT", "RX 7900 XTX")
    mi50 = {"name": "Radeon Pro VII/Radeon Instinct MI50 32GB", "vram_gib": 32}
    assert sim.machine(gpu=mi50).gpus[0].name == "Instinct MI50 32GB"


@pytest.mark.parametrize(
    ("typed", "relative"),
    [
        ("Core i9-9900KF", "Core i9-9900K"),
        ("Ryzen 9 5900HX", "Ryzen 7 5800H"),
        ("AMD Ryzen AI 9 HX 470", "Ryzen AI 9 HX 370"),
        ("Core Ultra 5 250K Plus", "Core Ultra 5 245K"),
        ("Xeon Gold 6530", "Xeon Gold 6430"),
        ("EPYC 7552", "EPYC 7542"),
        ("Xeon E5-2695 v4", "Xeon E5-2696 v4"),
    ],
)
def test_an_unlisted_cpu_takes_its_relative_with_a_warning_and_a_wider_range(typed, relative):
    unlisted, listed = (
        sim.predict("gpt-oss-20b", sim.machine(cpu=name), "-c 4096 -t 4")
        for name in (typed, relative)
    )
    assert unlisted.decode.tok_s == listed.decode.tok_s
    assert unlisted.decode.low < listed.decode.low
    assert any(typed in warning and relative in warning for warning in unlisted.warnings)


@pytest.mark.parametrize(
    ("typed", "relative"),
    [
        ("AMD Radeon Graphics (RADV GFX1151)", "Ryzen AI Max+ 395"),
        ("Intel(R) Arc(TM) Graphics", "Arc Graphics 128EU"),
        ("Radeon 870M", "Radeon 8"),
        ("Radeon Vega 7", "Radeon Vega"),
        ("NVIDIA RTX PRO 3000 Blackwell Generation Laptop GPU", "RTX 5070 Ti Laptop"),
    ],
)
def test_an_unlisted_gpu_takes_its_relative_with_a_warning(typed, relative):
    found = sim.machine(gpu=typed)
    assert relative in found.warnings[0].relative
    assert "gpu" in found.assumed


def test_a_gpu_inside_a_cpu_reads_the_hosts_ram():
    found = sim.machine(gpu="Intel Arc 140T", cpu="Core Ultra 9 285H", ram="32GB LPDDR5X-8533")
    assert found.gpus[0].integrated
    assert found.gpus[0].bandwidth_gbs == pytest.approx(8533 * 16 / 1000)
    assert found.cpu.cores == 16


@pytest.mark.parametrize(
    ("typed", "file"),
    [
        ("qwen3.6-35b-a3b", "qwen3.6-35b-a3b"),
        ("Qwen3-VL-30B-A3B-Instruct", "qwen3-vl-30b-a3b-instruct"),
        ("deepseek-r1", "deepseek-r1"),
        ("gpt-oss:20b", "gpt-oss-20b"),
        ("qwen3-8b", "qwen3-8b"),
    ],
)
def test_a_model_keeps_the_name_that_was_asked_for(typed, file, pc):
    model = sim.load_model(typed)
    assert model.name == sim.load_model(model, "Q8_0").name == file
    assert model.name == file


def test_an_alias_still_finds_the_runs_of_its_shape(pc):
    assert sim.predict("qwen3.6-35b-a3b", pc).nearest_runs
    assert sim.load_model("qwen3-8b").params == 8_190_735_360


@pytest.mark.parametrize(
    ("file", "entry"),
    [
        ("Qwen3.8-27B-Q8_0_MTP.gguf", "qwen3.8-27b:Q8_0"),
        ("Qwen3.6-35B-A3B-MTP-MXFP4_MOE_BF16.gguf", "qwen3.6-35b-a3b-mtp:MXFP4"),
        ("DeepSeek-V3.2-UD-Q2_K_XL.gguf", "deepseek-v3.2:UD-Q2_K_XL"),
        ("GLM-4_5-Air-Q4_K_M.gguf", "glm-4.5-air:Q4_K_M"),
        ("DeepSeek-R1-0528-Qwen3-8B-Q8_0.gguf", "deepseek-r1-0528-qwen3-8b:Q8_0"),
        ("mixtral-8x7b-instruct-v0.1.Q4_K_M.gguf", "mixtral-8x7b-instruct:Q4_K_M"),
        ("GLM-5.3-Q4_K_M.gguf", None),
        ("DeepSeek-R1-Distill-Qwen-1.5B-Q4_K_M.gguf", None),
        ("dspark-DeepSeek-V4-Flash-0731-Q8_0.gguf", None),
    ],
)
def test_a_file_name_gives_its_own_model_or_none(file, entry):
    assert catalogue_entry_for(file) == entry


def test_an_unknown_label_is_warned_of_or_estimated_from_the_size(moesim):
    command = ["predict", "--gpu", "3090", "--json", "--command"]
    command.append("llama-server -m Qwen3.6-35B-A3B-APEX-I-Compact.gguf -ngl 99 -c 8192")
    assert "--file-gib" in moesim(*command).err
    memory = moesim(*command, "--file-gib", 16).json["memory"]
    weights = memory["gpus"][0]["weights_mib"] + memory["host"]["weights_mib"]
    assert weights == pytest.approx(16 * 1024, rel=0.005)
    named = sim.load_model("glm-4.5-air:Ultra-Mini", file_gib=40)
    assert named.file_bytes == pytest.approx(40 * 2**30, rel=0.005)
