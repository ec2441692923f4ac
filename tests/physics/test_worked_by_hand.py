"""Every term of small steps, from the equations of docs/model.md and round constants.

No value here comes from the simulator, and none depends on the fitted constants.
"""

import csv
import math
import re
from unittest.mock import ANY

import pytest
from helpers import ROOT, synthetic_model

import simulator as sim
from simulator.domain.corrections import Corrections
from simulator.fitting.constants import PRIORS
from simulator.fitting.fitted import for_engine
from simulator.physics.merging import with_like_cards_merged
from simulator.physics.step import time_step
from simulator.physics.timing.rates import corrected
from simulator.physics.timing.step import TERMS
from simulator.studies.stages import traffic_of

US = 1e-6
CONSTANTS = PRIORS | {
    "vram_share": 0.8, "unpack": 2, "matrix_share": 0.5, "tile_unpack": 0.1, "tile_tokens": 16,
    "attention_share": 0.25, "narrow_attention": 4, "kernel_us": 3, "batch_fixed": 3, "core_gbs": 5,
    "cpu_cycles": 0.2, "cpu_attention": 0.1, "barrier_us": 8,
    "visit_us": 80, "hop_us": 130, "link_share": 0.5, "staging_gbs": 20, "sampling_ms": 2,
    "fault_gbs": 1, "pipeline_share": 0.4, "spill_knee_mib": 100, "spill_reads": 3,
    "link_windows": 1, "host_windows": 1,
}  # fmt: skip

# Four blocks of width 256 in Q8_0. A token uses 2 of 8 experts. Block 0 has a window of 300.
MODEL = synthetic_model(
    kind="Q8_0", attention__sliding_window=300, attention__sliding_window_pattern=[1, 0, 0, 0]
)
Q8 = 34 / 32
ATTENTION = 256 * (256 + 128 + 128 + 256)  # weights in a block
EXPERTS = 8 * 3 * 256 * 256
ROUTER, OUTPUT = 256 * 8, 256 * 1024
NORM_BYTES = 4 * 256
DENSE_BYTES = ATTENTION * Q8 + 4 * ROUTER + NORM_BYTES  # of a block; the router is F32
OUTPUT_BYTES = OUTPUT * Q8 + NORM_BYTES
# Values into and out of the products, for a token.
DENSE_VALUES, EXPERT_VALUES = (2 * 512 + 2 * 384) + (256 + 8), 2 * 3 * 512
OUTPUT_VALUES = 256 + 1024
CELL_BYTES, CELL_OPERATIONS = 2 * (128 + 128), 2 * 4 * (64 + 64)
HIDDEN_BYTES, LOGIT_BYTES = 4 * 256, 4 * 1024

VECTOR, MATRIX = 10e12, 100e12  # Ampere's FP32 figure counts twice
FAST = {
    "like": "3090",
    "bandwidth_gbs": 1000,
    "fp32_tflops": 20,
    "matrix_tflops": 100,
    "pcie_gbs": 10,
}
SLOW = FAST | {"bandwidth_gbs": 500, "pcie_gbs": 4, "shared_gbs": 2}
HOST = {
    "cpu": {"name": "test", "cores": 8, "performance_cores": 4, "ghz": 4},
    "ram": {"size_gib": 64, "measured_gbs": 50},
    "drive": {"read_gbs": 2},
}
CORES = 4 + 0.75 * 4
RAM_SECONDS_A_BYTE = (50e9**-3 + (CORES * 5e9) ** -3) ** (1 / 3)
CYCLE = 1 / (CORES * 4e9)

# Blocks 0 and 1 are the fast card's. Blocks 2 and 3 and the output layer are the slow one's.
TWO_CARDS = sim.machine(gpu=[FAST, SLOW], **HOST)
FLAGS = "-ngl 99 -ts 2,3 -c 4096 -t 8"
PLACE = ["experts:0=nvme", "experts:1=stream", "experts:2=shared", "cache:3=ram"]


def counted(phase, machine, flags, model=MODEL, **options):
    return traffic_of(sim.predict(model, machine, flags, **options)._loaded, phase)


