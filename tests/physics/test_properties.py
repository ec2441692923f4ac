"""What must hold for every model, machine and placement."""

import re
from itertools import pairwise

import numpy as np
import pytest
from helpers import synthetic_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import (
    CARDS,
    Case,
    machines,
    models,
    moe_models,
    placements,
    roomy_machines,
    schedules,
)

import simulator as sim
from simulator.domain.devices import GROUP
from simulator.domain.routing import Routing
from simulator.readers.machine.figures import with_figures

SLACK = 1 + 1e-9


def speeds(result):
    return np.array([result.decode.tok_s, result.prefill.tok_s])


def overflowing_or_not():
    return st.builds(Case, models(), machines(), placements(), st.just([]))


def stores(result, device):
    """Whether it holds any weights that a token multiplies by."""
    layout = result._loaded.schedule.layout
    return bool(
        (layout.stored.tensors == getattr(layout.devices, device))[
            layout.model.table.is_matrix
        ].any()
    )


def is_on_gpus(result):
    return any(gpu.weights_mib and not gpu.computer for gpu in result.memory.gpus)


# Whether decode depends on each figure, told from the placement and not from the times.
IN_USE = {
    "vram_gbs": is_on_gpus,
    "pcie_gbs": is_on_gpus,
    "ram_gbs": lambda result: result.decode.seconds["cpu_compute"] > 0,
    "ram_mts": lambda result: result.decode.seconds["cpu_compute"] > 0,
    "shared_gbs": lambda result: (
        result.outcome == "spill" or result._loaded.schedule.layout.tensors_in_place[1:].any()
    ),
    "nvme_gbs": lambda result: result.outcome == "paging" or stores(result, "drive"),
    "network_gbs": lambda result: any(
        gpu.weights_mib and gpu.computer for gpu in result.memory.gpus
    ),
}


@pytest.mark.parametrize("figure", IN_USE)
@settings(max_examples=30)
@given(overflowing_or_not() | schedules(), st.floats(1, 4), st.floats(1.1, 4))
def test_more_bandwidth_is_never_slower_and_is_faster_where_it_is_used(figure, case, rate, factor):
    assume(case.machine.gpus or figure.startswith(("ram", "nvme")))
    rate *= {"ram_mts": 200, "vram_gbs": 20}.get(figure, 0.5)  # low enough to be the limit
    slow, fast = (case.predict(**{figure: r}) for r in (rate, rate * factor))
    assert (speeds(fast) * SLACK >= speeds(slow)).all()
    if IN_USE[figure](slow) and "tensor" not in case.flags:  # a group may wait for another member
        assert fast.decode.tok_s > slow.decode.tok_s * SLACK


@given(overflowing_or_not() | schedules(), st.integers(256, 2000), st.integers(1, 30000))
def test_greater_depth_is_slower(case, depth, more):
    shallow, deep = (
        sim.predict(*case[:3], place=case.place, depth=d) for d in (depth, depth + more)
    )
    assert (speeds(deep) < speeds(shallow)).all()


@given(machines(), placements(), st.integers(600, 30000))
def test_beyond_its_window_a_block_costs_no_more(machine, flags, depth):
    def terms(pattern):
        model = synthetic_model(
            attention__sliding_window=128, attention__sliding_window_pattern=pattern
        )
        return [sim.predict(model, machine, flags, depth=d).decode.tok_s for d in (512, depth)]

    (shallow, deep), (_, half), (_, full) = map(terms, ([1] * 4, [1, 0] * 2, [0] * 4))
    assert shallow == deep > half > full


@given(models(), placements(), st.sampled_from(["q8_0", "q4_0"]))
def test_a_narrower_cache_is_read_faster_on_the_cpu(model, flags, kind):
    machine = sim.machine(cpu="7950X", ram="1TB")
    wide, narrow = (
        sim.predict(model, machine, f"{flags} {more}", depth=2000) for more in ("", f"-ctk {kind}")
    )
    assert narrow.decode.seconds["cpu_attention"] < wide.decode.seconds["cpu_attention"]


