"""Written stand-ins, as the gguf library reads them and as a real llama-bench runs them."""

import json
import shutil
import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest
from helpers import synthetic_model

import simulator as sim
from simulator.domain import ggml_types
from simulator.domain.stand_ins import Cut, stand_in
from simulator.domain.tensors import Tensor
from simulator.errors import InputError
from simulator.readers.model.random_weights import WRITABLE_TYPES, random_weights
from simulator.readers.model.stand_in_file import write_stand_in
from simulator.studies.measuring import by_stand_ins, trials

LEAST_HALF = np.finfo(np.float16).smallest_normal
LLAMA_KEYS = {"attention__layer_norm_rms_epsilon": 1e-5, "feed_forward_length": 256}
LLAMA_BENCH = shutil.which("llama-bench")


def written(tensor, experts=0):
    return np.concatenate(list(random_weights(tensor, experts, np.random.default_rng(0))))


def dequantised(data, kind):
    """The library lacks the first three, which are decoded as ggml does."""
    if kind == "F8_E4M3":
        exponent, mantissa = data >> 3 & 15, data & 7
        assert exponent.min() > 0
        assert exponent.max() < 15
        return np.where(data >> 7, -1, 1) * (1 + mantissa / 8) * 2.0 ** (exponent - 7.0)
    if kind in ("Q1_0", "Q2_0"):
        blocks = data.reshape(-1, 18)
        bits = np.unpackbits(blocks[:, 2:], axis=1).astype(float)
        steps = 2 * bits - 1 if kind == "Q1_0" else 2 * bits[:, ::2] + bits[:, 1::2] - 1
        return (steps * blocks[:, :2].copy().view("<f2")).ravel()
    return gguf.dequantize(data, gguf.GGMLQuantizationType[kind]).ravel()


def test_every_type_that_holds_weights_can_be_written():
    never_weights = {"Q8_1", "Q8_K", "I8", "I16", "I64", "F64"}
    in_gguf = {name for name, kind in ggml_types.TYPES.items() if kind.id >= 0}
    assert in_gguf - never_weights == WRITABLE_TYPES


