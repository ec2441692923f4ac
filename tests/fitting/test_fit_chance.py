"""How sure a fit is: tight, its chance, and the headroom that avoids it."""

from dataclasses import replace

import numpy as np
import pytest

import simulator as sim
from simulator.fitting.features import SOCKETS, features_of
from simulator.fitting.fit_chance import sureness_of
from simulator.fitting.memory_errors import PRIORS, memory_errors
from simulator.fitting.memory_fit import fit_spreads, vram_trial
from simulator.readers.runs.record import shipped_runs
from simulator.units import GIB, MIB

MODEL, FLAGS = "gpt-oss-120b", "-ngl 99 -ncmoe 26 -c 8192"


def reach(loaded):
    return memory_errors(loaded.job, loaded.footprint.buffers).reach


def with_room(loaded, device, n_bytes):
    room = loaded.footprint.room.copy()
    room[device] = n_bytes
    return replace(loaded, footprint=loaded.footprint._replace(room=room))


@pytest.mark.parametrize("device", [0, 1], ids=["card", "ram"])
def test_the_verdict_and_the_chance_change_at_the_ends_of_the_range(pc, device):
    loaded = sim.predict(MODEL, pc, FLAGS)._loaded
    above = reach(loaded)[device]
    below = -above
    rooms = [below - 1, below, 0, above - 1, above]
    found = [sureness_of(with_room(loaded, device, room)) for room in rooms]
    assert [one.verdict for one in found] == ["too_large", "tight", "tight", "tight", "fits"]
    low, high = 0.1, 0.9
    assert [one.chance for one in found] == pytest.approx([low, low, 0.5, high, high], abs=1e-3)


@pytest.mark.parametrize("model", [MODEL, "qwen3.5-122b-a10b:UD-Q4_K_XL"])
def test_a_card_is_tight_where_its_range_straddles_its_capacity(model):
    seen = set()
    for vram_gib in np.arange(2, 10, 0.25):
        machine = sim.machine(gpu="RTX 3090", ram="128GB", vram_gib=vram_gib)
        result = sim.predict(model, machine, "-ngl 99 -cmoe -c 8192")
        card = result.memory.gpus[0]
        assert result.tight == card.tight == (card.low_mib <= card.capacity_mib < card.high_mib)
        seen.add((result.outcome, result.tight))
    assert seen == {("oom", False), ("oom", True), ("ok", True), ("ok", False)}


def test_an_estimated_mix_widens_the_range_unless_the_engine_places_it(pc):
    def width(model, flags):
        card = sim.predict(model, pc, flags).memory.gpus[0]
        return card.high_mib - card.low_mib

    estimated, plain = "qwen3.5-122b-a10b:UD-Q4_K_XL", width(MODEL, FLAGS)
    assert width(estimated, "-ngl 99 -ncmoe 40 -c 8192") > 1.5 * plain
    assert width(estimated, "-ngl 1 -cmoe -c 8192") < 1.2 * plain  # Few bytes are on the card.
    assert width(estimated, "-c 8192") == pytest.approx(plain, rel=0.05)


def test_a_large_compute_buffer_widens_the_range_and_a_reading_of_free_memory_narrows_it(pc):
    def doubt(machine, flags=""):
        return reach(sim.predict(MODEL, machine, f"{FLAGS} {flags}")._loaded)[0]

    read = replace(pc, gpus=(replace(pc.gpus[0], free_mib=23000),))
    assert doubt(read) < 0.7 * doubt(pc) < 0.7 * doubt(pc, "-ub 8192 -b 8192") / 1.2


@pytest.mark.parametrize(("effect", "chance"), [("card", 0.25), ("runtime", 0.5)])
def test_two_full_cards_fit_together_as_far_as_they_share_their_error(effect, chance):
    machine = sim.machine(gpu="2x RTX 3090", ram="512GB")
    loaded = with_room(with_room(sim.predict(MODEL, machine, FLAGS)._loaded, 0, 0), 1, 0)
    spreads = dict.fromkeys(PRIORS, 0) | {effect: 0.3}
    assert sureness_of(loaded, spreads).chance == pytest.approx(chance, abs=1e-3)


