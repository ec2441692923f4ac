"""Models from config.json files: against a case worked by hand, and the headers of real files."""

import json

import pytest
from helpers import PC, SMALL_CONFIG, synthetic_model, write_gguf

import simulator as sim
from simulator.domain.model_notes import GuessedShapes, IgnoredKeys
from simulator.readers.model.configs.checkpoint import parse_config

# The embedding, the output and its norm; then four blocks' attention, norms, router and experts.
SMALL_PARAMS = 2 * 512 * 1000 + 512 + 4 * (512 * 2560 + 2 * 128 + 2 * 512 + 512 * 8 + 3 * 2**20)


def model_of(config=SMALL_CONFIG, **changes):
    kept = {key: value for key, value in (config | changes).items() if value is not ...}
    return parse_config(json.dumps(kept).encode(), "small").model()


def keys(text):
    return {key: json.loads(value) for key, value in (pair.split("=") for pair in text.split())}


def token_values(model):
    caches = model.caches.items()
    return sum((cache.key_values + cache.value_values) * len(blocks) for cache, blocks in caches)


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "Small Model"
    path.mkdir()
    (path / "config.json").write_text(json.dumps(SMALL_CONFIG), "utf-16")
    return path


def test_a_small_model_has_the_sizes_worked_out_by_hand():
    model = model_of()
    assert (model.architecture, model.params) == ("qwen3moe", SMALL_PARAMS)
    assert token_values(model) == 4 * 2 * 2 * 128
    assert model.warnings == ()
    assert model_of(tie_word_embeddings=True).params == SMALL_PARAMS - 512 * 1000
    assert model_of(mlp_only_layers=[0, 2]).moe_blocks == (1, 3)


# Each size is the maker's. Each count is that of the Hub's safetensors, less what the comment says.
PUBLISHED = {
    "gpt-oss-20b": (
        20_914_757_184,
        """model_type="gpt_oss" num_hidden_layers=24 hidden_size=2880 vocab_size=201088 head_dim=64
        num_attention_heads=64 num_key_value_heads=8 intermediate_size=2880 num_local_experts=32
        num_experts_per_tok=4 sliding_window=128""",
    ),
    "deepseek-v2-lite": (
        15_706_484_224,
        """model_type="deepseek_v2" num_hidden_layers=27 hidden_size=2048 vocab_size=102400
        num_attention_heads=16 kv_lora_rank=512 q_lora_rank=null qk_nope_head_dim=128
        qk_rope_head_dim=64 v_head_dim=128 intermediate_size=10944 moe_intermediate_size=1408
        n_routed_experts=64 n_shared_experts=2 num_experts_per_tok=6 first_k_dense_replace=1""",
    ),
    "glm-4.5-air": (
        110_468_824_832,
        """model_type="glm4_moe" num_hidden_layers=46 hidden_size=4096 vocab_size=151552
        num_attention_heads=96 num_key_value_heads=8 head_dim=128 attention_bias=true
        intermediate_size=10944 moe_intermediate_size=1408 n_routed_experts=128 n_shared_experts=1
        num_experts_per_tok=8 first_k_dense_replace=1 num_nextn_predict_layers=1""",
    ),
    "qwen3-next-80b-a3b": (
        81_324_862_720 - 1_650_471_424,  # its MTP block
        """model_type="qwen3_next" num_hidden_layers=48 hidden_size=2048 vocab_size=151936
        num_attention_heads=16 num_key_value_heads=2 linear_num_key_heads=16 linear_key_head_dim=128
        linear_num_value_heads=32 linear_value_head_dim=128 moe_intermediate_size=512
        shared_expert_intermediate_size=512 num_experts=512 num_experts_per_tok=10""",
    ),
    "nemotron-3-nano-30b-a3b": (
        31_577_937_344,
        """model_type="nemotron_h" num_hidden_layers=52 hidden_size=2688 vocab_size=131072
        hybrid_override_pattern="MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME" n_groups=8
        num_attention_heads=32 num_key_value_heads=2 head_dim=128 mamba_num_heads=64
        mamba_head_dim=64 ssm_state_size=128 moe_intermediate_size=1856 n_routed_experts=128
        moe_shared_expert_intermediate_size=3712 num_experts_per_tok=6""",
    ),
    "kimi-linear-48b-a3b": (
        49_122_681_728,
        """model_type="kimi_linear" num_hidden_layers=27 hidden_size=2304 vocab_size=163840
        num_attention_heads=32 kv_lora_rank=512 qk_nope_head_dim=128 qk_rope_head_dim=64
        v_head_dim=128 intermediate_size=9216 moe_intermediate_size=1024 num_experts=256
        num_shared_experts=1 num_experts_per_token=8 first_k_dense_replace=1
        linear_attn_config={"head_dim":128,"kda_layers":[1,2,3,5,6,7,9,10,11,13,14,15,17,18,19,21,22,23,25,26]}""",
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_kind_of_block_gives_the_published_count_and_the_real_files_caches(name):
    count, text = PUBLISHED[name]
    model = model_of(keys(text))
    assert model.params == pytest.approx(count, rel=1e-6)
    assert model.caches == sim.load_model(name).caches


def test_gemmas_nested_config_relies_on_defaults():
    text = keys("hidden_size=2560 intermediate_size=10240 num_hidden_layers=34 sliding_window=1024")
    model = model_of({"model_type": "gemma3", "text_config": text, "vision_config": {"depth": 27}})
    assert model.params == pytest.approx(3.88e9, rel=1e-3)
    assert {cache.window: len(blocks) for cache, blocks in model.caches.items()} == {1024: 29, 0: 5}
    assert model.training_context == 131072


def test_an_unknown_type_is_an_estimate_that_says_what_was_guessed(tmp_path, moesim):
    config = SMALL_CONFIG | {"model_type": "novel", "sliding_window": 64, "flavour": "mint"}
    path, saved = tmp_path / "novel.json", tmp_path / "novel.toml"
    path.write_text(json.dumps(config))
    moesim("inspect", str(path), "--save", str(saved))
    for model in (sim.load_model(path), sim.load_model(saved)):
        assert model.params == SMALL_PARAMS - 4 * 2 * 128  # No key tells of the heads' norms.
        guesses = ("gated", "plain_attention", "untied", "no_shared_expert", "no_window")
        assert model.warnings == (
            GuessedShapes("novel", "novel", guesses),
            IgnoredKeys(("flavour",)),
        )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "novel", "engram_layer_ids": [1]}, "not understood: engram_layer_ids"),
        ({"zero_expert_num": 4}, "not understood: zero_expert_num"),
        ({"loop_config": {"num_passes": 2}}, "not understood: loop_config.num_passes"),
        ({"layer_types": ["wave"] * 4}, "layer_types has 'wave'"),
        ({"layer_types": ["linear_attention"] * 4}, "linear-attention layers"),
        ({"layer_types": ["full_attention"]}, "each of the 4 layers"),
        ({"moe_intermediate_size": ...}, "gives no moe_intermediate_size"),
        ({"num_experts": ...}, "not understood: moe_intermediate_size, num_experts_per_tok"),
        ({"hidden_size": ...}, "gives no hidden_size"),
        ({"hidden_size": "512"}, 'hidden_size is "512"'),
        ({"hidden_size": float("nan")}, "hidden_size is NaN"),
        ({"num_hidden_layers": 10**6}, "from 1 to 1024"),
        ({"num_experts_per_tok": 9}, "at most the 8 experts"),
        ({"architectures": ["BertModel"]}, "BertModel, which does not generate text"),
        ({"peft_type": "LORA", "base_model_name_or_path": "a/b"}, "config.json of a/b"),
    ],
)
def test_a_refusal_names_its_cause(changes, cause):
    with pytest.raises(sim.InputError, match=cause):
        model_of(**changes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"<!doctype html>", "web page"), (b"[]", "one JSON object"), (b'{"a": 1', "not valid JSON")],
)
def test_other_files_are_told_from_configs(content, cause):
    with pytest.raises(sim.InputError, match=cause):
        parse_config(content)


