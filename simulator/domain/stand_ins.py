"""A stand-in is a scale model: a model's first blocks, and a like share of its vocabulary.

Every part of a step then has about the share that it has in the whole model, so the stand-in's
timing is evidence for the whole.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from simulator.domain import ggml_types
from simulator.domain.derived import routed, without_mtp_head
from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.domain.model_notes import StatedSkew
from simulator.domain.routing import Analytical
from simulator.domain.store import cached_per_object
from simulator.domain.tensors import Role, Tensor, split_name
from simulator.errors import InputError
from simulator.units import GIB, MIB

# Each token reads the weights outside the experts again. So much reading in between drives them
# out of a desktop's cache, which holds 32 to 96 MiB.
_LEAST_TOKEN_BYTES = 256 * MIB
_LEAST_TOKEN_BYTES_PER_CORE = 8 * MIB  # a server's cache grows with its cores, by 4 MiB on EPYC
_LEAST_BLOCKS = 3  # the first may be dense, and a prompt skips most of the last
_LEAST_EXPERTS_PER_USED = 4
_SHARE_TOLERANCE = 0.25  # in blocks
_VOCABULARY_STEP = 256
_LEADS = ("leading_dense_block_count", "hash_layer_count")
_BOUNDARIES = (*_LEADS, "loop.start", "loop.end")
_LITE_LENGTHS = (26, 27)  # llama.cpp takes any deepseek2 of these lengths for DeepSeek-V2-Lite
_NGRAM_ROWS = 2**16  # for each head of a table of n-grams, of which a token reads one row
_VOCABULARY_TENSORS = ("token_embd.weight", "output.weight", "output.bias", "tid2eid.weight")
_ROUTER_TENSORS = ("ffn_gate_inp.weight", "ffn_gate_inp.bias", "exp_probs_b")


class Cut(NamedTuple):
    """What a stand-in keeps of its model."""

    blocks: int
    experts: int


def cuts(model: Model, max_bytes: float, least_blocks: int = 0, cores: int = 0) -> list[Cut]:
    """List the stand-ins that fit, keep the pattern of blocks and outgrow the caches.

    The shortest comes first. They have fewer experts than the model only if none fits with all.
    `cores` counts those of the CPU, if it is to read every weight.
    """
    lengths = [length for length in _lengths(model) if length >= least_blocks]
    if not lengths:
        raise InputError(f"{model.label} has no stand-in of {least_blocks} blocks or more")
    least_read = max(_LEAST_TOKEN_BYTES, cores * _LEAST_TOKEN_BYTES_PER_CORE)
    least_bytes = math.inf
    for experts in _expert_counts(model):
        found = []
        for blocks in lengths:
            short = stand_in(model, Cut(blocks, experts))
            if token_bytes(short) < least_read and blocks != lengths[-1]:
                continue
            least_bytes = min(least_bytes, short.file_bytes)
            if short.file_bytes > max_bytes:
                break
            found.append(Cut(blocks, experts))
        if found:
            return found
    raise InputError(
        f"the smallest stand-in of {model.label} needs {math.ceil(least_bytes / GIB * 10) / 10} "
        f"GiB, and there is room for {max_bytes / GIB:.2g} GiB"
    )


def token_bytes(model: Model) -> float:
    """One token reads so many distinct bytes of weights."""
    return float(model.table.n_bytes @ model.activation_ratio)


def stand_in(model: Model, cut: Cut) -> Model:
    """Make the stand-in. Its routing is uniform, as that of random weights is."""
    short = _with_blocks(model, _order(model)[: cut.blocks])
    steps = math.ceil(model.vocab_size * cut.blocks / model.n_running_blocks / _VOCABULARY_STEP)
    short = _with_vocabulary(short, min(steps * _VOCABULARY_STEP, model.vocab_size))
    short = _with_short_ngram_table(with_experts(short, cut.experts))
    short = replace(short, tensors=tuple(map(_at_its_own_size, short.tensors)))
    if not short.moe_blocks:
        return short
    return routed(short, Analytical(note=StatedSkew(0)), "uniform")


@cached_per_object
def block_kinds(model: Model) -> tuple[Hashable, ...]:
    """Two running blocks are of one kind if they have the same shapes and caches."""
    return tuple(
        (
            frozenset((split_name(tensor.name)[1], tensor.shape) for tensor in tensors),
            frozenset(cache for cache, blocks in model.caches.items() if block in blocks),
        )
        for block, tensors in enumerate(_running_blocks(model))
    )


def _running_blocks(model: Model) -> list[list[Tensor]]:
    by_block = defaultdict(list)
    for tensor in model.tensors:
        by_block[tensor.block].append(tensor)
    return [by_block[block] for block in range(model.n_running_blocks)]


def _lead(model: Model) -> int:
    return max(model.metadata.largest(key) for key in _LEADS)


@cached_per_object
def _order(model: Model) -> tuple[int, ...]:
    """List the blocks in the order in which a stand-in takes them.

    Of several leading dense blocks one is enough, unless the kinds of the later ones follow from
    their numbers.
    """
    every = tuple(range(model.n_running_blocks))
    fewer = every[:1] + every[max(_lead(model), 1) :]
    kinds = block_kinds(model)
    keeps_kinds = block_kinds(_with_blocks(model, fewer)) == tuple(kinds[b] for b in fewer)
    return fewer if keeps_kinds else every


def _lengths(model: Model) -> list[int]:
    """List the lengths at which each recurring kind of block has its share, in whole blocks."""
    order, kinds, lead = _order(model), block_kinds(model), _lead(model)
    whole = Counter(kinds[lead:])
    recurring = Counter({kind: count for kind, count in whole.items() if count > 1})
    lengths = []
    for length in range(_LEAST_BLOCKS, len(order)):
        kept = Counter(kinds[b] for b in order[:length] if b >= lead and kinds[b] in recurring)
        scale = kept.total() / max(recurring.total(), 1)
        errors = [abs(kept[kind] - count * scale) for kind, count in recurring.items()]
        if model.architecture == "deepseek2" and length in _LITE_LENGTHS:
            continue
        if kept and len(kept) == len(recurring) and max(errors) < _SHARE_TOLERANCE:
            lengths.append(length)
    return [*lengths, len(order)]


def _expert_counts(model: Model) -> Iterator[int]:
    experts = model.n_experts
    yield experts
    while experts // 2 >= max(_LEAST_EXPERTS_PER_USED * model.experts_used, 1):
        experts //= 2
        yield experts


def _with_blocks(model: Model, blocks: Sequence[int]) -> Model:
    running = _running_blocks(model)
    tensors = [tensor for tensor in model.tensors if tensor.block is None]
    for block, source in enumerate(_spread(model, blocks)):
        for tensor in running[source]:
            tensors.append(tensor._replace(name=f"blk.{block}.{split_name(tensor.name)[1]}"))
    return Model(
        name=f"stand-in-for-{model.name}",
        quant=model.quant,
        architecture=model.architecture,
        metadata=_metadata_of(without_mtp_head(model), blocks),
        vocab_size=model.vocab_size,
        tensors=tuple(tensors),
        stands_for=model.shapes_name,
    )


def _spread(model: Model, blocks: Sequence[int]) -> list[int]:
    """Replace each block by one of its kind, so that the types are a fair sample of the model's.

    Quantisations give the first blocks more bits than the others.
    """
    kinds = block_kinds(model)
    sizes = [sum(tensor.n_bytes for tensor in tensors) for tensors in _running_blocks(model)]
    sources = {}
    for kind in {kinds[block] for block in blocks}:
        alike = sorted((b for b in range(len(kinds)) if kinds[b] == kind), key=sizes.__getitem__)
        kept = [block for block in blocks if kinds[block] == kind]
        for rank, block in enumerate(kept):
            sources[block] = alike[int((rank + 0.5) * len(alike) / len(kept))]
    return [sources[block] for block in blocks]


def _metadata_of(model: Model, blocks: Sequence[int]) -> Metadata:
    def renumbered(boundary: int) -> int:
        return sum(block < boundary for block in blocks)

    values: dict[str, Any] = dict(model.metadata)
    for key, value in model.metadata.items():
        is_per_block = isinstance(value, tuple) and len(value) >= model.n_blocks
        if key.endswith(("ple.layers", "kv_source_layers")):
            values[key] = [renumbered(block) for block in value if block in blocks]
        elif key == "attention.kv_source_map":
            values[key] = [renumbered(value[block]) for block in blocks]
        elif key == "attention.shared_kv_layers":
            values[key] = len(blocks) - renumbered(model.n_blocks - value)
        elif key in _BOUNDARIES:
            values[key] = renumbered(value)
        elif is_per_block and not key.startswith(("ple.", "rope.dimension_sections")):
            values[key] = [value[block] for block in blocks]
    values["block_count"] = len(blocks)
    if model.architecture == "deepseek2":
        values.setdefault("attention.q_lora_rank", 0)  # llama.cpp assumes it for Lite's length
    return Metadata(values)


def _at_its_own_size(tensor: Tensor) -> Tensor:
    """An estimated mix has sizes between those of real types, which a file cannot have."""
    return tensor.as_type(tensor.type) if ggml_types.is_known(tensor.type) else tensor


def _with_last_axis(tensor: Tensor, size: int) -> Tensor:
    n_bytes = tensor.n_bytes * size / tensor.shape[-1]
    return tensor._replace(shape=(*tensor.shape[:-1], size), n_bytes=n_bytes)


def _with_vocabulary(model: Model, size: int) -> Model:
    def lists_tokens(tensor: Tensor) -> bool:
        is_long = tensor.shape[-1] == model.vocab_size
        return is_long and tensor.name.endswith(_VOCABULARY_TENSORS)

    tensors = tuple(_with_last_axis(t, size) if lists_tokens(t) else t for t in model.tensors)
    sizes = {key: size for key in model.metadata if key.startswith("vocab_size")}
    return replace(model, vocab_size=size, tensors=tensors, metadata=model.metadata | sizes)


def with_experts(model: Model, count: int) -> Model:
    def lists_experts(tensor: Tensor) -> bool:
        stem = split_name(tensor.name)[1]
        is_long = tensor.shape[-1] == model.n_experts
        return is_long and (tensor.role == Role.EXPERT or stem.startswith(_ROUTER_TENSORS))

    if not model.n_experts:
        return model
    metadata = model.metadata | {"expert_count": count}
    if count % (metadata.largest("expert_group_count") or 1):  # llama.cpp wants equal groups
        metadata |= {"expert_group_count": 1, "expert_group_used_count": 1}
    tensors = tuple(_with_last_axis(t, count) if lists_experts(t) else t for t in model.tensors)
    return replace(model, tensors=tensors, metadata=metadata)


def _with_short_ngram_table(model: Model) -> Model:
    heads = len(model.metadata.listed("ple.head_offsets"))
    if not heads:
        return model
    layout = {
        "ple.head_offsets": [head * _NGRAM_ROWS for head in range(heads)],
        "ple.head_vocab_sizes": [_NGRAM_ROWS] * heads,
    }
    tensors = tuple(
        _with_last_axis(t, heads * _NGRAM_ROWS) if t.name == "per_layer_token_embd.weight" else t
        for t in model.tensors
    )
    return replace(model, tensors=tensors, metadata=model.metadata | layout)
