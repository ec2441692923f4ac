"""The kinds of attention: grouped heads, a latent cache, and DeepSeek V4's compressed one."""

from typing import NamedTuple

from simulator.domain.caches import INDEXED_RATIO
from simulator.readers.model.configs.layers import FULL, SLIDING
from simulator.readers.model.configs.sheet import Sheet, Trait


class Heads(NamedTuple):
    queries: int
    kv_count: int
    key: int
    value: int


def heads_of(sheet: Sheet) -> Heads:
    """Blocks with a window, or those without, may have sizes of their own."""
    count = sheet.size("num_attention_heads")
    key = sheet.size("head_dim", max(sheet.width // count, 1))
    kv_count, value = sheet.size("num_key_value_heads", count), sheet.size("v_head_dim", 0)
    full_key, sliding_key = sheet.size("global_head_dim", key), sheet.size("swa_head_dim", key)
    full_kv_count = sheet.size("num_global_key_value_heads", kv_count)
    sliding = Heads(
        sheet.size("swa_num_attention_heads", count),
        sheet.size("swa_num_key_value_heads", kv_count),
        sliding_key,
        sheet.size("swa_v_head_dim", value or sliding_key),
    )
    full = Heads(count, full_kv_count, full_key, value or full_key)
    return sliding if sheet.mixer == SLIDING else full


def grouped(sheet: Sheet) -> None:
    config, width, heads = sheet.config, sheet.width, heads_of(sheet)
    output = heads.queries * heads.value
    rows = {"attn_q": heads.queries * heads.key, "attn_k": heads.kv_count * heads.key}
    if config.flag("use_qk_norm"):
        for stem, size in rows.items():
            sheet.add(f"{stem}_norm", size if sheet.has(Trait.WIDE_QK_NORM) else heads.key)
    if not (config.flag("attention_k_eq_v") and sheet.mixer == FULL):
        rows["attn_v"] = heads.kv_count * heads.value
    if sheet.has(Trait.GATE_IN_QUERY) and config.flag("attn_output_gate"):
        rows["attn_q"] *= 2
    else:
        _gate(sheet, heads.queries, output)
    if sheet.has(Trait.FUSED_QKV):
        rows = {"attn_qkv": sum(rows.values())}
    for stem, size in rows.items():
        sheet.add(stem, width, size)
        if config.flag("attention_bias"):
            sheet.add(f"{stem}.bias", size)
    sheet.add("attn_output", output, width)
    if config.flag("attention_out_bias"):
        sheet.add("attn_output.bias", width)
    sinks = "add_swa_attention_sink_bias" if sheet.mixer == SLIDING else "attention_sink"
    if config.flag("attention_sink") or config.flag(sinks):
        sheet.add("attn_sinks", heads.queries)

    rotated = sheet.size("rotary_dim", int(heads.key * config.number("partial_rotary_factor", 1)))
    if config.get("rope_type") == "llama3":
        sheet.add_outside("rope_freqs", max(rotated // 2, 1))
    lengths = {
        "attention.key_length": heads.key,
        "attention.value_length": heads.value,
        "rope.dimension_count": rotated,
    }
    for key, length in lengths.items():
        sheet.state({f"{key}_swa" if sheet.mixer == SLIDING else key: length})
        sheet.metadata.setdefault(key, length)
    sheet.state_for_block("attention.head_count", heads.queries)
    sheet.state_for_block("attention.head_count_kv", heads.kv_count)


def _gate(sheet: Sheet, heads: int, output: int) -> None:
    if sheet.config.flag("use_head_wise_attn_gate"):
        sheet.add("attn_gate", sheet.width, heads)
    elif sheet.config.flag("attn_output_gate"):
        sheet.add("attn_gate", sheet.width, output)


def _query(sheet: Sheet, size: int) -> None:
    if rank := sheet.size("q_lora_rank", 0):
        sheet.add("attn_q_a", sheet.width, rank)
        sheet.add("attn_q_a_norm", rank)
        sheet.add("attn_q_b", rank, size)
        sheet.state({"attention.q_lora_rank": rank})
    else:
        sheet.add("attn_q", sheet.width, size)


def latent(sheet: Sheet) -> None:
    heads, rank = sheet.size("num_attention_heads"), sheet.size("kv_lora_rank")
    plain, rotated = sheet.size("qk_nope_head_dim"), sheet.size("qk_rope_head_dim", 0)
    value = sheet.size("v_head_dim")
    for key in ("head_dim", "qk_head_dim", "num_key_value_heads"):  # These follow from the above.
        sheet.config.get(key)
    _query(sheet, heads * (plain + rotated))
    sheet.add("attn_kv_a_mqa", sheet.width, rank + rotated)
    sheet.add("attn_kv_a_norm", rank)
    sheet.add("attn_output", heads * value, sheet.width)
    _gate(sheet, heads, heads * value)
    sheet.state({"attention.kv_lora_rank": rank, "rope.dimension_count": rotated})
    if sheet.has(Trait.WHOLE_HEADS):
        sheet.add("attn_kv_b", rank, heads * (plain + value))
        sheet.state({"attention.key_length": plain + rotated, "attention.value_length": value})
        sheet.state_for_block("attention.head_count_kv", heads)
        return
    sheet.add("attn_k_b", plain, rank, heads)
    sheet.add("attn_v_b", rank, value, heads)
    sheet.state({"attention.key_length": rank + rotated, "attention.value_length": rank})
    sheet.state({"attention.key_length_mla": plain + rotated, "attention.value_length_mla": value})
    sheet.state_for_block("attention.head_count_kv", 1)
    if sheet.config.has("index_topk"):
        _latent_indexer(sheet)


def state_indexer(sheet: Sheet, heads: str, key: str, top_k: str) -> tuple[int, int]:
    """Copy the indexer's sizes from these keys, and return its heads and their length."""
    names = {"head_count": heads, "key_length": key, "top_k": top_k}
    sheet.state({f"attention.indexer.{name}": sheet.size(key) for name, key in names.items()})
    return sheet.size(heads), sheet.size(key)


def _latent_indexer(sheet: Sheet) -> None:
    config = sheet.config
    heads, key = state_indexer(sheet, "index_n_heads", "index_head_dim", "index_topk")
    sheet.add("indexer.k_norm", key)
    sheet.add("indexer.k_norm.bias", key)
    sheet.add("indexer.proj", sheet.width, heads, kept_as="F32")
    sheet.add("indexer.attn_k", sheet.width, key)
    sheet.add("indexer.attn_q_b", sheet.size("q_lora_rank"), heads * key)
    if config.has("indexer_types"):
        is_own = config.each("indexer_types", sheet.n_running_blocks, {"full": 1, "shared": 0})
        sheet.state({"attention.indexer.types": [bool(one) for one in is_own]})


def compressed(sheet: Sheet) -> None:
    width, heads, key = sheet.width, sheet.size("num_attention_heads"), sheet.size("head_dim")
    groups, rank = sheet.size("o_groups"), sheet.size("o_lora_rank")
    _query(sheet, heads * key)
    sheet.add("attn_sinks", heads)
    sheet.add("attn_kv", width, key)
    sheet.add("attn_kv_a_norm", key)
    sheet.add("attn_output_a", heads * key // groups, groups * rank)
    sheet.add("attn_output_b", groups * rank, width)
    index_heads, index_key = state_indexer(sheet, "index_n_heads", "index_head_dim", "index_topk")
    ratio = 0 if sheet.is_mtp else sheet.size("compress_ratios", 0)
    if ratio:
        _compressor(sheet, "attn_compressor", key, ratio)
    if ratio == INDEXED_RATIO:
        _compressor(sheet, "indexer_compressor", index_key, ratio)
        sheet.add("indexer.proj", width, index_heads)
        sheet.add("indexer.attn_q_b", sheet.size("q_lora_rank"), index_heads * index_key)
    sheet.state_for_block("attention.head_count_kv", sheet.size("num_key_value_heads", 1))
    sheet.state(
        {
            "attention.key_length": key,
            "attention.value_length": key,
            "attention.output_group_count": groups,
            "attention.output_lora_rank": rank,
            "attention.sliding_window": sheet.size("sliding_window"),
            "attention.compress_ratios": sheet.config.indices("compress_ratios"),
            "rope.dimension_count": sheet.size("qk_rope_head_dim"),
        }
    )


def _compressor(sheet: Sheet, stem: str, key: int, ratio: int) -> None:
    row = 2 * key if ratio == INDEXED_RATIO else key  # Those groups of tokens overlap.
    sheet.add(f"{stem}_kv", sheet.width, row)
    sheet.add(f"{stem}_gate", sheet.width, row)
    sheet.add(f"{stem}_ape", row, ratio)
    sheet.add(f"{stem}_norm", key)
