"""Plots with chosen columns, and Markdown."""

import re
from dataclasses import replace

import pytest
from helpers import DATA, PC

import simulator as sim
from simulator.presentation.blocks import Table
from simulator.presentation.tables import text_table

MODEL = "qwen3-30b-a3b"


@pytest.fixture(scope="module")
def swept(pc):
    axes = {
        "n_cpu_moe": range(30, 49, 3),
        "gpu": ["3060", "3090", "5090"],
        "quant": ["Q4_K_M", "Q5_K_M"],
    }
    return sim.sweep(MODEL, pc, **axes)


def test_three_axes_make_lines_that_hold_every_point(swept):
    lines = swept.plot().data
    assert [line.type for line in lines] == ["scatter"] * 6
    assert sorted(y for line in lines for y in line.y) == pytest.approx(
        sorted(swept["decode_tok_s"])
    )


def test_columns_can_be_chosen(swept):
    figure = swept.plot(y="vram_mib", color="quant", facet="gpu")
    assert {line.name for line in figure.data} == {"Q4_K_M", "Q5_K_M"}
    assert [title.text for title in figure.layout.annotations] == ["3060", "3090", "5090"]
    assert max(max(line.y) for line in figure.data) == swept["vram_mib"].max()
    with pytest.raises(sim.InputError, match="Did you mean vram_mib"):
        swept.plot(y="vram_mb")


def test_what_a_plot_leaves_out_is_in_its_title(pc):
    many = sim.sweep(
        MODEL,
        pc,
        "-cmoe",
        depth=range(0, 4000, 100),
        ram_mts=range(4000, 7000, 100),
        pcie_gbs=[8, 16],
    )
    assert "12 of 30 values of ram_mts" in many.plot().layout.title.text


def test_a_comparison_draws_machines_by_models_with_prefill(pc):
    result = sim.compare([MODEL, "gpt-oss-20b", "llama-3-8b"], [pc, sim.machine(unified="M4 Max")])
    decode, prefill = result.plot().data
    assert [len(row) for row in decode.z] == [len(row) for row in prefill.z] == [3, 3, 3]
    assert f"{result.entries[0].tuned_prefill_tok_s:,.0f}" in prefill.text[0]
    assert all(cell[0].isdigit() for row in decode.text for cell in row)  # MLX's row too


@pytest.mark.parametrize(
    "words",
    [
        ["predict", MODEL, *PC],
        ["plan", MODEL, *PC],
        ["sweep", MODEL, *PC, "--vary", "depth=0,9"],
        ["compare", MODEL, *PC],
        ["upgrade", MODEL, *PC, "--budget", "50"],
        ["sensitivity", MODEL, *PC],
        ["diagnose", DATA / "server.log"],
        ["calibrate", DATA / "server.log"],
        ["validate", DATA / "server.log"],
        ["batch", DATA / "faults.jsonl"],
        ["inspect", MODEL],
        ["list", "engines"],
    ],
    ids=lambda words: words[0],
)
def test_commands_give_markdown_tables(moesim, words):
    assert re.search(r"^\|[-: ]+\|", moesim(*words, "--markdown").out, re.MULTILINE)


def test_users_text_stays_text_in_markdown():
    card = {"name": "[a](b) | <i> @me", "like": "RTX 3090"}
    text = sim.predict(MODEL, sim.machine(gpu=card), "-ot '```=CPU'").to_markdown()
    assert "| \\[a\\](b) \\| \\<i\\> \\@me |" in text and "\n````\n" in text


def test_a_wide_table_wraps_its_widest_columns_and_headings():
    rows = [["word " * 20, "1,000", "short"], ["b", "2", "short"]]
    lines = text_table(Table("", ["Name", "Speed", "a long heading " * 4], rows), 60)
    assert max(map(len, lines)) <= 60
    assert (" ".join(lines).count("word"), " ".join(lines).count("heading")) == (20, 4)
    assert re.fullmatch(r"b +2   short", lines[-1])
    assert text_table(Table("", ["a"], [["\u65e5\u672c"]]), 60)[-1] == "\u65e5\u672c"


def test_only_some_results_take_columns(pc):
    with pytest.raises(sim.InputError, match="go with a sweep, a comparison or purchases"):
        sim.predict(MODEL, pc).plot(x="depth")


def test_routine_assumptions_take_one_line(pc):
    result = sim.plan(MODEL, pc)
    assert len(result.best.assumptions) > 8
    assert repr(result).partition("\nAssumed\n")[2].partition("\n\n")[0].count("\n") == 0


def test_labels_of_prices_that_nearly_coincide_are_merged():
    prices = {"RTX 3090": 1000, "RTX 4090": 1010, "RTX 3060": 100}  # made up
    machine = sim.machine(cpu="5600X", ram=64)
    result = sim.upgrades("llama-3-8b", machine, prices=prices, currency="EUR", budget=1010)
    close = [option for option in result.options if option.name in ("RTX 3090", "RTX 4090")]
    near = replace(close[0], _speed=close[1]._speed * 1.01)
    _, *markers = replace(result, options=[near, close[1]]).plots()[1].data
    assert [marker.text[0] for marker in markers] == ["0", "", "1-2"]
