"""Models derived from a model: its MTP head, and changes that an engine makes on loading."""

from dataclasses import replace

from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.domain.tensors import Role, split_name


def with_experts_used(model: Model, experts_used: int) -> Model:
    return replace(model, metadata=Metadata(model.metadata, expert_used_count=experts_used))


def with_latent_cache(model: Model) -> Model:
    """Some engines use MLA even on files that predate its metadata."""
    if (
        "attention.kv_lora_rank" not in model.metadata
        or "attention.key_length_mla" in model.metadata
    ):
        return model
    lengths = {
        f"attention.{n}_length_mla": model.metadata.largest(f"attention.{n}_length")
        for n in ("key", "value")
    }
    return replace(model, metadata=Metadata(model.metadata | lengths))


def mtp_head(model: Model) -> Model:
    """The MTP block as a one-block model that borrows the main output matrix.

    Where the file has none, its last attention block stands in, with the last experts.
    """
    last = model.n_blocks - 1
    notes: tuple[str, ...] = ()
    mixer = feed_forward = last
    if model.n_running_blocks == model.n_blocks:
        attending = [max(blocks) for cache, blocks in model.caches.items() if cache.heads]
        mixer = max(attending, default=last)
        feed_forward = max(
            (t.block or 0 for t in model.tensors if t.role == Role.EXPERT), default=last
        )
        notes = ("This file has no MTP block: one like its last block stands in.",)
    tensors = [
        tensor
        for tensor in model.tensors
        if tensor.block is None and "per_layer" not in tensor.name
    ]
    for tensor in model.tensors:
        block, stem = split_name(tensor.name)
        is_copy_of_output = "embed_tokens" in stem or "shared_head_head" in stem
        if (
            block == (mixer if tensor.role == Role.MIXER else feed_forward)
            and not is_copy_of_output
        ):
            tensors.append(tensor._replace(name=f"blk.0.{stem}"))
    metadata = Metadata(
        (key, value[mixer : mixer + 1] if isinstance(value, list) else value)
        for key, value in model.metadata.items()
    )
    metadata |= {"block_count": 1, "nextn_predict_layers": 0, "full_attention_interval": 0}
    return replace(
        model,
        name="MTP head",
        is_mtp_head=True,
        metadata=metadata,
        tensors=tuple(tensors),
        assumptions=notes,
    )
