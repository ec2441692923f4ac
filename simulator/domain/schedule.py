"""A schedule: where every tensor and cache is stored and computed, and how the engine behaves.

It is all that the physics knows of an engine. Its arrays hold the indices of `Devices`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from simulator.domain.caches import Cache
from simulator.domain.devices import GROUP, DeviceKind, Devices, Place
from simulator.domain.model import Model
from simulator.domain.routing import Policy
from simulator.domain.tensors import Role
from simulator.units import Floats, Ints, Mask


class Where(NamedTuple):
    """A device, or GROUP, for each row of the model's table and for each block's caches."""

    tensors: Ints
    caches: Ints


class Bulk(IntEnum):
    """What a batch is large enough for the GPU to take over from the host."""

    NONE = 0
    DENSE = 1
    ALL = 2


class AllReduce(NamedTuple):
    """How a group sums its members' partial results."""

    link_passes: float  # times that the values cross each member's link, one after another
    direct_rounds: int = 0  # exchanges between running kernels
    driver_exchanges: int = 0  # those that stop two members and go through the host
    half_precision_from: float = math.inf  # values


class Cut(NamedTuple):
    """Each device's share of what is placed on the GROUP. A copied item is 1 on every member."""

    tensors: Floats  # by device and tensor
    caches: dict[Cache, Floats]  # by device and each block that has this cache
    all_reduce: AllReduce


@dataclass(frozen=True, eq=False)
class Layout:
    """What is stored away from where it is computed crosses the links between the two."""

    model: Model
    devices: Devices[Place]
    group: tuple[int, ...]  # the devices that blocks are dealt to, in the engine's order
    home: Ints  # each layer's device, which its tensors are on unless something moves them
    stored: Where
    computed: Where
    # In RAM, and read there by the GPU that computes. The others are uploaded first.
    tensors_in_place: Mask
    caches_in_place: Mask
    lazy: Mask  # look-up tables that the engine leaves on the drive and counts as the host's
    # From `bulk_from_tokens` on, the host's work is uploaded to this GPU and done there.
    uploads_to: int | None = None
    bulk_from_tokens: int = 32
    experts_bulk_from_tokens: int = 0  # where they need more than the rest
    repacked: bool = False  # the host's weights, which no GPU can then take
    reads_ram_directly: bool = False  # so that an upload of weights moves nothing
    pipelined: bool = False  # micro-batches follow each other through the group
    cut: Cut | None = None

    def bulk(self, tokens: float) -> Bulk:
        if self.uploads_to is None or tokens < self.bulk_from_tokens:
            return Bulk.NONE
        return Bulk.ALL if tokens >= self.experts_bulk_from_tokens else Bulk.DENSE

    def running(self, bulk: Bulk) -> Where:
        """Tell where each tensor and cache is computed once the GPU has taken over this much."""
        if bulk is Bulk.NONE or self.uploads_to is None:
            return self.computed
        (tensors, caches), host, table = self.computed, self.devices.host, self.model.table
        if not self.repacked:
            moves = (tensors == host) & (table.role != Role.LOOKUP)
            if bulk is Bulk.DENSE:
                moves &= ~table.is_expert
            tensors = np.where(moves, self.uploads_to, tensors)
        nearest = self.nearest_gpu(self.uploads_to)[:-1]  # The output layer has no cache.
        return Where(tensors, np.where(caches == host, nearest, caches))

    @property
    def host_experts(self) -> Mask:
        """The routed experts that are stored in this computer's RAM."""
        in_ram: Mask = self.stored.tensors == self.devices.host
        return self.model.table.is_expert & in_ram

    @property
    def cold_experts(self) -> Mask:
        """The routed experts that this computer keeps in RAM, in a tier or on a drive."""
        is_remote = np.isin(self.stored.tensors, self.devices.remote_hosts)
        return self.model.table.is_expert & self.off_gpus & ~is_remote

    @property
    def first_gpu(self) -> int | None:
        """The first GPU of this computer that is in use."""
        return next(filter(self.devices.is_local_gpu, self.group), None)

    @property
    def off_gpus(self) -> Mask:
        """Mark the tensors that are stored neither on a GPU nor on the group."""
        on_group: Mask = self.stored.tensors == GROUP
        return ~(on_group | self.devices.are(DeviceKind.GPU, self.stored.tensors))

    def nearest_gpu(self, otherwise: int) -> Ints:
        """Give each layer's home where that is a GPU of this computer, or a group with a cut."""
        is_near = np.equal.outer(self.home, [GROUP, *self.devices.gpus_in(0)]).any(axis=1)
        return np.where(is_near, self.home, otherwise)

    def whole_shares(self, device: Ints) -> Floats:
        """Give 1 by device and item where the item is on that device alone."""
        shares: Floats = (np.arange(self.devices.size)[:, None] == device).astype(float)
        return shares

    def tensor_shares(self, device: Ints) -> Floats:
        """Give each device's share of each tensor."""
        whole = self.whole_shares(device)
        return whole + self.cut.tensors * (device == GROUP) if self.cut else whole

    def cache_shares(self, device: Ints, cache: Cache) -> Floats:
        """Give each device's share of this cache in each block that has it."""
        own = device[list(self.model.caches[cache])]
        whole = self.whole_shares(own)
        return whole + self.cut.caches[cache] * (own == GROUP) if self.cut else whole


class Context(NamedTuple):
    """The shape of the cache and of a micro-batch."""

    cells: int  # in each stream
    streams: int = 1
    sequences: int = 1  # that it is sized for
    ubatch: int = 512
    key_bits: float = 16
    value_bits: float = 16
    flash_attn: bool = True
    swa_full: bool = False

    @property
    def n_ctx(self) -> int:
        return self.cells * self.streams