def timed(step, **constants):
    return time_step(step, for_engine(CONSTANTS | constants, "llama")).seconds


def seconds(*setup, **options):
    return timed(counted(*setup, **options))


def exactly(terms):
    return pytest.approx(dict.fromkeys(TERMS, 0) | terms, rel=1e-5, abs=1e-15)


def sticking_out(n_bytes, cycles):
    """The CPU's arithmetic, beyond the reading that it overlaps."""
    reading = n_bytes * RAM_SECONDS_A_BYTE
    return (reading**3 + (cycles * CYCLE) ** 3) ** (1 / 3) - reading


def staged(rate):
    """Seconds for a byte that is copied aside while the one before it is sent."""
    return (rate**-3 + 20e9**-3) ** (1 / 3)


def cost(type_name, use):
    table = csv.DictReader((ROOT / "measurements" / "cpu_kernels.csv").read_text().splitlines())
    return next(float(row[use]) for row in table if row["type"] == type_name)  # AVX2, plain


def arithmetic(unpacked, products, float_products, padding, values, bandwidth):
    """Unpacking; products at 2 operations each, and their repeated unpacking; activations."""
    mean_unpacking = 2 * products / (products + float_products)
    each = 2 / (MATRIX * 0.5) + mean_unpacking * 0.1 / VECTOR
    return (
        unpacked * 2 / VECTOR
        + (products + float_products + padding) * each
        + 4 * values * 2 / (0.8 * bandwidth)
    )


def test_every_term_of_a_decode_step():
    used = EXPERTS / 4
    fast_weights, slow_weights = 2 * ATTENTION + used, 2 * ATTENTION + 2 * used + OUTPUT
    fast_cells, slow_cells, host_cells = 301 + 1000, 1000, 1000
    assert seconds("decode", TWO_CARDS, FLAGS, place=PLACE, depth=999) == exactly({
        # Streamed experts are read from VRAM once they are there; shared ones never are.
        "vram": (2 * DENSE_BYTES + used * Q8) / 800e9
        + (2 * DENSE_BYTES + used * Q8 + OUTPUT_BYTES) / 400e9,
        "gpu_compute": arithmetic(
            fast_weights, fast_weights, 2 * ROUTER, 0, 2 * DENSE_VALUES + EXPERT_VALUES, 1000e9
        )
        + arithmetic(
            slow_weights, slow_weights, 2 * ROUTER, 0,
            2 * DENSE_VALUES + 2 * EXPERT_VALUES + OUTPUT_VALUES, 500e9,
        ),
        "gpu_attention": fast_cells * CELL_BYTES / 800e9
        + slow_cells * CELL_BYTES / 400e9
        + (fast_cells + slow_cells) * CELL_OPERATIONS * 4 / (MATRIX * 0.25),
        "gpu_overhead": (21 + 9 * 1.5 + 5 / 4 + 4 * 2 + 3 * 4) * 3 * US,
        "ram": used * Q8 * RAM_SECONDS_A_BYTE,
        "cpu_compute": sticking_out(used * Q8, used * 0.2 * cost("Q8_0", "decode"))
        + 3 * 8 * US,
        "cpu_attention": host_cells * CELL_BYTES * RAM_SECONDS_A_BYTE
        + host_cells * CELL_OPERATIONS * 0.1 * CYCLE,
        # To the CPU for block 0's experts and for block 3's cache, and from card to card.
        "handover": (2 * 80 + 130) * US,
        # Two of eight experts lie in 8 x 1/4 x 3/4 runs, in each of three tensors.
        "pcie": used * Q8 * (1 / 5e9 + 1 / 20e9) + 3 * 1.5 * 7 * US,
        "shared_memory": used * Q8 / 1e9,
        "nvme": used * Q8 / 2e9 + 3 * 100 * US,
        "sampling": 2e-3,
        # Fast: the embedding, to the experts, two back, and onwards. Slow: in, to the cache, back.
        "activations": (5 * HIDDEN_BYTES + 2 * fast_cells) / 5e9
        + (3 * HIDDEN_BYTES + LOGIT_BYTES + 2 * slow_cells) / 2e9,
    })  # fmt: skip


