"""Each product is charged the measured cost of the kernel that would compute it."""

import csv

import pytest
from helpers import ROOT, synthetic_model

import simulator as sim
from simulator.physics.traffic.cpu_kernels import ISAS
from simulator.studies.stages import traffic_of

LINES = (ROOT / "measurements" / "cpu_kernels.csv").read_text().splitlines()
MEASURED = {(row["type"], row["isa"], row["layout"]): row for row in csv.DictReader(LINES)}
MACHINE = sim.machine(gpu="3090", cpu="7950X", ram="64GB DDR5-6000")
FLAGS = "-ngl 99 -ot blk.0.ffn_.*_exps=CPU -c 4096 --no-op-offload"


def charged(kind, isa, tokens, flags="", **options):
    """The cost of a product of the first block's experts, which are all that the CPU computes."""
    model = synthetic_model(kind=kind)
    loaded = sim.predict(model, MACHINE, f"{FLAGS} {flags}", prompt=tokens, **options)._loaded
    weights = traffic_of(loaded, "prefill").traffic.in_turn[MACHINE.devices.host].weights
    return weights.cpu_products[ISAS.index(isa)] / sum(weights.products)


@pytest.mark.parametrize(
    ("kind", "isa", "tokens", "options", "layout", "use"),
    [
        ("IQ3_S", "avx2", 1, {}, "plain", "decode"),
        ("IQ3_S", "avx2", 10, {}, "plain", "decode"),  # under 8 for each expert
        ("IQ3_S", "avx2", 128, {}, "plain", "prefill_experts"),
        ("IQ3_S", "avx512", 128, {}, "plain", "prefill_experts"),
        ("IQ3_S", "avx2", 128, {"build": "b9000"}, "plain", "decode"),  # no tiles yet
        ("IQ3_S", "avx2", 1, {"flags": "--no-host"}, "plain", "decode"),  # cannot be repacked
        ("MXFP4", "avx2", 1, {}, "plain", "decode"),
        ("MXFP4", "avx2", 1, {"flags": "--no-host"}, "repacked", "decode"),
        (
            "Q4_K",
            "avx2",
            128,
            {"flags": "--no-host", "build": "b9000"},
            "repacked",
            "prefill_experts",
        ),
    ],
)
def test_measured_kernels(kind, isa, tokens, options, layout, use):
    expected = float(MEASURED[kind, isa, layout][use])
    assert charged(kind, isa, tokens, **options) == pytest.approx(expected)


def test_kernels_that_were_not_measured_keep_a_judgement():
    assert charged("IQ3_S", "neon", 1) == pytest.approx(1.5)
    assert charged("IQ3_S", "avx2", 1, engine="ik") == pytest.approx(1.5)
    assert charged("IQ3_S", "avx512", 128, engine="ik") < 0.8 * 1.5
