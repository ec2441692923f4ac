"""Which kind of mixer and of feed-forward part each block has, however a config says so."""

from simulator.domain.model import MAX_BLOCKS
from simulator.readers.model.configs.config import Config

FULL, SLIDING, RECURRENT, CONVOLUTION = "full", "sliding", "recurrent", "convolution"
DENSE, EXPERTS = "dense", "experts"
_LAYER_TYPES = {
    **dict.fromkeys(("full_attention", "attention", "deepseek_sparse_attention", "*"), FULL),
    **dict.fromkeys(("sliding_attention", "chunked_attention"), SLIDING),
    **dict.fromkeys(("linear_attention", "mamba", "M"), RECURRENT),
    **dict.fromkeys(("moe", "E"), EXPERTS),
    **dict.fromkeys(("mlp", "-"), DENSE),
    "conv": CONVOLUTION,
}


def block_count(config: Config) -> int:
    listed = config.get("layer_types")
    count = config.size("num_hidden_layers", len(listed) if isinstance(listed, list) else None)
    if not 1 <= count <= MAX_BLOCKS:
        config.refuse("num_hidden_layers", f"from 1 to {MAX_BLOCKS}")
    return count


def mixers(config: Config, count: int) -> list[str]:
    """The list may go on into the MTP blocks. Nemotron's holds its feed-forward blocks too."""
    numbers = range(1, count + 1)
    interval = config.size("full_attention_interval", 0)
    linear = config.indices("linear_attn_config.kda_layers")
    local = config.indices("local_layer_ids")
    period = config.get("sliding_window_pattern")
    config.get("linear_attn_config.full_attn_layers")  # the rest
    if config.has("attn_type_list"):
        config.each("attn_type_list", count, {1: FULL})
    if config.has("layer_types"):
        return config.each("layer_types", count, _LAYER_TYPES)
    if config.has("hybrid_layer_pattern"):
        return config.each("hybrid_layer_pattern", count, {0: FULL, 1: SLIDING})
    if linear:
        return [RECURRENT if number in linear else FULL for number in numbers]
    if interval:
        return [RECURRENT if number % interval else FULL for number in numbers]
    if local:
        return [SLIDING if block in local else FULL for block in range(count)]
    if period:
        period = config.size("sliding_window_pattern")
        return [SLIDING if number % period else FULL for number in numbers]
    return [FULL] * count


def feed_forwards(config: Config, count: int) -> list[str]:
    if not config.flag("use_moe", True) or config.size("num_experts", 0) < 2:
        for key in ("num_experts", "mlp_only_layers", "decoder_sparse_step"):
            config.get(key)
        return [DENSE] * count
    first = config.size("first_k_dense_replace", 0)
    last = config.number("moe_layer_end_index", -1) % count
    step = config.size("decoder_sparse_step", 1)
    dense = config.indices("mlp_only_layers")
    sparse = config.indices("moe_layers_enum") or range(count)
    if isinstance(config.get("moe_layer_freq"), list):
        return config.each("moe_layer_freq", count, {0: DENSE, 1: EXPERTS})
    if config.has("mlp_layer_types"):
        return config.each("mlp_layer_types", count, {"dense": DENSE, "sparse": EXPERTS})
    frequency = config.size("moe_layer_freq", 1)

    def has_experts(block: int) -> bool:
        is_in_step = (block + 1) % step == 0 and block % frequency == 0
        return first <= block <= last and is_in_step and block in sparse and block not in dense

    return [EXPERTS if has_experts(block) else DENSE for block in range(count)]
