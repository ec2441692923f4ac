"""MLX's quantisations: their labels, and the type that each tensor gets from mlx_lm.convert."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from simulator.domain import ggml_types
from simulator.domain.metadata import Metadata
from simulator.domain.tensors import Role, Tensor, split_name

_USUAL_GROUP = 64
_FLOAT = "BF16"
_ROUTER_TYPE = ggml_types.affine(8, _USUAL_GROUP)


class Scheme(NamedTuple):
    base: str
    raised: str = ""  # the output, and values and down projections in some blocks
    dense: str = ""  # all but the routed experts


def _affine(bits: int | str, group: int = _USUAL_GROUP) -> str:
    return ggml_types.affine(int(bits), group)


def _label(bits: object, group: object) -> str:
    return f"{bits}BIT" if group == _USUAL_GROUP else f"{bits}BIT-G{group}"


SCHEMES = {
    **{
        _label(bits, group): Scheme(_affine(bits, group))
        for bits in ggml_types.AFFINE_BITS
        for group in ggml_types.AFFINE_GROUPS
    },
    **{
        f"MIXED_{low}_{high}": Scheme(_affine(low), raised=_affine(high))
        for low, high in ((2, 6), (3, 4), (3, 6), (4, 6))
    },
    **{f"{bits}BIT-Q8": Scheme(_affine(bits), dense=_affine(8)) for bits in (2, 3, 4, 5, 6)},
    **{f"MXFP4-Q{bits}": Scheme("MXFP4", dense=_affine(bits)) for bits in (4, 8)},
    # GGUF files and other checkpoints have formats of these names too, with other tensors left out.
    **{f"MLX-{mode}": Scheme(mode) for mode in ("MXFP4", "NVFP4", "MXFP8")},
}
# Each is a spelling, in capitals; its label; and the scheme that is nearest, if that is another.
_SPELLINGS = (
    (r"MIXED[-_]([234])[-_]([46])(?:BITS?)?", r"MIXED_\1_\2", ""),
    (r"MXFP4-Q([48])(?!_)", r"MXFP4-Q\1", ""),
    (r"MLX-(MXFP[48]|NVFP4)", r"MLX-\1", ""),
    (r"UD-MLX-([2-6])BIT", r"UD-MLX-\1BIT", r"\1BIT-Q8"),
    (r"DQ([2-6])(PLUS|_K_M)-Q8", r"DQ\1\2-Q8", r"\1BIT-Q8"),
    (r"DQ([2-6])_K_M", r"DQ\1_K_M", r"\1BIT"),
    (r"OQ([2-68])(E?)", r"OQ\1\2", r"\1BIT"),
    (r"([2-68])BIT-DWQ", r"\1BIT-DWQ", r"\1BIT"),
    (r"([2-68])BIT-GS?(32|128)", r"\1BIT-G\2", ""),
    (r"([2-6])BIT-Q8(?!_)", r"\1BIT-Q8", ""),
)
IN_A_NAME = "|".join(re.sub(r"\((?!\?)", "(?:", spelling) for spelling, _, _ in _SPELLINGS)


def read_label(text: str) -> tuple[str, str] | None:
    """Give the usual spelling of one of MLX's labels, and the key of its scheme."""
    for spelling, label, nearest in _SPELLINGS:
        if match := re.fullmatch(spelling, text):
            key = match.expand(nearest or label)
            return (match.expand(label), key) if key in SCHEMES else None
    return (text, text) if text in SCHEMES else None


def is_own_label(label: str) -> bool:
    return read_label(label) is not None


