"""What one step asks of each device and link. Any field may be an array."""

from typing import NamedTuple

from simulator.domain.ggml_types import Family
from simulator.physics.traffic.cpu_kernels import ISAS
from simulator.units import Quantity

_NO_FAMILIES = (0.0,) * len(Family)


class Batch(NamedTuple):
    """The tokens of one step."""

    tokens: float
    sequences: int
    outputs: int  # tokens that are sampled


class WeightWork(NamedTuple):
    read_bytes: Quantity = 0.0  # from the device's own memory
    expert_weights: Quantity = 0.0  # the routed experts' part of `unpacked`
    activation_bytes: Quantity = 0.0
    unpacked: tuple[Quantity, ...] = _NO_FAMILIES  # weights read, by quantisation family
    products: tuple[Quantity, ...] = _NO_FAMILIES  # weights times the tokens that use them
    cpu_products: tuple[Quantity, ...] = (0.0,) * len(ISAS)  # those times their cost, by ISA
    looked_up_bytes: Quantity = 0.0  # the part of a drive's `read_bytes` that is rows of tables


class Kernels(NamedTuple):
    """Counts of kernels, which each cost something whatever their size."""

    matrices: Quantity = 0.0
    expert_matrices: Quantity = 0.0
    vectors: Quantity = 0.0
    routers: Quantity = 0.0
    hyper_connections: Quantity = 0.0


class Fetches(NamedTuple):
    """What a GPU takes from RAM over its link. A tier has the part that comes from it instead."""

    uploaded_bytes: Quantity = 0.0
    uploads: Quantity = 0.0
    routed_bytes: Quantity = 0.0  # those that trained routers choose for a large batch
    in_place_bytes: Quantity = 0.0


class CacheWork(NamedTuple):
    read_bytes: Quantity = 0.0  # from the device's own memory
    quantised_values: Quantity = 0.0
    operations: Quantity = 0.0
    score_bytes: Quantity = 0.0  # written and read again without flash attention
    state_updates: Quantity = 0.0
    attention_layers: Quantity = 0.0
    recurrent_layers: Quantity = 0.0
    indexing_layers: Quantity = 0.0  # compressors and indexers
    uploaded_bytes: Quantity = 0.0
    in_place_bytes: Quantity = 0.0
    mask_bytes: Quantity = 0.0  # which the host makes and sends


class Spill(NamedTuple):
    """Bytes of a GPU's memory that its driver has moved to RAM."""

    n_bytes: Quantity = 0.0
    read_bytes: Quantity = 0.0


class Paged(NamedTuple):
    """Bytes that a drive must deliver because they are not found in RAM."""

    settled_bytes: Quantity = 0.0  # once RAM holds the experts that were used last
    cold_bytes: Quantity = 0.0  # while it holds any


class Work(NamedTuple):
    """One device's part of a step. A tier or a drive only has bytes to deliver."""

    weights: WeightWork = WeightWork()
    kernels: Kernels = Kernels()
    fetches: Fetches = Fetches()
    cache: CacheWork = CacheWork()
    sent_bytes: Quantity = 0.0  # activations over its own link, in either direction
    reduced_bytes: Quantity = 0.0  # the same in all-reduces
    spill: Spill = Spill()
    paged: Paged = Paged()

    @property
    def n_reads(self) -> Quantity:
        """A tier or a drive is read once for each matrix that it holds."""
        return self.kernels.matrices + self.kernels.expert_matrices


class Crossings(NamedTuple):
    """The changes of device along the graph."""

    host_visits: Quantity = 0.0  # round trips between a GPU and the CPU
    gpu_hops: Quantity = 0.0
    network_messages: Quantity = 0.0
    network_bytes: Quantity = 0.0
    direct_rounds: Quantity = 0.0  # of all-reduces, as in AllReduce
    driver_exchanges: Quantity = 0.0
    nvlink_hop_bytes: Quantity = 0.0
    nvlink_reduced_bytes: Quantity = 0.0  # by each member of the group


class Overlap(NamedTuple):
    """The shares of a step's work that need not wait their turn."""

    # In blocks whose experts the CPU and a GPU compute side by side:
    host_share: Quantity = 0.0  # of the weight bytes that the hosts read
    uploading_share: Quantity = 0.0  # of the same, where the block also has a miss to upload
    vram_share: Quantity = 0.0  # of those that the GPUs read, where the CPU has a miss to compute
    early_share: Quantity = 0.0  # of the uploads: those that are prefetched


class Traffic(NamedTuple):
    in_turn: tuple[Work, ...]  # by device
    together: tuple[Work, ...]  # the same for what the group does at once; empty if it has no cut
    crossings: Crossings
    tokens: Quantity
    outputs: Quantity
    pipeline_depth: Quantity  # micro-batches in flight over several devices
    overlap: Overlap
