"""The laws: what must hold for every model, machine and placement. docs/model.md states them.

"Faster" means strictly faster in both decode and prefill, unless a law names one of them.
"""

import json
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from helpers import synthetic_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import (
    CARDS,
    RATES,
    cases,
    machines,
    models,
    moe_models,
    placements,
    roomy_machines,
    schedules,
)

import simulator as sim
from simulator.domain.devices import GROUP
from simulator.readers.machine.figures import with_figures
from simulator.studies.batch import batch

SLACK = 1 + 1e-12
FEWER = settings(max_examples=25)  # for laws with several cases, or many predictions in each


def speeds(result):
    return np.array([result.decode.tok_s, result.prefill.tok_s])


def layout_of(result):
    return result._loaded.schedule.layout


def uses_a_gpu(result):
    """A GPU of this computer holds weights that tokens multiply by."""
    layout = layout_of(result)
    stored = layout.stored.tensors[layout.model.table.is_matrix]
    return np.isin(stored, [GROUP, *layout.devices.gpus_in(0)]).any()


def uses_the_cpu(result):
    """A group may wait for a member that the CPU does not hold up, but the CPU has its own turn."""
    return np.array([speed.seconds["cpu_compute"] > 0 for speed in (result.decode, result.prefill)])


def uses_the_modules(result):
    """The CPU's own links may limit it before the modules do."""
    machine = result._loaded.job.machine
    return uses_the_cpu(result) & (machine.ram.peak_gbs < (machine.cpu.read_cap_gbs or np.inf))


def uses_shared_memory(result):
    layout = layout_of(result)
    reads_in_place = layout.tensors_in_place[layout.model.table.is_matrix].any()
    return result.outcome == "spill" or (reads_in_place and layout.cut is None)


def uses_the_drive(result):
    layout = layout_of(result)
    return result.outcome == "paging" or layout.devices.drive in layout.stored.tensors


def uses_the_network(result):
    return any(gpu.weights_mib and gpu.computer for gpu in result.memory.gpus)


USES = {
    "vram_gbs": uses_a_gpu,
    "pcie_gbs": uses_a_gpu,
    "ram_gbs": uses_the_cpu,
    "ram_mts": uses_the_modules,
    "shared_gbs": uses_shared_memory,
    "nvme_gbs": uses_the_drive,
    "network_gbs": uses_the_network,
}


def second_embedding(result):
    """A tied one is loaded again for the output, unless both land in one buffer."""
    layout = layout_of(result)
    table, model = layout.model.table, layout.model
    places = layout.stored.tensors[table.named("token_embd")]
    is_repacked = layout.repacked and model.quant != "Q8_0"
    is_again = model.tied_output and (places[0] != places[1] or is_repacked)
    return model.tensors[0].n_bytes * is_again


# Better hardware is faster


@pytest.mark.parametrize("figure", USES)
@settings(max_examples=40)
@given(cases(), st.floats(1.1, 2), st.data())
def test_more_bandwidth_is_never_slower_and_is_faster_where_it_is_used(figure, case, gain, data):
    assume(case.machine.gpus or figure.startswith(("ram", "nvme")))
    rate = data.draw(RATES[figure])
    slow, fast = (case.predict(**{figure: r}) for r in (rate, rate * gain))
    assert (speeds(fast) * SLACK >= speeds(slow)).all()
    is_faster = speeds(fast) > speeds(slow) * SLACK
    assert (is_faster >= USES[figure](slow)).all()


@FEWER
@given(moe_models(), roomy_machines(), st.floats(15, 25), st.floats(30, 60))
def test_an_upload_goes_no_faster_than_the_ram_delivers(model, machine, ram_gbs, pcie_gbs):
    def uploading(rate):
        figures = {"ram_gbs": rate, "pcie_gbs": pcie_gbs}
        result = sim.predict(model, with_figures(machine, figures), place=["experts=stream"])
        return np.array([result.decode.seconds["pcie"], result.prefill.seconds["pcie"]])

    used_bytes = (model.table.n_bytes * model.activation_ratio) @ model.table.is_expert
    assert (uploading(ram_gbs) > used_bytes / (ram_gbs * 1e9)).all()
    assert (uploading(ram_gbs) > uploading(ram_gbs * 1.1) * SLACK).all()


@FEWER
@given(cases(), st.floats(1.1, 2))
def test_more_arithmetic_is_never_slower_and_is_faster_where_it_is_used(case, gain):
    machine, slow = case.machine, case.predict()
    gpus = tuple(
        replace(gpu, fp32_tflops=gpu.fp32_tflops * gain, matrix_tflops=gpu.matrix_tflops * gain)
        for gpu in machine.gpus
    )
    cpu = replace(machine.cpu, ghz=machine.cpu.ghz * gain)
    for parts, uses in (({"gpus": gpus}, uses_a_gpu), ({"cpu": cpu}, uses_the_cpu)):
        fast = case._replace(machine=replace(machine, **parts)).predict()
        assert (speeds(fast) * SLACK >= speeds(slow)).all()
        is_faster = speeds(fast) > speeds(slow) * SLACK
        assert (is_faster >= uses(slow)).all()


