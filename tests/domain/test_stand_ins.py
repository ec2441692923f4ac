"""A stand-in keeps what decides a model's speed, at a fraction of its size."""

import re
from collections import Counter

import pytest
from helpers import synthetic_model

import simulator as sim
from simulator.domain.stand_ins import Cut, cuts, stand_in
from simulator.domain.tensors import Role
from simulator.errors import InputError
from simulator.readers.model.catalogue import shapes_like
from simulator.units import GIB, MIB


def shortest(name, gib=8):
    whole = sim.load_model(name)
    return whole, stand_in(whole, cuts(whole, gib * GIB)[0])


def read_by_a_token(model):
    share = {Role.EXPERT: model.routed_share, Role.LOOKUP: 0}
    read = sum(tensor.n_bytes * share.get(tensor.role, 1) for tensor in model.tensors)
    return read + model.tied_output * model.tensors[0].n_bytes


def cache_shares(model):
    counts = Counter()
    for cache, blocks in model.caches.items():
        counts[cache] += len(blocks) / model.n_running_blocks
    return counts


def test_a_catalogue_model_has_one_in_8_gib_that_outgrows_the_caches():
    for name in sorted(set(shapes_like()) - {"kimi-k3"}):  # which needs 8.5 GiB
        whole, short = shortest(name)
        assert short.file_bytes <= 8 * GIB, name
        assert read_by_a_token(short) >= 256 * MIB, name
        assert set(short.caches) == set(whole.caches), name
        assert short.experts_used == whole.experts_used, name
        # A prompt skips the last block's experts, so another block must have some.
        assert len(short.moe_blocks) >= min(len(whole.moe_blocks), 2), name
        matrices = {(t.name.split(".", 2)[2], t.shape[:2]) for t in whole.tensors if t.block}
        for tensor in short.tensors:
            if tensor.role == Role.EXPERT and len(tensor.shape) == 3 and tensor.block:
                assert (tensor.name.split(".", 2)[2], tensor.shape[:2]) in matrices, name


@pytest.mark.parametrize(
    ("name", "period"), [("gpt-oss-20b", 2), ("qwen3.5-35b-a3b", 4), ("llama-4-scout", 4)]
)
def test_every_length_holds_whole_periods_of_the_pattern(name, period):
    whole = sim.load_model(name)
    for cut in cuts(whole, 12 * GIB):
        assert cut.blocks % period == 0
        assert cache_shares(stand_in(whole, cut)) == pytest.approx(cache_shares(whole))


def test_one_leading_dense_block_stays_and_the_arrays_follow_the_blocks():
    whole = sim.load_model("step-3.5-flash")  # three dense blocks; every fourth has no window
    short = stand_in(whole, Cut(4, whole.n_experts))
    assert short.moe_blocks == (1, 2, 3)
    assert short.metadata["leading_dense_block_count"] == 1
    assert short.metadata["attention.head_count"] == (64, 96, 64, 96)
    assert short.metadata["attention.sliding_window_pattern"] == (False, True, False, True)


def test_leading_blocks_stay_where_the_windows_follow_from_the_numbers():
    whole = synthetic_model(
        blocks=8, architecture="afmoe", leading_dense_block_count=2, attention__sliding_window=64
    )
    assert cuts(whole, GIB)[-1].blocks == 8


def test_the_output_layer_and_the_types_have_their_shares():
    whole = sim.load_model("qwen3-30b-a3b:Q4_K_M")  # its first six blocks all have Q6_K experts
    short = stand_in(whole, Cut(8, 128))
    assert read_by_a_token(short) * 6 == pytest.approx(read_by_a_token(whole), rel=0.01)
    down = Counter(t.type for t in short.tensors if "down_exps" in t.name)
    assert down == {"Q4_K": 4, "Q6_K": 4}


def test_no_deepseek_takes_the_length_by_which_llama_cpp_knows_the_lite_one():
    lengths = [cut.blocks for cut in cuts(sim.load_model("glm-4.7-flash:Q2_K"), 8 * GIB)]
    assert {25, 28} <= set(lengths)
    assert not {26, 27} & set(lengths)
    assert shortest("deepseek-v2-lite")[1].metadata["attention.q_lora_rank"] == 0


def test_experts_are_dropped_only_to_fit_and_a_refusal_names_the_size_that_works():
    whole = sim.load_model("kimi-k2")
    assert {cut.experts for cut in cuts(whole, 30 * GIB)} == {384}
    assert {cut.experts for cut in cuts(whole, 8 * GIB)} == {96}
    with pytest.raises(InputError, match="needs") as refusal:
        cuts(whole, GIB)
    needed = float(re.search(r"needs ([\d.]+) GiB", str(refusal.value))[1])
    assert cuts(whole, needed * GIB)
    with pytest.raises(InputError):
        cuts(whole, (needed - 0.1) * GIB)
