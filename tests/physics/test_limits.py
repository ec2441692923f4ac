"""What must hold whatever the fitted constants are."""

import csv
import json

import pytest
from helpers import ROOT, measured_records, synthetic_model, write_gguf

import simulator as sim
from simulator.engines.registry import engines
from simulator.studies.batch import batch

MODEL = "qwen3-30b-a3b"


@pytest.mark.parametrize("engine", [name for name in engines() if name not in ("vllm", "mlx")])
@pytest.mark.parametrize(
    ("parts", "limit"),
    [
        ({"cpu": "7700X", "ram": "DDR5-6400"}, 60e9),  # its one CCD's link
        ({"cpu": "EPYC 9654", "ram_gbs": 60}, 60e9),
        ({"cpu": "EPYC 7763", "ram": "DDR4-3200 2ch"}, 51.2e9),
    ],
)
def test_no_engine_reads_faster_than_the_hardware(engine, parts, limit):
    decode = sim.predict(MODEL, sim.machine(**parts), "-c 4096", engine=engine).decode
    model = sim.load_model(MODEL)
    assert model.table.n_bytes @ model.activation_ratio / decode.seconds["ram"] <= limit


def test_a_measured_bandwidth_is_reached_and_improves_the_shipped_runs():
    own = sim.predict("mixtral-8x7b:Q8_0", sim.machine(cpu="7950X", ram_gbs=50), "-c 4096")
    model = sim.load_model("mixtral-8x7b:Q8_0")
    assert 0.9 < own.decode.tok_s * (model.table.n_bytes @ model.activation_ratio) / 50e9 < 1

    runs = [r for r in measured_records() if r["hardware"]["ram_measured_gbs"] and r["tg"]]
    runs = list(
        {r["rig"]: r for r in runs if r["grade"] != "C" and "moe" in (r["flags"] or "")}.values()
    )

    def errors(records):
        speeds = (answer["decode"]["tok_s"] for answer in batch(json.dumps(records)))
        return sorted(speed / run["tg"] for speed, run in zip(speeds, runs, strict=True))

    blind = [r | {"hardware": r["hardware"] | {"ram_measured_gbs": None}} for r in runs]
    assert 0.9 < errors(runs)[len(runs) // 2] < 1.1
    assert sum(max(e, 1 / e) for e in errors(runs)) < sum(max(e, 1 / e) for e in errors(blind))


@pytest.mark.parametrize("cpu", ["14700K", "12600K", "13900K"])
@pytest.mark.parametrize("model", [MODEL, "gpt-oss-120b"])
def test_weak_efficiency_cores_slow_a_step_and_are_not_planned(cpu, model):
    machine = sim.machine(gpu="RTX 3060", cpu=cpu, ram="96GB DDR5-5600", os="windows")
    fast, every = machine.cpu.performance_cores, machine.cpu.cores
    speeds = [sim.predict(model, machine, f"-cmoe -t {n}").decode.tok_s for n in (fast, every)]
    assert speeds[0] > speeds[1]
    planned = sim.plan(model, machine, "-cmoe -c 4096", objective="decode")
    assert planned.best.decode.tok_s >= 0.99 * speeds[0]
    assert f"-t {fast}" in planned.flags or speeds[0] < 1.01 * speeds[1]


@pytest.mark.parametrize("parts", [{"cpu": "7950X"}, {"gpu": "RTX 3090"}])
def test_a_quantised_cache_costs_more_than_its_bytes(parts):
    def attention(flags):
        machine = sim.machine(**parts, **{"vram_gbs" if "gpu" in parts else "ram_gbs": 1e6})
        seconds = sim.predict(MODEL, machine, f"-c 32768 {flags}", depth=30000).decode.seconds
        return seconds["cpu_attention"] + seconds["gpu_attention"]

    assert attention("-ctk q8_0 -ctv q8_0") > attention("")


def test_a_traced_model_misses_as_its_trace_does():
    with (ROOT / "measurements" / "routing.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["architecture"]]
    assert len(rows) >= 22
    for row in rows:
        hits = sim.load_model(row["model"]).hit_rate(int(row["slots"]) / int(row["experts"]))
        assert 1 - hits == pytest.approx(float(row["lru_miss_rate"]), rel=0.2), row


def test_an_untraced_model_routes_as_its_kind(tmp_path):
    stems = {"attn_q": (256, 256), "ffn_up_shexp": (256, 256)}
    plain, shared = (
        sim.load_model(write_gguf(tmp_path / "m.gguf", synthetic_model(experts=64, **more)))
        for more in ({}, {"extra_stems": {0: stems}})
    )
    assert shared.hit_rate(0.25) < plain.hit_rate(0.25) - 0.1
    assert shared.touched_share(8) > plain.touched_share(8)


def test_paging_costs_dearly_and_more_ram_gains():
    def predicted(gib):
        machine = sim.machine(gpu="RTX 3090", cpu="7950X", ram=f"{gib}GB DDR5-6000")
        return sim.predict("gpt-oss-120b", machine, "-ncmoe 26 -c 4096")

    speeds = [predicted(gib).decode.tok_s for gib in (20, 27, 36, 64)]
    assert predicted(27).memory.host.total_mib == pytest.approx((27 - 2 + 16) * 1024, rel=0.03)
    assert speeds == sorted(set(speeds))
    assert speeds[1] < 0.5 * speeds[-1]


STATED = {
    "gpu": "RTX 3090", "cpu": "7950X", "ram": "2x32GB DDR5-6000", "pcie": "4.0x16", "os": "linux",
    "backend": "cuda",
}  # fmt: skip


@pytest.mark.parametrize(
    ("vaguer", "phase"),
    [({"pcie": None}, "prefill"), ({"cpu": None}, "decode"), ({"ram": "2x32GB"}, "decode")],
)
def test_an_assumed_part_widens_the_range_of_the_phase_that_waits_for_it(vaguer, phase):
    def width(parts):
        speed = getattr(sim.predict(MODEL, sim.machine(**parts), "-cmoe -c 4096"), phase)
        return speed.high / speed.low

    assert width(STATED | vaguer) > 1.02 * width(STATED)


def test_sycl_decodes_far_slower_before_it_had_one_kernel_for_the_experts():
    def gain(gpu, backend):
        machine = sim.machine(gpu=gpu, backend=backend)
        before, after = (
            sim.predict("qwen3-30b-a3b", machine, "-ngl 99 -c 4096", build=build).decode.tok_s
            for build in ("b8850", "b8950")
        )
        return after / before

    assert gain("Arc Pro B70", "sycl") > 1.5
    assert gain("Arc Pro B70", "vulkan") == pytest.approx(1, abs=0.02)