@given(
    models(),
    machines(gpus=st.just(1)),
    placements(),
    st.sampled_from(["vram_gib", "ram_gib"]),
    st.floats(1, 30),
    st.floats(0, 30),
)
def test_more_memory_is_never_slower_and_is_faster_once_nothing_overflows(
    model, machine, flags, size, gib, more
):
    less, most = (
        sim.predict(model, with_figures(machine, {size: g}), flags) for g in (gib, gib + more)
    )
    assume(less.outcome != "oom")  # its speed is already that of enough memory
    assert most.outcome != "oom"
    assert (speeds(most) * SLACK >= speeds(less)).all()
    if (less.outcome, most.outcome) in (("spill", "ok"), ("paging", "ok")):
        assert (speeds(most) > speeds(less)).all()


@FEWER
@given(models(), st.integers(2, 15))
def test_an_efficiency_core_is_worth_less_than_a_fast_one(model, fast):
    mixed, uniform = (
        sim.predict(model, sim.machine(cpu={"cores": 16, "performance_cores": n}), "-t 16 -c 4096")
        for n in (fast, 16)
    )
    assert (speeds(mixed) < speeds(uniform)).all()


# More work is slower


@given(cases(), st.integers(256, 2000), st.integers(1, 30000))
def test_greater_depth_is_slower(case, depth, more):
    shallow, deep = (
        sim.predict(*case[:3], place=case.place, depth=d) for d in (depth, depth + more)
    )
    assert (speeds(deep) < speeds(shallow)).all()


@FEWER
@given(machines(), placements(), st.integers(600, 30000))
def test_beyond_its_window_a_block_costs_no_more(machine, flags, depth):
    def terms(pattern):
        model = synthetic_model(
            attention__sliding_window=128, attention__sliding_window_pattern=pattern
        )
        return [sim.predict(model, machine, flags, depth=d).decode.tok_s for d in (512, depth)]

    (shallow, deep), (_, half), (_, full) = map(terms, ([1] * 4, [1, 0] * 2, [0] * 4))
    assert shallow == deep > half > full


@FEWER
@given(models(), placements(), st.sampled_from(["q8_0", "q4_0"]))
def test_a_narrower_cache_is_read_faster_on_the_cpu(model, flags, kind):
    machine = sim.machine(cpu="7950X", ram="1TB")
    wide, narrow = (
        sim.predict(model, machine, f"{flags} {more}", depth=2000) for more in ("", f"-ctk {kind}")
    )
    assert narrow.decode.seconds["cpu_attention"] < wide.decode.seconds["cpu_attention"]


@FEWER
@given(moe_models(), roomy_machines(st.integers(0, 2)), st.sampled_from(["", "-cmoe"]), st.data())
def test_a_prompt_is_full_micro_batches_and_a_rest(model, machine, lean, data):
    def seconds(prompt, depth=0):
        return sim.predict(
            model, machine, f"-c 8192 {lean}", prompt=prompt, depth=depth
        ).first_token_s

    full = 512 * data.draw(st.integers(1, 3))
    most = max(1.15 * seconds(full), 1.02 * (seconds(full) + seconds(1, full)))  # for tiny models
    assert seconds(full) < seconds(full + 1) < most
    if len(machine.gpus) < 2:  # which would overlap the micro-batches
        rest = data.draw(st.integers(1, 511))
        assert seconds(full + rest) == pytest.approx(seconds(full) + seconds(rest, full), 1e-3)


@FEWER
@given(
    moe_models(),
    roomy_machines(st.integers(0, 1)),  # with two, Ollama may choose to use only one
    st.sampled_from(["ollama", "lmstudio", "koboldcpp"]),
    st.sampled_from(["", "-cmoe"]),
)
def test_a_wrapper_is_never_faster_than_what_it_wraps(model, machine, wrapper, lean):
    flags = f"-ngl 99 -c 4096 -np 1 -t 4 -ub 512 -b 512 -fa on --no-mmap {lean}"
    inner, outer = (sim.predict(model, machine, flags, engine=e) for e in (None, wrapper))
    assert outer.decode.tok_s <= inner.decode.tok_s
    assert outer.prefill.tok_s <= inner.prefill.tok_s


# A slower place is slower


@pytest.mark.parametrize(
    ("faster", "slower"), [("gpu", "stream"), ("gpu", "shared"), ("ram", "nvme")]
)
@FEWER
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
@FEWER
@given(schedules(moe_models(), st.just(1), [""]), st.data())
def test_experts_off_the_gpu_slow_every_step(slower, case, data):
    """A tiny tensor may gain by joining its neighbours on the CPU, but no block's experts do."""
    block = data.draw(st.integers(0, case.model.n_blocks - 1))
    before, after = (case.predict([f"experts:{block}={tier}"]) for tier in ("gpu", slower))
    assert (speeds(after) < speeds(before)).all()


@FEWER
@given(moe_models(), roomy_machines())
def test_while_everything_fits_raising_n_is_slower_and_frees_vram(model, machine):
    counts = sorted({0, 1, 2, model.n_blocks})
    results = [sim.predict(model, machine, f"-ngl 99 -ncmoe {n} -c 4096") for n in counts]
    for fewer, more in pairwise(results):
        assert (speeds(more) < speeds(fewer)).all()
        assert more.memory.gpus[0].weights_mib < fewer.memory.gpus[0].weights_mib


