"""Go through a config's blocks, and write the model spec that its GGUF files would have."""

import re
from typing import Any

from simulator.domain.model import MAX_BLOCKS
from simulator.errors import InputError
from simulator.readers.model.configs import attention, feed_forward, layers, recurrent
from simulator.readers.model.configs.config import Config
from simulator.readers.model.configs.families import family_of
from simulator.readers.model.configs.keys import SPELLINGS, judged
from simulator.readers.model.configs.layers import DENSE, EXPERTS, FULL, SLIDING
from simulator.readers.model.configs.sheet import Family, Sheet, Trait
from simulator.readers.model.spec import MTP_VARIANT, ModelSpec, by_blocks

_UNGATED_ACTIVATIONS = ("gelu", "gelu_new", "gelu_fast", "relu", "relu2", "xielu")
_COPIED = {
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
    "final_logit_softcapping": "final_logit_softcapping",
}
# llama.cpp refuses a whole number for these.
_IS_FLOAT = re.compile(r"(scale|epsilon|base|base_swa|capping|beta|bound|clip|alpha|exp)$")
_MOST_MTP_BLOCKS = 16
_MOST_KEYS_NAMED = 24


def derive(config: Config, name: str) -> ModelSpec:
    known = family_of(config.model_types)
    family = known or _guessed_family(config)
    config.defaults = family.defaults
    missing = [key for key in family.needs if not config.stated.keys() & key.split(" or ")]
    if missing:
        raise InputError(f"it gives no {', '.join(missing)}, which a model of its type needs")
    try:
        whole = _filled(config, family, with_mtp=True)
        usual = whole if Trait.KEEPS_MTP in family.traits else _filled(config, family, False)
    except InputError as error:
        if known:
            raise
        raise InputError(f"{error}{_unfamiliar(config)}") from None
    telling, ignored = _unread(config, family)
    if telling:
        raise InputError(
            f"these keys would change the answer and are not understood: {_listed(telling)}. "
            "Give a GGUF of the model instead"
        )
    spec: dict[str, Any] = {
        "name": name,
        "architecture": usual.family.architecture + _moe_ending(usual),
        "vocab_size": usual.vocab_size,
        "default_quant": family.default_quant,
        "lean_mixes": Trait.LEAN_MIXES in family.traits,
        "guessed": [] if known else _guesses(usual),
        "ignored_keys": ignored[:_MOST_KEYS_NAMED],
        "metadata": usual.metadata,
        "tensors": by_blocks(usual.tensors),
    }
    if added := {name: text for name, text in whole.tensors.items() if name not in usual.tensors}:
        changed = {k: v for k, v in whole.metadata.items() if usual.metadata.get(k) != v}
        spec["variants"] = {MTP_VARIANT: {"metadata": changed, "tensors": by_blocks(added)}}
    return ModelSpec.parse(spec)


def _moe_ending(sheet: Sheet) -> str:
    """llama.cpp has two names for Nemotron's one model_type."""
    is_nemotron = sheet.family.architecture == "nemotron_h"
    return "_moe" if is_nemotron and "expert_count" in sheet.metadata else ""


def _unread(config: Config, family: Family) -> tuple[list[str], list[str]]:
    inert = set(family.inert.split())
    unread = config.unread().items()
    return judged({k: v for k, v in unread if not inert & {k, k.partition(".")[0]}})


def _unfamiliar(config: Config) -> str:
    """Reading stopped early, so only keys that are no size's spelling are surely strange."""
    familiar = {name for names in SPELLINGS.values() for name in names}
    strange = [key for key in judged(config.unread())[0] if key not in familiar]
    keys = f", and these keys were not understood: {_listed(strange)}" if strange else ""
    return f". Its model_type is not known{keys}. Give a GGUF of the model instead"


def _listed(keys: list[str]) -> str:
    more = f" and {len(keys) - _MOST_KEYS_NAMED} more" if len(keys) > _MOST_KEYS_NAMED else ""
    return ", ".join(keys[:_MOST_KEYS_NAMED]) + more


