"""Users' names stay text, and pages draw in a real browser."""

import os
import subprocess
from dataclasses import replace

import pytest
from helpers import QUIET_BROWSER, browser_path

import simulator as sim
from simulator.presentation.csv_files import text_cell

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\">\x1b[2J"


@pytest.fixture(scope="module")
def hostile_sweep():
    machine = sim.machine(
        gpu={"name": HOSTILE, "like": "RTX 5060 Ti"},
        cpu="9700X",
        ram="32GB DDR5-6000",
        os="windows",
    )
    model = replace(sim.load_model("qwen3.5-35b-a3b"), name=HOSTILE)
    return sim.sweep(model, machine, n_cpu_moe=range(41)).with_measured({20: 26.8})


def test_names_stay_text(hostile_sweep):
    assert "<img" not in hostile_sweep._repr_html_()
    assert "&lt;img" in hostile_sweep._repr_html_()
    assert "<img" not in hostile_sweep.plot().layout.title.text
    assert "\x1b" not in repr(hostile_sweep)
    assert [text_cell(text) for text in ("=1+1", "a,b", "ok")] == ["'=1+1", '"a,b"', "ok"]


def test_the_sweep_picture_has_its_parts(hostile_sweep):
    figure = hostile_sweep.plot()
    assert {trace.name for trace in figure.data} == {
        "predicted",
        "80% range",
        "measured",
        "VRAM needed",
        "capacity",
    }
    assert [note.text for note in figure.layout.annotations] == ["spills into shared GPU memory"]


def test_a_page_draws_offline_in_a_browser(hostile_sweep, tmp_path):
    browser = browser_path()
    hostile_sweep.save_html(page := tmp_path / "page.html")
    own = [f"--user-data-dir={tmp_path / 'profile'}", *QUIET_BROWSER]
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, "--headless", *own, *as_root, "--dump-dom", page.as_uri()]
    drawn = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=90, check=True
    ).stdout
    assert drawn.count('class="plot-container plotly"') == 2
    assert 'class="trace scatter' in drawn
    assert "<title>moesim</title>" in drawn
