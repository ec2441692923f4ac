"""Spill, paging, unified memory, the expert cache and speculation."""

import pytest

import simulator as sim

QWEN = "qwen3-30b-a3b"


def desktop(**changes):
    return sim.machine(**{"gpu": "RTX 3060", "cpu": "7950X", "ram": "64GB DDR5-6000"} | changes)


def test_past_vram_nvidia_on_linux_fails_while_windows_and_radeons_on_vulkan_spill():
    flags = "-ngl 99 -ncmoe 12 -c 4096"
    linux, windows = (sim.predict(QWEN, desktop(os=os), flags) for os in ("linux", "windows"))
    roomy = sim.predict(QWEN, desktop(vram_gib=100), flags)
    assert (linux.outcome, windows.outcome) == ("oom", "spill")
    assert sim.predict(QWEN, desktop(backend="vulkan"), flags).outcome == "oom"
    radeon = desktop(gpu="RX 6700 XT", backend="vulkan")
    assert sim.predict(QWEN, radeon, flags).outcome == "spill"
    assert linux.decode.tok_s == roomy.decode.tok_s
    gpu = windows.memory.gpus[0]
    assert gpu.spilled_mib == pytest.approx(gpu.total_mib - gpu.capacity_mib)
    assert windows.decode.bottleneck == "shared_memory"
    assert windows.decode.gpu_busy > 0.8 > roomy.decode.gpu_busy


def test_windows_lends_at_most_half_of_its_ram():
    def predicted(gib):
        return sim.predict("gpt-oss-120b", desktop(ram=f"{gib}GB", os="windows"), "-ngl 99 -c 4096")

    assert 46 < predicted(98).memory.gpus[0].spilled_mib / 1024 < 49
    assert (predicted(98).outcome, predicted(92).outcome) == ("spill", "oom")


def test_reserved_vram_is_taken_from_the_first_card_alone():
    machine = desktop(gpu="2x RTX 3060")
    plain, reserved = (
        sim.predict(QWEN, machine, "-ngl 99 -ts 1,1 -c 4096", reserve_mib=mib).memory.gpus
        for mib in (0, 1000)
    )
    added = [new.total_mib - old.total_mib for new, old in zip(reserved, plain, strict=True)]
    assert added == pytest.approx([1000, 0])


def test_past_ram_mapped_weights_page_and_others_fail():
    small = desktop(ram="32GB DDR5-6000")
    mapped, read = (
        sim.predict("gpt-oss-120b", small, f"-cmoe -c 4096 {mode}") for mode in ("", "--no-mmap")
    )
    assert (mapped.outcome, read.outcome) == ("paging", "oom")
    assert 10 < mapped.decode.disk_mib_per_token < 1900
    sata = sim.predict("gpt-oss-120b", desktop(ram="32GB DDR5-6000", drive="SATA"), "-cmoe -c 4096")
    assert sata.decode.tok_s < mapped.decode.tok_s / 2


def test_unified_memory_is_one_pool_with_a_limit_on_the_gpu():
    def outcome(model, flags="-ngl 99 -c 4096 --no-mmap", **machine):
        return sim.predict(
            model, sim.machine(unified="M4 Max", ram="64GB", **machine), flags
        ).outcome

    assert outcome("qwen3-next-80b-a3b:Q4_K_M") == "ok"
    assert outcome("qwen3-next-80b-a3b:Q5_K_M") == "oom"
    assert outcome("qwen3-next-80b-a3b:Q5_K_M", gpu_share=0.92) == "ok"
    assert outcome("qwen3-next-80b-a3b:Q8_0", "-ngl 99 -ncmoe 24 -c 4096 --no-mmap") == "oom"


def test_a_card_beside_unified_memory_is_used_alone_unless_both_are_asked_for():
    machine = sim.machine(unified="Strix Halo", gpu={"name": "RX 7900 XTX", "pcie": "oculink"})
    alone, both = (
        sim.predict("gpt-oss-120b", machine, f"-ngl 99 -c 4096 {f}") for f in ("-cmoe", "-ts 1,3")
    )
    assert [gpu.weights_mib > 0 for gpu in alone.memory.gpus] == [True, False]
    assert [gpu.weights_mib > 0 for gpu in both.memory.gpus] == [True, True]
    assert both.decode.tok_s > alone.decode.tok_s


def test_the_routing_model_agrees_with_figures_that_it_was_not_fitted_to():
    """From ggml-org/llama.cpp thread 27861, and kekzl/imp thread 1359."""
    flash, qwen = sim.load_model("qwen3.8-flash-next"), sim.load_model(QWEN)
    assert flash.hit_rate(64 / 512) == pytest.approx(0.67, abs=0.04)
    assert flash.hit_rate(128 / 512) == pytest.approx(0.81, abs=0.06)
    assert 0.90 <= qwen.hit_rate(0.4) <= 0.95
    assert qwen.touched_share(1) == 8 / 128


def test_the_expert_cache_takes_vram_and_moves_work_from_the_cpu_to_the_link(pc):
    def run(more):
        return sim.predict("gpt-oss-120b", pc, f"-cmoe -c 4096 {more}")

    plain, cached = run(""), run("--moe-cache-mib 16000")
    shared = run("--moe-cache-mib 16000 --moe-cache-cpu-share 0.5")
    assert cached.memory.gpus[0].context_mib - plain.memory.gpus[0].context_mib == pytest.approx(
        16000, abs=13
    )
    assert cached.decode.seconds["ram"] == 0 < cached.decode.seconds["pcie"]
    assert shared.decode.seconds["ram"] > 0
    more_misses = (1 - shared.expert_cache_hit_rate) / (1 - cached.expert_cache_hit_rate)
    half_of_the_misses = cached.decode.seconds["pcie"] * more_misses / 2
    assert shared.decode.seconds["pcie"] == pytest.approx(half_of_the_misses)
    assert any("cache is unused" in warning for warning in run("--moe-cache-mib 20").warnings)


@pytest.mark.parametrize("draft", ["mtp", "llama-3-8b:IQ1_S"])
def test_speculation_gains_less_under_offload(pc, draft):
    plain = sim.predict("glm-4.5-air:Q3_K_M", pc, "-cmoe -c 4096")
    drafted = sim.predict(
        "glm-4.5-air:Q3_K_M", pc, "-cmoe -c 4096", draft=draft, acceptance=0.8, draft_tokens=2
    )
    assert drafted.decode.tokens_per_step == pytest.approx(1 + 0.8 + 0.64)
    assert drafted.speculation.gain == pytest.approx(drafted.decode.tok_s / plain.decode.tok_s)
    assert drafted.memory.gpus[0].total_mib > plain.memory.gpus[0].total_mib
    assert drafted.decode.high / drafted.decode.low > plain.decode.high / plain.decode.low
    if draft == "mtp":
        assert 1 < drafted.speculation.gain < drafted.speculation.gain_all_on_gpu


def test_cache_bits_and_reserved_memory_change_the_budget(pc):
    def gpu(**options):
        return sim.predict(QWEN, pc, "-ngl 99 -c 32768", **options).memory.gpus[0]

    assert (
        gpu(cache_bits=3).context_mib
        == gpu().context_mib * 3 / 16 + 48 * 4 * (128**2 + 64**2) / 2**20
    )
    assert gpu(reserve_mib=2000).total_mib == pytest.approx(gpu().total_mib + 2000)
