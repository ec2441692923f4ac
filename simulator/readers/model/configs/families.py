"""How each model_type differs from the plainest model, according to llama.cpp's converter.

A family's `defaults` are those of its class in transformers, and keys that say what its code does.
"""

from dataclasses import replace

from simulator.readers.model.configs import attention, extras
from simulator.readers.model.configs.sheet import Family, Trait

_POST_NORM = "attn_norm post_attention_norm"
_FOUR_NORMS = "attn_norm post_attention_norm ffn_norm post_ffw_norm"
_BOTH = "embed_tokens shared_head_head"
_QK_NORM = {"use_qk_norm": True}
_TIED = {"tie_word_embeddings": True}
_BIASED_ROUTER = {"use_expert_bias": True, "scoring_func": "sigmoid"}
_SECTIONS = {"mrope_section": [24, 20, 20]}
_SINKHORN = {
    "hyper_connection.sinkhorn_iterations": "hc_sinkhorn_iters",
    "hyper_connection.epsilon": "hc_eps",
    "swiglu_clamp_exp": "swiglu_limit",
    "swiglu_clamp_shexp": "swiglu_limit",
}
_GRANITE_SCALES = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}

_KV = ("num_key_value_heads",)
_HEADS = (*_KV, "head_dim")
_WINDOWS = ("layer_types", "sliding_window")
_SPARSE = ("moe_intermediate_size",)
_SHARED = (*_SPARSE, "shared_expert_intermediate_size")
_LEAD = (*_SPARSE, "n_shared_experts", "first_k_dense_replace or mlp_layer_types")
_LATENT = (*_LEAD, "q_lora_rank", "kv_lora_rank", "qk_rope_head_dim")

_LLAMA = Family("llama", Trait.NO_WINDOW)
_MISTRAL = replace(_LLAMA, defaults={"num_key_value_heads": 8})
_QWEN3 = Family("qwen3", Trait.NO_WINDOW, _QK_NORM | {"head_dim": 128}, needs=_KV)
_QWEN3_MOE = Family("qwen3moe", Trait.NO_WINDOW | Trait.LEAN_MIXES, _QK_NORM, needs=_KV + _SPARSE)
_QWEN_HYBRID = _QK_NORM | {"attn_output_gate": True, "full_attention_interval": 4, "head_dim": 256}
_QWEN35 = Family(
    "qwen35",
    Trait.GATE_IN_QUERY | Trait.GATED_SHARED_EXPERT,
    _QWEN_HYBRID | {"mrope_section": [11, 11, 10]},
    _POST_NORM,
    needs=_KV,
)
_GEMMA = _TIED | {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4}
_GEMMA3 = _GEMMA | _QK_NORM | {"sliding_window_pattern": 6, "max_position_embeddings": 131072}
_GEMMA4 = Family(
    "gemma4",
    Trait.FUSED_EXPERTS | Trait.DENSE_BESIDE_EXPERTS,
    _GEMMA3 | {"global_head_dim": 512, "sliding_window": 512, "vocab_size": 262144},
    _FOUR_NORMS,
    extras=(extras.gemma_4_scales, extras.rope_factors, extras.embeddings_by_block),
    inert="use_bidirectional_attention",
)
_DEEPSEEK = Family("deepseek2", Trait.LEAN_MIXES, _BIASED_ROUTER, mtp_copies=_BOTH, needs=_LATENT)
_QWEN2 = Family("qwen2", Trait.NO_WINDOW, {"attention_bias": True}, needs=_KV)
_MIMO = Family(
    "mimo2",
    Trait.DENSE_MTP,
    inert="attention_chunk_size attention_projection_layout",
    needs=(*_HEADS, *_SPARSE, "hybrid_layer_pattern", "moe_layer_freq"),
)
_NEMOTRON = Family(
    "nemotron_h",
    Trait.ONE_PART_A_BLOCK | Trait.UNGATED,
    _BIASED_ROUTER,
    "attn_norm",
    copied={"attention.layer_norm_epsilon": "rms_norm_eps"},
    inert="moe_shared_expert_overlap",
    needs=(*_HEADS, "mamba_head_dim", "n_groups"),
)

