"""Models and parts as people type them, with counts, owners, labels and notes around the name."""

import pytest
from helpers import PC

import simulator as sim
from simulator.domain.model_notes import FineTune, Pruned, ShapedFromName
from simulator.readers.machine.typed import parse_ram
from simulator.readers.model.named import Named, load_named_file, reconciled


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("someone/GLM-4.7-Flash-GGUF:UD-Q4_K_XL", "glm-4.7-flash:UD-Q4_K_XL"),
        ("zai-org_GLM-4.7-Flash-Q5_K_L", "glm-4.7-flash:Q5_K_L"),
        ("GLM 4.7 Flash (q8 0)", "glm-4.7-flash:Q8_0"),
        ("GLM-4_7-Flash.i1-IQ3_KS.gguf", "glm-4.7-flash:IQ3_KS"),
        ("GLM-4.5-Air 106B Q8_0 by unsloth", "glm-4.5-air:Q8_0"),
        ("llama4:scout Q8_0", "llama-4-scout:Q8_0"),
        ("glm-4.7-flash:latest", "glm-4.7-flash:Q4_K_M"),
        ("Qwen/Qwen3-30B-A3B-FP8", "qwen3-30b-a3b:FP8"),
        ("qwen3-30b-a3b@q8_0", "qwen3-30b-a3b:Q8_0"),
        ("qwen/qwen3-coder-30b@4bit", "qwen3-coder-30b-a3b:4BIT"),
        ("ollama.com/library/qwen3:30b-a3b-q8_0", "qwen3-30b-a3b:Q8_0"),
        ("Q8_0 qwen3_30b_a3b", "qwen3-30b-a3b:Q8_0"),
    ],
)
def test_a_listed_model_is_found_with_its_owner_and_label(typed, label):
    model = sim.load_model(typed)
    assert (model.label, model.warnings) == (label, ())


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("qwen3.8", "qwen3.8-27b, qwen3.8-flash-next"),
        ("Thinker-30B-A3B", "nemotron-3-nano-30b-a3b or .*qwen3-30b-a3b"),
        ("Hermes-Llama-3.1-250B", "unknown model"),  # dense, and as large as Maverick
        ("gemma-3-26b Q4_K_M", "unknown model"),
        ("GLM-5-3-Q4_K_M", "unknown model"),
        ("deepseek-r1:1.5b", "unknown model"),
        ("Qwen3.5-35B-A3B-DFlash", "unknown model"),
        ("Qwen3-Coder-Next-REAM", "is a pruning"),
        ("GLM-4.7-REAP-48", "is a pruning"),  # a share, or a number of experts
        ("Qwen3-Coder-Next-70B", "unknown model"),
        ("Qwen3-30B-A3B Q3_K_M (14 GB)", "--file-gib"),
        ("models/scout", "write hf://"),
        ("/models/Qwen3-30B-A3B-Q4_K_M.gguf", "no such file"),
        ("Qwen3-30B-A3B.gguf", "gives no quantisation"),
        ("Qwen3-30B-A3B Q4_K_M or Q8_0", "names several"),
    ],
)
def test_no_model_is_taken_from_a_weak_hint(typed, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.load_model(typed)


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("Heron-2-35B-A3B", "qwen3.5-35b-a3b"),
        ("Heron-Qwen3-v2-30B-A3B", "qwen3-30b-a3b"),
        ("Heron-Qwen3.6-35B-Opus-Distilled", "qwen3.6-35b-a3b"),
        ("heron-llama-109B-MoE", "llama-4-scout"),
    ],
)
def test_a_fine_tune_takes_the_shapes_of_its_base_and_none_of_its_files(name, base):
    model = load_named_file(f"/m/{name}-Q8_0.gguf")
    assert model.tensors == sim.load_model(base, "Q8_0").tensors
    assert model.warnings == (FineTune(name.lower(), base),)
    other = sim.load_model(model, "Q4_K_M")
    assert other.reference == f"<path to {name.lower()}:Q4_K_M>"
    assert sim.load_model(other.reference).tensors == other.tensors