SUBJECTS = 1 + 63 / 4000
TOUCHED = 1 - 0.75 * (1 + 1.2 * math.log(4 / 3) * 63 / SUBJECTS) ** (-SUBJECTS / 2)  # by 64 tokens


def test_every_term_of_a_prefill_step():
    """With 64 tokens, the host's experts and cache are uploaded, and the CPU does nothing."""
    read, used, tile = EXPERTS * TOUCHED, EXPERTS / 4, 16 * 64 / 128
    products, values = 64 * 2 * (ATTENTION + used), 64 * 2 * (DENSE_VALUES + EXPERT_VALUES)
    skipped_values = 63 * (EXPERT_VALUES + 256 + 8)
    fast_cells, slow_cells = 364 + 1000, 2 * 1000
    assert seconds("prefill", TWO_CARDS, FLAGS, place=PLACE, depth=936, prompt=64) == exactly({
        "vram": (2 * DENSE_BYTES + 2 * read * Q8) / 800e9
        + (2 * DENSE_BYTES + used * Q8 + OUTPUT_BYTES) / 400e9,
        # Only the last token goes through the last block's router and experts, and the output.
        "gpu_compute": arithmetic(
            2 * (ATTENTION + read), products, 128 * ROUTER, 2 * read * tile, values, 1000e9
        )
        + arithmetic(
            2 * ATTENTION + read + used + OUTPUT, products - 63 * used + OUTPUT, 65 * ROUTER,
            (read + used) * tile, values - skipped_values + OUTPUT_VALUES, 500e9,
        ),
        "gpu_attention": fast_cells * CELL_BYTES / 800e9
        + slow_cells * CELL_BYTES / 400e9
        + 64 * (fast_cells + slow_cells) * CELL_OPERATIONS / (MATRIX * 0.25),
        "gpu_overhead": (21 + 12 * 1.5 + 5 / 4 + 4 * 2 + 4 * 4) * 3 * US * (1 + 2 * 63 / 96),
        "handover": 130 * US,
        "pcie": 2 * read * Q8 * staged(5e9)
        + 6 * max(8 * TOUCHED * (1 - TOUCHED), 1) * 7 * US
        + 1000 * CELL_BYTES * staged(2e9),
        "shared_memory": read * Q8 / 1e9,
        "nvme": read * Q8 / 2e9 + 3 * 100 * US,
        "sampling": 2e-3,
        # A card gets one mask for all its blocks of a kind.
        "activations": 64 * (2 * HIDDEN_BYTES + 2 * fast_cells) / 5e9
        + (64 * (HIDDEN_BYTES + 2 * 1000) + LOGIT_BYTES) / 2e9,
    })  # fmt: skip


def test_a_quantised_cache_is_unpacked_and_scores_are_written_without_flash_attention():
    cells, machine = 301 + 3 * 1000, sim.machine(gpu=FAST, **HOST)
    own = seconds("decode", machine, "-ngl 99 -c 4096 -fa off -ctk q8_0", depth=999)
    assert own["gpu_attention"] == pytest.approx(
        cells * (128 * Q8 + 128 * 2) / 800e9
        + cells * 4 * 4 * 4 / 800e9
        + cells * CELL_OPERATIONS * 4 / (MATRIX * 0.25)
        + cells * 128 * 3 / VECTOR
    )


def test_a_batch_on_the_cpu():
    own = seconds("prefill", sim.machine(**HOST), "-c 4096 -t 8", prompt=64)
    cycles = 0.2 * (
        64 * 4 * ATTENTION * cost("Q8_0", "prefill_dense")
        + 64 * 3 * EXPERTS / 4 * cost("Q8_0", "prefill_experts")
        + 64 * 3 * ROUTER * cost("F32", "prefill_dense")
        + (EXPERTS / 4 + OUTPUT) * cost("Q8_0", "decode")
        + ROUTER * cost("F32", "decode")
    )
    read = own["ram"] / RAM_SECONDS_A_BYTE
    assert own["cpu_compute"] == pytest.approx(sticking_out(read, cycles) + 33 * 8 * US)


