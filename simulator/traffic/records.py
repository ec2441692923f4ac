"""What one step asks of each device. Any field may be an array."""

from typing import NamedTuple

from simulator.inputs.model.ggml_types import Family
from simulator.units import Quantity

_NO_FAMILIES = (0.0,) * len(Family)


class Work(NamedTuple):
    weight_bytes: Quantity = 0.0
    unpacked: tuple[Quantity, ...] = _NO_FAMILIES  # weights read, by quantisation family
    products: tuple[Quantity, ...] = _NO_FAMILIES  # weights times the tokens that use them
    expert_weights: Quantity = 0.0  # the routed experts' part of `unpacked`
    activation_bytes: Quantity = 0.0
    # Counts of kernels, which each cost something whatever their size.
    matrices: Quantity = 0.0
    expert_matrices: Quantity = 0.0
    vectors: Quantity = 0.0
    routers: Quantity = 0.0
    attention_layers: Quantity = 0.0
    recurrent_layers: Quantity = 0.0
    mixing_layers: Quantity = 0.0  # hyper-connections and indexers
    cache_bytes: Quantity = 0.0
    quantised_cache_values: Quantity = 0.0
    attention_operations: Quantity = 0.0
    score_bytes: Quantity = 0.0  # written and read again without flash attention
    state_updates: Quantity = 0.0
    # For a GPU: what crosses its link.
    link_bytes: Quantity = 0.0
    link_copies: Quantity = 0.0
    spilled_bytes: Quantity = 0.0
    spilled_read_bytes: Quantity = 0.0


class Traffic(NamedTuple):
    gpus: tuple[Work, ...]
    host: Work
    tokens: Quantity
    outputs: Quantity  # tokens that are sampled
    host_visits: Quantity  # round trips between a GPU and the CPU
    gpu_hops: Quantity
    pipeline_depth: Quantity  # micro-batches in flight over several GPUs
    disk_bytes: Quantity
    link_overlaps_gpu: Quantity  # vLLM's prefetch
    link_overlaps_cpu: Quantity  # the expert cache's CPU share