def _guessed_family(config: Config) -> Family:
    traits = Trait.NONE
    if config.get("hidden_act") in _UNGATED_ACTIVATIONS:
        traits |= Trait.UNGATED
    if config.has("layer_types"):
        kinds = layers.mixers(config, layers.block_count(config))
        traits |= Trait.ONE_PART_A_BLOCK if {DENSE, EXPERTS} & set(kinds) else Trait.NONE
    model_type = re.sub(r"[^\w.-]|_text$", "", "".join(config.model_types[-1:]), flags=re.ASCII)
    return Family(model_type[:40] or "unnamed", traits)


def _guesses(sheet: Sheet) -> list[str]:
    """Name what no key settled. `presentation` has the words for each."""
    config, metadata = sheet.config, sheet.metadata
    is_latent = "attention.kv_lora_rank" in metadata
    has_shared = any("_shexp" in name for name in sheet.tensors)
    has_idle_window = config.has("sliding_window") and config.flag("use_sliding_window", True)
    guesses = {
        "ungated" if sheet.has(Trait.UNGATED) else "gated": True,
        "plain_attention": not any("attn_gate" in name for name in sheet.tensors),
        "head_size": not is_latent and not config.has("head_dim"),
        "kv_heads": not is_latent and not config.has("num_key_value_heads"),
        "untied": config.get("tie_word_embeddings") is None,
        "no_shared_expert": "expert_count" in metadata and not has_shared,
        "no_window": has_idle_window and "attention.sliding_window" not in metadata,
    }
    return [name for name, is_guessed in guesses.items() if is_guessed]


def _filled(config: Config, family: Family, with_mtp: bool) -> Sheet:
    count = layers.block_count(config)
    sheet = Sheet(config, family, count)
    kinds = _kinds(sheet, with_mtp)
    sheet.add_outside("token_embd", sheet.width, sheet.vocab_size)
    sheet.add_outside("output_norm", sheet.width)
    if not config.flag("tie_word_embeddings"):
        sheet.add_outside("output", sheet.width, sheet.vocab_size)
    for sheet.block, (sheet.mixer, second_half) in enumerate(kinds):
        _add_block(sheet, second_half)
    _state_whole(sheet, kinds)
    return sheet


def _kinds(sheet: Sheet, with_mtp: bool) -> list[tuple[str, str]]:
    """Give each block its mixer and its feed-forward part. Either may be empty."""
    config, count = sheet.config, sheet.n_running_blocks
    mixers, second_halves = layers.mixers(config, count), layers.feed_forwards(config, count)
    is_windowed = config.has("sliding_window") and config.flag("use_sliding_window", True)
    if sheet.has(Trait.NO_WINDOW) or not is_windowed:
        mixers = [FULL if kind == SLIDING else kind for kind in mixers]
    kinds = list(zip(mixers[:count], second_halves, strict=False))
    if sheet.has(Trait.ONE_PART_A_BLOCK):
        kinds = [("", kind) if kind in (DENSE, EXPERTS) else (kind, "") for kind, _ in kinds]
    elif {DENSE, EXPERTS} & set(mixers):
        config.refuse("layer_types", "a list of kinds of attention")
    n_mtp = config.size("num_nextn_predict_layers", 0)
    n_mtp = n_mtp if with_mtp and not sheet.has(Trait.NO_MTP) else 0
    if n_mtp > _MOST_MTP_BLOCKS or count + n_mtp > MAX_BLOCKS:
        config.refuse("num_nextn_predict_layers", f"at most {_MOST_MTP_BLOCKS}")
    mtp_mixers = (mixers[count:] + [FULL] * n_mtp)[:n_mtp]
    is_dense = sheet.has(Trait.DENSE_MTP)
    return kinds + [(mixer, DENSE if is_dense else second_halves[-1]) for mixer in mtp_mixers]


