"""A command names the right file, and that file decides size, context and MTP head."""

import csv
import json
from pathlib import Path

import pytest
from helpers import PC

import simulator as sim
from simulator.readers.model.catalogue import catalogue_model, catalogue_spec, entry_of_tag
from simulator.readers.model.labels import label_in
from simulator.readers.model.load import listed_on_hub
from simulator.readers.model.named import Named, load_named_file, reconciled

SPECS = Path(__file__).parents[2] / "model_specs"
GIB = 2**30


def rows(table):
    return list(csv.DictReader((SPECS / table).read_text("utf-8").splitlines()))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("gpt-oss-120b", "hf://ggml-org/gpt-oss-120b-GGUF:MXFP4"),
        ("qwen3-30b-a3b", "hf://unsloth/Qwen3-30B-A3B-GGUF:Q4_K_M"),
        ("qwen3-coder-30b-a3b", "hf://unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M"),
        ("qwen3.6-35b-a3b", "hf://bartowski/Qwen_Qwen3.6-35B-A3B-GGUF:Q4_K_M"),
        ("tongyi-deepresearch-30b-a3b", "<path to tongyi-deepresearch-30b-a3b:Q4_K_M>"),
        ("qwen3-vl-30b-a3b-thinking", "<path to qwen3-vl-30b-a3b-thinking:Q4_K_M>"),
        ("gpt-oss-safeguard-120b", "<path to gpt-oss-safeguard-120b:MXFP4>"),
        ("qwen3-30b-a3b:Q5_1", "<path to qwen3-30b-a3b:Q5_1>"),
        ("200B-A8B", "<path to 200B-A8B:Q4_K_M>"),
    ],
)
def test_a_model_is_named_by_its_own_published_file_or_a_placeholder(name, reference):
    model = sim.load_model(name)
    assert model.reference == reference
    again = listed_on_hub(reference, None) or sim.load_model(reference)
    assert (again.label, again.tensors) == (model.label, model.tensors)


def test_a_file_of_another_size_is_not_the_published_one_and_reads_back():
    model = sim.load_model("qwen3-30b-a3b:Q4_K_M", file_gib=19.5)
    assert model.reference == "<path to qwen3-30b-a3b:Q4_K_M of 19.5 GiB>"
    assert load_named_file(model.reference).file_bytes == pytest.approx(19.5 * GIB, rel=1e-4)


def test_each_repository_reads_back_as_its_release_in_its_listed_size():
    for row in rows("hub_files.csv"):
        label, size = row["sizes_gib"].split()[0].split("=")
        model = listed_on_hub(f"hf://{row['repository']}:{label}", None)
        assert model.name == row["name"]
        assert model.published == f"{row['repository']}:{label}"
        assert model.file_bytes / GIB == pytest.approx(float(size), rel=0.005, abs=0.06)


@pytest.mark.parametrize("given", [None, "qwen3-30b-a3b", "qwen3-30b-a3b:Q8_0"])
def test_an_absent_file_keeps_its_path_until_the_quantisation_changes(given):
    path = "D:\\my models\\Qwen3-30B-A3B-Q8_0.gguf"
    model, _ = reconciled(Named(path), given and sim.load_model(given), was_run=False)
    assert model.reference == path
    assert sim.load_model(model, "Q4_K_M").reference == "hf://unsloth/Qwen3-30B-A3B-GGUF:Q4_K_M"


@pytest.mark.parametrize(
    ("name", "context"),
    [
        ("qwen3-30b-a3b", 40_960),
        ("qwen3-coder-30b-a3b", 262_144),
        ("Qwen3-Coder-30B-A3B-Instruct:Q8_0", 262_144),
        ("qwen3-vl-30b-a3b-thinking", 262_144),
        ("kimi-k2.5", 262_144),
        ("glm-4.5", 131_072),
        ("glm-4.5v", 65_536),
        ("minimax-m2.7", 204_800),
    ],
)
def test_an_alias_has_the_context_of_its_own_config(name, context):
    model = sim.load_model(name)
    assert model.training_context == model.longest_context == context