@given(models(), st.integers(2, 15))
def test_an_efficiency_core_is_worth_less_than_a_fast_one(model, fast):
    mixed, uniform = (
        sim.predict(model, sim.machine(cpu={"cores": 16, "performance_cores": n}), "-t 16 -c 4096")
        for n in (fast, 16)
    )
    assert (speeds(mixed) < speeds(uniform)).all()


@given(models(blocks=st.integers(4, 24)), st.sampled_from(CARDS), st.integers(1, 3))
def test_each_further_card_costs_a_hop(model, card, count):
    fewer, more = (
        sim.predict(
            model, sim.machine(gpu=[card] * n, pcie="3.0x4", vram_gib=500), "-ngl 99 -c 4096"
        ).decode
        for n in (count, count + 1)
    )
    assert more.tok_s < fewer.tok_s
    assert more.seconds["handover"] > fewer.seconds["handover"]
    assert more.seconds["activations"] > fewer.seconds["activations"]


@given(moe_models(), roomy_machines())
def test_while_everything_fits_raising_n_lowers_decode_and_vram_weights(model, machine):
    counts = sorted({0, 1, 2, model.n_blocks})
    results = [sim.predict(model, machine, f"-ngl 99 -ncmoe {n} -c 4096") for n in counts]
    for fewer, more in pairwise(results):
        assert more.decode.tok_s < fewer.decode.tok_s
        assert more.memory.gpus[0].weights_mib < fewer.memory.gpus[0].weights_mib


@pytest.mark.parametrize(
    ("faster", "slower"), [("gpu", "stream"), ("gpu", "shared"), ("ram", "nvme")]
)
@given(
    schedules(gpus=st.just(1), splits=[""]),
    st.sampled_from(["attention", "cache", "/up/", "output"]),
    st.data(),
)
def test_a_slower_tier_under_the_same_device_slows_every_step(faster, slower, case, part, data):
    blocks = "" if part == "output" else f":{data.draw(st.integers(0, case.model.n_blocks - 1))}"
    before, after = (case.predict([f"{part}{blocks}={tier}"]) for tier in (faster, slower))
    assert (speeds(after) < speeds(before)).all()


@pytest.mark.parametrize("slower", ["ram", "nvme"])
@given(schedules(moe_models(), st.just(1), [""]), st.data())
def test_experts_off_the_gpu_slow_every_step(slower, case, data):
    """A tiny tensor may gain by joining its neighbours on the CPU, but no block's experts do."""
    block = data.draw(st.integers(0, case.model.n_blocks - 1))
    before, after = (case.predict([f"experts:{block}={tier}"]) for tier in ("gpu", slower))
    assert (speeds(after) < speeds(before)).all()


def second_embedding(result):
    """A tied one is loaded again for the output, unless both land in one buffer."""
    layout = result._loaded.schedule.layout
    table, model = layout.model.table, layout.model
    places = layout.stored.tensors[table.named("token_embd")]
    is_repacked = layout.repacked and model.quant != "Q8_0"
    is_again = model.tied_output and (places[0] != places[1] or is_repacked)
    return model.tensors[0].n_bytes * is_again


@given(schedules())
def test_every_byte_of_a_schedule_is_stored_once_or_as_often_as_the_rule_copies_it(case):
    result, table, n_cards = case.predict(), case.model.table, len(case.machine.gpus)
    memory, on_group = result.memory, result._loaded.schedule.layout.stored.tensors == GROUP
    is_copied = [bool(re.search("norm|gate_inp|token_embd", name)) for name in table.names]
    copies = table.n_bytes @ (on_group & is_copied) * (n_cards - 1)
    tied = second_embedding(result)
    cache = case.model.n_blocks * 32768 * 2 * 2 * 128 * 2
    in_memory = sum(one.weights_mib + one.context_mib for one in (*memory.gpus, memory.host))
    assert (in_memory + memory.disk_mib) * 2**20 == pytest.approx(
        case.model.file_bytes + tied + copies + cache
    )


@given(schedules())
def test_a_schedules_flags_give_its_answer_unless_it_warns(case):
    result = case.predict()
    again = sim.predict(case.model, case.machine, result.flags)
    is_same = (again.memory, again.decode, again.prefill) == (
        result.memory,
        result.decode,
        result.prefill,
    )
    assert is_same != any("has no flags for" in warning for warning in result.warnings)