@pytest.mark.parametrize(
    ("tier", "term", "a_byte", "more"),
    [("stream", "pcie", 1 / 4e9 + 1 / 20e9, 4.5 * 7 * US), ("shared", "shared_memory", 1 / 4e9, 0)],
)
def test_ram_that_is_slower_than_the_link_sets_the_pace(tier, term, a_byte, more):
    machine = sim.machine(gpu=FAST, **HOST | {"ram": {"size_gib": 64, "measured_gbs": 4}})
    own = seconds("decode", machine, "-ngl 99 -c 4096", place=[f"experts:1={tier}"])
    assert own[term] == pytest.approx(EXPERTS / 4 * Q8 * a_byte + more)


def test_a_cache_on_a_card_that_holds_no_layer_still_costs_a_visit():
    machine = sim.machine(gpu=FAST, **HOST)
    own = seconds("decode", machine, "-c 4096 -dev none", place=["cache:1-2=gpu0"])
    assert own["handover"] == pytest.approx(2 * 80 * US)


def test_spilled_vram():
    machine = sim.machine(gpu=SLOW, os="windows", **HOST)
    card = sim.predict(MODEL, machine, "-ngl 99 -c 4096").memory.gpus[0]
    over = card.capacity_mib - card.total_mib + 200
    own = seconds("decode", machine, "-ngl 99 -c 4096", reserve_mib=over)
    assert own["shared_memory"] == pytest.approx(
        (100 * (1 - math.exp(-2)) + 3 * 200 / 4) * 2**20 / 1e9
    )


def test_a_pipeline_overlaps_its_cards():
    """Four micro-batches through two cards take the time of five steps where eight are done."""
    piped, plain = (
        seconds("prefill", TWO_CARDS, f"{FLAGS} -ub 64 {more}", prompt=256)
        for more in ("", "-ot nothing=CPU")
    )
    for term in ("vram", "gpu_compute", "gpu_attention", "gpu_overhead", "activations"):
        assert plain[term] / piped[term] == pytest.approx(1 + (8 / 5 - 1) * 0.4)


@pytest.mark.parametrize(
    ("system", "backend", "tokens", "each"),
    [
        ("linux", "cuda", 1, 256 * 4 / 2e9 + 15 * US),
        ("linux", "cuda", 128, 128 * 256 * 2 / 2e9 + 15 * US),  # BF16 from 32,768 values
        ("windows", "cuda", 1, 2 * 256 * 2 / 2e9 + 15 * US),
        ("linux", "vulkan", 1, 4 * 256 * 4 / 2e9 + PRIORS["visit_vulkan_us"] * US),
    ],
)
def test_two_all_reduces_a_block_at_the_pace_of_the_slower_link(system, backend, tokens, each):
    machine = sim.machine(gpu=[FAST, SLOW], os=system, backend=backend, **HOST)
    own = seconds("prefill", machine, "-c 4096 -sm tensor", prompt=tokens)
    assert own["all_reduce"] == pytest.approx(8 * each)


def test_a_group_takes_the_time_of_its_slowest_member():
    """Each card has half of what is cut, and all of the routers and norms."""
    own = seconds("decode", TWO_CARDS, "-c 4096 -sm tensor", depth=999)
    cut = (4 * (ATTENTION + EXPERTS / 4) + OUTPUT) * Q8
    assert own["vram"] == pytest.approx((cut / 2 + 4 * 4 * ROUTER + 5 * NORM_BYTES) / 400e9)
    assert own["gpu_attention"] == pytest.approx(
        3301 / 2 * (CELL_BYTES / 400e9 + CELL_OPERATIONS * 4 / (MATRIX * 0.25))
    )
    assert own["gpu_overhead"] == pytest.approx((21 + 12 * 1.5 + 5 / 4 + 4 * 2 + 4 * 4) * 3 * US)
    assert own["handover"] == 0


