"""Further tiers, several drives and NVLink: what they do to a step, and the laws that they keep."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines, moe_models

import simulator as sim
from simulator.domain.machine import Tier
from simulator.domain.workload import PHASES
from simulator.fitting.fitted import fitted
from simulator.readers.machine.figures import with_figures
from simulator.studies.stages import step_of

MODEL = sim.load_model("gpt-oss-120b")
EXPERT_BYTES = MODEL.table.n_bytes @ MODEL.table.is_expert
USED_BYTES, MATRICES = EXPERT_BYTES * 4 / 128, 36 * 3
CXL = {"name": "CXL", "capacity_gib": 128, "bandwidth_gbs": 20}
PC = {"gpu": "RTX 3090", "cpu": "7950X", "ram": "32GB DDR5-6000"}
CONSTANTS = fitted()["constants"]


def predicted(*place, flags="-c 4096", model=MODEL, **parts):
    return sim.predict(model, sim.machine(**PC | parts), flags, place=place)


def on_cxl(**figures):
    return predicted("experts=cxl", flags="-c 4096 -lm none", tier=CXL | figures)


def test_an_answer_names_the_tier_and_says_that_it_is_a_what_if():
    other = CXL | {"name": "spare"}
    result = predicted("experts:0-29= cxl", "experts=gpu", tier=[other, CXL])
    spare, cxl = result.memory.tiers
    assert (result.outcome, spare.total_mib, cxl.capacity_mib) == ("ok", 0, 128 * 1024)
    assert cxl.weights_mib == pytest.approx(EXPERT_BYTES * 30 / 36 / 2**20)
    assert result.decode.bottleneck == "tier"
    text = result.to_text(details=True)
    assert "held back by CXL." in " ".join(text.split())
    assert "\nCXL " in text
    assert "spare" not in text
    assert "-ncmoe 30" in result.flags
    assert any("what-if" in warning for warning in result.warnings)


def test_a_tier_that_is_too_small_is_named():
    result = on_cxl(capacity_gib=50)
    assert result.outcome == "oom"
    assert f"The tier CXL is {EXPERT_BYTES / 2**30 - 50:.1f} GiB short." in result.warnings


def test_latency_starves_the_cores_until_copying_whole_matrices_is_faster():
    def seconds(latency_us):
        return on_cxl(latency_us=latency_us).decode.seconds["tier"]

    assert seconds(0) == seconds(0.1) < seconds(0.3) < 1.1 * seconds(0)
    assert seconds(2) > 1.2 * seconds(0)
    assert seconds(200) - seconds(100) == pytest.approx(MATRICES * 100e-6, rel=0.02)


def test_an_upload_goes_at_the_lesser_of_the_tiers_rate_and_the_links():
    slow, slower, fast = (on_cxl(bandwidth_gbs=n).prefill.seconds for n in (10, 5, 500))
    in_ram = predicted("experts=ram", flags="-c 4096 -lm none", ram="96GB DDR5-6000").prefill
    assert 0.5 * EXPERT_BYTES / 10e9 < slow["tier"] < EXPERT_BYTES / 10e9
    assert slower["tier"] == pytest.approx(2 * slow["tier"])
    assert slow["pcie"] < 0.02 * slow["tier"]
    assert fast == pytest.approx(in_ram.seconds)


def test_prefetching_hides_uploads_from_a_tier_too():
    def decode(prefetch):
        options = {"hot_experts": 0.2, "expert_miss": "upload", "prefetch": prefetch}
        machine = sim.machine(**PC, tier=CXL)
        return sim.predict(MODEL, machine, "-lm none", place="experts=cxl", **options).decode

    assert decode(0.5).seconds["tier"] < 0.95 * decode(0).seconds["tier"]


def test_direct_reads_add_up_until_the_lanes_or_the_ram_bind():
    def gbs(count, **parts):
        result = predicted("experts=nvme", drive={"read_gbs": 6, "count": count}, **parts)
        return USED_BYTES / (result.decode.seconds["nvme"] - MATRICES * 100e-6) / 1e9

    assert [gbs(1), gbs(4)] == pytest.approx([6, 24], rel=0.01)
    assert gbs(4, ram_gbs=15) == pytest.approx(15, rel=0.01)
    # Its 20 lanes of PCIe 4.0, less the card's 16, and the chipset's four.
    assert gbs(4, cpu="5600X", ram="32GB DDR4-3200") == pytest.approx(8 * 1.969, rel=0.01)


def test_paging_gains_little_from_more_drives_because_faults_bind():
    one, four = (predicted(flags="-cmoe -c 4096", drive=f"{n}x NVMe").decode for n in (1, 4))
    n_bytes = one.disk_mib_per_token * 2**20
    assert one.seconds["nvme"] - four.seconds["nvme"] == pytest.approx(n_bytes / 8e9)
    assert four.seconds["nvme"] > n_bytes / (CONSTANTS["fault_gbs"] * 1e9)


def test_llama_cpps_direct_io_only_loads_and_so_cannot_page():
    assert predicted(flags="-cmoe -c 4096 -lm dio").outcome == "oom"


def with_and_without_nvlink(gpu, flags, model="llama-3-70b", **parts):
    parts = {"gpu": gpu, "ram": "128GB", "pcie": "4.0x8"} | parts
    return (predicted(flags=flags, model=model, nvlink=n, **parts) for n in (True, False))


def test_all_reduces_take_nvlink_if_it_joins_the_whole_group():
    linked, plain = with_and_without_nvlink("2x RTX 3090", "-sm tensor -c 4096")
    n_bytes = 2 * 80 * 512 * 8192 * 2  # twice a block, in BF16
    sending = n_bytes / (56.25e9 * CONSTANTS["link_share"])
    assert linked.prefill.seconds["all_reduce"] == pytest.approx(sending + 160 * 9e-6)
    assert linked.decode.tok_s > plain.decode.tok_s
    for gpu, os in (("4x RTX 3090", "linux"), ("2x RTX 3090", "windows")):
        linked, plain = with_and_without_nvlink(gpu, "-sm tensor -c 4096", os=os)
        assert linked.prefill.seconds["all_reduce"] == plain.prefill.seconds["all_reduce"]


def test_hops_take_nvlink_and_uploads_never_do():
    linked, plain = with_and_without_nvlink("2x RTX 3090", "-ncmoe 14 -ts 2,1 -c 4096", MODEL)
    hop_bytes, pcie = 512 * 2880 * 4, 8 * 1.969e9 * CONSTANTS["link_share"]
    saved = plain.prefill.seconds["activations"] - linked.prefill.seconds["activations"]
    assert saved == pytest.approx(2 * hop_bytes / pcie)
    assert linked.prefill.seconds["pcie"] == plain.prefill.seconds["pcie"] > 0


def seconds_with(model, machine, flags, options, figures):
    loaded = sim.predict(model, with_figures(machine, figures), flags, **options)._loaded
    return [step_of(loaded, phase).total for phase in PHASES]


def assert_never_slower(model, machine, flags, options, worse, better):
    """Also tell whether decode is strictly faster."""
    before, after = (seconds_with(model, machine, flags, options, one) for one in (worse, better))
    for old, new in zip(before, after, strict=True):
        assert new <= old * (1 + 1e-9)
    return before[0] > after[0]


SMALL_MODELS = moe_models(blocks=st.integers(2, 6))
FLAGS = st.sampled_from(["", "-lm none", "-t 2", "-ngl 1", "--no-op-offload", "-ub 64"])
HOT = [{}, {}, {"hot_experts": 0.3}, {"hot_experts": 0.3, "expert_miss": "upload", "prefetch": 0.5}]
GAINS = st.floats(1.05, 20)


@settings(max_examples=25)
@given(
    SMALL_MODELS,
    machines(),
    FLAGS,
    st.sampled_from(["experts", "experts:1", "all:0", "cache", "attention"]),
    st.sampled_from([0.5, 5, 12, 25, 60, 400]),
    st.sampled_from([0, 0.2, 1, 80]),
    GAINS,
    st.sampled_from(HOT),
)
def test_a_faster_tier_never_slows_a_step(model, machine, flags, part, gbs, latency_us, gain, hot):
    machine = replace(machine, tiers=(Tier("far", 1000, gbs, latency_us),))
    hot = hot if machine.gpus else {}
    case = model, machine, f"-c 2048 {flags}", {"place": [f"{part}=far"], **hot}, {}
    is_faster = assert_never_slower(*case, {"tier_gbs": gbs * gain})
    assert is_faster or hot
    assert_never_slower(*case, {"tier_latency_us": latency_us / gain})


@settings(max_examples=15)
@given(SMALL_MODELS, machines(), FLAGS, st.booleans(), st.integers(1, 12))
def test_another_drive_never_slows_a_step(model, machine, flags, is_direct, count):
    place, short_of_ram = (["experts=nvme"], {}) if is_direct else (["experts=ram"], {"ram_gib": 2})
    fewer, more = ({"drive_count": n} | short_of_ram for n in (count, count + 1))
    case = model, machine, f"-c 2048 {flags}", {"place": place}
    is_faster = assert_never_slower(*case, fewer, more)
    assert is_faster or not is_direct or count > 1 or machine.gpus  # Cards may take the lanes.


@settings(max_examples=15)
@given(SMALL_MODELS, st.integers(2, 4), st.sampled_from(["", "-sm tensor", "-ncmoe 1"]), GAINS)
def test_nvlink_never_slows_a_step_nor_does_a_faster_one(model, cards, flags, gain):
    case = model, sim.machine(**PC | {"gpu": f"{cards}x RTX 3090"}), f"-ngl 99 -c 2048 {flags}", {}
    assert_never_slower(*case, {}, {"nvlink_gbs": 56.25})
    assert_never_slower(*case, {"nvlink_gbs": 56.25}, {"nvlink_gbs": 56.25 * gain})


def test_a_tiers_figures_are_inputs_of_sweep_sensitivity_and_solve():
    machine = sim.machine(**PC, tier=[CXL | {"latency_us": 0.4}, CXL | {"name": "spare"}])
    asked, options = (MODEL, machine, "-c 4096"), {"place": ["experts=cxl"]}
    gains = {one.name: one.decode_gain for one in sim.sensitivity(*asked, **options).figures}
    assert max(gains, key=gains.get) == "tier_gbs:CXL"
    assert gains["tier_latency_us:CXL"] > 0 == gains["tier_gbs:spare"]
    least = sim.solve(*asked, axis="tier_gbs:cxl", target_tok_s=8, **options).value
    swept = sim.sweep(*asked, tier_gbs=[least], tier_gib=[50, 64], **options)
    assert swept["decode_tok_s"][1] == pytest.approx(8, rel=1e-3)
    assert swept["outcome"].tolist() == ["oom", "ok"]


def test_a_placement_that_no_flags_give_is_a_what_if():
    assert predicted("experts=cxl", tier=CXL).what_if
    assert predicted("experts=nvme").what_if
    assert not predicted("experts=ram").what_if
    assert not any("single experts" in text for text in predicted("experts=stream").warnings)