def quantise(tensors: Sequence[Tensor], metadata: Metadata, key: str) -> tuple[Tensor, ...]:
    """Embeddings and the output are quantised too. Experts that were released in 4 bits stay."""
    scheme, n_blocks = SCHEMES[key], metadata.largest("block_count")
    dense = scheme.dense if metadata.largest("expert_count") else ""
    # A router with a bias on its scores is a plain array, which is never quantised.
    has_plain_router = any("exp_probs" in tensor.name for tensor in tensors)

    def chosen(tensor: Tensor) -> str:
        block, stem = split_name(tensor.name)
        if stem == "ffn_gate_inp.weight" and not has_plain_router:
            return _ROUTER_TYPE
        if tensor.type:
            return _FLOAT if tensor.type == "F32" else tensor.type
        if scheme.raised and _is_raised(block, stem, n_blocks):
            return scheme.raised
        return dense if dense and tensor.role != Role.EXPERT else scheme.base

    return tuple(_retyped(tensor, chosen(tensor)) for tensor in tensors)


def _is_raised(block: int | None, stem: str, n_blocks: int) -> bool:
    if block is None:
        return stem == "output.weight"
    first, end = n_blocks // 8, 7 * n_blocks // 8
    is_chosen_block = not first <= block < end or (block - first) % 3 == 2
    return is_chosen_block and stem.startswith(("attn_v.", "attn_v_b.", "ffn_down"))


def _retyped(tensor: Tensor, type_name: str) -> Tensor:
    """A matrix whose rows the group does not divide is left as it is."""
    if type_name == tensor.type:
        return tensor
    group = 16 if type_name == "NVFP4" else ggml_types.block_of(type_name)[0]
    return tensor.as_type(_FLOAT if tensor.shape[0] % group else type_name)


# What a config's `quantization` says

# The tensors of a module, by the end of its path. The first match wins.
_MODULES = {
    r"embed_tokens|embeddings": r"token_embd",
    r"lm_head": r"output",
    r"(mlp|\w*moe)\.(gate|router)(\.gate)?|router\.proj": r"ffn_gate_inp",
    r"(switch_mlp|switch_glu|experts)\.(?P<part>gate|up|down)_proj": r"ffn_{part}_exps",
    r"shared_(experts?|mlp)\.(?P<part>gate|up|down)_proj": r"ffn_{part}_shexp",
    r"(?P<part>gate|up|down)_proj": r"ffn_{part}",
    r"(?P<part>[qkv]|q_a|q_b|kv_b)_proj": r"attn_{part}",
    r"kv_a_proj_with_mqa": r"attn_kv_a_mqa",
    r"embed_q": r"attn_k_b",
    r"unembed_out": r"attn_v_b",
    r"o_proj": r"attn_output",
    r"in_proj_qkvz?": r"attn_qkv",
    r"in_proj_z": r"attn_gate",
    r"in_proj": r"ssm_in",
    r"out_proj": r"ssm_out",
}


def label_of_config(quantization: Mapping[str, Any]) -> str:
    """Name the scheme of the modules that have no entry of their own. It is empty if unknown."""
    mode = str(quantization.get("mode", "affine")).upper()
    bits, group = quantization.get("bits"), quantization.get("group_size", _USUAL_GROUP)
    label = _label(bits, group) if mode == "AFFINE" else f"MLX-{mode}"
    return label if label in SCHEMES else ""


def with_exceptions(
    tensors: Sequence[Tensor], quantization: Mapping[str, Any]
) -> tuple[Tensor, ...]:
    """Retype the modules that a config lists, as far as their names are known."""
    types = {}
    for path, entry in quantization.items():
        label = label_of_config(entry) if isinstance(entry, dict) else ""
        if (label or entry is False) and (name := _tensor_of(path)):
            types[name] = SCHEMES[label].base if label else _FLOAT
    return tuple(_retyped(t, types[t.name]) if t.name in types else t for t in tensors)


def _tensor_of(path: str) -> str:
    layer = re.search(r"\blayers\.(\d{1,4})\.", path)
    for module, stem in _MODULES.items():
        if "vision" not in path and (match := re.search(rf"(\.|^)({module})$", path)):
            name = f"{stem.format_map(match.groupdict())}.weight"
            return f"blk.{layer[1]}.{name}" if layer else name
    return ""
