"""The weights that vLLM keeps in RAM, and the room that they take there."""

import re
from collections import Counter
from dataclasses import replace
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from simulator.domain.devices import GROUP
from simulator.domain.model import Model
from simulator.domain.schedule import Layout, Where
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.engines.servers.checkpoints import names_gguf
from simulator.engines.vllm.settings import VllmSettings
from simulator.units import GIB, Mask

# The segments of its parameter names, which --cpu-offload-params matches whole.
_SEGMENTS = {
    Role.MIXER: {"self_attn", "linear_attn"},
    Role.ROUTER: {"mlp", "gate"},
    Role.EXPERT: {"mlp", "experts"},
    Role.SHARED_EXPERT: {"mlp", "shared_expert", "shared_experts"},
    Role.DENSE_FFN: {"mlp"},
}
# One parameter holds q, k and v. So it is with gate and up, but twice a size rounds as it does.
_JOINED = re.compile(r"(?<=attn_)[qkv](?=\.)")


class _Offload(NamedTuple):
    params: tuple[str, ...]
    budget_bytes: float = 0  # for each card
    group_size: int = 0  # of blocks, if the last few of each are prefetched instead
    in_group: int = 0


def offloaded(layout: Layout, settings: VllmSettings) -> Layout:
    """Store in RAM what the settings offload. The cards still compute all of it."""
    offload = _Offload(settings.offload_params, settings.cpu_offload_gib * GIB)
    if settings.prefetches:
        size, in_group = settings.offload_group_size, settings.offload_num_in_group
        offload = _Offload(settings.prefetch_params, 0, size, in_group)
    return _offloaded(layout, offload) if layout.group else layout


@cached
def _offloaded(layout: Layout, offload: _Offload) -> Layout:
    model, table, device = layout.model, layout.model.table, layout.stored.tensors
    eligible = _named(model, offload.params) & (table.layer >= 0) & (table.layer < model.n_blocks)
    if offload.group_size:
        place_in_group = table.layer % offload.group_size
        streamed = eligible & (place_in_group >= offload.group_size - offload.in_group)
    else:
        streamed = np.zeros_like(eligible)
        budget = offload.budget_bytes * (len(layout.group) if layout.cut else 1)
        for card in (GROUP,) if layout.cut else layout.group:
            sizes = np.where(eligible & (device == card), table.n_bytes, 0)
            streamed |= (sizes > 0) & (sizes.cumsum() - sizes < budget)  # whole parameters
    stored = np.where(streamed, layout.devices.host, device)
    return replace(layout, stored=Where(stored, layout.stored.caches))


@cached
def _named(model: Model, wanted: tuple[str, ...]) -> Mask:
    table = model.table

    def matches(name: str, role: int) -> bool:
        segments = _SEGMENTS.get(Role(role), set())
        if role == Role.EXPERT:
            segments = segments | {"w2_weight" if "down" in name else "w13_weight"}
        return not wanted or any(set(option.split(".")) <= segments for option in wanted)

    return np.array([matches(*tensor) for tensor in zip(table.names, table.role, strict=True)])


@cached
def pinning_padding(layout: Layout) -> float:
    """PyTorch rounds each parameter that it pins up to a power of two. Give the bytes added.

    Each card pins its own slice. In a checkpoint, the scales are a parameter of their own.
    """
    model, table, host = layout.model, layout.model.table, layout.devices.host
    slices = len(layout.group) if layout.cut else 1
    value_bits = 2 ** np.floor(np.log2(8 * table.n_bytes / table.params))
    value_bytes = table.n_bytes if names_gguf(model) else table.params * value_bits / 8
    parameters = Counter[tuple[str, str]]()
    for row in np.flatnonzero((layout.stored.tensors == host) & (layout.computed.tensors != host)):
        name = _JOINED.sub("joined", table.names[row])
        parameters[name, "values"] += int(value_bytes[row] / slices)
        parameters[name, "scales"] += int((table.n_bytes[row] - value_bytes[row]) / slices)
    return float(slices * sum(2 ** ceil(log2(size)) - size for size in parameters.values() if size))