def _add_block(sheet: Sheet, second_half: str) -> None:
    config, family, width = sheet.config, sheet.family, sheet.width
    for stem in family.norms.split():
        sheet.add(stem, width)
    sheet.state_for_block("attention.head_count", sheet.size("num_attention_heads"))
    if sheet.mixer in (FULL, SLIDING):
        by_keys = attention.latent if config.has("kv_lora_rank") else attention.grouped
        (family.attention or by_keys)(sheet)
    elif sheet.mixer == layers.RECURRENT:
        recurrent.recurrent(sheet)
    elif sheet.mixer == layers.CONVOLUTION:
        recurrent.short_convolution(sheet)
    if second_half == DENSE:
        feed_forward.dense(sheet)
    elif second_half == EXPERTS:
        feed_forward.experts(sheet)
    for extra in family.extras:
        extra(sheet)
    if sheet.is_mtp:
        sheet.add("nextn.eh_proj", 2 * width, width)
        for stem in ("enorm", "hnorm", "shared_head_norm"):
            sheet.add(f"nextn.{stem}", width)
        for stem in family.mtp_copies.split():
            sheet.add(f"nextn.{stem}", width, sheet.vocab_size)


def _state_whole(sheet: Sheet, kinds: list[tuple[str, str]]) -> None:
    config, count = sheet.config, len(kinds)
    mixers, second_halves = zip(*kinds, strict=True)
    whole = {
        "block_count": count,
        "nextn_predict_layers": count - sheet.n_running_blocks,
        "context_length": config.size("max_position_embeddings", 0),
        "embedding_length": sheet.width,
        "vocab_size": sheet.vocab_size,
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        "attention.shared_kv_layers": config.size("num_kv_shared_layers", 0),
    }
    sheet.metadata = {key: value for key, value in whole.items() if value} | sheet.metadata
    if sections := config.indices("mrope_section"):
        sheet.state({"rope.dimension_sections": [*sections, 0, 0, 0][:4]})
    if EXPERTS in second_halves and not sheet.has(Trait.ONE_PART_A_BLOCK):
        sheet.state({"leading_dense_block_count": second_halves.index(EXPERTS)})
    if SLIDING in mixers:
        sheet.state({"attention.sliding_window": config.size("sliding_window")})
        sheet.state({"attention.sliding_window_pattern": [kind == SLIDING for kind in mixers]})
    _state_lists(sheet, mixers)
    for key, source in {**_COPIED, **sheet.family.copied}.items():
        if isinstance(value := config.get(source), int | float):
            sheet.state({key: config.number(source, 0) if _IS_FLOAT.search(key) else value})
    sheet.state(sheet.family.metadata)


def _state_lists(sheet: Sheet, mixers: tuple[str, ...]) -> None:
    """A block without the part has a 0, where that is how llama.cpp tells the kinds apart."""
    lists = {
        key: [values.get(block, 0) for block in range(len(mixers))]
        for key, values in sheet.by_block.items()
    }
    lists.setdefault("attention.head_count_kv", [0])
    if not sheet.has(Trait.ONE_PART_A_BLOCK):
        stated = sheet.by_block["feed_forward_length"].values()
        unused = sheet.size("intermediate_size", 0) or sheet.size("moe_intermediate_size")
        if len(set(stated)) < 2:
            lists["feed_forward_length"] = [max(stated, default=unused)]
    if sheet.config.has("linear_num_value_heads"):
        lists["attention.head_count_kv"] = [max(lists["attention.head_count_kv"])]
        running = mixers[: sheet.n_running_blocks]
        interval = running.index(FULL) + 1 if FULL in running else 1
        if all((kind == FULL) == (n % interval == 0) for n, kind in enumerate(running, 1)):
            sheet.state({"full_attention_interval": interval})
        else:
            sheet.state({"attention.recurrent_layers": [k == layers.RECURRENT for k in mixers]})
    sheet.state(
        {key: values if len(set(values)) > 1 else values[0] for key, values in lists.items()}
    )
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        if sheet.metadata.get(f"{key}_swa") == sheet.metadata.get(key):
            sheet.metadata.pop(f"{key}_swa", None)
