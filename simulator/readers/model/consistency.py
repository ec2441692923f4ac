"""Refuse a model spec whose metadata says one thing and whose tensors say another."""

from collections.abc import Iterator, Sequence

from simulator.domain.caches import has_latent_cache
from simulator.domain.metadata import Metadata
from simulator.domain.tensors import Tensor, split_name
from simulator.errors import InputError


def check_consistent(
    name: str, metadata: Metadata, vocab_size: int, tensors: Sequence[Tensor]
) -> None:
    """Memory follows the tensors, and caches and routing the metadata, so both must be edited."""
    blocks = {tensor.block for tensor in tensors if tensor.block is not None}
    count = metadata.largest("block_count")
    running = count - metadata.largest("nextn_predict_layers")
    if blocks and not running - 1 <= max(blocks) < count:
        raise InputError(
            f"{name}: block_count is {count}, but its tensors end at block {max(blocks)}"
        )
    has_experts = any("_exps." in tensor.name for tensor in tensors)
    if metadata.largest("expert_count") > 1 and not has_experts:
        raise InputError(f"{name}: expert_count is set, but no tensor holds experts")
    for tensor in tensors:
        for key, stated, axis in _expected(tensor, metadata, vocab_size):
            if axis < len(tensor.shape) and stated != tensor.shape[axis]:
                shape = "x".join(map(str, tensor.shape))
                raise InputError(f"{name}: {key} is {stated}, but tensor {tensor.name} is {shape}")


def _expected(tensor: Tensor, meta: Metadata, vocab_size: int) -> Iterator[tuple[str, int, int]]:
    """Yield what the metadata says of this tensor: a key, its value, and the axis that has it."""
    block, stem = split_name(tensor.name)
    if tensor.name == "token_embd.weight":
        yield "embedding_length", meta.largest("embedding_length"), 0
        yield "vocab_size", vocab_size, 1
    if block is None:
        return
    if stem == "ffn_down_exps.weight":
        yield "expert_count", meta.largest("expert_count"), 2
        if inner := meta.at("expert_feed_forward_length", block):
            yield "expert_feed_forward_length", inner, 0
    heads = meta.at("attention.head_count", block)
    kv_heads = meta.at("attention.head_count_kv", block, heads)
    key = meta.at("attention.key_length", block, meta.largest("embedding_length") // max(heads, 1))
    is_one_size = meta.largest("attention.key_length_swa", key) in (key, 0)
    if stem == "attn_k.weight" and kv_heads and is_one_size and not has_latent_cache(meta):
        yield "attention.head_count_kv x attention.key_length", kv_heads * key, 1