class CpuKernels(IntEnum):
    OTHER = 0  # not those that were measured
    BY_ROW = 1  # a batch repeats the dot product for each token, unless the weights are repacked
    TILED = 2


class Runtime(NamedTuple):
    """How the engine uses the devices."""

    threads: tuple[int, ...]  # by computer
    prefill_threads: tuple[int, ...]
    uses_one_socket: bool = False
    copies_to_each_socket: bool = False

    # Memory
    pages: bool = True  # host weights are mapped, and may be dropped from RAM
    pinned: bool = False
    managed_memory: bool = False  # VRAM may overflow into RAM on any system
    claimed_share: float = 0  # of each card, taken whole, with the rest of it for the cache
    least_cache_bytes: float = 0  # on each card, however short the context is
    most_cache_bytes: float = math.inf  # to which it grows in a claimed share
    host_padding_bytes: float = 0  # that an allocator adds to the weights in RAM
    half_masks: bool = True  # attention masks are F16 from the start
    widens_cache_in_buffer: bool = True  # a quantised cache's F16 copy, or else from a pool
    keeps_all_logits: bool = False
    rotates_cache: bool = False  # with a matrix for each block, if it is quantised
    shares_tied_embedding: bool = False  # with the output layer, on one device
    keeps_draft_states: bool = False  # a recurrent state for each drafted token, to roll back to
    score_limit_bytes: float = math.inf
    projector_bytes: float = 0
    prompt_cache_bytes: float = 0  # of RAM, which it grows into
    checkpoints: int = 0  # of the state that cannot be rolled back, also in RAM

    # Uploads
    has_random_tokens: bool = False  # which use fewer experts than text does
    uploads_take_buffer: bool = True  # a whole tensor's room in the compute buffer
    uploads_all_experts: bool = False
    prefetched_blocks: int = 0  # uploaded ahead, while the GPU works
    staging_share: float = 0  # of the host's weights, kept in VRAM
    staging_most_bytes: float = 0

    # Fixed costs
    age_years: float = 0
    graphs: bool = True
    fuses_recurrent: bool = True
    fuses_experts: bool = True  # under SYCL; the other backends always do
    samples: bool = True
    mixes_prompts: bool = False  # micro-batches are filled from all sequences

    # Arithmetic
    cpu_kernels: CpuKernels = CpuKernels.OTHER
    trims_last_block: bool = False  # its feed-forward half runs only for the sampled tokens


class HotExperts(NamedTuple):
    """Single experts that live in VRAM, although their tensors are stored elsewhere.

    A block's are on its own GPU, or else on the first one. Where the CPU computes a block's misses,
    it does so while the GPU computes the hits.
    """

    blocks: tuple[int, ...]
    shares: tuple[float, ...]  # of the experts of each of those blocks
    policy: Policy | None  # None: they are picked with no regard to their use
    uploaded_share: float = 0  # of the misses; the CPU computes the others
    prefetched_share: float = 0  # of all uploads, which are known in time to be hidden
    # The blocks of a GPU share one cache. It admits only the misses that the GPU computes, and a
    # large batch leaves it as it is.
    is_pooled: bool = False
    spare_bytes: tuple[float, ...] = ()  # by device, for arrivals
    are_copies: bool = True  # or else they take no room where the rest of their tensor is
    size_ratio: float = 1  # their bytes in VRAM over those in RAM, where the format is another

    @property
    def is_idle(self) -> bool:
        uploads = self.blocks and self.uploaded_share
        return not (any(self.shares) or uploads or self.prefetched_share)

    def hit_rates(self, layout: Layout) -> Floats:
        """Give each of `blocks` the share of a token's choices that it finds in VRAM.

        The fewer misses a pool admits, the less it follows the text. In replays of llama.cpp's,
        one that admits a twentieth hits half way between LRU and LFU.
        """
        model, blocks, rates = layout.model, np.array(self.blocks), np.array(self.shares, float)
        shares = np.zeros(model.n_blocks + 1)
        shares[blocks] = self.shares
        if self.is_pooled:
            for gpu in np.unique(layout.home[blocks]):
                own = layout.home[blocks] == gpu
                rates[own] = model.hit_rate(rates[own], blocks[own].tolist())
            if self.uploaded_share < 1:
                lead = np.maximum(rates - model.hit_rates(Policy.LFU, shares)[blocks], 0)
                rates -= lead * (1 - self.uploaded_share) / 2
        elif self.policy:
            rates = model.hit_rates(self.policy, shares)[blocks]
        return np.where(shares[blocks] == 1, 1.0, rates)

    def by_tensor(self, layout: Layout, values: Sequence[float] | Floats) -> Floats:
        """Spread a value for each of `blocks` over its cold experts. Other tensors get 0."""
        by_layer = np.zeros(layout.model.n_blocks + 2)  # with the output layer and the input layer
        by_layer[list(self.blocks)] = values
        spread: Floats = by_layer[layout.model.table.layer] * layout.cold_experts
        return spread

    def gpus(self, layout: Layout) -> Ints:
        """Give for each tensor the GPU, or the GROUP, that would hold its hot experts."""
        first = GROUP if layout.cut else layout.first_gpu
        assert first is not None
        return layout.nearest_gpu(first)[layout.model.table.layer]


class Schedule(NamedTuple):
    layout: Layout
    context: Context
    runtime: Runtime
    hot: HotExperts | None = None
    draft: "Schedule | None" = None
    draft_tokens: int = 0

    @property
    def model(self) -> Model:
        return self.layout.model