@pytest.mark.parametrize(
    ("name", "checkpoint"),
    [
        ("qwen3-30b-a3b", ("BF16", "Qwen/Qwen3-30B-A3B")),
        ("deepseek-r1", ("FP8", "deepseek-ai/DeepSeek-R1")),
        ("kimi-k2.5", ("INT4", "moonshotai/Kimi-K2.5")),
        ("gpt-oss-20b", ("MXFP4", "openai/gpt-oss-20b")),
        ("kimi-k2-thinking", ("", "")),
    ],
)
def test_a_release_knows_its_own_checkpoint(name, checkpoint):
    model = sim.load_model(name)
    assert (model.checkpoint_format, model.checkpoint_repository) == checkpoint


def test_every_release_is_in_the_catalogue_and_names_its_source():
    for row in rows("releases.csv"):
        assert row["source"]
        assert catalogue_model(row["name"]).name == row["name"]


@pytest.mark.parametrize(
    ("file", "has_head"),
    [
        ("GLM-4.5-Air-Q4_K_M.gguf", True),
        ("GLM-4.6V-Q4_K_M.gguf", False),
        ("gpt-oss-20b-mxfp4.gguf", False),
        ("Qwen3.8-27B-Q4_K_M.gguf", True),
        ("Qwen3.6-27B-Q4_K_M.gguf", False),
        ("Qwen3.5-122B-A10B-UD-Q4_K_XL.gguf", False),
        ("Qwen3.6-35B-A3B-MTP-Q4_K_M.gguf", True),
        ("Qwen3.6-35B-A3B-no-MTP-Q4_K_M.gguf", False),
        ("unsloth/Qwen3.6-35B-A3B-MTP-GGUF/Qwen3.6-35B-A3B-UD-Q4_K_XL.gguf", True),
        ("/my-mtp-tests/Qwen3.6-35B-A3B-UD-Q4_K_XL.gguf", False),
    ],
)
def test_a_stand_in_has_an_mtp_head_only_where_its_file_would(file, has_head):
    assert load_named_file(file).has_mtp_head is has_head


@pytest.mark.parametrize(
    ("label", "bits"),
    [
        ("Q6_K_P", 6.56),
        ("Q8_K_P", 8.5),
        ("Q8KV", None),
        ("NVFP4", 4.5),
        ("INT8", 8),
        ("Q9_K", None),
    ],
)
@pytest.mark.parametrize(
    "form", ["qwen3-30b-a3b:{}", "/m/Qwen3-30B-A3B-{}.gguf", "o/Qwen3-30B-A3B-GGUF:{}"]
)
def test_an_unknown_label_is_read_by_its_base_type_or_refused(form, label, bits):
    load = load_named_file if "/" in form else sim.load_model
    if bits is None:
        with pytest.raises(sim.InputError, match="quantisation"):
            load(form.format(label))
    else:
        assert bits <= load(form.format(label)).bits_per_weight < bits + 0.3


def test_a_file_without_a_label_is_read_by_its_size_or_refused():
    file = "/m/Qwen3.6-35B-A3B-APEX-I-Compact.gguf"
    assert load_named_file(file, 16.1).file_bytes == pytest.approx(16.1 * GIB, rel=1e-4)
    with pytest.raises(sim.InputError, match="--file-gib"):
        load_named_file(file)
    with pytest.raises(sim.InputError, match="--file-gib"):
        reconciled(Named(file), sim.load_model("qwen3.6-35b-a3b"), was_run=False)
    given = sim.load_model("qwen3.6-35b-a3b:Q3_K_M")
    assert reconciled(Named(file), given, was_run=False)[0].quant == "Q3_K_M"


