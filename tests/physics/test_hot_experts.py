"""Single experts in VRAM: the physics against sums by hand, and the engines that can do it."""

import numpy as np
import pytest

import simulator as sim
from simulator.studies.stages import traffic_of

PC = sim.machine(gpu="RTX 4090", cpu="7950X", ram="128GB DDR5-6000")
MODEL = sim.load_model("qwen3-30b-a3b:Q4_K_M")
LEAN = "-ngl 99 -cmoe -c 4096"
EXPERT_BYTES = MODEL.table.n_bytes[MODEL.table.is_expert].sum()
TOKEN_BYTES = EXPERT_BYTES * 8 / 128
MIB = 2**20


def predict(flags=LEAN, model=MODEL, machine=PC, **options):
    return sim.predict(model, machine, flags, **options)


def work(result, phase="decode"):
    """Give the GPU's and the host's."""
    return traffic_of(result._loaded, phase).traffic.in_turn[:2]


def test_a_static_set_moves_its_bytes_and_a_cache_copies_them():
    plain = predict().memory
    for policy, freed in (("static", 0.25), ("lru", 0)):
        hot = predict(hot_experts=0.25, expert_policy=policy).memory
        assert hot.gpus[0].total_mib - plain.gpus[0].total_mib == pytest.approx(
            0.25 * EXPERT_BYTES / MIB
        )
        assert plain.host.weights_mib - hot.host.weights_mib == pytest.approx(
            freed * EXPERT_BYTES / MIB
        )


@pytest.mark.parametrize(
    ("policy", "miss", "by_cpu", "uploaded"),
    [
        ("static", "cpu", 1, 0),
        ("static", "upload", 0, 1),
        ("lru", "cpu", 1, 0),
        ("lfu", "cpu", 1, 0),
        ("oracle", "upload", 0, 1),
    ],
)
def test_misses_go_to_the_cpu_or_over_the_link(policy, miss, by_cpu, uploaded):
    result = predict(routing="zipf:1", hot_experts=0.25, expert_policy=policy, expert_miss=miss)
    missed = TOKEN_BYTES * (1 - result.expert_cache_hit_rate)
    (gpu, host), (plain_gpu, plain_host) = work(result), work(predict())
    assert 0.5 < result.expert_cache_hit_rate < 1
    assert gpu.fetches.uploaded_bytes == pytest.approx(missed * uploaded)
    moved = TOKEN_BYTES - missed * by_cpu
    assert gpu.weights.read_bytes - plain_gpu.weights.read_bytes == pytest.approx(moved)
    assert plain_host.weights.read_bytes - host.weights.read_bytes == pytest.approx(moved)


def test_where_the_cpu_computes_the_misses_more_hits_are_faster_however_slow_the_link():
    slow = sim.machine(gpu="RTX 4090", cpu="7950X", ram="128GB DDR5-6000", pcie="3.0x4")
    speeds = [
        predict(machine=slow, hot_experts=0.1, expert_policy=policy).decode.tok_s
        for policy in ("static", "lfu", "lru", "oracle")
    ]
    assert speeds == sorted(speeds)


def test_a_pool_that_admits_less_keeps_less_of_what_lru_gains():
    lru, half, none = (
        predict(f"{LEAN} --moe-cache-mib 4200 --moe-cache-cpu-share {share}").expert_cache_hit_rate
        for share in (0, 0.5, 1)
    )
    lfu = predict(hot_experts=0.25, expert_policy="lfu").expert_cache_hit_rate
    assert lru > lfu + 0.1
    assert (half, none) == pytest.approx(((3 * lru + lfu) / 4, (lru + lfu) / 2), abs=0.005)


def test_a_static_set_promises_nothing_without_the_users_routing():
    result = predict(hot_experts=0.25)
    assert result.expert_cache_hit_rate == pytest.approx(0.25)
    assert any("--routing" in text for text in result.assumptions)


