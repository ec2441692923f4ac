"""Parts that only a few families have. Each is called once for every block."""

from simulator.readers.model.configs.attention import heads_of, state_indexer
from simulator.readers.model.configs.layers import FULL
from simulator.readers.model.configs.sheet import Sheet

_MOST_HASHES = 1024


def expert_biases(sheet: Sheet) -> None:
    count, inner = sheet.size("num_experts"), sheet.size("moe_intermediate_size")
    sheet.add("ffn_gate_inp.bias", count)
    sheet.add("ffn_gate_exps.bias", inner, count)
    sheet.add("ffn_up_exps.bias", inner, count)
    sheet.add("ffn_down_exps.bias", sheet.width, count)


def output_biases(sheet: Sheet) -> None:
    sheet.add_outside("output_norm.bias", sheet.width)
    sheet.add_outside("output.bias", sheet.vocab_size)


def rope_factors(sheet: Sheet) -> None:
    if sheet.mixer == FULL:
        sheet.add_outside("rope_freqs", heads_of(sheet).key // 2)


def gemma_4_scales(sheet: Sheet) -> None:
    sheet.add("layer_output_scale", 1)
    if "expert_count" in sheet.metadata:
        for stem in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2", "ffn_gate_inp.scale"):
            sheet.add(stem, sheet.width)
        sheet.add("ffn_down_exps.scale", sheet.size("num_experts"))


def embeddings_by_block(sheet: Sheet) -> None:
    """Gemma's E models look up a short vector for each token and block."""
    size = sheet.size("hidden_size_per_layer_input", 0)
    rows = sheet.size("vocab_size_per_layer_input", sheet.vocab_size)
    sheet.state({"embedding_length_per_layer_input": size})
    if not size:
        return
    sheet.add_outside("per_layer_token_embd", size * sheet.n_running_blocks, rows)
    projected = size * sheet.n_running_blocks
    sheet.add_outside("per_layer_model_proj", sheet.width, projected, kept_as="BF16")
    sheet.add_outside("per_layer_proj_norm", size)
    sheet.add("inp_gate", sheet.width, size)
    sheet.add("proj", size, sheet.width)
    sheet.add("post_norm", sheet.width)


def hyper_connections(sheet: Sheet) -> None:
    """The residual stream is several streams, which each half of a block mixes."""
    streams = sheet.size("hc_mult")
    mixes, wide = streams * (streams + 2), streams * sheet.width
    sheet.state({"hyper_connection.count": streams})
    for half in () if sheet.is_mtp else ("attn", "ffn"):
        sheet.add(f"hc_{half}_fn", wide, mixes, kept_as="F32")
        sheet.add(f"hc_{half}_base", mixes)
        sheet.add(f"hc_{half}_scale", 3)


def mixed_output(sheet: Sheet) -> None:
    streams = sheet.size("hc_mult")
    sheet.add_outside("output_hc_fn", streams * sheet.width, streams)
    sheet.add_outside("output_hc_base", streams)
    sheet.add_outside("output_hc_scale", 1)
    sheet.state({"embedding_length_out": streams * sheet.width})


def low_rank_connections(sheet: Sheet) -> None:
    streams, rank = sheet.size("hc_count"), sheet.size("hc_lowrank")
    wide = streams * sheet.width
    for add, stem in (
        (sheet.add, "hc_attn"),
        (sheet.add, "hc_ffn"),
        (sheet.add_outside, "output_hc"),
    ):
        add(f"{stem}_norm", wide)
        add(f"{stem}_down", wide, rank)
        add(f"{stem}_up", rank, wide)
    sheet.add("hc_attn_inject", wide, streams)
    sheet.add("hc_ffn_inject", wide, streams)
    sheet.state({"hyper_connection.count": streams, "hyper_connection.low_rank": rank})


def ngram_table(sheet: Sheet) -> None:
    """A hash of the last few tokens picks a row for each head. The real rows differ by a few."""
    blocks = [number - 1 for number in sheet.config.indices("ple_layer_ids")]
    if sheet.block not in blocks:
        return
    order, per_order = sheet.size("ngram_size"), sheet.size("heads_per_ngram")
    heads, rows = max(order - 1, 1) * per_order, sheet.size("ngram_vocab_size_base")
    size, kernel = sheet.size("ple_embed_dim"), sheet.size("ple_conv_kernel_size")
    wide = sheet.size("hc_count") * sheet.width
    sheet.add_outside("per_layer_token_embd", size // heads, heads * rows)
    sheet.add("ple_key", size, wide)
    sheet.add("ple_value", size, sheet.width)
    sheet.add("ple_conv1d", kernel, wide, kept_as="F32")
    for stem in ("key", "query", "conv"):
        sheet.add(f"ple_norm_{stem}", wide)
    sheet.state(
        {
            "embedding_length_per_layer_input": size // heads,
            "ple.layers": blocks,
            "ple.ngram_size": order,
            "ple.heads_per_ngram": per_order,
            "ple.conv_kernel": kernel,
            "ple.layer_multipliers": [1] * min(order, _MOST_HASHES),  # The hash changes no size.
            "ple.head_offsets": [head * rows for head in range(min(heads, _MOST_HASHES))],
            "ple.head_vocab_sizes": [rows] * min(heads, _MOST_HASHES),
        }
    )


def _indexer_projections(sheet: Sheet, heads: int, key: int, kept_as: str) -> None:
    sheet.add("indexer.q_proj", sheet.width, heads * key, kept_as=kept_as)
    sheet.add("indexer.k_proj", sheet.width, key, kept_as=kept_as)
    sheet.add("indexer.q_norm", key)
    sheet.add("indexer.k_norm", key)


def qwen_indexer(sheet: Sheet) -> None:
    ratio = sheet.size("indexer_compress_ratio")
    sheet.state_for_block("attention.compress_ratios", ratio if sheet.mixer == FULL else 0)
    if sheet.mixer == FULL:
        heads, key = state_indexer(sheet, "indexer_n_heads", "indexer_head_dim", "indexer_budget")
        _indexer_projections(sheet, heads, key, "BF16")


def minimax_indexer(sheet: Sheet) -> None:
    section = "sparse_attention_config.sparse_"
    names = (f"{section}{name}" for name in ("num_index_heads", "index_dim", "topk_blocks"))
    heads, key = state_indexer(sheet, *names)
    if sheet.size(f"{section}attention_freq", 0):
        _indexer_projections(sheet, heads, key, "F32")


def pooled_indexer(sheet: Sheet) -> None:
    key, pool = sheet.size("index_head_dim"), sheet.size("index_kpool")
    if sheet.mixer == FULL:
        sheet.add("indexer_compressor_gate", sheet.width, key, kept_as="F32")
        sheet.add("indexer_compressor_ape", key, pool, kept_as="F32")
    sheet.state({"attention.indexer.kpool": pool})


def rope_by_block(sheet: Sheet) -> None:
    without = sheet.config.indices("no_rope_layer_indices")
    sheet.state_for_block("attention.rope_pattern", sheet.block not in without)


def residual_scores(sheet: Sheet) -> None:
    sheet.add("attn_res_score", sheet.width)
    sheet.add("ffn_res_score", sheet.width)
    sheet.add_outside("output_res_score", sheet.width)


def inkling_parts(sheet: Sheet) -> None:
    """Learnt relative positions, short convolutions, and attention over earlier blocks' outputs."""
    width, heads = sheet.width, heads_of(sheet)
    relative, kernel = sheet.size("d_rel"), sheet.size("sconv_kernel_size")
    sheet.add_outside("token_embd_norm", width)
    sheet.add_outside("output_res_query", width)
    sheet.add("attn_q_clip", heads.key, heads.queries, kept_as="F32")
    sheet.add("attn_sink_proj", width, heads.queries)
    sheet.add("attn_rel", width, relative * heads.queries)
    sheet.add("attn_rel_bias", relative, sheet.size("rel_extent"), kept_as="F32")
    sheet.add("attn_rel_clip", relative, heads.queries, kept_as="F32")
    for side in "kv":
        sheet.add(f"attn_{side}_conv", kernel, heads.kv_count * heads.key, kept_as="F32")
    for half in ("attn", "ffn"):
        sheet.add(f"{half}_post_conv", kernel, width, kept_as="F32")
    sheet.add("ffn_res_query", width)
    if sheet.mixer == FULL:
        sheet.add("attn_res_query", width, 3, kept_as="F32")
        for side in "qkv":
            sheet.add(f"attn_{side}_inp_norm", width)
        for side in "kv":
            sheet.add(f"attn_{side}_conv_proj", width, kernel * heads.kv_count)
    else:
        sheet.add("attn_norm", width)
        if sheet.block:
            sheet.add("attn_res_query", width)
    sheet.state({"shortconv.l_cache": kernel, "attention.relative_length": relative})


def looped_blocks(sheet: Sheet) -> None:
    start, end = sheet.size("loop_config.core_start", 0), sheet.size("loop_config.core_end")
    passes, rank = sheet.size("loop_config.num_passes"), sheet.size("loop_config.gate_rank")
    sheet.state(
        {"loop.start": start, "loop.end": end, "loop.count": passes, "loop.gate_rank": rank}
    )
    if not start <= sheet.block < end:
        return
    sheet.add("loop_msg_query", sheet.width, 4, kept_as="F32")
    for side in ("q", "k", "v", "ffn"):
        sheet.add(f"loop_{side}_ctrl_down", 2 * sheet.width, rank, kept_as="F32")
        sheet.add(f"loop_{side}_ctrl_gain", rank, sheet.width, kept_as="F32")
        sheet.add(f"loop_{side}_ctrl_forget", rank, sheet.width, kept_as="F32")
