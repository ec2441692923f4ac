"""Whole blocks or hot experts, for the same VRAM."""

import json

import numpy as np
import pytest

import simulator as sim

PC = sim.machine(gpu="RTX 4060", cpu="5600X", ram="64GB DDR4-3200")
MODEL = "gpt-oss-20b"  # 24 blocks, each with 4 of 32 experts


def of_kind(result, kind):
    return next(one for one in result.contenders if one.kind == kind)


def test_every_way_gets_the_same_vram_and_its_flags_give_its_speed():
    result = sim.experts(MODEL, PC, routing="zipf:1.5")
    most = of_kind(result, "whole_blocks").vram_mib
    for one in result.contenders[1:]:
        assert 0.95 * most < one.vram_mib <= most + 0.01
        assert one.what_if == (one.command is None) == (one.kind in ("hot", "hot_by_block"))
        if one.flags:
            again = sim.predict(MODEL, PC, one.flags, routing="zipf:1.5")
            assert again.decode.tok_s == pytest.approx(one.decode_tok_s)
    assert result.verdict == "hot_experts" and "--moe-cache-mib" in result.pick.command
    assert result.pick.command in result.to_text()
    assert len(json.loads(json.dumps(result.to_dict()))["blocks"]) == 24


def test_a_cache_loses_where_routing_is_uniform_and_misses_cross_the_link():
    result = sim.experts(MODEL, PC, "--moe-cache-cpu-share 0", routing="uniform")
    assert result.verdict == "whole_blocks" and "--moe-cache-mib" not in result.pick.command


def test_the_users_placement_sets_the_vram():
    result = sim.experts(MODEL, PC, "-ncmoe 18")
    assert of_kind(result, "whole_blocks").share == pytest.approx(0.25)
    assert of_kind(result, "hot").share == pytest.approx(0.25)
    by_share = sim.experts(MODEL, PC, hot_experts=0.25)
    assert "-ncmoe 18" in of_kind(by_share, "whole_blocks").flags


def test_shares_by_block_are_learnt_on_the_first_half_alone(tmp_path):
    """Even blocks use 4 experts and odd ones 12, until all turn to others for the second half."""
    tokens, spread = np.arange(240)[:, None, None], np.array([[4], [12]] * 12)
    experts = (4 * tokens + np.arange(4)) % spread
    experts[120:] = [20, 21, 22, 23]
    np.savez(tmp_path / "trace.npz", experts=experts)
    result = sim.experts(MODEL, PC, "-ncmoe 18", routing=tmp_path / "trace.npz")
    assert [block.hot_share * 32 for block in result.blocks] == pytest.approx([4, 12] * 12)
    assert of_kind(result, "hot_by_block").hit_rate == 0


def test_the_smaller_blocks_save_more_for_their_bytes():
    """Each whole block saves a visit, whatever its size. Q4_K_M gives some blocks more bits."""
    model = sim.load_model("qwen3-30b-a3b:Q4_K_M")
    table = model.table
    sizes = np.bincount(table.layer[table.is_expert], table.n_bytes[table.is_expert])
    saved = np.array([block.saved_ms_per_gib for block in sim.experts(model, PC).blocks])
    assert saved[sizes == sizes.min()].min() > saved[sizes == sizes.max()].max() > 0


def test_blocks_are_chosen_by_their_savings_where_visits_are_dear():
    pc = sim.machine(gpu="RX 9070 XT", cpu="7950X", ram=64, backend="vulkan", os="windows")
    result = sim.experts("qwen3-30b-a3b:Q4_K_M", pc, "-ncmoe 20")
    usual, chosen = of_kind(result, "whole_blocks"), of_kind(result, "chosen_blocks")
    assert chosen.vram_mib <= usual.vram_mib and chosen.gain > 0
    assert sum(block.whole_share for block in result.blocks) > 48 - 20
    again = sim.predict("qwen3-30b-a3b:Q4_K_M", pc, chosen.flags)
    assert again.decode.tok_s == pytest.approx(chosen.decode_tok_s)


def test_where_there_is_nothing_to_choose_it_says_so():
    assert sim.experts(MODEL, sim.machine(gpu="RTX 4090")).verdict == "all_fit"
    assert sim.experts("deepseek-v3", PC).verdict == "no_room"
    for model, machine, reason in (("qwen3-8b", PC, "dense"), (MODEL, sim.machine(ram=64), "GPU")):
        with pytest.raises(sim.InputError, match=reason):
            sim.experts(model, machine)


@pytest.mark.parametrize("flags", ["-cmoe", "-ngl 99 -ncmoe 99", "-ot exps=CPU"])
def test_flags_that_keep_every_expert_in_ram_leave_the_whole_card_to_spend(flags):
    assert of_kind(sim.experts(MODEL, PC, flags), "whole_blocks").share > 0.4
