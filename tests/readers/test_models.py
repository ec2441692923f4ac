import gc
import re
import struct
import weakref
from collections import Counter

import gguf
import pytest
from helpers import DATA, ROOT, records, synthetic_model, write_gguf, write_shards
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator as sim
from simulator.domain import ggml_types
from simulator.domain.store import STORE
from simulator.readers.model.catalogue import catalogue_entry_for, catalogue_spec, model_names
from simulator.readers.model.gguf_header import read_header
from simulator.readers.model.gguf_model import Shard, model_from_shards
from simulator.readers.model.labels import canonical
from simulator.readers.model.recipes import RECIPES, quantise
from simulator.readers.model.spec import read_spec, spec_text

TINY = synthetic_model()


def test_the_reader_agrees_with_the_gguf_package(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", TINY, tokens=500)
    theirs = {
        t.name: (tuple(t.shape), t.tensor_type.name, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    }
    model = sim.load_model(path)
    assert {tensor.name: tensor[1:] for tensor in model.tensors} == theirs
    assert model.metadata == TINY.metadata
    assert all(ggml_types.block_of(k.name) == size for k, size in gguf.GGML_QUANT_SIZES.items())


def test_a_shard_a_folder_a_partial_download_and_a_blob_all_load(tmp_path):
    (tmp_path / "split").mkdir()
    shards = write_shards(tmp_path / "split", TINY, 3)
    write_gguf(tmp_path / "split" / "mmproj-F16.gguf", TINY)
    partial = write_gguf(tmp_path / "m.gguf.part", TINY, whole=False)
    blob = write_gguf(tmp_path / "sha256-0a1b", TINY)
    for source in (shards[1], tmp_path / "split", partial, blob):
        assert sim.load_model(source).file_bytes == TINY.file_bytes
    shards[2].unlink()
    with pytest.raises(sim.InputError, match=r"00003-of-00003\.gguf is missing"):
        sim.load_model(shards[0])


def test_an_unknown_type_is_sized_by_its_offsets_even_in_a_partial_download(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", TINY)
    raw, q4_k, unknown = path.read_bytes(), struct.pack("<I", 12), struct.pack("<I", 99)
    shape = struct.pack("<QQ", 256, 256)  # that of the last tensor, among others
    path.write_bytes(raw.replace(shape + q4_k, shape + unknown)[:-1000])
    model = sim.load_model(path)
    assert (model.tensors[-1].type, model.file_bytes) == ("type99", TINY.file_bytes)


def test_inspect_gives_the_sizes_that_are_worked_out_by_hand(moesim, tmp_path):
    found = moesim("inspect", write_gguf(tmp_path / "m.gguf", TINY), "--json").json
    (cache,) = found["caches"]
    assert cache["f16_bytes_per_token"] == 4 * 2 * (2 * 64) * 2  # blocks, K and V, values, bytes
    (experts,) = (group for group in found["tensors"] if group["role"] == "expert")
    assert experts["mib"] == 4 * 3 * 8 * 256 * 144 / 2**20  # a row of Q4_K takes 144 bytes
    assert experts["read_mib_per_token"] == experts["mib"] * 2 / 8


def header(tensors=0, keys=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (header(5, 5), "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (struct.pack("<Q", 2) + b"{}", "safetensors"),
        (header(2**60), "tensor count"),
        (header(0, 1) + struct.pack("<Q", 2**50), "string length"),
        (header(0, 1) + struct.pack("<Q1sIIQ", 1, b"k", 9, 8, 2**40), "array length"),
        (header(), "no general.architecture"),
    ],
)
def test_bad_files_are_named_for_what_they_are(tmp_path, content, cause):
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(sim.InputError, match=cause):
        sim.load_model(tmp_path / "m.gguf")


@pytest.fixture(scope="module")
def header_bytes(tmp_path_factory):
    return write_gguf(
        tmp_path_factory.mktemp("fuzz") / "m.gguf", synthetic_model(blocks=1), 3, whole=False
    ).read_bytes()


@settings(max_examples=400)
@given(st.data())
def test_a_damaged_header_gives_an_answer_or_an_input_error(header_bytes, pc, data):
    damaged = bytearray(header_bytes)
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(
            st.sampled_from([0, 1, 7, 128, 255])
        )
    try:
        parsed = read_header(lambda offset, size: bytes(damaged[offset : offset + size]), "fuzz")
        result = sim.predict(model_from_shards([Shard(parsed, len(damaged))], "fuzz.gguf", ""), pc)
    except sim.InputError as error:
        assert str(error)
    else:
        assert 0 < result.decode.tok_s < 1e9


def test_standard_quantisations_equal_llama_quantize():
    cases = records(DATA / "quant-recipes.jsonl")
    assert len(cases) == 250
    for case in cases:
        metadata, untyped = catalogue_spec(case["model"]).layout()
        tensors = quantise(untyped, metadata, canonical(case["quant"]))
        counts = Counter(
            (re.sub(r"blk\.\d+", "blk.{i}", t.name), t.type) for t in tensors if t.type != "F32"
        )
        assert counts == {
            (name, kind): n for name, kinds in case["types"].items() for kind, n in kinds.items()
        }


@pytest.mark.parametrize(
    "path", sorted((ROOT / "model_specs").glob("*.toml")), ids=lambda path: path.stem
)
def test_every_spec_is_valid_and_gives_its_published_sizes(path):
    spec = read_spec(path)
    assert spec.name == path.stem
    assert spec.sources
    for file in spec.files:
        model = sim.load_model(spec.name, file.label, file_gib=file.size_gib)
        assert model.file_bytes / 2**30 == pytest.approx(file.size_gib, rel=0.005)


def test_the_catalogue_has_the_published_parameter_counts():
    assert len(model_names()) >= 100
    assert sim.load_model("Qwen3.6-35B-A3B").params == 34_660_610_688
    assert (
        sim.load_model("qwen3.5-35b-a3b", "Q4_0", file_gib=19.4).params == 35_505_251_456
    )  # with MTP


def test_any_standard_quantisation_can_be_asked_for():
    sizes = {label: sim.load_model("qwen3-30b-a3b", label).bits_per_weight for label in RECIPES}
    assert (
        1.5
        < sizes["IQ1_S"]
        < sizes["IQ2_M"]
        < sizes["IQ3_M"]
        < sizes["Q5_0"]
        < sizes["FP8"]
        < sizes["BF16"]
    )


def test_a_publishers_mix_is_estimated_with_rich_dense_weights_and_says_so(pc):
    model = sim.load_model("qwen3.6-35b-a3b:UD-Q4_K_XL")
    assert {t.type for t in model.tensors if t.name.endswith("attn_qkv.weight")} == {"Q8_0"}
    assert any("mix is estimated" in note for note in sim.predict(model, pc).assumptions)


def test_a_caller_cannot_change_the_model_that_the_next_one_gets():
    model = sim.load_model("gemma-4-26b-a4b")
    with pytest.raises(TypeError):
        model.metadata["context_length"] = 1
    with pytest.raises(TypeError):
        model.metadata["attention.head_count_kv"][0] = 1
    for column in (model.table.n_bytes, model.table.params):
        with pytest.raises(ValueError, match="read-only"):
            column[0] = 1


def test_models_are_let_go_when_the_store_is_full(monkeypatch, pc):
    monkeypatch.setattr(STORE, "limit_bytes", 2**20)
    models = []
    for step in range(8):
        model = sim.load_model("qwen3-30b-a3b", file_gib=15 + step / 7)
        sim.predict(model, pc, "-cmoe -c 4096")
        models.append(weakref.ref(model))
    gc.collect()
    assert sum(alive() is not None for alive in models) < 4


def test_a_dotted_key_of_a_spec_needs_no_quotes(tmp_path):
    model = sim.load_model("gpt-oss-20b")
    (tmp_path / "m.toml").write_text(re.sub(r'"(attention\.\w+)"', r"\1", spec_text(model)))
    assert sim.load_model(tmp_path / "m.toml").caches == model.caches


def test_a_saved_spec_loads_as_the_same_model(tmp_path):
    model = sim.load_model("gemma-4-26b-a4b:UD-Q4_K_XL")
    (tmp_path / "saved.toml").write_text(spec_text(model))
    saved = sim.load_model(tmp_path / "saved.toml")
    assert sorted(saved.tensors) == sorted(model.tensors)
    assert saved.caches == model.caches


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("E:\\m\\Qwen3-Coder-30B-A3B-Instruct-UD-Q6_K_XL.gguf", "qwen3-coder-30b-a3b:UD-Q6_K_XL"),
        ("/m/gpt-oss-120b-mxfp4-00001-of-00003.gguf", "gpt-oss-120b:MXFP4"),
        ("GLM-4.5-Air-Q4_K_M.gguf", "glm-4.5-air:Q4_K_M"),
        ("unsloth/Qwen3-Coder-Next-GGUF:UD-IQ3_XXS", "qwen3-coder-next:UD-IQ3_XXS"),
        ("DeepSeek-R1-Distill-Qwen-1.5B-Q4_K_M.gguf", None),
        ("DeepSeek-R1-0528-Qwen3-14B-Q4_K_M.gguf", None),
        ("moe.gguf", None),
    ],
)
def test_file_names_find_their_catalogue_entry(name, entry):
    assert catalogue_entry_for(name) == entry


@pytest.mark.parametrize(
    ("name", "cause"), [("gpt-oss", "ambiguous"), ("gpt-os-120", "Did you mean gpt-oss-120b")]
)
def test_a_vague_model_name_lists_the_nearest(name, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.load_model(name)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("block_count = 24", "block_count = 48", "block_count is 48"),
        ("expert_count = 32", "expert_count = 64", "expert_count is 64"),
        ("embedding_length = 2880", "embedding_length = 4096", "embedding_length is 4096"),
        ('head_count_kv" = 8', 'head_count_kv" = 4', "head_count_kv"),
    ],
)
def test_a_spec_whose_metadata_contradicts_its_tensors_is_refused(tmp_path, old, new, named):
    text = spec_text(sim.load_model("gpt-oss-20b"))
    (tmp_path / "edited.toml").write_text(text.replace(old, new))
    with pytest.raises(sim.InputError, match=named):
        sim.load_model(tmp_path / "edited.toml")