def test_a_block_waits_for_its_heads_although_they_rotate():
    """Two KV heads keep only two of four cards busy at a time."""
    two, four = (
        seconds("decode", sim.machine(gpu=[FAST] * n, **HOST), "-c 4096 -sm tensor", depth=999,
                model=synthetic_model(kind="Q8_0"))
        for n in (2, 4)
    )  # fmt: skip
    assert four["gpu_attention"] == pytest.approx(two["gpu_attention"])
    assert four["all_reduce"] == pytest.approx(8 * (1.5 * 256 * 4 / 5e9 + 3 * 15 * US))


@pytest.mark.parametrize(
    ("flags", "messages", "hidden_states", "cells"),
    [
        ("--rpc a -ts 2,3", 2, 2, 301 + 1000),
        ("--rpc a,b -ts 1,1,3", 4, 4, 301 + 1000),  # from one server to the next through here
        ("--rpc a -ts 2,3 -ncmoe 1", 4, 2 + 1 + 2, 301 + 1000),  # to the experts, and two back
    ],
)
def test_the_network(flags, messages, hidden_states, cells):
    machine = sim.machine(gpu=FAST, network={"bandwidth_gbs": 0.1, "latency_us": 300}, **HOST)
    own = seconds("decode", machine, f"-ngl 99 -c 4096 {flags}", depth=999)
    assert own["network"] == pytest.approx(
        messages * (150 + 500) * US + (hidden_states * HIDDEN_BYTES + 2 * cells) / 0.05e9
    )


def test_a_draft_takes_its_own_steps_without_sampling():
    machine, small = sim.machine(gpu=FAST, **HOST), synthetic_model(blocks=1, experts=0)
    alone = seconds("decode", machine, "-ngl 99 -c 4096", model=small)
    own = seconds("decode", machine, "-ngl 99 -c 4096", draft=small, draft_tokens=2)
    assert own["draft"] == pytest.approx(2 * (sum(alone.values()) - 2e-3))
    assert own["sampling"] == pytest.approx(3 * 2e-3)


def test_each_sequence_reads_its_own_cache():
    own = seconds("decode", sim.machine(gpu=FAST, **HOST), "-ngl 99 -c 4096", depth=999, parallel=3)
    assert own["gpu_attention"] == pytest.approx(
        3 * 3301 * (CELL_BYTES / 800e9 + CELL_OPERATIONS * 4 / (MATRIX * 0.25))
    )


def test_sparse_attention_reads_only_its_top_cells():
    model, machine = synthetic_model(attention__indexer__top_k=400), sim.machine(gpu=FAST, **HOST)
    own = seconds("decode", machine, "-ngl 99 -c 4096", model=model, depth=999)
    assert own["gpu_attention"] == pytest.approx(
        4 * 400 * (CELL_BYTES / 800e9 + CELL_OPERATIONS * 4 / (MATRIX * 0.25))
    )


def test_recurrent_state_is_read_updated_and_written_back():
    def terms(state_size):
        model = synthetic_model(
            full_attention_interval=4, ssm__inner_size=512, ssm__state_size=state_size
        )
        return seconds("decode", sim.machine(gpu=FAST, **HOST), "-ngl 99 -c 4096", model=model)

    small, large, more_values = terms(64), terms(128), 3 * 512 * 64
    assert large["gpu_attention"] - small["gpu_attention"] == pytest.approx(8 * more_values / 800e9)
    assert large["gpu_compute"] - small["gpu_compute"] == pytest.approx(
        more_values * PRIORS["state_operations"] / VECTOR
    )