@pytest.mark.parametrize(
    ("name", "base", "experts"),
    [
        ("GLM-4.5-Air-REAP-82B-A12B", "glm-4.5-air", 96),
        ("Qwen3-Coder-REAP-246B-A35B", "qwen3-coder-480b-a35b", 80),
        ("GLM-4.7-Flash-REAP-25", "glm-4.7-flash", 48),
        ("gpt-oss-20b-pruned-11.4B", "gpt-oss-20b", 16),
    ],
)
def test_a_pruning_has_fewer_experts_and_the_same_active_size(name, base, experts):
    model, whole = load_named_file(f"/m/{name}-Q8_0.gguf"), sim.load_model(base, "Q8_0")
    assert model.warnings == (Pruned(name.lower(), base, experts, whole.n_experts),)
    assert model.active_params == pytest.approx(whole.active_params, rel=0.01)
    own, all_experts = (one.table.params[one.table.is_expert].sum() for one in (model, whole))
    assert own / all_experts == pytest.approx(experts / whole.n_experts)
    assert sim.load_model(model, "Q6_K").n_experts == experts


def test_a_size_that_no_listed_model_has_is_rescaled_from_its_family():
    model = sim.load_model("Qwen3-42B-A3B-Recall Q8_0")
    assert model.params == pytest.approx(42e9, rel=0.03)
    assert model.warnings == (ShapedFromName("qwen3-42b-a3b-recall", "42B-A3B", "qwen3-30b-a3b"),)


def test_the_users_model_wins_over_a_guess_but_a_pruning_is_told_apart():
    given = sim.load_model("glm-4.7-flash")
    model, notes = reconciled(Named("Heron-30B-A3B-Q4_K_M.gguf"), given, was_run=True)
    assert (model.name, notes) == ("glm-4.7-flash", [])
    pruned = Named("GLM-4.7-Flash-REAP-23B-A3B-Q4_K_M.gguf")
    model, notes = reconciled(pruned, given, was_run=True)
    assert (model.n_experts, len(notes)) == (48, 1)


@pytest.mark.parametrize("name", ["Heron-30B-A3B", "GLM-4.7-Flash-REAP-23B", "Heron-42B-A3B"])
def test_an_unlisted_model_takes_the_label_of_its_file(name):
    given = sim.load_model(name, like="glm-4.7-flash")
    model, notes = reconciled(Named(f"/m/{name}-Q8_0.gguf"), given, was_run=False)
    assert (model.quant, model.n_experts, notes) == ("Q8_0", given.n_experts, [])


def test_a_repository_stays_in_the_command_and_serves_offline(moesim):
    name = "someone/Heron-35B-A3B-GGUF:Q6_K"
    assert sim.load_model(name).reference == f"hf://{name}"
    ran = moesim("predict", *PC, "--json", "--command", f"llama-server -hf {name}")
    assert ran.json["model"] == "heron-35b-a3b:Q6_K"


@pytest.mark.parametrize(
    ("typed", "sockets", "listed"),
    [
        ("dual E5-2690 v4", 2, "Xeon E5-2690 v4"),
        ("EPYC 7763 dual", 2, "EPYC 7763"),
        ("two EPYC 7763s", 2, "EPYC 7763"),
        ("2 Xeon 6148", 2, "Xeon Gold 6148"),
        ("EPYC 7763 (Milan, 2P, SMT off)", 2, "EPYC 7763"),
        ("EPYC 7763 (dual socket)", 2, "EPYC 7763"),
        ("Dual-Core Pentium G4620", 1, "Pentium G4620"),
        ("R9-7950X3D 16c/32t", 1, "Ryzen 9 7950X3D"),
        ("U9 285K", 1, "Core Ultra 9 285K"),
        ("TR Pro 5995WX", 1, "Threadripper PRO 5995WX"),
        ("Ryzen 9 AI 370HX", 1, "Ryzen AI 9 HX 370"),
    ],
)
def test_a_cpu_is_found_with_its_count_and_notes(typed, sockets, listed):
    found = sim.machine(cpu=typed)
    assert (found.cpu.sockets, found.cpu.name, found.warnings) == (sockets, listed, ())