@pytest.mark.parametrize(
    ("ending", "label"),
    [
        ("Q5-K-M", "Q5_K_M"),
        ("q4km", "Q4_K_M"),
        ("fp16", "F16"),
        ("6.5bpw", "6.5BPW"),
        ("IQ2_XXS-with-BF16", "IQ2_XXS"),
    ],
)
def test_labels_are_found_as_publishers_spell_them(ending, label):
    assert label_in(f"Model-{ending}.gguf") == label


@pytest.mark.parametrize("given", [[], ["qwen3-30b-a3b"]])
def test_a_path_that_lost_a_letter_is_warned_of_and_never_printed(moesim, tmp_path, given):
    command = "llama-server -m /home/Jos\u00e9/Qwen3-30B-A3B-Q8_0.gguf -c 4096"
    (tmp_path / "run.sh").write_bytes(command.encode("cp1252"))
    plan = moesim("plan", *given, *PC, "--json", "--command-file", tmp_path / "run.sh").json
    assert "<path to qwen3-30b-a3b:Q8_0>" in plan["command"]
    assert "as UTF-8" in json.dumps(plan)


@pytest.mark.parametrize(
    ("path", "was_run", "used"),
    [
        ("gpt-oss-20b-mxfp4.gguf", True, "gpt-oss-20b:MXFP4"),
        ("gpt-oss-20b-mxfp4.gguf", False, "qwen3-30b-a3b:Q8_0"),
        ("Qwen3-30B-A3B-Q6_K.gguf", True, "qwen3-30b-a3b:Q6_K"),
        ("model-Q6_K.gguf", True, "qwen3-30b-a3b:Q6_K"),
        ("Qwen3-30B-A3B-Q6_K.gguf", False, "qwen3-30b-a3b:Q8_0"),
    ],
)
def test_what_was_run_stands_and_a_command_gives_way_each_with_a_warning(path, was_run, used):
    model, (warning,) = reconciled(Named(path), sim.load_model("qwen3-30b-a3b:Q8_0"), was_run)
    assert model.label == warning.used == used


def test_a_header_calls_a_publishers_mix_by_its_nearest_type():
    given = sim.load_model("qwen3-30b-a3b:UD-Q4_K_XL")
    logged = Named(architecture="qwen3moe", params=30.53e9, quant="Q4_K_M")
    model, warnings = reconciled(logged, given, was_run=True)
    assert (model.quant, warnings) == ("UD-Q4_K_XL", [])


def test_a_file_lends_its_mtp_head_to_the_model_that_is_named_beside_it():
    given = sim.load_model("qwen3.6-35b-a3b:Q4_K_M")
    model, _ = reconciled(Named("Qwen3.6-35B-A3B-MTP-Q4_K_M.gguf"), given, was_run=False)
    assert (given.has_mtp_head, model.has_mtp_head) == (False, True)


def test_a_name_is_not_believed_against_the_models_size():
    with pytest.raises(sim.InputError, match="neither on this disk nor in the catalogue"):
        reconciled(Named("Qwen3-30B-A3B-Q8_0.gguf", params=25e9), None, was_run=True)
    assert entry_of_tag("deepseek-r1:671b") == "deepseek-r1"
    assert entry_of_tag("deepseek-r1:300b") is None


def test_an_outdated_cache_layout_is_taken_only_for_the_file_that_has_it():
    files = [file for file in catalogue_spec("deepseek-v3").files if "legacy" in file.variant]
    assert files
    for file in files:
        by_label = sim.load_model("deepseek-v3", file.label)
        by_size = sim.load_model("deepseek-v3", file.label, file_gib=file.size_gib)
        assert [cache.kind for cache in (*by_label.caches, *by_size.caches)] == ["MLA", "full"]


def test_a_file_that_was_stretched_has_the_context_in_its_name():
    assert load_named_file("/m/Qwen3-30B-A3B-128K-Q4_K_M.gguf").longest_context == 131_072