@pytest.mark.parametrize(
    ("cpu", "ram", "flags", "rate", "crowding"),
    [
        ("7950X", "DDR5-4000", "-t 16", 64e9 * PRIORS["ram_share"], 1),
        ("7700X", "DDR5-6000", "-t 8", 60e9, 1),  # its one CCD's link
        ("7950X", "DDR5-4000", "-t 32", 64e9 * PRIORS["ram_share"], 1.15),
        ("7950X", "DDR5-4000", "-t 64", 64e9 * PRIORS["ram_share"], 4 * (1.15)),
        (
            "2x EPYC 7532",
            "DDR4-2000",
            "-t 64",
            256e9 * PRIORS["server_ram_share"] * PRIORS["numa_share"],
            1,
        ),
    ],
)
def test_the_rate_of_ram_from_its_specification(cpu, ram, flags, rate, crowding):
    machine = sim.machine(cpu=cpu, ram=ram)
    by_cores = machine.cpu.cores * machine.cpu.sockets * 5e9
    read = 4 * (DENSE_BYTES + EXPERTS / 4 * Q8) + OUTPUT_BYTES
    assert seconds("decode", machine, f"-c 4096 {flags}")["ram"] == pytest.approx(
        read * (rate**-3 + by_cores**-3) ** (1 / 3) * crowding
    )


def test_a_prefetch_uploads_whole_blocks_behind_the_gpus_work():
    machine = sim.machine(gpu=FAST | {"pcie_gbs": 1}, **HOST)
    own = seconds("decode", machine, "-c 4096 --offload-group-size 4", engine="vllm")
    working = sum(own[term] for term in ("vram", "gpu_compute", "gpu_attention", "gpu_overhead"))
    assert own["pcie"] == pytest.approx((DENSE_BYTES + EXPERTS * Q8) / 0.5e9 + 9 * 7 * US - working)


def growth(before, after):
    """Give the factor by which each term changed, for those that did."""
    factors = {term: after[term] / before[term] for term in TERMS if before[term]}
    return {term: factor for term, factor in factors.items() if factor != pytest.approx(1)}


IN_RAM = ("ram", "cpu_compute", "cpu_attention")


@pytest.mark.parametrize(
    ("constant", "parts", "factors"),
    [
        ("link_windows", {"os": "windows"}, {"pcie": 2}),
        ("link_vulkan", {"backend": "vulkan"}, {"pcie": 2}),
        ("visit_vulkan_us", {"backend": "vulkan"}, {"handover": 2}),
        ("host_windows", {"os": "windows"}, dict.fromkeys((*IN_RAM, "handover"), 2)),
        ("weak_core_drag", {"cpu": "14700K"}, dict.fromkeys(IN_RAM, 2)),
        ("fixed_rocm", {"gpu": "RX 7900 XTX"}, {"gpu_overhead": 2}),
        ("fixed_old_cuda", {"gpu": "Tesla P40"}, {"gpu_overhead": 2}),
        ("fixed_blackwell", {"gpu": "RTX 5090"}, {"gpu_overhead": 2}),
        (
            "hbm_share",
            {"gpu": "A100 80GB"},
            {"vram": 0.5, "gpu_compute": ANY, "gpu_attention": ANY},
        ),
        ("barrier_across_dies", {"cpu": "7950X"}, {"cpu_compute": pytest.approx(1.9, abs=0.1)}),
    ],
)
def test_doubling_a_constant_changes_its_own_terms_and_only_where_it_applies(
    constant, parts, factors
):
    def doubled(machine):
        place = ["experts:0=ram", "experts:1=stream", "cache:2=ram"]
        step = counted("decode", machine, "-ngl 99 -c 4096 -t 20", place=place)
        return growth(timed(step, **{constant: 1}), timed(step, **{constant: 2}))

    plain = {"gpu": FAST, **HOST}
    found = doubled(sim.machine(**plain | parts))
    assert {term: round(factor, 6) for term, factor in found.items()} == factors
    assert doubled(sim.machine(**plain)) == {}


def test_a_builds_age_adds_to_kernels_products_and_barriers():
    step = counted("decode", sim.machine(gpu=FAST, **HOST), "-ngl 99 -ncmoe 1 -c 4096 -t 8")
    runtime = step.rates.runtime._replace(age_years=2)
    new, old = timed(step), timed(step._replace(rates=step.rates._replace(runtime=runtime)))
    more = 2 * PRIORS["per_year"]
    assert growth(new, old) == {
        "gpu_overhead": pytest.approx(1 + more), "gpu_compute": ANY, "cpu_compute": ANY,
    }  # fmt: skip
    assert old["cpu_compute"] - new["cpu_compute"] == pytest.approx(more * 3 * 8 * US)