@pytest.mark.parametrize(
    ("typed", "listed"),
    [
        ("two 3090s", ["RTX 3090"] * 2),
        ("3090x2 + P40", ["RTX 3090", "RTX 3090", "Tesla P40"]),
        ("RTX 3090, P40", ["RTX 3090", "Tesla P40"]),
        ("2x RTX 4090 (48GB total)", ["RTX 4090"] * 2),
        ("2x RTX 4090 48GB", ["RTX 4090 48GB"] * 2),
        ("2x l40s", ["L40S"] * 2),
        ("RX 6800 (non-XT, 2 of them)", ["RX 6800"] * 2),
        ("NVIDIA GeForce RTX 3060, 8192 MiB", ["RTX 3060 8GB"]),
        ("RTX 4060 Ti (16 GB) x2", ["RTX 4060 Ti 16GB"] * 2),
        ("4070S", ["RTX 4070 Super"]),
        ("ASUS Dual RTX 4070", ["RTX 4070"]),
        ("Inno3D RTX 4090 X3", ["RTX 4090"]),
        ("MSI RTX 3060 8G Ventus 2X", ["RTX 3060 8GB"]),
        ("Sapphire Nitro+ RX 7900 XTX", ["RX 7900 XTX"]),
        ("RTX 3060 (8 GB, undervolted)", ["RTX 3060 8GB"]),
        ("RTX 4090 (laptop, 175 W)", ["RTX 4090 Laptop"]),
    ],
)
def test_cards_are_found_with_their_counts_boards_and_notes(typed, listed):
    found = sim.machine(gpu=typed)
    assert ([gpu.name for gpu in found.gpus], found.warnings) == (listed, ())


def test_figures_beside_a_name_are_used():
    found = sim.machine(gpu="3090 + 3060 (PCIe 3.0 x4)", cpu="EPYC 9654 (16 cores)")
    assert ([gpu.slot for gpu in found.gpus], found.cpu.cores) == ([None, (3, 4)], 16)
    chip = sim.machine(unified="Strix Halo (48GB VRAM) 64GB")
    assert (chip.gpus[0].vram_gib, chip.ram.size_gib) == (48, 64)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"gpu": "RTX 3090 (x8)"}, "whole link"),
        ({"gpu": "RTX 3090 (and a 3060)"}, "unknown GPU"),
        ({"gpu": "2x RTX 4090 (48GB)"}, "each card or of all 2"),
        ({"gpu": "ASUS ROG Strix G16 RTX 4070"}, "unknown GPU"),  # a laptop
        ({"cpu": "Xeon 2.2 GHz (cloud)"}, "unknown CPU"),
        ({"unified": "M4 Max 64GB", "ram": "128GB"}, "leave one of them out"),
    ],
)
def test_a_part_that_could_be_misread_is_refused(parts, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.machine(**parts)


@pytest.mark.parametrize("keyword", ["unified", "gpu", "cpu"])
@pytest.mark.parametrize(
    ("typed", "chip", "gib"),
    [
        ("M4 Max 64 GB", "Apple M4 Max 40c", 64),
        ("M4 Max (36GB)", "Apple M4 Max 32c", 36),  # Only this one is sold with that.
        ("Mac Studio M3 Ultra, 28-core CPU, 256GB", "Apple M3 Ultra 60c", 256),
        ('M4 MacBook Pro 14" 512GB SSD 24GB', "Apple M4 10c", 24),
        ("Ryzen AI Max+ 395 (64GB)", "Ryzen AI Max+ 395", 64),
    ],
)
def test_a_unified_machine_has_the_memory_in_its_name(keyword, typed, chip, gib):
    found = sim.machine(**{keyword: typed})
    assert (found.cpu.name, found.ram.size_gib) == (chip, gib)
    assert "ram_size" not in found.assumed


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("64 gigs of RAM", "64GB"),
        ("32GBx2 DDR5@6000", "2x32GB DDR5-6000"),
        ("Corsair Vengeance 2x48 6000C30", "2x48GB 6000"),
        ("four sticks of 16GB PC4-21300 ECC", "4x16GB DDR4-2666"),
        ("256GB PC4-2933Y LRDIMM", "256GB DDR4-2933"),
    ],
)
def test_ram_is_read_as_shops_and_labels_give_it(typed, plain):
    assert parse_ram(typed) == parse_ram(plain)