@FEWER
@given(moe_models(blocks=st.integers(6, 24)), machines(gpus=st.just(1), ram=st.just(256)))
def test_decode_over_n_has_a_single_peak(model, machine):
    curve = sim.sweep(model, machine, "-ngl 99 -c 4096", n_cpu_moe=range(1, model.n_blocks + 1))[
        "decode_tok_s"
    ]
    peak = curve.argmax()
    assert (np.diff(curve[: peak + 1]) > 0).all()
    assert (np.diff(curve[peak:]) < 0).all()


@FEWER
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


# Nothing is lost, and nothing beats the hardware


@given(schedules())
def test_every_byte_of_a_schedule_is_stored_once_or_as_often_as_the_rule_copies_it(case):
    result, table, n_cards = case.predict(), case.model.table, len(case.machine.gpus)
    memory, on_group = result.memory, layout_of(result).stored.tensors == GROUP
    is_copied = [bool(re.search("norm|gate_inp|token_embd", name)) for name in table.names]
    copies = table.n_bytes @ (on_group & is_copied) * (n_cards - 1)
    tied = second_embedding(result)
    cache = case.model.n_blocks * 32768 * 2 * 2 * 128 * 2
    in_memory = sum(one.weights_mib + one.context_mib for one in (*memory.gpus, memory.host))
    assert (in_memory + memory.disk_mib) * 2**20 == pytest.approx(
        case.model.file_bytes + tied + copies + cache
    )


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
    assert 1 / result.decode.tok_s >= (read / rates[layout_of(result).stored.tensors]).sum()
    peak = sum(max(gpu.matrix_tflops, 4 * gpu.fp32_tflops) for gpu in machine.gpus) * 1e12
    peak += machine.cpu.cores * machine.cpu.ghz * 256e9
    in_blocks = model.table.params * model.activation_ratio * (model.table.layer < model.n_blocks)
    assert result.prefill.tok_s <= peak / (2 * in_blocks.sum())


ROUTINGS = st.sampled_from([None, "uniform", "zipf:1"])
POLICIES = ("static", "lru", "lfu", "oracle")


@settings(max_examples=12)
@given(moe_models(), roomy_machines(), ROUTINGS, st.floats(0, 1), st.floats(0, 1))
def test_hit_rates_grow_with_the_hot_share_and_none_beats_the_oracle(model, pc, routing, a, b):
    def hit_rate(policy, share):
        options = {"routing": routing, "hot_experts": share, "expert_policy": policy}
        return sim.predict(model, pc, "-cmoe -c 2048", **options).expert_cache_hit_rate

    small, large = ([hit_rate(one, share) for one in POLICIES] for share in sorted((a, b)))
    assert all(0 <= less <= more * SLACK <= SLACK for less, more in zip(small, large, strict=True))
    assert max(large) <= large[-1] * SLACK
    assert large[0] > small[0] or abs(a - b) < 1 / model.n_experts


@FEWER
@given(
    moe_models(),
    roomy_machines(st.integers(1, 2)),
    st.sampled_from(["-cmoe", "-ncmoe 2", "-ot exps=CPU", "-cmoe --no-op-offload", ""]),
    st.sampled_from(["", "-np 4", "-sm tensor", "-ub 128"]),
    st.sampled_from(POLICIES),
    st.sampled_from(["cpu", "upload"]),
)
def test_a_full_hot_set_equals_all_experts_on_the_gpu(model, pc, lean, flags, policy, miss):
    flags += " -ngl 99 -c 4096"
    options = {"hot_experts": 1, "expert_policy": policy, "expert_miss": miss}
    full = sim.predict(model, pc, f"{flags} {lean}", **options)
    assert speeds(full).tolist() == speeds(sim.predict(model, pc, flags)).tolist()
    assert full.expert_cache_hit_rate == 1


@FEWER
@given(st.floats(0, 1), st.integers(1, 8))
def test_a_reported_acceptance_gives_its_tokens_a_step(share, drafted):
    flags = f"-c 4096 --spec-type draft-mtp --spec-draft-n-max {drafted}"
    record = {
        "hardware": {"gpus": ["5090"]},
        "model": "qwen3-30b-a3b",
        "flags": flags,
        "acceptance": share,
    }
    decode = next(batch(json.dumps(record)))["decode"]
    assert decode["tokens_per_step"] == pytest.approx(1 + share * drafted)


# The spelling does not matter


@FEWER
@given(moe_models(), machines())
def test_three_spellings_of_all_experts_on_the_host_agree(model, machine):
    spellings = ["-cmoe", f"-ncmoe {model.n_blocks}", r"-ot \.ffn_.*_exps=CPU"]
    first, *others = (sim.predict(model, machine, f"-ngl 99 -c 4096 {flag}") for flag in spellings)
    assert all(
        (other.memory, other.decode, other.prefill) == (first.memory, first.decode, first.prefill)
        for other in others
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
