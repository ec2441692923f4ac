import pytest
from helpers import DATA, ROOT, records

import simulator as sim

MODEL = "qwen3-30b-a3b"


def causes(machine, flags, slowdown=1.0, **measured):
    result = sim.predict(MODEL, machine, flags)
    measured = measured or {"tg": result.decode.tok_s / slowdown}
    return [cause.name for cause in sim.diagnose(MODEL, machine, flags, **measured).rigs[0].causes]


def test_a_normal_run_has_no_causes(pc):
    assert causes(pc, "-cmoe -c 4096", 1.1) == []


@pytest.mark.parametrize(
    ("parts", "flags", "slowdown", "cause"),
    [
        ({"cpu": "7950X"}, "-cmoe", 1.8, "memory on one channel"),
        ({"cpu": "7950X"}, "-cmoe -t 32", 3, "too many threads"),
        ({"cpu": "Core i9-14900K"}, "-cmoe -t 24", 2, "efficiency cores"),
        ({"cpu": "EPYC 7532"}, "-cmoe", 9, "a CPU quota"),
        ({"cpu": {"name": "EPYC 7302", "sockets": 2}}, "-cmoe", 2, "NUMA"),
        ({"cpu": "7950X", "ram": "12GB"}, "-cmoe", 1, "paging"),
        ({"cpu": "7950X", "os": "windows", "vram_gib": 16}, "-ngl 99", 1, "spill"),
    ],
)
def test_the_likeliest_cause_follows_the_evidence(parts, flags, slowdown, cause):
    assert (
        causes(
            sim.machine(**{"gpu": "RTX 3090", "ram": "64GB"} | parts), f"{flags} -c 4096", slowdown
        )[0]
        == cause
    )


def test_slow_prefill_alone_points_at_the_link(pc):
    result = sim.predict(MODEL, pc, "-cmoe -c 4096")
    assert (
        causes(pc, "-cmoe -c 4096", tg=result.decode.tok_s, pp=result.prefill.tok_s / 4)[0]
        == "a narrow link"
    )


def test_a_log_that_reprocesses_its_prompt_says_so(pc):
    log = (
        "forcing full prompt re-processing due to lack of cache data\n"
        "eval time = 1000 ms / 150 tokens\n"
    )
    assert causes(pc, "-ngl 99 -c 4096", runs=log) == ["a prompt being reprocessed"]


def test_a_run_that_contradicts_its_description_is_called_out(pc):
    too_big = sim.diagnose("gpt-oss-120b", pc, "-ngl 99 -c 4096", tg=30)
    assert too_big.rigs[0].causes[0].name == "spill"
    assert "should not fit" in too_big.warnings[0]
    assert "far faster" in sim.diagnose("gpt-oss-120b", pc, "-cmoe", tg=300).warnings[0]


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        ({"ram_channels": 1}, "memory on one channel"),
        ({"pcie": "3.0x1"}, "a narrow link"),
    ],
)
def test_a_planted_fault_comes_first_and_its_fix_restores_the_speed(pc, truth, cause):
    faulty = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000", **truth)
    runs = [
        {
            "flags": r.flags,
            "tg": r.decode.tok_s / 1.05,
            "pp": r.prefill.tok_s,
            "tool": "llama-bench",
        }
        for n in (20, 48)
        for r in [sim.predict(MODEL, faulty, f"-ngl 99 -ncmoe {n}", engine="llama-bench")]
    ]
    first = sim.diagnose(MODEL, pc, runs=runs).rigs[0].causes[0]
    healthy = sim.predict(MODEL, pc, "-ngl 99 -ncmoe 48", engine="llama-bench").decode.tok_s
    assert (first.name, first.decode_tok_s) == (cause, pytest.approx(healthy))


@pytest.mark.parametrize(
    ("stated", "slow", "cause"),
    [
        ({"ram_gbs": 70}, {"tg": 18, "depth": 1}, "memory on one channel"),
        ({"pcie": "4.0x16"}, {"pp": 90}, "a narrow link"),
        ({"os": "windows"}, {"tg": 5, "depth": 1}, "a CPU quota"),
    ],
)
def test_stated_facts_exclude_causes(stated, slow, cause):
    parts = {"gpu": "RTX 3090", "cpu": "EPYC 7532" if "os" in stated else "7950X", "ram": 128}
    assert cause in causes(sim.machine(**parts), "-cmoe -c 4096", **slow)
    assert cause not in causes(sim.machine(**parts | stated), "-cmoe -c 4096", **slow)


def test_a_poor_placement_is_pointed_out_at_a_normal_speed(pc):
    def placement(flags):
        speed = sim.predict("gpt-oss-120b", pc, flags).decode.tok_s
        result = sim.diagnose("gpt-oss-120b", pc, flags, tg=speed)
        assert result.normal
        return result.rigs[0].placement

    better = placement("-ngl 10 -c 8192")
    checked = sim.predict("gpt-oss-120b", pc, better.flags)
    assert (checked.outcome, checked.decode.tok_s) == ("ok", pytest.approx(better.decode_tok_s))
    poor = sim.predict("gpt-oss-120b", pc, "-ngl 10 -c 8192")
    assert better.gain == pytest.approx(checked.decode.tok_s / poor.decode.tok_s - 1)
    assert placement(better.flags) is None
    assert placement("-ngl 99 -ncmoe 26 -c 8192") is None  # two blocks short of the best


def test_the_manuals_score_on_known_faults_is_current():
    faults, found = records(DATA / "faults.jsonl"), []
    for fault in faults:
        names = [cause.name for cause in sim.diagnose(runs=[fault]).rigs[0].causes]
        found.append(names.index(fault["suspect"]) if fault["suspect"] in names else 99)
    first, among = (sum(place < n for place in found) for n in (1, 3))
    claim = f"first in {first} of {len(faults)}, and among the first three in {among}"
    assert claim in " ".join((ROOT / "docs" / "measuring.md").read_text("utf-8").split()), found


def test_no_placement_is_offered_that_is_slower_than_the_run(pc):
    slow, fast = (sim.diagnose(MODEL, pc, "-cmoe -c 4096", tg=tg) for tg in (30, 900))
    assert slow.rigs[0].placement.decode_tok_s > 30
    assert fast.rigs[0].placement is None


def test_ollamas_fix_says_where_each_setting_goes(pc):
    result = sim.diagnose(MODEL, pc, "--kv-cache-type q8_0", engine="ollama", tg=9)
    fix = result.rigs[0].causes[0].fix
    variables, parameters = fix.split("in the server's environment")
    assert ("OLLAMA_KV_CACHE_TYPE" in variables, "num_ctx=" in parameters) == (True, True)


def test_an_engine_is_not_diagnosed_on_a_machine_that_it_cannot_run_on():
    with pytest.raises(sim.InputError, match="vLLM does not run on metal"):
        sim.diagnose("qwen3-30b-a3b", sim.machine(unified="M4 Max"), engine="vllm", tg=20)


@pytest.mark.parametrize(("kind", "is_blamed"), [("q5_1", True), ("f8_e4m3", False)])
def test_only_a_cache_type_without_a_kernel_is_blamed(kind, is_blamed):
    flags = f"-ngl 99 -c 16384 -ctk {kind} -ctv {kind}"
    found = sim.diagnose("qwen3-30b-a3b", sim.machine(gpu="RTX 4090"), flags, tg=15, depth=8000)
    assert any(kind in cause.evidence for cause in found.rigs[0].causes) == is_blamed