def test_a_prompt_uploads_only_what_is_not_hot():
    plain, hot = (
        work(predict(routing="uniform", hot_experts=share), "prefill")[0] for share in (0, 0.25)
    )
    assert hot.fetches.uploaded_bytes == pytest.approx(0.75 * plain.fetches.uploaded_bytes)


def test_several_sequences_miss_more_than_one_but_share_some_misses():
    options = {"routing": "uniform", "hot_experts": 0.25, "expert_miss": "upload"}
    uploaded = work(predict(parallel=4, **options))[0].fetches.uploaded_bytes
    assert uploaded == pytest.approx(EXPERT_BYTES * 0.75 * (1 - (1 - 8 / 128) ** 4))


def test_the_gpu_reads_its_hits_while_the_cpu_computes_the_misses():
    plain, half = predict().decode.seconds, predict(hot_experts=0.5).decode.seconds
    assert half["vram"] == pytest.approx(plain["vram"], rel=0.01)
    nearly_all = predict(hot_experts=127 / 128).decode.seconds
    assert nearly_all["vram"] > 1.5 * plain["vram"]  # The CPU is then too quick to hide them.


def test_work_hides_only_in_a_block_that_has_both_kinds():
    """One miss in 20 is uploaded, so most blocks have no upload for the CPU's work to hide."""
    result = predict(f"{LEAN} --moe-cache-mib 4200 --moe-cache-cpu-share 0.95")
    missed = 1 - result.expert_cache_hit_rate
    overlap = traffic_of(result._loaded, "decode").traffic.overlap
    assert overlap.uploading_share == pytest.approx(1 - (1 - 0.05 * missed) ** 8, rel=0.01)


def test_only_uploads_from_pinned_memory_hide_behind_the_cpu():
    def uploading(share, mode):
        flags = f"{LEAN} -lm {mode} --moe-cache-mib 4200 --moe-cache-cpu-share {share}"
        result = predict(flags, routing="uniform")  # whose hit rate the share does not move
        return result.decode.seconds["pcie"] / (1 - share)

    assert uploading(0.5, "mmap") == pytest.approx(uploading(0, "mmap"), rel=0.05)
    assert uploading(0.5, "none") < 0.75 * uploading(0, "none")


def test_prefetching_hides_its_share_but_no_step_is_shorter_than_its_uploads():
    def seconds(share, prefetch):
        options = {"hot_experts": share, "expert_miss": "upload", "prefetch": prefetch}
        return predict(f"{LEAN} -lm none", **options).decode.seconds

    assert seconds(0.9, 0.25)["pcie"] == pytest.approx(0.75 * seconds(0.9, 0)["pcie"])
    assert sum(seconds(0.1, 1).values()) > seconds(0.1, 0)["pcie"] > seconds(0.1, 1)["pcie"]


def test_hot_experts_spare_the_drive():
    plain, hot = (predict("-c 4096", place="experts=nvme", hot_experts=s) for s in (0, 0.5))
    assert hot.decode.disk_mib_per_token == pytest.approx(plain.decode.disk_mib_per_token / 2)
    full = predict("-c 4096", place="experts=nvme", hot_experts=1)
    assert full.decode.tok_s == pytest.approx(predict("-ngl 99 -c 4096").decode.tok_s)


