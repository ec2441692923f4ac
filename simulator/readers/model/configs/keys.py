"""What makers call each size, and which of the keys that nothing reads could change the answer."""

import re
from collections.abc import Mapping
from typing import Any

# The first spelling that a config has wins. A family's defaults use the name on the left.
_SPELLINGS = {
    "num_hidden_layers": "num_hidden_layers n_layers n_layer num_layers",
    "hidden_size": "hidden_size n_embd d_model dim",
    "max_position_embeddings": "max_position_embeddings model_max_length max_seq_len "
    "max_sequence_length seq_length n_positions n_ctx",
    "tie_word_embeddings": "tie_word_embeddings tie_embedding",
    "dtype": "dtype torch_dtype",
    "hidden_act": "hidden_act hidden_activation mlp_hidden_act activation_function",
    "rms_norm_eps": "rms_norm_eps norm_eps layer_norm_epsilon layer_norm_eps layernorm_epsilon",
    "rope_theta": "rope_parameters.full_attention.rope_theta rope_parameters.rope_theta rope_theta",
    "rope_local_base_freq": "rope_parameters.sliding_attention.rope_theta rope_local_base_freq "
    "swa_rope_theta",
    "rope_type": "rope_parameters.rope_type rope_scaling.rope_type",
    "mrope_section": "rope_parameters.mrope_section rope_scaling.mrope_section",
    "num_nextn_predict_layers": "num_nextn_predict_layers mtp_num_hidden_layers",
    # Attention
    "num_attention_heads": "num_attention_heads_per_layer num_attention_heads n_heads n_head",
    "num_key_value_heads": "num_key_value_heads num_attention_groups n_kv_heads num_kv_heads",
    "head_dim": "head_dim attention_head_dim kv_channels",
    "swa_num_attention_heads": "swa_num_attention_heads "
    "attention_other_setting.num_attention_heads",
    "swa_num_key_value_heads": "swa_num_key_value_heads "
    "attention_other_setting.num_attention_groups",
    "swa_head_dim": "swa_head_dim attention_other_setting.head_dim "
    "attention_other_setting.true_head_dim",
    "partial_rotary_factor": "partial_rotary_factor rope_parameters.partial_rotary_factor",
    "attention_bias": "attention_bias qkv_bias use_qkv_bias",
    "use_qk_norm": "use_qk_norm qk_norm qk_layernorm",
    "attn_output_gate": "attn_output_gate attention_output_gate mla_use_output_gate",
    "layer_types": "layer_types layers_block_type hybrid_override_pattern",
    "sliding_window": "sliding_window sliding_window_size",
    "sliding_window_pattern": "sliding_window_pattern _sliding_window_pattern",
    "full_attention_interval": "full_attention_interval layer_group_size",
    # Recurrent layers
    "mamba_num_heads": "mamba_num_heads mamba_n_heads",
    "mamba_head_dim": "mamba_head_dim mamba_d_head",
    "ssm_state_size": "ssm_state_size mamba_d_state",
    "n_groups": "n_groups mamba_n_groups",
    "expand": "expand mamba_expand",
    "conv_kernel": "conv_kernel mamba_d_conv linear_conv_kernel_dim short_conv_kernel_size "
    "linear_attn_config.short_conv_kernel_size",
    # Feed-forward parts. Where both kinds exist, intermediate_size is the one with no other key.
    "intermediate_size": "dense_intermediate_size prefix_dense_intermediate_size "
    "intermediate_size_mlp intermediate_size ffn_hidden_size n_inner hidden_dim",
    "moe_intermediate_size": "moe_intermediate_size expert_intermediate_size "
    "expert_ffn_hidden_size intermediate_size",
    "num_experts": "num_experts num_local_experts n_routed_experts moe_num_experts",
    "num_experts_per_tok": "num_experts_per_tok num_experts_per_token experts_per_token "
    "top_k_experts moe_topk moe_top_k moe_k",
    "n_shared_experts": "n_shared_experts num_shared_experts num_shared_expert "
    "moe_num_shared_experts",
    "shared_expert_intermediate_size": "shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size share_expert_dim",
    "moe_latent_size": "moe_latent_size routed_expert_hidden_size",
    "first_k_dense_replace": "first_k_dense_replace num_dense_layers moe_layer_start_index "
    "moe_layer_num_skipped",
    "decoder_sparse_step": "decoder_sparse_step interleave_moe_layer_step moe_layer_interval "
    "moe_every_n_layer",
    "use_moe": "use_moe enable_moe_block",
    "use_expert_bias": "use_expert_bias use_routing_bias use_moe_router_bias use_gate_bias "
    "moe_router_enable_expert_bias router_expert_bias",
    "scoring_func": "scoring_func score_function moe_router_activation expert_selection_fn "
    "moe_router_activation_func router_score_function",
    "routed_scaling_factor": "routed_scaling_factor moe_routed_scaling_factor "
    "moe_router_scaling_factor route_scale",
    "norm_topk_prob": "norm_topk_prob norm_expert_weight moe_renormalize",
    "n_group": "n_group num_expert_group",
}
SPELLINGS = {key: tuple(names.split()) for key, names in _SPELLINGS.items()}


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[_.])(?:{'|'.join(words.split())})(?:$|[_.])", re.IGNORECASE)


# Tokens, training, sampling, arithmetic, and the parts that a language model's GGUF leaves out.
_HARMLESS = _any_word(r"""
    tokens?_(id|index) (bos|eos|pad|start|end|newline|init)_id tokenizer
    (org|unpadded)_vocab_size architectures auto_map model_type name_or_path version unsloth
    \w*dropout pdrop init initializer loss jitter aux pretraining ep_size for_llm_compressor
    gradient rescale output_(attentions|hidden_states|router_logits|scores) return_dict
    id2label label2id num_labels (use|implementation)_cache cache_implementation implementation
    impl kernels chunk_size_feed_forward (mamba_|^)chunk_size logits_to_keep generation_config
    do_sample temperature ^top_[kp] typical_p penalty (max|min)_length beams? sequences repeat
    dtype fp32 quantization\w* mlx_export js_config kv_(key|value)_bits kv_group_size
    eps epsilon m?rope nope rotary theta yarn position_embedding original initial_context_length
    \w*norm\w* bias sinks? softmax softcap\w* clip limits? scal(e|ar|ing) (?<!ffn_dim_)multipliers?
    act activation silu swiglu gate_type situ time_step lower_bound zero_centered sinkhorn
    topk_method use_grouped_topk max_window_layers parallel_(block|residual) combination_strategy
    vision visual image img video audio vit mm anyres media projector mtp dspark
""")
# These words name a part that has weights or a cache.
_TELLING = _any_word(r"""
    \w*experts? moe layers? blocks? heads? dim size width rank lora latent intermediate hidden ffn
    mlp dense kv mla cla attn attention window sliding swa sparse index\w* compress\w* linear ssm
    mamba conv kda hybrid recurrent loops? passes steps emb\w* \w*gram vocab share\w* m?hc i?hc
    multi_query encoder cross
""")


def judged(unread: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Return the keys that would change the answer, and those of which nothing can be said."""
    doubtful = [key for key, value in unread.items() if value and not _HARMLESS.search(key)]
    telling = [key for key in doubtful if _TELLING.search(key)]
    return telling, [key for key in doubtful if key not in telling]