@pytest.mark.parametrize("kind", sorted(WRITABLE_TYPES - {"I32"}))
def test_weights_are_finite_normal_centred_and_keep_activations_in_range(kind):
    for row in (512, 16384):
        tensor = Tensor("blk.0.ffn_up.weight", (row, 2**16 // row), "", 0).as_type(kind)
        data = written(tensor)
        values = dequantised(data, kind)
        assert len(data) == tensor.n_bytes
        assert np.isfinite(values).all()
        assert np.abs(values[values != 0]).min() >= LEAST_HALF / 8  # codebooks scale by eighths
        assert abs(values.mean()) < 0.05 * values.std()
        gain = values.std() * row**0.5
        assert 0.3 < gain < (0.7 if row == 512 else 3)
        if kind in ("F16", "Q8_0", "Q4_0", "IQ4_XS", "IQ3_S", "IQ3_XXS", "IQ2_XXS"):
            blocks = data.reshape(-1, ggml_types.block_of(kind)[1])
            halves = np.abs(blocks[:, :2].copy().view("<f2"))
            assert halves[halves != 0].min() >= LEAST_HALF


def test_a_file_reads_back_as_its_model(tmp_path):
    whole = synthetic_model(blocks=8, attention__head_count_kv=[2] * 8, rope__freq_base=0.5)
    short = stand_in(whole, Cut(4, 8))
    write_stand_in(short, tmp_path / "short.gguf")
    read = sim.load_model(tmp_path / "short.gguf")
    assert read.tensors == short.tensors
    assert dict(read.metadata) == {**short.metadata, "vocab_size": 512}
    with pytest.raises(FileExistsError):
        write_stand_in(whole, tmp_path / "short.gguf")


def test_a_type_that_gguf_lacks_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="FP8"):
        write_stand_in(synthetic_model(kind="FP8"), tmp_path / "short.gguf")
    assert not list(tmp_path.iterdir())


def test_routing_spreads_over_the_experts_in_every_block(tmp_path):
    """Run the file's blocks by hand, each token attending to the mean of all."""
    model = synthetic_model(blocks=3, experts=16, used=2, kind="Q4_K", kv_heads=2, heads=2)
    biases = [Tensor(f"blk.{b}.exp_probs_b.bias", (16,), "F32", 64) for b in range(3)]
    write_stand_in(replace(model, tensors=(*model.tensors, *biases)), tmp_path / "short.gguf")
    tensors = gguf.GGUFReader(tmp_path / "short.gguf").tensors
    weights = {t.name.rsplit(".", 1)[0]: gguf.dequantize(t.data, t.tensor_type) for t in tensors}
    stream = weights["token_embd"]
    for block in range(3):
        own = {name.removeprefix(f"blk.{block}."): value for name, value in weights.items()}
        normed = stream / np.sqrt((stream**2).mean(axis=1, keepdims=True)) * own["attn_norm"]
        stream = stream + normed.mean(axis=0) @ own["attn_v"].T @ own["attn_output"].T
        scores = 1 / (1 + np.exp(-stream @ own["ffn_gate_inp"].T)) + own["exp_probs_b"]
        chosen = np.argsort(-scores)[:, :2]
        counts = np.bincount(chosen.ravel(), minlength=16)
        assert 0.6 * counts.mean() < counts.min() <= counts.max() < 1.4 * counts.mean()
        assert len(np.unique(np.sort(chosen), axis=0)) > 110  # of the 120 pairs
        for expert in range(16):
            users = (chosen == expert).any(axis=1)
            gate, up = (normed[users] @ own[f"ffn_{n}_exps"][expert].T for n in ("gate", "up"))
            stream[users] += gate / (1 + np.exp(-gate)) * up @ own["ffn_down_exps"][expert].T


def test_looked_up_experts_are_distinct_and_spread():
    table = Tensor("blk.0.ffn_gate_tid2eid.weight", (6, 2048), "I32", 0)
    chosen = written(table, experts=32).view("<i4").reshape(2048, 6)
    assert all(len(set(row)) == 6 for row in chosen.tolist())
    assert np.bincount(chosen.ravel()) == pytest.approx([384] * 32, rel=0.2)


@pytest.mark.skipif(not LLAMA_BENCH, reason="needs llama-bench on the PATH")
@pytest.mark.parametrize(("name", "cut"), [("deepseek-v2-lite", (3, 8)), ("lfm2-8b-a1b", (4, 8))])
def test_a_real_llama_bench_runs_it(tmp_path, name, cut):
    short, file = stand_in(sim.load_model(f"{name}:Q2_K"), Cut(*cut)), tmp_path / "short.gguf"
    write_stand_in(short, file)
    command = [LLAMA_BENCH, "-m", file, "-p", "4", "-n", "2", "-r", "1", "-t", "1", "-o", "json"]
    runs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    file.unlink()
    assert [run["model_n_params"] for run in runs] == [short.params] * 2
    assert all(run["avg_ts"] > 0 for run in runs)


@pytest.mark.skipif(not LLAMA_BENCH, reason="needs llama-bench on the PATH")
def test_a_real_llama_bench_measures_a_tiny_model_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(by_stand_ins, "PROMPTS", (32,))
    monkeypatch.setattr(trials, "_DEPTHS", (64,))
    monkeypatch.setattr(trials, "_REPEATS", (1,))
    tiny = synthetic_model(blocks=3, architecture="llama", **LLAMA_KEYS)
    norms = [Tensor(f"blk.{b}.ffn_norm.weight", (256,), "F32", 1024) for b in range(3)]
    tiny = replace(tiny, tensors=(*tiny.tensors, *norms))
    machine = sim.machine(cpu="7950X", ram="64GB DDR5-6000")
    found = sim.measure(tiny, machine, "-t 1 -ub 32", llama_bench=LLAMA_BENCH, scratch=tmp_path)
    timed = {(run.depth, run.phase) for run in found.runs}
    assert timed == {(depth, phase) for depth in (0, 64) for phase in ("decode", "prefill")}
    assert found.stand_ins
    assert found.plan.fits
    assert list(tmp_path.iterdir()) == []
