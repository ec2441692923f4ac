"""Buffers against llama-server at commit f5e6915c2, and the models that only it can load."""

from functools import cache

import numpy as np
import pytest
from helpers import DATA, records, two_type_model

import simulator as sim
from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.domain.tensors import Tensor


def sizes(model, flags, gpus=1, **options):
    """MiB by device, the host last, and by weights, context and compute buffer."""
    cards = [{"name": "RTX 4090", "vram_gib": 1024}] * gpus
    machine = sim.machine(gpu=cards, ram="4TB", backend="vulkan")
    memory = sim.predict(model, machine, flags, **options).memory
    devices = [*memory.gpus, memory.host]
    return np.array([[d.weights_mib, d.context_mib, d.compute_mib] for d in devices])


@cache
def compared():
    cases = records(DATA / "oracle-server.jsonl")
    assert len(cases) == 154
    return [
        (
            (case["model"], case["flags"]),
            sizes(
                two_type_model(case["model"], case["type"], case["experts_type"]),
                case["flags"],
                case["gpus"],
            ),
            np.array([list(buffers.values()) for buffers in case["buffers"].values()]),
        )
        for case in cases
    ]


def test_weights_match_within_2_mib_and_contexts_within_1_percent():
    assert [name for name, ours, real in compared() if abs(ours - real)[:, 0].max() > 2] == []
    assert [
        name
        for name, ours, real in compared()
        if (abs(ours - real)[:, 1] > np.maximum(0.01 * real[:, 1], 1)).any()  # it rounds down
    ] == []


def test_compute_buffers_match_in_90_percent_of_cases():
    close = [
        (abs(ours - real)[:, 2] <= np.maximum(100, 0.15 * real[:, 2])).all()
        for _, ours, real in compared()
    ]
    assert np.mean(close) >= 0.9


def test_no_card_is_more_than_512_mib_too_low():
    assert [n for n, ours, real in compared() if (real - ours)[:-1].sum(axis=1).max() > 512] == []


@pytest.mark.parametrize("case", records(DATA / "oracle-models.jsonl"), ids=lambda c: c["model"])
def test_newer_models_have_the_published_parameters_and_the_loaded_sizes(case):
    model = two_type_model(case["model"], "Q4_K", "Q4_K")
    weights, context, _ = sizes(model, "-c 32768 --no-repack", 0, engine="llama-cli")[-1]
    assert model.params == case["params"]
    assert (weights, context) == pytest.approx((case["weights_mib"], case["context_mib"]), abs=2)


@pytest.mark.parametrize(
    "case", records(DATA / "oracle-architectures.jsonl"), ids=lambda case: case["architecture"]
)
def test_an_architectures_context_has_its_real_size(case):
    tensors = [Tensor(name, (32, 32), "F32", 4096) for name in case["tensors"]]
    metadata = Metadata(case["metadata"])
    model = Model("tiny", "F32", case["architecture"], metadata, 128, tuple(tensors))
    context = sizes(model, "-c 262144", 0, engine="llama-cli")[-1, 1]
    assert context == pytest.approx(case["context_mib"], abs=1)
