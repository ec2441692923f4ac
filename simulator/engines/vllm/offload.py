"""vLLM's own settings, and the weights that they keep in RAM."""

from dataclasses import replace
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from simulator.domain.devices import GROUP
from simulator.domain.model import Model
from simulator.domain.schedule import Layout, Where
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.domain.validation import LOWER_CASE, Count, Mebibytes, Positive, PositiveCount
from simulator.engines.settings import Settings
from simulator.units import GIB, Mask

# The segments of its parameter names, which --cpu-offload-params matches whole.
_SEGMENTS = {
    Role.MIXER: {"self_attn", "linear_attn"},
    Role.ROUTER: {"mlp", "gate"},
    Role.EXPERT: {"mlp", "experts"},
    Role.SHARED_EXPERT: {"mlp", "shared_expert", "shared_experts"},
    Role.DENSE_FFN: {"mlp"},
}


class Offload(NamedTuple):
    params: tuple[str, ...]
    budget_bytes: float = 0  # for each card
    group_size: int = 0  # of blocks, if the last few of each are prefetched instead
    in_group: int = 0


class VllmSettings(Settings):
    cpu_offload_gib: Mebibytes = 0
    offload_params: tuple[str, ...] = ()
    prefetch_params: tuple[str, ...] = ()
    offload_backend: Annotated[Literal["auto", "uva", "prefetch"], LOWER_CASE] = "auto"
    offload_group_size: Count = 0
    offload_num_in_group: PositiveCount = 1
    offload_prefetch_step: PositiveCount = 1
    gpu_memory_utilization: Annotated[Positive, Field(le=1)] = 0.92
    tensor_parallel: PositiveCount = 1
    pipeline_parallel: PositiveCount = 1

    @property
    def n_cards(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel

    @property
    def prefetches(self) -> bool:
        return bool(self.offload_group_size) and self.offload_backend != "uva"

    @property
    def offload(self) -> Offload:
        if self.prefetches:
            return Offload(
                self.prefetch_params, 0, self.offload_group_size, self.offload_num_in_group
            )
        return Offload(self.offload_params, self.cpu_offload_gib * GIB)

    def all_on_gpus(self) -> Self:
        return super().all_on_gpus().stating(cpu_offload_gib=0)


@cached
def offloaded(layout: Layout, offload: Offload) -> Layout:
    """Move every tensor to its layer's card, and store the offloaded ones in RAM."""
    model, table, devices = layout.model, layout.model.table, layout.devices
    cards = (GROUP,) if layout.cut else layout.group
    device = np.append(layout.home, cards[0])[table.layer]
    eligible = _named(model, offload.params) & (table.layer >= 0) & (table.layer < model.n_blocks)
    if offload.group_size:
        place_in_group = table.layer % offload.group_size
        streamed = eligible & (place_in_group >= offload.group_size - offload.in_group)
    else:
        streamed = np.zeros_like(eligible)
        budget = offload.budget_bytes * (len(layout.group) if layout.cut else 1)
        for card in cards:  # whole parameters, until the budget is spent
            sizes = np.where(eligible & (device == card), table.n_bytes, 0)
            streamed |= (sizes > 0) & (sizes.cumsum() - sizes < budget)
    stored = np.where(layout.lazy, devices.drive, np.where(streamed, devices.host, device))
    return replace(
        layout,
        stored=Where(stored, layout.stored.caches),
        computed=Where(np.where(layout.lazy, devices.host, device), layout.computed.caches),
        pipelined=False,
    )


@cached
def _named(model: Model, wanted: tuple[str, ...]) -> Mask:
    table = model.table

    def matches(name: str, role: int) -> bool:
        segments = _SEGMENTS.get(Role(role), set())
        if role == Role.EXPERT:
            segments = segments | {"w2_weight" if "down" in name else "w13_weight"}
        return not wanted or any(set(option.split(".")) <= segments for option in wanted)

    return np.array([matches(*tensor) for tensor in zip(table.names, table.role, strict=True)])
