"""A model from a few numbers: a catalogue model, rescaled to a total and an active size."""

import math
import re
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from simulator.domain.derived import BOUND_TO_BLOCKS
from simulator.domain.metadata import Metadata
from simulator.domain.model import MAX_BLOCKS, Model
from simulator.domain.model_notes import DefaultQuant, Hypothetical
from simulator.domain.store import cached
from simulator.domain.tensors import Role, Tensor, split_name
from simulator.domain.validation import LOWER_CASE, PositiveCount, Validated
from simulator.errors import InputError
from simulator.readers.model.catalogue import catalogue_model
from simulator.readers.model.from_spec import requantised
from simulator.readers.model.recipes import retype
from simulator.readers.model.shapes import spec_names

_ROW, _SHORT_ROW = 256, 32  # the K-quants need the first; other types will do with the second
_TOLERANCE = 0.1
_KINDS = {"sliding": "sliding-window", "latent": "MLA", "hybrid": "recurrent"}
_USUAL_QUANT = "Q4_K_M"
_WRITES_TO_STREAM = r"attn_output|ssm_out|down|latent_up"
_INNER_TENSORS = r"attn_[qkv]\.bias|ssm_(norm|conv)"


class Shape(Validated):
    like: str = ""
    blocks: Annotated[PositiveCount, Field(ge=4, le=MAX_BLOCKS // 4)] | None = None
    experts: Annotated[PositiveCount, Field(ge=2, le=65536)] | None = None
    experts_used: Annotated[PositiveCount, Field(le=256)] | None = None
    attention: Annotated[Literal["full", "sliding", "latent", "hybrid"], LOWER_CASE] | None = None


@cached
def hypothetical(name: str, total: float, active: float, quant: str | None, shape: Shape) -> Model:
    """It is dense if the two sizes are equal."""
    if not 2e8 <= active <= total <= 2e13:
        raise InputError(f"{name}: the active size must be from 0.2B to the total, and that to 20T")
    if active == total and (shape.experts or shape.experts_used):
        raise InputError(f"{name} is dense; a model with experts is named like 200B-A8B")
    pattern = _pattern(total, active, shape)
    if active == total:
        model = _with_dense_size(_resized(pattern, total / pattern.params, shape.blocks), total)
        error = abs(model.params / total - 1)
    else:
        resized = _resized(pattern, active / pattern.active_params, shape.blocks)
        model = _with_experts(resized, total, active, shape)
        error = max(abs(model.params / total - 1), abs(model.active_params / active - 1))
    if error > _TOLERANCE:
        raise InputError(
            f"{name} cannot be shaped like {pattern.name} with these numbers: the nearest has "
            f"{model.params / 1e9:.0f}B parameters and {model.active_params / 1e9:.1f}B active. "
            "Try another --like, or fewer stated numbers"
        )
    caution = Hypothetical(name, pattern.name, model.n_blocks, model.experts_used, model.n_experts)
    model = replace(model, name=name, cautions=(caution,))
    return replace(
        requantised(model, quant or _USUAL_QUANT),
        assumptions=() if quant else (DefaultQuant(_USUAL_QUANT),),
        has_default_quant=not quant,
    )


def _has_attention(model: Model, attention: str | None) -> bool:
    special = {cache.kind for cache in model.caches} & {*_KINDS.values(), "compressed"}
    return not attention or special == ({_KINDS[attention]} if attention in _KINDS else set())


def _pattern(total: float, active: float, shape: Shape) -> Model:
    is_dense = total == active
    if shape.like:
        model = catalogue_model(shape.like)
        if is_dense and model.n_experts:
            raise InputError(f"{model.name} has experts; give an active size too, as in 200B-A8B")
        if not is_dense and not model.n_experts:
            raise InputError(f"{model.name} has no experts, so no such model is like it")
        if not _has_attention(model, shape.attention):
            raise InputError(f"{model.name} does not have {shape.attention} attention")
        return model
    is_pattern = _is_plain_dense if is_dense else _is_plain_moe
    models = map(catalogue_model, spec_names())
    alike = [m for m in models if is_pattern(m) and _has_attention(m, shape.attention)]
    if not alike:
        raise InputError(f"no such model in the catalogue has {shape.attention} attention")
    return min(
        alike,
        key=lambda m: math.hypot(math.log(m.params / total), math.log(m.active_params / active)),
    )


def _is_plain_dense(model: Model) -> bool:
    is_even = isinstance(model.metadata.get("feed_forward_length"), int)
    has_tables = model.metadata.largest("embedding_length_per_layer_input")
    return not model.n_experts and is_even and not has_tables


def _is_plain_moe(model: Model) -> bool:
    return (
        model.architecture != "gpt-oss"  # whose experts keep their type in every quantisation
        and "attention.kv_source_map" not in model.metadata
        and "loop.end" not in model.metadata
        and model.table.params[model.table.is_expert].sum() > 0.8 * model.params
    )


def _resized(pattern: Model, growth: float, blocks: int | None) -> Model:
    """Scale depth and width alike, so that the experts keep about their share of what is active."""
    own = pattern.n_running_blocks
    keeps_width = _has_multiples_of_width(pattern)
    depth = own * (growth if keeps_width else growth**0.5)
    blocks = blocks or min(max(round(depth), 4), MAX_BLOCKS // 4)
    width = max(round(pattern.width * growth * own / blocks / _ROW), 1) * _ROW
    if keeps_width:
        width = pattern.width
    sources = _repeated(pattern, blocks)
    by_block: dict[int | None, list[Tensor]] = {}
    for tensor in pattern.tensors:
        if not re.search(r"^per_layer|\.ple_", tensor.name):
            by_block.setdefault(tensor.block, []).append(_widened(tensor, pattern.width, width))
    tensors = by_block[None] + [
        tensor._replace(name=f"blk.{block}.{split_name(tensor.name)[1]}")
        for block, source in enumerate(sources)
        for tensor in by_block[source]
    ]
    metadata = dict(pattern.metadata.without(*BOUND_TO_BLOCKS, "ple.layers"))
    head_size = pattern.width // max(pattern.metadata.largest("attention.head_count"), 1)
    for side in ("key", "value"):  # or they would follow the width
        metadata.setdefault(f"attention.{side}_length", head_size)
    for key, value in metadata.items():
        if isinstance(value, tuple) and len(value) >= own:
            metadata[key] = [value[source] for source in sources]
    metadata |= {"block_count": blocks, "embedding_length": width, "nextn_predict_layers": 0}
    return Model(
        pattern.name,
        "F16",
        pattern.architecture,
        Metadata(metadata),
        pattern.vocab_size,
        tuple(tensors),
        routing=pattern.routing.for_other_blocks(),
    )


def _has_multiples_of_width(pattern: Model) -> bool:
    """These architectures derive other sizes from the width, so only their depth can change."""
    has_key = any(
        key in pattern.metadata for key in ("hyper_connection.count", "shortconv.l_cache")
    )
    return has_key or pattern.architecture in ("granitehybrid", "bailingmoe2")


def _widened(tensor: Tensor, old: int, new: int) -> Tensor:
    """Only one axis meets the residual stream. Another may have the same length by chance."""
    dims = list(tensor.shape)
    is_matrix = len(dims) > 1 and tensor.name.endswith(".weight")
    axis = 1 if is_matrix and re.search(_WRITES_TO_STREAM, tensor.name) else 0
    if dims[axis] == old and not re.search(_INNER_TENSORS, tensor.name):
        dims[axis] = new
    return tensor._replace(shape=tuple(dims))


def _repeated(pattern: Model, blocks: int) -> list[int]:
    """Choose the pattern's block for each new one. More blocks continue its rhythm."""
    own = pattern.n_running_blocks
    kinds = [
        (pattern.stems[block], [cache.kind for cache, at in pattern.caches.items() if block in at])
        for block in range(own)
    ]
    half = own // 2
    fits = (p for p in range(1, half) if kinds[half:-1] == kinds[half - p : -1 - p])
    period = next(fits, half)
    return [n if n < own - 1 else half + (n - half) % period for n in range(blocks)]


def _with_dense_size(model: Model, total: float) -> Model:
    """The feed-forward parts make up what the rounded depth and width leave."""
    old = model.metadata.largest("feed_forward_length")
    params = sum(tensor.params for tensor in model.tensors if tensor.role == Role.DENSE_FFN)
    if not old or not params:
        return model
    new = max(round(old * (1 + (total - model.params) / params) / _ROW), 1) * _ROW

    def resized(tensor: Tensor) -> Tensor:
        if tensor.role != Role.DENSE_FFN or len(tensor.shape) != 2:
            return tensor
        row, rows = tensor.shape
        shape = (new, rows) if "down" in tensor.name else (row, max(rows // old, 1) * new)
        return tensor._replace(shape=shape)

    stated = model.metadata["feed_forward_length"]
    lengths = [new if one else 0 for one in stated] if isinstance(stated, tuple) else new
    tensors = [resized(tensor) for tensor in model.tensors]
    return replace(
        model,
        metadata=model.metadata | {"feed_forward_length": lengths},
        tensors=tuple(t.as_type("F32" if t.type == "F32" else "F16") for t in tensors),
    )


def _with_experts(model: Model, total: float, active: float, shape: Shape) -> Model:
    experts = [t for t in model.tensors if t.role == Role.EXPERT]
    if not experts:
        raise InputError(f"{model.name}'s first {model.n_blocks} blocks have no experts")
    count = model.n_experts
    each = sum(t.params for t in experts) / count
    shared = sum(t.params for t in model.tensors if _follows_experts(model, t)) / each
    for_total = total - (model.params - each * (count + shared))
    others = model.active_params - each * (model.experts_used + shared)
    for_active = max(active - others, each / 64)
    per_unit = sum(_reshaped(t, _ROW, 1, 1).params for t in experts) / _ROW

    def counts(size: int) -> tuple[int, int]:
        one = per_unit * size
        used = shape.experts_used or max(round(for_active / one - shared), 1)
        return shape.experts or max(round(for_total / one - shared), used + 1), used

    def misfit(size: int) -> float:
        (number, used), one = counts(size), per_unit * size
        error = abs((number + shared) * one - for_total) / total
        error += abs((used + shared) * one - for_active) / active
        return error + 0.03 * abs(math.log(used / model.experts_used))

    step = _SHORT_ROW if shape.experts else _ROW
    size = min(range(step, 129 * _ROW, step), key=misfit)
    number, used = counts(size)

    sized = {"expert_count": number, "expert_used_count": used, "expert_feed_forward_length": size}
    has_dense = any(tensor.role == Role.DENSE_FFN for tensor in model.tensors)
    if not has_dense and isinstance(model.metadata.get("feed_forward_length"), int):
        sized["feed_forward_length"] = size  # where older architectures state an expert's
    shared_size = size * (model.metadata.largest("expert_shared_count") or 1)
    tensors = [
        _as_shared(tensor, shared_size) if _follows_experts(model, tensor) else tensor
        for tensor in model.tensors
    ]
    return replace(
        model,
        metadata=model.metadata | sized,
        tensors=tuple(_reshaped(tensor, size, number, used) for tensor in tensors),
    )


def _follows_experts(model: Model, tensor: Tensor) -> bool:
    """A shared expert with no stated size of its own is as large as the routed ones."""
    is_stated = "expert_shared_feed_forward_length" in model.metadata
    return not is_stated and tensor.role == Role.SHARED_EXPERT and len(tensor.shape) == 2


def _as_shared(tensor: Tensor, inner: int) -> Tensor:
    row, rows = tensor.shape
    return tensor._replace(shape=(inner, rows) if "down" in tensor.name else (row, inner))


def _reshaped(tensor: Tensor, inner: int, experts: int, used: int) -> Tensor:
    dims = list(tensor.shape)
    if tensor.role == Role.EXPERT:
        is_down = "down" in tensor.name
        if len(dims) == 3 or (len(dims) == 2 and not is_down):  # a bias has only the outputs
            axis = 0 if is_down or len(dims) < 3 else 1
            dims[axis] = 2 * inner if "gate_up" in tensor.name else inner
        dims[-1] = experts
    elif tensor.role == Role.ROUTER and re.search(r"gate_inp\.[wb]|exp_probs", tensor.name):
        dims[-1] = experts
    elif "tid2eid" in tensor.name:
        dims[0] = used
    own = tensor._replace(shape=tuple(dims))
    return retype(own, own.type) if own.type in ("F32", "I32", "MXFP4") else own.as_type("F16")