@given(models(), machines(), placements() | st.just(""))
def test_every_byte_is_on_one_device_and_the_terms_add_up(model, machine, flags):
    result = sim.predict(model, machine, flags)
    tied = second_embedding(result)
    held = sum(device.weights_mib for device in (*result.memory.gpus, result.memory.host))
    assert held * 2**20 == pytest.approx(model.file_bytes + tied)
    for gpu in result.memory.gpus:
        assert gpu.total_mib == pytest.approx(
            gpu.weights_mib + gpu.context_mib + gpu.compute_mib + gpu.overhead_mib
        )
    for speed in (result.decode, result.prefill):
        assert min(speed.seconds.values()) >= 0
        assert sum(speed.seconds.values()) * speed.tok_s == pytest.approx(speed.tokens_per_step)
        assert speed.low < speed.tok_s < speed.high


@given(
    models(),
    machines(gpus=st.integers(0, 1)),
    placements(),
    st.sampled_from(["llama-bench", "ik", "ktransformers"]),
)
def test_no_speed_beats_the_roofline(model, machine, flags, engine):
    assume("cache" not in flags)
    result = sim.predict(model, machine, flags, engine=engine)
    read = model.table.n_bytes * model.activation_ratio
    rates = np.array([*(gpu.bandwidth_gbs for gpu in machine.gpus), machine.ram.peak_gbs]) * 1e9
    assert (
        1 / result.decode.tok_s
        >= (read / rates[result._loaded.schedule.layout.stored.tensors]).sum()
    )
    peak = sum(max(gpu.matrix_tflops, 4 * gpu.fp32_tflops) for gpu in machine.gpus) * 1e12
    peak += machine.cpu.cores * machine.cpu.ghz * 256e9
    in_blocks = model.table.params * model.activation_ratio * (model.table.layer < model.n_blocks)
    assert result.prefill.tok_s <= peak / (2 * in_blocks.sum())


@given(moe_models(), machines())
def test_three_spellings_of_all_experts_on_the_host_agree(model, machine):
    spellings = ["-cmoe", f"-ncmoe {model.n_blocks}", r"-ot \.ffn_.*_exps=CPU"]
    first, *others = (sim.predict(model, machine, f"-ngl 99 -c 4096 {flag}") for flag in spellings)
    assert all(
        (other.memory, other.decode, other.prefill) == (first.memory, first.decode, first.prefill)
        for other in others
    )


@given(
    models(),
    machines(gpus=st.just(1)),
    placements(),
    st.sampled_from(["vram_gib", "ram_gib"]),
    st.floats(1, 30),
    st.floats(0, 30),
)
def test_more_memory_never_makes_it_slower(model, machine, flags, size, gib, more):
    less, most = (
        sim.predict(model, with_figures(machine, {size: g}), flags) for g in (gib, gib + more)
    )
    assume(less.outcome != "oom")  # its speed is already that of enough memory
    assert most.outcome != "oom"
    assert (speeds(most) * SLACK >= speeds(less)).all()
    if (less.outcome, most.outcome) in (("spill", "ok"), ("paging", "ok")):
        assert most.decode.tok_s > less.decode.tok_s


@given(st.integers(2, 1024), st.integers(1, 32), st.floats(0, 1), st.floats(0, 1))
def test_a_caches_hit_rate_never_falls_as_it_grows(experts, used, one, other):
    small, large = (
        Routing().hit_rate(min(used / experts, 1), share) for share in sorted((one, other))
    )
    assert 0 <= small <= large * SLACK <= SLACK
    assert small < large or abs(one - other) < 0.01 or large == pytest.approx(1)


@given(moe_models(blocks=st.integers(6, 24)), machines(gpus=st.just(1), ram=st.just(256)))
def test_decode_over_n_has_a_single_peak(model, machine):
    curve = sim.sweep(model, machine, "-ngl 99 -c 4096", n_cpu_moe=range(1, model.n_blocks + 1))[
        "decode_tok_s"
    ]
    peak = curve.argmax()
    assert (np.diff(curve[: peak + 1]) > 0).all()
    assert (np.diff(curve[peak:]) < 0).all()
