"""The type that each tensor gets under a standard quantisation, as llama-quantize picks it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from simulator.domain import ggml_types
from simulator.domain.metadata import Metadata
from simulator.domain.tensors import Role, Tensor, split_name
from simulator.engines.mlx import quantisations as mlx


class _Position(NamedTuple):
    rank: int
    total: int
    grouped: bool  # at least four query heads share a KV head


_CONDITIONS: dict[str, Callable[[_Position], bool]] = {
    "all": lambda at: True,
    "grouped": lambda at: at.grouped,
    "first 2": lambda at: at.rank < 2,
    "first 4": lambda at: at.rank < 4,
    "first 16th": lambda at: at.rank < at.total // 16,
    "first 8th": lambda at: at.rank < at.total // 8,
    "middle": lambda at: at.total // 8 <= at.rank < 7 * at.total // 8,
    "ends and thirds": lambda at: (
        not at.total // 8 <= at.rank < 7 * at.total // 8 or (at.rank - at.total // 8) % 3 == 2
    ),
}


class Recipe(NamedTuple):
    """Tensors take the base type, or their own: of `condition: type`, the first match wins."""

    base: str
    value: dict[str, str] | None = None
    down: dict[str, str] | None = None
    up_and_gate: dict[str, str] | None = None
    attention_output: str = ""
    query_and_key: str = ""
    embedding: str = ""
    output: str = "Q6_K"


def _tiny(base: str, raised: str, attention_output: str = "") -> Recipe:
    return Recipe(
        base, {"all": "Q4_K"}, {"first 8th": raised}, None, attention_output, "", raised, "Q5_K"
    )


_GROUPED_Q4, _GROUPED_Q5 = {"grouped": "Q4_K"}, {"grouped": "Q5_K"}
_MORE_BITS = {"ends and thirds": "Q6_K"}
RECIPES = {
    "IQ1_S": _tiny("IQ1_S", "Q2_K", "IQ2_XXS"),
    "IQ1_M": _tiny("IQ1_M", "Q2_K", "IQ2_XXS"),
    "IQ2_XXS": _tiny("IQ2_XXS", "Q2_K"),
    "IQ2_XS": _tiny("IQ2_XS", "Q2_K"),
    "IQ2_S": _tiny("IQ2_XS", "IQ3_S", "IQ3_S"),
    "IQ2_M": _tiny("IQ2_S", "IQ3_S", "IQ3_S"),
    "TQ1_0": Recipe("TQ1_0", embedding="Q4_K"),
    "TQ2_0": Recipe("TQ2_0", embedding="Q4_K"),
    "Q1_0": Recipe("Q1_0"),
    "Q2_0": Recipe("Q2_0"),
    "Q2_K_S": Recipe("Q2_K", _GROUPED_Q4, {"first 8th": "Q4_K"}),
    "Q2_K": Recipe("Q2_K", _GROUPED_Q4 | {"all": "Q3_K"}, {"all": "Q3_K"}, None, "Q3_K"),
    "IQ3_XXS": Recipe("IQ3_XXS", _GROUPED_Q4, None, None, "IQ3_S", "IQ2_S", "IQ3_S", "Q5_K"),
    "IQ3_XS": Recipe("IQ3_S", _GROUPED_Q4, None, {"middle": "IQ3_XXS"}, "", "IQ3_XXS"),
    "IQ3_S": Recipe("IQ3_S", _GROUPED_Q4),
    "IQ3_M": Recipe("IQ3_S", {"all": "Q4_K"}, {"first 8th": "Q4_K"}, None, "Q4_K"),
    "Q3_K_S": Recipe("Q3_K"),
    "Q3_K_M": Recipe(
        "Q3_K",
        {"first 2": "Q5_K", "all": "Q4_K"},
        {"first 16th": "Q5_K", "all": "Q4_K"},
        None,
        "Q4_K",
    ),
    "Q3_K_L": Recipe("Q3_K", {"all": "Q5_K"}, {"all": "Q5_K"}, None, "Q5_K"),
    "IQ4_XS": Recipe("IQ4_XS", _GROUPED_Q5, {"first 8th": "Q5_K"}),
    "IQ4_NL": Recipe("IQ4_NL", _GROUPED_Q5, {"first 8th": "Q5_K"}),
    "Q4_0": Recipe("Q4_0"),
    "Q4_1": Recipe("Q4_1"),
    "Q4_K_S": Recipe("Q4_K", {"first 4": "Q5_K"}, {"first 8th": "Q5_K"}),
    "Q4_K_M": Recipe("Q4_K", _MORE_BITS, _MORE_BITS),
    "MXFP4": Recipe("Q8_0", output="Q8_0"),
    "Q5_0": Recipe("Q5_0"),
    "Q5_1": Recipe("Q5_1"),
    "Q5_K_S": Recipe("Q5_K"),
    "Q5_K_M": Recipe("Q5_K", _MORE_BITS, _MORE_BITS),
    "Q6_K": Recipe("Q6_K"),
    "Q8_0": Recipe("Q8_0", output="Q8_0"),
    **{name: Recipe(name, output=name) for name in ("F16", "BF16", "F32")},
    # Checkpoint formats keep the embedding and the output matrix at 16 bits.
    **{name: Recipe(name, embedding="BF16", output="BF16") for name in ("FP8", "INT4", "NVFP4")},
}
_SMALL_BLOCK_TYPES = {
    "Q2_K": "Q4_0",
    "Q3_K": "Q4_0",
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
}
_FEED_FORWARD = (Role.EXPERT, Role.SHARED_EXPERT, Role.DENSE_FFN)
_VALUE_STEMS = ("attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight")


def retype(tensor: Tensor, wanted: str) -> Tensor:
    """Put the tensor in that type, or in the stand-in whose blocks divide its rows."""
    return Tensor(tensor.name, tensor.shape, *_type_and_bytes(tensor.shape, wanted))


@lru_cache(maxsize=4096)  # of a few numbers each
def _type_and_bytes(shape: tuple[int, ...], wanted: str) -> tuple[str, float]:
    tensor = Tensor("", shape, "", 0)
    for name in (wanted, _SMALL_BLOCK_TYPES.get(wanted, "IQ4_NL")):
        if wanted == "INT4" or shape[0] % ggml_types.block_of(name)[0] == 0:
            return tensor.as_type(name)[2:]
    return tensor.as_type("F16")[2:]


def quantise(tensors: Sequence[Tensor], metadata: Metadata, label: str) -> tuple[Tensor, ...]:
    """Give a type to each tensor that has none."""
    if label in mlx.SCHEMES:
        return mlx.quantise(tensors, metadata, label)
    recipe = RECIPES[label]
    n_blocks, heads = metadata.largest("block_count"), metadata.largest("attention.head_count")
    kv_heads = metadata.at("attention.head_count_kv", 0, heads)
    grouped = bool(kv_heads) and heads // kv_heads >= 4
    values = sorted(t.block or 0 for t in tensors if split_name(t.name)[1] in _VALUE_STEMS)
    tied = all(tensor.name != "output.weight" for tensor in tensors)
    is_llama_70b = n_blocks == 80 and not metadata.largest("expert_count")
    few_experts = metadata.largest("expert_count") == 8 and recipe.output in ("Q5_K", "Q6_K")

    def first_match(rules: dict[str, str] | None, index: int, total: int) -> str:
        if not rules:
            return recipe.base
        at = _Position(index, total, grouped)
        return next((t for rule, t in rules.items() if _CONDITIONS[rule](at)), recipe.base)

    def choose(tensor: Tensor) -> str:
        block, stem = split_name(tensor.name)
        if tensor.name == "output.weight" or (tied and tensor.name.endswith("token_embd.weight")):
            return recipe.output
        if block is None:
            return recipe.embedding if recipe.embedding and "token_embd" in stem else recipe.base
        if label == "MXFP4" and len(tensor.shape) > 2:
            return "MXFP4"
        if few_experts and stem in (*_VALUE_STEMS, "attn_k.weight"):
            return "Q4_K" if label[:3] in ("IQ1", "IQ2") else "Q8_0"
        if stem in _VALUE_STEMS:
            chosen = first_match(recipe.value, values.index(block), len(values))
            return "Q5_K" if is_llama_70b and chosen in ("Q3_K", "Q4_K") else chosen
        if stem == "attn_output.weight":
            raised = few_experts and label[:2] in ("IQ", "Q2", "Q3", "Q4") and label[-1] not in "01"
            return "Q5_K" if raised else recipe.attention_output or recipe.base
        if stem in ("attn_q.weight", "attn_k.weight"):
            return recipe.query_and_key or recipe.base
        if tensor.role in _FEED_FORWARD:
            rules = recipe.down if "down" in stem else recipe.up_and_gate
            return first_match(rules, block, n_blocks)
        return recipe.base

    return tuple(tensor if tensor.type else retype(tensor, choose(tensor)) for tensor in tensors)