def test_the_fit_blames_the_effect_that_the_readings_scatter_with(pc):
    random, readings = np.random.default_rng(0), []
    loads = [sim.predict(MODEL, pc, f"-cmoe -b 8192 -ub {n}")._loaded for n in (128, 8192)]
    for rig, loaded in enumerate(loads * 60):
        error = 0.4 * loaded.footprint.buffers.compute[0] * random.standard_t(4)
        reading = ((loaded.footprint.total[0] + error) / MIB,)
        run = shipped_runs()[0].model_copy(update={"rig": str(rig), "vram_mib": reading})
        readings.append((run, loaded))
    spreads = fit_spreads(readings)
    assert spreads["compute"] == pytest.approx(0.4, rel=0.2)
    assert spreads["card"] < PRIORS["card"] / 2
    trials = [vram_trial(run, loaded, spreads) for run, loaded in readings]
    assert 0.7 < np.mean([one.low < one.measured < one.high for one in trials]) < 0.9


def test_vllm_is_not_tight_for_filling_its_share_but_is_for_needing_all_of_it(pc):
    def predicted(share):
        flags = f"--max-model-len 4096 --gpu-memory-utilization {share}"
        return sim.predict("gpt-oss-20b", pc, flags, engine="vllm")

    full = predicted(0.99)
    assert full.verdict == "fits"
    assert full.memory.gpus[0].high_mib < full.memory.gpus[0].capacity_mib
    footprint = full._loaded.footprint
    needed_share = 0.99 - footprint.room[0] / footprint.capacity[0]
    assert predicted(round(needed_share + 0.005, 3)).verdict == "tight"


@pytest.mark.parametrize(
    ("unified", "gib", "left_gib"), [("M4", 16, 6), ("M4 Max", 64, 6), ("DGX Spark", 128, 12)]
)
def test_a_sure_fit_leaves_a_unified_machine_room_for_its_system(unified, gib, left_gib):
    machine = sim.machine(unified=unified, ram=gib)
    loaded = sim.predict("qwen3-8b", machine, "-c 4096")._loaded
    most_taken = loaded.footprint.total.sum() + loaded.footprint.ram_left
    assert gib - (most_taken - reach(loaded)[1]) / GIB == pytest.approx(left_gib)


def test_a_limit_that_must_be_raised_is_spelled_out():
    halo = sim.machine(unified="Strix Halo", ram=96)
    warnings = sim.predict(MODEL, halo, "-c 4096").warnings
    assert f"ttm.pages_limit={60 * GIB // 4096}" in " ".join(warnings)
    assert not sim.predict("gpt-oss-20b", halo, "-c 4096").warnings


@pytest.mark.parametrize(
    ("flags", "options", "needed"),
    [
        ("-c 8192", {"depth": 8192}, None),
        ("-c 8192", {"depth": 9000}, 9000),
        ("-c 8192", {"prompt": 50000}, 50000),
        ("-c 65536", {"workload": "agent"}, 72000),
        ("-c 32768 -kvu", {"depth": 30000, "parallel": 16}, 480000),
        ("-c 32768 -np 4", {"depth": 10000}, 40000),
        ("-c 73728", {"workload": "agent", "parallel": 2}, 144000),
    ],
)
def test_a_context_that_is_too_short_does_not_fit(pc, flags, options, needed):
    result = sim.predict("gpt-oss-20b", pc, flags, **options)
    assert (result.needed_context, result.verdict) == (
        needed,
        "short_context" if needed else "fits",
    )


def test_a_sweep_marks_the_depths_that_its_context_does_not_hold(pc):
    result = sim.sweep("gpt-oss-20b", pc, "-c 8192", depth=[0, 8192, 9000])
    assert result["holds_context"].tolist() == [True, True, False]


def test_one_socket_of_two_is_not_several_sockets_while_its_ram_holds_the_model():
    def spans(flags, gib):
        machine = sim.machine(cpu="2x EPYC 7532", ram=gib)
        return SOCKETS in features_of(sim.predict(MODEL, machine, f"-c 4096 {flags}")._loaded)

    assert spans("", 256)
    assert not spans("--numa isolate", 256)
    assert spans("--numa isolate", 96)