@pytest.mark.parametrize(
    ("changes", "weights"),
    [
        ('torch_dtype="float16"', "F16"),
        ('quantization_config={"quant_method":"fp8"}', "FP8"),
        ('quantization_config={"quant_method":"awq","bits":4}', "INT4"),
        ('quantization_config={"quant_method":"modelopt","quant_algo":"NVFP4"}', "NVFP4"),
        ('quantization={"bits":4,"group_size":64}', "4BIT"),
    ],
)
def test_a_quantised_checkpoint_keeps_its_shapes_and_gives_its_format(changes, weights):
    checkpoint = parse_config(json.dumps(SMALL_CONFIG | keys(changes)))
    assert (checkpoint.format, checkpoint.model().params) == (weights, SMALL_PARAMS)


def test_a_config_or_its_folder_takes_a_quantisation_and_so_does_its_spec(folder, moesim):
    saved = folder / "saved.toml"
    moesim("inspect", str(folder), "--save", str(saved))
    models = [sim.load_model(f"{path}:Q6_K") for path in (folder, folder / "config.json", saved)]
    assert {(model.label, model.tensors) for model in models} == {
        ("Small-Model:Q6_K", model_of().requantise("Q6_K").tensors)
    }


def test_a_gguf_beside_the_config_wins(folder):
    write_gguf(folder / "real-Q8_0.gguf", synthetic_model(kind="Q8_0"))
    assert sim.load_model(folder).name == "real-Q8_0"


def test_a_command_never_names_the_config_and_reads_back(folder, moesim):
    planned = moesim("plan", f"{folder}:Q6_K", *PC, "--json").json
    assert "<path to Small-Model:Q6_K>" in planned["command"]
    for command in (planned["command"], "llama-server -m /elsewhere/small-Q6_K.gguf"):
        again = moesim("predict", str(folder), *PC, "--json", "--command", command).json
        assert (again["model"], again["warnings"]) == ("Small-Model:Q6_K", [])


@pytest.mark.parametrize(("name", "size"), [("45B", 45e9), ("3B-dense", 3e9), ("90B-A90B", 90e9)])
def test_a_hypothetical_model_may_be_dense(name, size):
    model = sim.load_model(name)
    assert (model.n_experts, model.params) == (0, pytest.approx(size, rel=0.02))
    with pytest.raises(sim.InputError, match="has experts"):
        sim.load_model(name, like="gpt-oss-20b")
