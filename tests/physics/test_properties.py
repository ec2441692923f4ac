"""What must hold for every model, machine and placement."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from strategies import machines, models, moe_models, placements, roomy_machines

import simulator as sim
from simulator.physics.traffic.routing import hit_rate
from simulator.readers.machine.figures import with_figures

SLACK = 1 + 1e-9


def speeds(result):
    return np.array([result.decode.tok_s, result.prefill.tok_s])


@given(
    models(),
    machines(),
    placements(),
    st.sampled_from(["vram_gbs", "ram_gbs", "ram_mts", "pcie_gbs", "shared_gbs", "nvme_gbs"]),
    st.floats(1, 5000),
    st.floats(1, 4),
)
def test_more_bandwidth_never_lowers_speed(model, machine, flags, tier, rate, factor):
    assume(machine.gpus or tier.startswith(("ram", "nvme")))
    slow, fast = (
        sim.predict(model, with_figures(machine, {tier: r}), flags) for r in (rate, rate * factor)
    )
    assert (speeds(fast) * SLACK >= speeds(slow)).all()


@given(models(), machines(), placements(), st.integers(0, 2000), st.integers(0, 30000))
def test_greater_depth_never_raises_speed(model, machine, flags, depth, more):
    shallow, deep = (sim.predict(model, machine, flags, depth=d) for d in (depth, depth + more))
    assert (speeds(deep) <= speeds(shallow) * SLACK).all()


@given(moe_models(), roomy_machines())
def test_while_everything_fits_raising_n_raises_neither_decode_nor_vram_weights(model, machine):
    results = [
        sim.predict(model, machine, f"-ngl 99 -ncmoe {n} -c 4096")
        for n in (0, 1, 2, model.n_blocks)
    ]
    for fewer, more in pairwise(results):
        assert more.decode.tok_s <= fewer.decode.tok_s
        assert more.memory.gpus[0].weights_mib <= fewer.memory.gpus[0].weights_mib


@given(models(), machines(), placements() | st.just(""))
def test_every_byte_is_on_one_device_and_the_terms_add_up(model, machine, flags):
    result = sim.predict(model, machine, flags)
    tied = model.tensors[0].n_bytes * model.tied_output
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


@given(st.integers(2, 1024), st.integers(1, 32), st.floats(0, 1), st.floats(0, 1))
def test_a_caches_hit_rate_never_falls_as_it_grows(experts, used, one, other):
    small, large = (hit_rate(experts, min(used, experts), share) for share in sorted((one, other)))
    assert 0 <= small <= large * SLACK <= SLACK


@given(moe_models(blocks=st.integers(6, 24)), machines(gpus=st.just(1), ram=st.just(256)))
def test_decode_over_n_has_a_single_peak(model, machine):
    curve = sim.sweep(model, machine, "-ngl 99 -c 4096", n_cpu_moe=range(1, model.n_blocks + 1))[
        "decode_tok_s"
    ]
    peak = curve.argmax()
    assert (np.diff(curve[: peak + 1]) >= 0).all()
    assert (np.diff(curve[peak:]) <= 0).all()