def test_a_share_of_nothing_changes_nothing():
    none, plain = predict(hot_experts=0), predict()
    assert (none.decode, none.prefill, none.memory) == (plain.decode, plain.prefill, plain.memory)
    assert (none.expert_cache_hit_rate, none.what_if, none.warnings) == (0, False, [])


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"expert_policy": "lru", "expert_miss": "upload"}, "--moe-cache-mib"),
        ({"expert_policy": "lru", "expert_miss": "upload", "engine": "ik"}, "--moe-cache-mib"),
        ({"engine": "ktransformers"}, "--kt-num-gpu-experts 16"),
        ({"engine": "ktransformers", "routing": "zipf:1"}, "strategy frequency"),
    ],
)
def test_an_engine_that_can_do_it_prints_flags_that_give_the_same(options, flag):
    flags = "" if options.get("engine") == "ktransformers" else LEAN
    asked = predict(flags, "qwen3-30b-a3b", hot_experts=0.125, **options)
    kept = {name: options[name] for name in ("engine", "routing") if name in options}
    pasted = predict(asked.flags, "qwen3-30b-a3b", **kept)
    assert flag in asked.flags and not asked.what_if
    for name in ("decode", "prefill", "memory"):
        assert getattr(pasted, name) == getattr(asked, name)
    is_blind = options == {"engine": "ktransformers"}
    assert (asked.expert_cache_hit_rate == pytest.approx(0.125)) == is_blind


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"expert_policy": "lru"},
        {"expert_policy": "lru", "expert_miss": "upload", "prefetch": 0.5},
        {"expert_policy": "lru", "expert_miss": "upload", "build": "b9000"},
    ],
)
def test_what_no_flags_do_is_a_what_if_without_a_command(options):
    result = sim.plan(MODEL, PC, LEAN, hot_experts=0.25, objective="decode", **options)
    assert result.best.what_if and result.command is None
    assert result.to_text().startswith("What if")
    assert any("what-if" in text for text in result.best.warnings)


def test_fit_gives_whole_blocks_the_room_that_the_hot_set_leaves():
    small = sim.machine(gpu="RTX 3060", cpu="7950X", ram=64)
    plain, hot, huge = (predict("-c 4096", machine=small, hot_experts=s) for s in (0, 0.25, 0.9))
    assert (hot.outcome, huge.outcome, huge.flags) == ("ok", "oom", "-ngl 999 -cmoe -c 4096")
    assert hot.memory.gpus[0].total_mib == pytest.approx(plain.memory.gpus[0].total_mib, rel=0.03)
    assert hot.flags != plain.flags


def test_each_card_holds_the_hot_experts_of_its_own_blocks():
    two = sim.machine(gpu="2x RTX 3090", cpu="7950X", ram=64)
    plain, hot = (predict(f"{LEAN} -ts 3,1", machine=two, hot_experts=s) for s in (0, 0.5))
    added = [
        b.weights_mib - a.weights_mib
        for a, b in zip(plain.memory.gpus, hot.memory.gpus, strict=True)
    ]
    assert sum(added) == pytest.approx(EXPERT_BYTES / 2 / MIB)
    assert added[0] / added[1] == pytest.approx(37 / 11, rel=0.1)


@pytest.mark.parametrize(
    ("model", "machine", "reason"),
    [
        ("qwen3-8b", PC, "dense"),
        (MODEL, sim.machine(cpu="7950X", ram=64), "no GPU"),
        (MODEL, PC, "already on a GPU"),
    ],
)
def test_a_hot_share_with_nothing_to_do_says_why(model, machine, reason):
    result = predict("-c 4096", model, machine, hot_experts=0.5)
    assert result.decode.tok_s == predict("-c 4096", model, machine).decode.tok_s
    assert result.expert_cache_hit_rate is None and reason in " ".join(result.warnings)


def test_two_sizes_for_one_set_are_refused():
    with pytest.raises(sim.InputError, match="give one"):
        predict(f"{LEAN} --moe-cache-mib 4000", hot_experts=0.25)


def test_front_loading_gives_ktransformers_whole_blocks():
    flags = "--kt-gpu-experts-ratio 0.25 --kt-expert-placement-strategy front-loading"
    shares = predict(flags, engine="ktransformers")._loaded.schedule.hot.shares
    assert np.array_equal(shares, [1] * 12 + [0] * 36)


def test_a_plan_does_not_dodge_a_hot_set_that_is_too_large_by_leaving_the_gpu_idle():
    assert sim.plan("gpt-oss-120b", PC, hot_experts=0.9).best.outcome == "oom"
