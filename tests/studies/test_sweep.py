import csv

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import machines, models

import simulator as sim
from simulator.readers.machine.figures import Figures, with_card_named, with_figures

VALUES = {
    "n_cpu_moe": [0, 5],
    "n_gpu_layers": [3, 99],
    "ctx": [2048, 16384],
    "ubatch": [128, 2048],
    "threads": [2, 8],
    "depth": [0, 1000, 20000],
    "parallel": [1, 3],
    "quant": ["Q2_K", "Q8_0"],
    "gpu": ["RTX 3060", "RX 9070 XT"],
    "vram_gib": [3, 24],
    "ram_gib": [6, 64],
    "ram_mts": [3200, 6400],
    "ram_channels": [1, 4],
    "ram_gbs": [20, 200],
    "vram_gbs": [200, 2000],
    "pcie_gbs": [2, 64],
    "shared_gbs": [1, 30],
    "nvme_gbs": [0.5, 7],
}
FLAGS = {
    "n_cpu_moe": "-ncmoe",
    "n_gpu_layers": "-ngl",
    "ctx": "-c",
    "ubatch": "-ub",
    "threads": "-t",
}


@settings(max_examples=80)
@given(
    models(),
    machines(gpus=st.integers(1, 2)),
    st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3, unique=True),
    st.booleans(),
)
def test_a_sweep_equals_point_by_point_predict(model, machine, names, is_pinned):
    base = "-ngl 99 -c 32768" if is_pinned or {"n_cpu_moe", "n_gpu_layers"} & set(names) else ""
    result = sim.sweep(model, machine, base, **{name: VALUES[name] for name in names})
    for row in pandas.DataFrame(result.columns).to_dict("records"):
        own = with_card_named(machine, row["gpu"]) if "gpu" in names else machine
        own = with_figures(own, {name: row[name] for name in names if name in Figures.model_fields})
        flags = " ".join([base, *(f"{FLAGS[name]} {row[name]}" for name in names if name in FLAGS)])
        options = {name: row[name] for name in ("depth", "parallel") if name in names}
        single = sim.predict(sim.load_model(model, row.get("quant")), own, flags, **options)
        assert (row["outcome"], row["decode_bottleneck"]) == (
            single.outcome,
            single.decode.bottleneck,
        )
        assert [row[f"decode_{name}"] for name in ("tok_s", "low", "high")] == pytest.approx(
            [single.decode.tok_s, single.decode.low, single.decode.high]
        )
        assert row["prefill_tok_s"] == pytest.approx(single.prefill.tok_s)
        assert (row["tight"], row["fit_chance"]) == (single.tight, pytest.approx(single.fit_chance))
        assert row["holds_context"] == (single.needed_context is None)
        assert row["vram_mib"] == pytest.approx(sum(gpu.total_mib for gpu in single.memory.gpus))


def test_the_report_names_the_fastest_point_that_is_sure_to_run(pc):
    result = sim.sweep("gpt-oss-120b", pc, "-c 4096", n_cpu_moe=range(18, 30))
    sure = result["n_cpu_moe"][(result["outcome"] == "ok") & ~result["tight"]]
    assert (result["tight"] & (result["outcome"] == "ok")).any()
    assert f"The fastest that is sure to run is n_cpu_moe={sure.min()}:" in result.to_text()


def test_a_sweep_over_depth_assumes_no_depth(pc):
    def assumed(**axes):
        return " ".join(sim.sweep("gpt-oss-20b", pc, "-c 4096", **axes).assumptions)

    assert "--depth" in assumed(ubatch=[512]) and "--depth" not in assumed(depth=[2000])


def test_fit_does_not_undo_a_sweep_of_n(pc):
    result = sim.sweep("gpt-oss-120b", pc, n_cpu_moe=range(37))
    assert (result["vram_mib"][1:] < result["vram_mib"][:-1]).all()
    assert list(result["outcome"][[0, 36]]) == ["oom", "ok"]


def test_ranges_include_both_ends_and_go_to_csv(pc, tmp_path):
    result = sim.sweep(
        "gpt-oss-120b", pc, n_cpu_moe="30:36:3", ram_mts="4800:8000:400", depth="0,2k"
    )
    result.to_csv(tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len(rows) == 3 * 9 * 2
    assert [rows[-1][name] for name in result.axes] == ["36", "8000", "2048"]
    assert [float(row["decode_tok_s"]) for row in rows] == pytest.approx(result["decode_tok_s"])
    assert rows[0]["flags"].startswith("'-ngl")


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ({"n_cpu_mo": [1]}, "Did you mean n_cpu_moe"),
        ({"depth": range(10**12)}, "too large"),
        ({"depth": "0:4000", "ram_mts": "1000:9000"}, "too large"),
        ({"ram_mts": [0]}, "above 0"),
        ({"ram_gbs": [float("nan")]}, "finite"),
        ({"n_cpu_moe": [1.5]}, "whole"),
        ({"ctx": "9:1"}, "first <= last"),
        ({}, "nothing to vary"),
    ],
)
def test_bad_grids(pc, axes, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.sweep("gpt-oss-20b", pc, **axes)


@pytest.mark.parametrize("engine", ["vllm", "ktransformers"])
def test_a_setting_that_the_engine_lacks_cannot_be_varied(pc, engine):
    with pytest.raises(sim.InputError, match="no setting like n_cpu_moe"):
        sim.sweep("qwen3-30b-a3b:FP8", pc, engine=engine, n_cpu_moe=[0, 10])


def test_a_sweep_of_n_keeps_the_layers_that_were_stated(pc):
    swept = sim.sweep("qwen3-30b-a3b", pc, "-ngl 30 -c 4096", n_cpu_moe=[24])
    alone = sim.predict("qwen3-30b-a3b", pc, "-ngl 30 -c 4096 -ncmoe 24")
    assert swept.columns["decode_tok_s"][0] == pytest.approx(alone.decode.tok_s)
