import json

import numpy as np
import pytest
from helpers import synthetic_model, write_gguf

import simulator as sim
from simulator.fitting.fitted import fitted
from simulator.studies.batch import batch

FLAGS = "-ngl 99 -ncmoe 24 -c 4096"
RECORD = {
    "hardware": {
        "gpus": [{"name": "RTX 3090"}],
        "cpu": "Ryzen 9 7950X",
        "ram_gib": 64,
        "ram_type": "DDR5",
        "ram_mts": 6000,
        "ram_channels": 2,
    },
    "model": {"name": "gpt-oss-120b"},
    "flags": FLAGS,
}


def answer(record):
    (result,) = batch(json.dumps(record))
    return result


def width(speed):
    return speed["high"] / speed["low"]


def test_the_terms_of_a_case_worked_by_hand(pc):
    decode, c = sim.predict("gpt-oss-120b", pc, FLAGS).decode, fitted()["constants"]
    expert_bytes = 3 * 2880 * (2880 * 17 / 32 + 4) * 4  # four experts, MXFP4 with F32 biases
    rate = ((96e9 * c["ram_share"]) ** -3 + (16e9 * c["core_gbs"]) ** -3) ** (-1 / 3)
    assert decode.seconds["ram"] == pytest.approx(24 * expert_bytes / rate)
    assert decode.seconds["handover"] == pytest.approx(24 * c["visit_us"] * 1e-6 * 4 / 5.1)
    assert (decode.bottleneck, decode.seconds["pcie"]) == ("ram", 0)


def test_prefill_uploads_once_per_micro_batch_and_faster_when_pinned(pc):
    def prefill(more):
        return sim.predict("gpt-oss-120b", pc, f"-cmoe -c 8192 -b 4096 {more}", prompt=4096).prefill

    assert prefill("-ub 4096").tok_s > 4 * prefill("").tok_s
    assert prefill("--no-mmap").tok_s > 1.2 * prefill("").tok_s
    assert prefill("--no-op-offload").bottleneck == "cpu_compute"


def test_several_sequences_are_faster_in_sum_and_slower_each(pc):
    one, eight = (
        sim.predict("gpt-oss-20b", pc, "-ngl 99 -c 8192", parallel=n).decode.tok_s for n in (1, 8)
    )
    assert one < eight < 8 * one


def test_the_nearest_runs_are_of_this_model_and_have_sources(pc):
    nearest = sim.predict("gpt-oss-120b", pc, FLAGS).nearest_runs
    assert nearest[0].rig == "rtx3090-7950x-64gb-a"
    assert (
        len({run.rig for run in nearest if run.model.startswith("gpt-oss-120b") and run.source})
        == 3
    )


def test_batch_equals_predict_and_never_reads_measured_fields(pc):
    result = answer(RECORD)
    assert result["decode"]["tok_s"] == sim.predict("gpt-oss-120b", pc, FLAGS).decode.tok_s
    assert (
        answer(
            RECORD
            | {
                "tg": "fast",
                "pp": -1,
                "vram_mib": {},
                "outcome": 3,
                "grade": [],
                "new": 1,
                "depth": None,
            }
        )
        == result
    )


def test_batch_goes_on_past_records_that_it_cannot_answer():
    lines = [
        "{broken",
        "[1]",
        "7",
        json.dumps({"model": None}),
        json.dumps(RECORD | {"depth": -1}),
        "",
        json.dumps(RECORD),
    ]
    assert [list(result) == ["error"] for result in batch("\n".join(lines))] == [True] * 5 + [False]


def test_each_missing_input_is_stated_and_widens_the_range():
    hardware, widths = dict(RECORD["hardware"]), [width(answer(RECORD)["decode"])]
    for field, value, note in (
        ("ram_mts", None, "RAM speed"),
        ("cpu", "Unheard-of 9000", "not in the catalogue"),
    ):
        hardware[field] = value
        result = answer(RECORD | {"hardware": hardware})
        assert any(note in text for text in result["assumptions"])
        widths.append(width(result["decode"]))
    assert widths == sorted(set(widths))


def test_half_known_hardware_is_completed_and_stated():
    hardware = {"gpus": [{"name": None, "vram_gib": 24, "pcie": "x4"}], "ram_type": "ECC RDIMM"}
    assumed = " ".join(answer(RECORD | {"hardware": hardware})["assumptions"])
    assert all(text in assumed for text in ("RTX 3090 stands in", "4.0x4", "'ECC RDIMM' is taken"))


@pytest.mark.parametrize("engine", ["ollama", "lmstudio", "koboldcpp"])
def test_old_wrappers_use_the_gpu_unasked(pc, engine):
    result = sim.predict("gpt-oss-20b", pc, "-c 4096", engine=engine, build="2025-06")
    assert result.memory.gpus[0].weights_mib > 10_000


@pytest.mark.parametrize(
    ("flags", "options", "warning"),
    [
        ("-c 8192 -ub 8192", {}, "capped at -b"),
        ("--override-kv llama.expert_used_count=int:2", {}, "does nothing"),
    ],
)
def test_settings_that_do_not_do_what_they_seem_to(pc, flags, options, warning):
    assert warning in " ".join(sim.predict("gpt-oss-20b", pc, flags, **options).warnings)


def test_ranges_reach_further_down_than_up(pc):
    for flags in (FLAGS, "-ngl 99 -c 4096"):
        result = sim.predict("gpt-oss-120b", pc, flags)
        for speed in (result.decode, result.prefill):
            assert speed.tok_s / speed.low > speed.high / speed.tok_s


def test_a_record_may_give_a_path_or_a_command(tmp_path):
    path = write_gguf(tmp_path / "tiny.gguf", synthetic_model())
    assert answer(RECORD | {"model": {"path": str(path)}})["model"] == "tiny:Q4_K"
    pasted = answer(
        RECORD
        | {
            "model": None,
            "flags": None,
            "command": f"llama-server -m gpt-oss-120b-mxfp4.gguf \\\n {FLAGS}",
        }
    )
    assert pasted["decode"] == answer(RECORD)["decode"]


def test_numpy_numbers_are_numbers():
    def speed(whole, real):
        machine = sim.machine(gpu="RTX 3090", ram=whole(64), ram_gbs=real(70))
        return sim.predict("gpt-oss-120b", machine, depth=whole(2048)).decode.tok_s

    assert speed(np.int64, np.float32) == speed(int, float)


def test_more_free_vram_than_the_card_has_is_warned_of():
    warnings = sim.predict("gpt-oss-20b", sim.machine(gpu="RTX 3090", free_mib=40_000)).warnings
    assert any("more than its 24 GiB" in warning for warning in warnings)


@pytest.mark.parametrize(("engine", "flags"), [("vllm", ""), ("llama-server", "-ngl 99")])
def test_only_a_stated_ngl_is_called_idle_without_a_gpu(engine, flags):
    result = sim.predict("gpt-oss-20b", sim.machine(cpu="7950X"), flags, engine=engine)
    assert any("-ngl" in warning for warning in result.warnings) == bool(flags)