def test_a_benchmarks_random_prompt_uploads_fewer_experts():
    def saved(engine, backend="cuda"):
        machine, flags = sim.machine(gpu=FAST, backend=backend, **HOST), "-ngl 99 -ncmoe 1"
        step = counted("prefill", machine, flags, prompt=64, engine=engine)
        every, half = (timed(step, random_prompt_share=s, link_vulkan=1)["pcie"] for s in (1, 0.5))
        return every - half

    uploaded = EXPERTS * Q8 * TOUCHED
    assert saved("llama-bench") == pytest.approx(uploaded / 2 * staged(5e9))
    assert saved("llama-bench", "vulkan") == pytest.approx(uploaded / 2 * (1 / 5e9 + 1 / 20e9))
    assert saved("llama-server") == 0


def test_the_members_of_a_group_share_the_rate_of_ram():
    """Each of two cards reads half of the experts, at half of the RAM's rate."""
    machine = sim.machine(gpu=[FAST, FAST], **HOST | {"ram": {"size_gib": 64, "measured_gbs": 4}})
    model = synthetic_model(kind="Q8_0", inner=512)  # twice the experts of MODEL
    own = seconds("decode", machine, "-c 4096 -sm tensor", model, place=["experts:1=shared"])
    assert own["shared_memory"] == pytest.approx(EXPERTS / 4 * Q8 / 2e9)


def test_paging_misses_lie_between_the_routing_curve_and_chance():
    model = synthetic_model(kind="Q8_0", width=4096, inner=4096, experts=64, used=16)
    machine = sim.machine(**HOST | {"ram": {"size_gib": 8, "measured_gbs": 50}})
    loaded = sim.predict(model, machine, "-c 4096")._loaded
    held, read = loaded.footprint.expert_residency, 4 * 16 * 3 * 4096**2 * Q8
    assert 0.25 < held < 0.5
    missed = 0.7 * (1 - model.hit_rate(held)) + 0.3 * (1 - held)
    own = timed(traffic_of(loaded, "decode"), cold_share=0.3)
    assert own["nvme"] == pytest.approx(read * missed * (1 / 2e9 + 1 / 1e9))


@pytest.mark.parametrize(
    ("phase", "card", "attention", "host"), [("decode", 2, 3, 6), ("prefill", 4, 5, 7)]
)
def test_each_factor_of_a_calibration_slows_its_own_terms(phase, card, attention, host):
    machine = sim.machine(gpu=FAST, **HOST)
    gpus = {
        machine.gpus[0].name: {"decode": 2, "attention": 3, "prefill": 4, "prefill_attention": 5}
    }
    learnt = Corrections(gpus=gpus, host_memory=6, host_prefill=7, link=8, overhead=9, overflow=10)
    step = counted(phase, machine, "-ngl 99 -c 4096 --no-op-offload", place=PLACE)
    slowed = step._replace(rates=corrected(step.rates, machine, learnt, phase))
    assert growth(timed(step), timed(slowed)) == pytest.approx({
        "vram": card, "gpu_compute": card, "gpu_overhead": card, "gpu_attention": attention,
        "ram": host, "cpu_compute": host, "cpu_attention": host, "pcie": 8, "activations": 8,
        "handover": 9, "sampling": 9, "shared_memory": 10, "nvme": 10,
    })  # fmt: skip


def test_like_cards_merged_into_one_take_the_same_time():
    step = counted("decode", sim.machine(gpu=[FAST, SLOW, FAST], **HOST), "-ngl 99 -c 4096")
    merged = with_like_cards_merged(step)
    assert len(merged.rates.devices) == len(step.rates.devices) - 1
    assert timed(merged) == exactly(timed(step))


def test_the_model_page_has_a_row_for_every_term_and_names_every_constant():
    page = (ROOT / "docs" / "model.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == sorted(TERMS)
    assert [name for name in PRIORS if f"`{name}`" not in page] == []