FAMILIES = {
    "llama": _LLAMA,
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "ministral3": replace(_MISTRAL, architecture="mistral3"),
    "mixtral": replace(_MISTRAL, traits=Trait.NO_WINDOW | Trait.LEAN_MIXES),
    "mistral4": Family("mistral4", Trait.FUSED_EXPERTS, needs=_LATENT),
    "llama4": Family(
        "llama4",
        Trait.LEAN_MIXES | Trait.NO_WINDOW,  # llama.cpp fixes its chunks in code
        {"n_shared_experts": 1},
        renamed={"attn_q_norm": "", "attn_k_norm": ""},
        copied={"interleave_moe_layer_step": "decoder_sparse_step"},
        inert="attention_chunk_size moe_layers attn_temperature_tuning",
        needs=(*_KV, "intermediate_size_mlp"),
    ),
    "phi3": Family(
        "phi3", Trait.NO_WINDOW | Trait.FUSED_QKV | Trait.FUSED_GATE_UP, inert="interpolate_factor"
    ),
    "phimoe": Family(
        "phimoe",
        Trait.NO_WINDOW,
        {"attention_out_bias": True},
        "attn_norm attn_norm.bias ffn_norm ffn_norm.bias",
        extras=(extras.output_biases,),
        needs=_KV,
    ),
    "gemma": Family("gemma", defaults=_TIED | {"head_dim": 256}),
    "gemma2": Family(
        "gemma2",
        defaults=_GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2},
        norms=_FOUR_NORMS,
    ),
    "gemma3": Family(
        "gemma3",
        defaults=_GEMMA3 | {"sliding_window": 4096, "vocab_size": 262208},
        norms=_FOUR_NORMS,
    ),
    "gemma4": _GEMMA4,
    "gemma4_unified": _GEMMA4,
    "qwen2": _QWEN2,
    "qwen2_vl": replace(_QWEN2, architecture="qwen2vl"),
    "qwen2_5_vl": replace(_QWEN2, architecture="qwen2vl"),
    "qwen2_moe": replace(
        _QWEN2,
        architecture="qwen2moe",
        traits=Trait.NO_WINDOW | Trait.GATED_SHARED_EXPERT,
        needs=_KV + _SHARED,
    ),
    "qwen3": _QWEN3,
    "qwen3_vl": replace(_QWEN3, architecture="qwen3vl", defaults={**_QWEN3.defaults, **_SECTIONS}),
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_moe": replace(
        _QWEN3_MOE, architecture="qwen3vlmoe", defaults=_QK_NORM | _SECTIONS, needs=_HEADS + _SPARSE
    ),
    "qwen3_next": replace(
        _QWEN35,
        architecture="qwen3next",
        traits=_QWEN35.traits | Trait.FUSED_BETA_ALPHA | Trait.LEAN_MIXES,
        defaults=_QWEN_HYBRID | {"num_nextn_predict_layers": 1},
        needs=_KV + _SHARED,
    ),
    "qwen3_5": _QWEN35,
    "qwen3_5_moe": replace(_QWEN35, architecture="qwen35moe", needs=_KV + _SHARED),
    "qwen4_exp": replace(
        _QWEN35,
        architecture="qwen4exp",
        norms="",
        extras=(extras.low_rank_connections, extras.qwen_indexer, extras.ngram_table),
        renamed={"output_norm": ""},
        copied={"ple.eos_token_id": "eos_token_id"},
        inert="indexer_kv_heads make_ngram_vocab_size_divisible_by split_ngram_parts",
        needs=_KV + _SHARED,
    ),
    "gpt_oss": Family(
        "gpt-oss",
        Trait.MXFP4_EXPERTS,
        {"attention_sink": True, "attention_bias": True, "attention_out_bias": True}
        | {"sliding_window_pattern": 2},
        _POST_NORM,
        extras=(extras.expert_biases,),
        default_quant="MXFP4",
        needs=(*_HEADS, "sliding_window"),
    ),
    "deepseek_v2": Family("deepseek2", Trait.LEAN_MIXES | Trait.WHOLE_HEADS, needs=_LATENT),
    "deepseek_v3": _DEEPSEEK,
    "kimi_k2": _DEEPSEEK,
    "glm4_moe_lite": replace(_DEEPSEEK, traits=Trait.NONE),
    "deepseek_v32": Family("deepseek32", Trait.KEEPS_MTP, mtp_copies=_BOTH, needs=_LATENT),
    "deepseek_v4": Family(
        "deepseek4",
        attention=attention.compressed,
        extras=(extras.hyper_connections, extras.mixed_output),
        copied=_SINKHORN
        | {"hash_layer_count": "num_hash_layers"}
        | {"attention.compress_rope_freq_base": "compress_rope_theta"},
        default_quant="MXFP4",
        needs=("compress_ratios", "n_shared_experts"),
    ),
    "glm4_moe": Family(
        "glm4moe",
        Trait.KEEPS_MTP | Trait.LEAN_MIXES,
        _BIASED_ROUTER,
        _POST_NORM,
        mtp_copies=_BOTH,
        needs=_HEADS + _LEAD,
    ),
    "glm_moe_dsa": Family(
        "glm-dsa", Trait.KEEPS_MTP, inert="index_skip_topk_offset index_topk_freq", needs=_LATENT
    ),
    "glm5_next": Family(
        "glm5-next",
        Trait.KEEPS_MTP,
        extras=(extras.hyper_connections, extras.pooled_indexer),
        copied=_SINKHORN
        | {"kda.gate_lower_bound": "linear_attn_config.gate_lower_bound"}
        | {"attention.indexer.kpool_select_tail": "index_kpool_always_select_tail"}
        | {"attention.layer_norm_epsilon": "rms_norm_eps"},
        inert="mhc index_kpool_compress",
        needs=(*_LATENT, "layer_types"),
    ),
    "kimi_linear": Family(
        "kimi-linear", Trait.DECAY_AS_MATRIX, _BIASED_ROUTER, needs=(*_SPARSE, "qk_rope_head_dim")
    ),
    "kimi_k3": Family(
        "kimi-k3",
        defaults=_BIASED_ROUTER,
        extras=(extras.residual_scores,),
        renamed={"ffn_latent_down": "ffn_routed_down", "ffn_latent_up": "ffn_routed_up"},
        copied={
            "expert_latent_length": "moe_latent_size",
            "kda.gate_lower_bound": "linear_attn_config.gate_lower_bound",
            "activation.situ_beta": "activation_situ_beta",
            "activation.situ_linear_beta": "activation_situ_linear_beta",
            "attn_res.block_size": "attn_res_block_size",
        },
        default_quant="MXFP4",
    ),
    "minimax_m2": Family(
        "minimax-m2",
        Trait.WIDE_QK_NORM | Trait.LEAN_MIXES,
        _QK_NORM | _BIASED_ROUTER,
        inert="mlp_intermediate_size shared_moe_mode",
        needs=_HEADS,
    ),
    "minimax_m3_vl": Family(
        "minimax-m3",
        Trait.NO_MTP,
        {"norm_topk_prob": True},
        extras=(extras.minimax_indexer,),
        copied={
            "attention.indexer.block_size": "sparse_attention_config.sparse_block_size",
            "attention.indexer.local_blocks": "sparse_attention_config.sparse_local_block",
        },
        inert="sparse_attention_config",
        needs=_HEADS,
    ),
    "nemotron_h": _NEMOTRON,
    "granitemoehybrid": Family(
        "granitehybrid", copied=_GRANITE_SCALES, needs=("shared_intermediate_size",)
    ),
    "lfm2_moe": Family(
        "lfm2moe",
        defaults=_TIED | _QK_NORM | _BIASED_ROUTER,
        renamed={"output_norm": "token_embd_norm"},
        needs=(*_KV, *_SPARSE, "num_dense_layers"),
    ),
    "hunyuan_v1_moe": Family(
        "hunyuan-moe",
        metadata={"context_length": 2**18},  # The converter corrects the config's 32,768.
        inert="cla_share_factor dense_list use_mixed_mlp_moe pool_type",
    ),
    "bailing_moe": Family("bailingmoe2", Trait.FUSED_QKV, _QK_NORM),
    "bailing_hybrid": Family(
        "bailingmoe3",
        Trait.KEEPS_MTP | Trait.DECAY_AS_MATRIX,
        {"use_head_wise_attn_gate": True},
        renamed={"nextn.shared_head_norm": "layer_output_norm"},
        copied={"kda.safe_gate": "kda_safe_gate", "kda.gate_lower_bound": "kda_lower_bound"},
        inert="gated_attention_proj_granularity_type",
        needs=(*_SPARSE, "qk_rope_head_dim"),
    ),
    "mimo_v2": _MIMO,
    "mimo_v2_flash": _MIMO,
    "cohere2_moe": Family(
        "cohere2moe",
        defaults=_TIED,
        norms="attn_norm",
        copied={"logit_scale": "logit_scale"},
        inert="prefix_dense_sliding_window_pattern",
        needs=_HEADS + _WINDOWS,
    ),
    "kolibri1": Family(
        "kolibri1",
        defaults=_QK_NORM | _BIASED_ROUTER | {"n_shared_experts": 1},
        norms=_FOUR_NORMS,
        needs=_HEADS + _WINDOWS,
    ),
    "flint": Family(
        "flint",
        defaults=_QK_NORM | {"attention_sink": True, "n_shared_experts": 1},
        extras=(extras.rope_by_block,),
        needs=_HEADS + _WINDOWS + _SHARED,
    ),
    "ernie4_5_moe": Family(
        "ernie4_5-moe",
        Trait.NO_MTP,
        _TIED | {"use_expert_bias": True},
        copied={"interleave_moe_layer_step": "decoder_sparse_step"},
        needs=(*_KV, *_SPARSE, "moe_num_shared_experts", "moe_layer_start_index"),
    ),
    "dots1": Family("dots1", defaults=_QK_NORM | _BIASED_ROUTER, needs=_KV + _LEAD),
    "olmoe": Family("olmoe", Trait.WIDE_QK_NORM, _QK_NORM),
    "olmo3": Family(
        "olmo2", Trait.WIDE_QK_NORM, _QK_NORM, "post_attention_norm post_ffw_norm", needs=_WINDOWS
    ),
    "seed_oss": Family("seed_oss", norms=_POST_NORM, needs=_HEADS),
    "smollm3": Family("smollm3", Trait.NO_WINDOW, _TIED, needs=_KV),
    "granite": Family("granite", copied=_GRANITE_SCALES),
    "muse_glimmer": Family(
        "muse-glimmer",
        defaults=_QK_NORM | {"attn_output_gate": True},
        norms=_FOUR_NORMS,
        copied={"logit_scale": "output_multiplier"},
        needs=_HEADS + _WINDOWS,
    ),
    "lfm3": Family(
        "lfm3",
        defaults=_TIED | _QK_NORM | {"use_head_wise_attn_gate": True},
        norms=_FOUR_NORMS,
        extras=(extras.rope_factors,),
        needs=_KV + _WINDOWS,
    ),
    "laguna": Family(
        "laguna",
        defaults=_QK_NORM | _BIASED_ROUTER | {"use_head_wise_attn_gate": True},
        inert="gating gating_types",
        needs=_HEADS + _WINDOWS + _SHARED,
    ),
    "step3p5": Family(
        "step35",
        Trait.DENSE_MTP,
        mtp_copies="shared_head_head",
        inert="attention_other_setting.attention_type",
        needs=(*_WINDOWS, *_SPARSE, "head_dim", "num_attention_groups"),
    ),
    "inkling2_loop": Family(
        "inkling2_loop",
        Trait.FUSED_EXPERTS,
        _BIASED_ROUTER | {"attn_output_gate": True},
        "ffn_norm",
        extras=(extras.inkling_parts, extras.looped_blocks),
        copied={
            "vocab_size_unpadded": "vocab_size",
            "activation.situ_beta": "mlp_gate_softcap",
            "activation.situ_linear_beta": "mlp_up_softcap",
            "attn_res.block_size": "n_layers_per_attn_res_block",
            "attention.relative_extent": "rel_extent",
            "attention.qk_clip": "qk_l2_clip_threshold",
            "attention.relative_clip": "rel_l2_clip_threshold",
            "attention.log_scale_floor": "log_scaling_n_floor",
            "attention.log_scale_alpha": "log_scaling_alpha",
        },
        metadata={"rope.dimension_count": 0},
        needs=(*_HEADS, "local_layer_ids"),
    ),
}


def family_of(model_types: list[str]) -> Family | None:
    """The outermost known type decides: a wrapper may name an older type for its text model."""
    names = [name.lower().removesuffix("_text") for name in model_types]
    return next((FAMILIES[name] for name in names if name in FAMILIES), None)
