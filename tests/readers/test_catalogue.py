"""The catalogue: each release is an entry, a name means one of them, and a command adds one."""

import csv
import json
import math
import runpy
import shutil

import pytest
from click.testing import CliRunner

import simulator as sim
from simulator.readers.model import catalogue, shapes
from simulator.readers.model.named import Named, identified
from simulator.readers.model.releases import FOLDER, releases
from simulator.readers.model.spec import by_name
from simulator.studies.inspect import listing

CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "vocab_size": 151936,
    "max_position_embeddings": 99_000,
    "sliding_window": None,
    "bos_token_id": 1,
}


def test_every_row_agrees_with_its_shapes_and_every_name_means_its_own_row():
    for name in catalogue.shapes_like():
        spec, release = shapes.shapes_named(name), releases()[name]
        tensors = by_name(spec.tensors).values()
        params = sum(math.prod(map(int, text.split()[0].split("x"))) for text in tensors)
        assert params == pytest.approx(release.params_b * 1e9, rel=0.03)
        assert (spec.architecture, spec.guessed) == (release.architecture, [])
        assert release.context_length == spec.metadata["context_length"], name
    for release in releases().values():
        base = releases()[release.shapes]
        assert (release.architecture, release.params_b) == (base.architecture, base.params_b)
        for name in (release.name, *release.other_names):
            assert catalogue.release_of(name) == release
    files = {path.stem for path in (FOLDER / shapes.FROM_CONFIGS).iterdir()}
    assert files | set(shapes.spec_names()) == set(catalogue.shapes_like())


def test_releases_of_one_shape_are_listed_each_with_its_own_figures():
    entries = {entry["name"]: entry for entry in listing("models", "30b-a3b").entries}
    base, coder = entries["qwen3-30b-a3b"], entries["qwen3-coder-30b-a3b"]
    assert (base["context"], coder["context"]) == (40_960, 262_144)
    assert base["date"] < coder["date"]
    assert base["shapes"] == coder["shapes"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gemma-4", "gemma-4-26b-a4b, gemma-4-31b-it"),
        ("mixtral:Q4_K_M", "mixtral-8x22b-v0.1, mixtral-8x7b"),
        ("ling-flash", "ling-3.0-flash, ling-flash-2.0"),
        ("step", "step-3.5-flash, step-3.7-flash"),  # which share their shapes
        ("gemma3:latest", "gemma-3-1b-it, gemma-3-27b-it"),
        ("Gemma-4-it", "gemma-4-12b-it, .*gemma-4-31b-it"),
    ],
)
def test_a_name_that_could_mean_several_lists_them(typed, meant):
    with pytest.raises(sim.InputError, match=f"ambiguous: .*{meant}"):
        sim.load_model(typed)


@pytest.mark.parametrize(
    ("typed", "release"),
    [
        ("qwen3-30b", "qwen3-30b-a3b"),
        ("qwen3-30b-a3b-instruct", "qwen3-30b-a3b-instruct-2507"),
        ("Qwen/Qwen3-Coder-30B-A3B-Instruct", "qwen3-coder-30b-a3b"),
        ("gemma3:27b", "gemma-3-27b-it"),
        ("deepseek-r1:32b", "deepseek-r1-distill-qwen-32b"),
        ("Mistral Small 3.2", "mistral-small-3.2-24b-instruct-2506"),
    ],
)
def test_a_shortened_name_means_the_plainest_release(typed, release):
    assert catalogue.release_of(sim.load_model(typed).name).name == release


def test_a_lookup_reads_only_the_shapes_that_it_may_need():
    shapes.shapes_named.cache_clear()
    assert sim.load_model("Gemma 3 12B", "Q5_1").n_blocks == 48
    assert identified(Named(architecture="phi3", params=14.66e9)).name == "phi-4"
    assert shapes.shapes_named.cache_info().misses <= 2


def test_one_command_adds_a_release_and_shares_what_shapes_it_can(tmp_path, monkeypatch):
    shutil.copytree(FOLDER, tmp_path / "model_specs")
    monkeypatch.setattr("simulator.readers.model.releases.FOLDER", tmp_path / "model_specs")
    monkeypatch.chdir(tmp_path)
    command, listed = runpy.run_path(str(FOLDER / "add.py"))["main"], set(releases())
    (tmp_path / "same.json").write_text(json.dumps(CONFIG))
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"num_experts_per_tok": 4}))

    def add(*words):
        return CliRunner().invoke(command, words).output

    assert "shapes of qwen3-30b-a3b" in add("same.json", "Lab/Mistral-7B-v0.4")
    assert "its own shapes" in add(".", "Lab/Sparse-Instruct", "--date", "2026-01-02")
    assert "is taken, by Qwen/Qwen3-8B" in add(".", "Lab/Qwen3-8B")

    lines = (tmp_path / "model_specs/releases.csv").read_text("utf-8").splitlines()
    rows = {row["name"]: row for row in csv.DictReader(lines)}
    assert rows.keys() - listed == {"mistral-7b-v0.4", "sparse-instruct"}
    assert rows["mistral-7b-v0.4"]["context_length"] == "99000"
    assert rows["mistral-7b-instruct-v0.3"]["other_names"] == ""  # mistral-7b may mean either
    new = rows["sparse-instruct"]
    assert (new["other_names"], new["date"]) == ("sparse", "2026-01-02")
    figures = tmp_path / "model_specs/from_configs/sparse-instruct.json"
    assert "bos_token_id" not in figures.read_text()
    kept, given = sim.load_model(figures), sim.load_model(tmp_path / "config.json")
    assert (kept.tensors, kept.metadata) == (given.tensors, given.metadata)
