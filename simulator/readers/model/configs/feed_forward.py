"""The two kinds of feed-forward part: dense, and routed experts with perhaps a shared one."""

from simulator.readers.model.configs.sheet import Sheet, Trait

_GATING_FUNCTIONS = {"softmax": 1, "sigmoid": 2, "sqrtsoftplus": 4}


def _matrices(sheet: Sheet, ending: str, inner: int) -> None:
    if not sheet.has(Trait.UNGATED):
        sheet.add(f"ffn_gate{ending}", sheet.width, inner)
    sheet.add(f"ffn_up{ending}", sheet.width, inner)
    sheet.add(f"ffn_down{ending}", inner, sheet.width)


def dense(sheet: Sheet) -> None:
    inner = sheet.size("intermediate_size")
    first_borrower = sheet.n_running_blocks - sheet.size("num_kv_shared_layers", 0)
    if sheet.config.flag("use_double_wide_mlp") and sheet.block >= first_borrower:
        inner *= 2
    if sheet.has(Trait.FUSED_GATE_UP):
        sheet.add("ffn_up", sheet.width, 2 * inner)
        sheet.add("ffn_down", inner, sheet.width)
    else:
        _matrices(sheet, "", inner)
    sheet.state_for_block("feed_forward_length", inner)


def experts(sheet: Sheet) -> None:
    if sheet.has(Trait.DENSE_BESIDE_EXPERTS):
        dense(sheet)
    count, inner = sheet.size("num_experts"), sheet.size("moe_intermediate_size")
    width = sheet.size("moe_latent_size", sheet.width)
    if sheet.config.has("moe_latent_size"):
        sheet.add("ffn_latent_down", sheet.width, width)
        sheet.add("ffn_latent_up", width, sheet.width)
        sheet.state({"moe_latent_size": width})
    kept_as = "MXFP4" if sheet.has(Trait.MXFP4_EXPERTS) else ""
    if sheet.has(Trait.FUSED_EXPERTS):
        sheet.add("ffn_gate_up_exps", width, 2 * inner, count)
    else:
        if not sheet.has(Trait.UNGATED):
            sheet.add("ffn_gate_exps", width, inner, count, kept_as=kept_as)
        sheet.add("ffn_up_exps", width, inner, count, kept_as=kept_as)
    sheet.add("ffn_down_exps", inner, width, count, kept_as=kept_as)
    sheet.state({"expert_count": count, "expert_feed_forward_length": inner})
    if sheet.has(Trait.ONE_PART_A_BLOCK):
        sheet.state_for_block("feed_forward_length", inner)
    _router(sheet, count)
    _shared_expert(sheet, inner)


def _router(sheet: Sheet, count: int) -> None:
    config, used = sheet.config, sheet.size("num_experts_per_tok")
    if used > count:
        config.refuse("num_experts_per_tok", f"at most the {count} experts")
    sheet.add("ffn_gate_inp", sheet.width, count, kept_as="F32")
    if sheet.block < sheet.size("num_hash_layers", 0):  # The token itself picks its experts.
        sheet.add("ffn_gate_tid2eid", used, sheet.vocab_size, kept_as="I32")
    elif config.flag("use_expert_bias") or config.get("topk_method") == "noaux_tc":
        sheet.add("exp_probs_b.bias", count)
    sheet.state(
        {
            "expert_used_count": used,
            "expert_weights_scale": config.number("routed_scaling_factor", 1),
            "expert_weights_norm": config.flag("norm_topk_prob"),
        }
    )
    if function := _GATING_FUNCTIONS.get(str(config.get("scoring_func"))):
        sheet.state({"expert_gating_func": function})
    groups, used_groups = sheet.size("n_group", 1), sheet.size("topk_group", 1)
    if groups > 1:
        sheet.state({"expert_group_count": groups, "expert_group_used_count": used_groups})


def _shared_expert(sheet: Sheet, routed_inner: int) -> None:
    count = sheet.size("n_shared_experts", 0)
    inner = sheet.size("shared_expert_intermediate_size", count * routed_inner)
    if not inner:
        return
    _matrices(sheet, "_shexp", inner)
    if sheet.has(Trait.GATED_SHARED_EXPERT):
        sheet.add("ffn_gate_inp_shexp", sheet.width)
    sheet.state({"expert_shared_count": count or 1, "expert_shared_feed_forward_length": inner})
