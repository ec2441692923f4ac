"""The kinds of mixer that keep a state of fixed size in place of a cache."""

from simulator.errors import InputError
from simulator.readers.model.configs.sheet import Sheet, Trait


def recurrent(sheet: Sheet) -> None:
    """Each kind has a key that the others lack."""
    if sheet.config.has("linear_num_value_heads"):
        _gated_delta(sheet)
    elif sheet.config.has("ssm_state_size"):
        mamba(sheet)
    elif sheet.config.has("linear_attn_config.head_dim") or sheet.config.has("kda_safe_gate"):
        _kimi_delta(sheet)
    else:
        raise InputError("it has linear-attention layers of a kind that is not understood")


def _state_sizes(sheet: Sheet, state: int, groups: int, heads: int, inner: int) -> None:
    sheet.state({"ssm.conv_kernel": sheet.size("conv_kernel", 4), "ssm.state_size": state})
    sheet.state({"ssm.group_count": groups, "ssm.time_step_rank": heads, "ssm.inner_size": inner})


def _gated_delta(sheet: Sheet) -> None:
    width = sheet.width
    key_heads, key = sheet.size("linear_num_key_heads"), sheet.size("linear_key_head_dim")
    heads, value = sheet.size("linear_num_value_heads"), sheet.size("linear_value_head_dim")
    inner = heads * value
    convolved = 2 * key_heads * key + inner
    sheet.add("attn_qkv", width, convolved)
    sheet.add("attn_gate", width, inner)
    sheet.add("ssm_conv1d", sheet.size("conv_kernel", 4), convolved, kept_as="F32")
    sheet.add("ssm_dt.bias", heads)
    sheet.add("ssm_a", heads)
    if sheet.has(Trait.FUSED_BETA_ALPHA):
        sheet.add("ssm_ba", width, 2 * heads)
    else:
        sheet.add("ssm_beta", width, heads)
        sheet.add("ssm_alpha", width, heads)
    sheet.add("ssm_norm", value)
    sheet.add("ssm_out", inner, width)
    _state_sizes(sheet, key, key_heads, heads, inner)


def mamba(sheet: Sheet) -> None:
    width, heads, state = sheet.width, sheet.size("mamba_num_heads"), sheet.size("ssm_state_size")
    usual = sheet.size("mamba_d_ssm", sheet.size("expand", 2) * width)
    is_stated = sheet.config.get("mamba_head_dim") != "auto"
    inner = (heads * sheet.size("mamba_head_dim", 0) if is_stated else 0) or usual
    groups = sheet.size("n_groups", 1)
    convolved = inner + 2 * groups * state
    sheet.add("ssm_in", width, inner + convolved + heads)
    sheet.add("ssm_conv1d", sheet.size("conv_kernel", 4), convolved, kept_as="F32")
    sheet.add("ssm_conv1d.bias", convolved)
    sheet.add("ssm_dt.bias", heads)
    sheet.add("ssm_a", 1, heads, kept_as="F32")
    sheet.add("ssm_d", 1, heads, kept_as="F32")
    sheet.add("ssm_norm", inner // groups, groups, kept_as="F32")
    sheet.add("ssm_out", inner, width)
    _state_sizes(sheet, state, groups, heads, inner)


def _kimi_delta(sheet: Sheet) -> None:
    config, width, kernel = sheet.config, sheet.width, sheet.size("conv_kernel", 4)
    heads = sheet.size("linear_attn_config.num_heads", sheet.size("num_attention_heads"))
    key = sheet.size("linear_attn_config.head_dim", 0) or sheet.size("head_dim")
    inner = heads * key
    for side in "qkv":
        sheet.add(f"attn_{side}", width, inner)
        sheet.add(f"ssm_conv1d_{side}", kernel, 1, inner, kept_as="F32")
    for stem in ("ssm_f", "ssm_g"):
        if config.flag("no_kda_lora"):
            sheet.add(f"{stem}_a", width, inner)
        elif stem == "ssm_g" and config.flag("linear_attn_config.use_full_rank_gate"):
            sheet.add(stem, width, inner)
        else:
            sheet.add(f"{stem}_a", width, key)
            sheet.add(f"{stem}_b", key, inner)
    sheet.add("ssm_beta", width, heads)
    decay = (1, heads) if sheet.has(Trait.DECAY_AS_MATRIX) else (heads,)
    sheet.add("ssm_a", *decay, kept_as="F32")
    sheet.add("ssm_dt.bias", inner)
    sheet.add("ssm_norm", key)
    sheet.add("attn_output", inner, width)
    sheet.state({"ssm.conv_kernel": kernel, "kda.head_dim": key})


def short_convolution(sheet: Sheet) -> None:
    length = sheet.size("conv_L_cache")
    sheet.add("shortconv.conv", length, sheet.width, kept_as="F32")
    sheet.add("shortconv.in_proj", sheet.width, 3 * sheet.width)
    sheet.add("shortconv.out_proj", sheet.width, sheet.width)
    sheet.state({"shortconv.l_cache": length})
