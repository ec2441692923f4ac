"""Models derived from a model: its MTP head, and changes that an engine makes on loading."""

from collections.abc import Iterable
from dataclasses import replace

from simulator.domain.caches import has_latent_cache
from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.domain.model_notes import MtpBlockStandsIn, OtherNumberTraced, RoutingDoubt
from simulator.domain.notes import Note
from simulator.domain.routing import Routing
from simulator.domain.routing.trace import Trace
from simulator.domain.tensors import Role, split_name

_DENSE_DRAFTS = ("glm-dsa", "deepseek32", "dots3note")  # their MTP blocks run no indexer
BOUND_TO_BLOCKS = ("attention.kv_source_map", "attention.shared_kv_layers", "loop.end")
_COPIES = {
    "nextn.embed_tokens.weight": "token_embd.weight",
    "nextn.shared_head_head.weight": "output.weight",
}


def with_metadata(model: Model, **changes: int) -> Model:
    return replace(model, metadata=model.metadata | changes)


def with_experts_used(model: Model, experts_used: int) -> Model:
    cautions = [note for note in model.cautions if not isinstance(note, OtherNumberTraced)]
    if isinstance(model.routing, Trace) and model.routing.used != experts_used:
        cautions.append(OtherNumberTraced(model.routing.used, experts_used))
    return with_metadata(replace(model, cautions=tuple(cautions)), expert_used_count=experts_used)


def routed(model: Model, routing: Routing, source: str, notes: Iterable[Note] = ()) -> Model:
    """Give it the user's routing, with the doubts among `notes`, in place of any that it had."""
    assumptions = [note for note in model.assumptions if note != model.routing.note]
    cautions = [note for note in model.cautions if not isinstance(note, RoutingDoubt)]
    cautions += [note for note in notes if isinstance(note, RoutingDoubt)]
    return replace(
        model,
        routing=routing,
        routing_source=source,
        assumptions=(*assumptions, routing.note),
        cautions=tuple(cautions),
    )


def routed_like(model: Model, other: Model) -> Model:
    """Carry the user's routing over from another file of the same model."""
    if not other.routing_source:
        return model
    return routed(model, other.routing, other.routing_source, other.cautions)


def with_latent_cache(model: Model) -> Model:
    """Some engines use MLA even on files that predate its metadata."""
    if not model.metadata.largest("attention.kv_lora_rank") or has_latent_cache(model.metadata):
        return model
    lengths = {
        f"attention.{n}_length_mla": model.metadata.largest(f"attention.{n}_length")
        for n in ("key", "value")
    }
    return with_metadata(model, **lengths)


def without_mtp_head(model: Model) -> Model:
    """Leave out the MTP blocks, as some publishers' files do."""
    if not model.has_mtp_head:
        return model
    n_blocks = model.n_running_blocks
    return replace(
        model,
        metadata=model.metadata | {"block_count": n_blocks, "nextn_predict_layers": 0},
        tensors=tuple(t for t in model.tensors if t.block is None or t.block < n_blocks),
    )


def mtp_head(model: Model) -> Model:
    """Make the MTP block a one-block model. It borrows the matrices that it has no copy of.

    Where the file has none, its last attention block stands in, with the last experts.
    """
    last = model.n_blocks - 1
    mixer = feed_forward = last
    if not model.has_mtp_head:
        attending = [max(blocks) for cache, blocks in model.caches.items() if cache.heads]
        mixer = max(attending, default=last)
        with_experts = [t.block or 0 for t in model.tensors if t.role == Role.EXPERT]
        feed_forward = max(with_experts, default=last)
    outside = {t.name: t for t in model.tensors if t.block is None and "per_layer" not in t.name}
    tensors, own_copies = [], {}
    for tensor in model.tensors:
        block, stem = split_name(tensor.name)
        if stem in _COPIES and block == last:
            own_copies[_COPIES[stem]] = tensor._replace(name=_COPIES[stem])
        elif block == (mixer if tensor.role == Role.MIXER else feed_forward):
            tensors.append(tensor._replace(name=f"blk.0.{stem}"))
    return replace(
        model,
        name="MTP head",
        is_mtp_head=True,
        routing=model.routing.for_other_blocks(),
        metadata=_of_one_block(model, mixer),
        tensors=(*(outside | own_copies).values(), *tensors),
        borrowed=tuple(name for name in outside if name not in own_copies),
        assumptions=() if model.has_mtp_head else (MtpBlockStandsIn(),),
    )


def _of_one_block(model: Model, block: int) -> Metadata:
    values = {
        key: value[block : block + 1] if isinstance(value, tuple) else value
        for key, value in model.metadata.without(*BOUND_TO_BLOCKS).items()
    }
    values |= {"block_count": 1, "nextn_predict_layers": 0, "full_attention_interval": 0}
    if model.architecture in _DENSE_DRAFTS:
        values |= {"attention.indexer.key_length": 0, "attention.indexer.top_k": 0}
    return Metadata(values)
