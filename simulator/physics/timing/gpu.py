"""Seconds that one GPU works in a step."""

from operator import mul

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.domain.ggml_types import Family
from simulator.physics.timing.constants import Constants, chosen, named
from simulator.physics.timing.rates import GENERATIONS, GPU_BACKENDS, GpuRates, Rates
from simulator.physics.traffic.records import CacheWork, WeightWork, Work
from simulator.units import MICROSECOND, Quantity

SMALL_BATCH = 8  # up to here, matrix-vector kernels are used
FAMILIES = tuple(family.name.lower() for family in Family)
_WIDEST_TILE = 128  # a smaller batch gets a narrower tile
_BATCH_HALF_WAY = 32  # tokens at which fixed costs are half way to a large batch's
_UNPACK_BY_FAMILY = named("unpack", FAMILIES)
_UNPACK, _PRODUCT, _ATTENTION, _FIXED = (
    named(prefix, GPU_BACKENDS) for prefix in ("unpack", "product", "attention", "fixed")
)
_PRODUCT_BY_GENERATION = named("product", GENERATIONS)
_FIXED_BY_GENERATION = named("fixed", GENERATIONS)


def recurrent_factor(rates: Rates, c: Constants) -> Quantity:
    return either(rates.fuses_recurrent, 1.0, c["unfused_recurrent"])


def stream_rate(gpu: GpuRates, c: Constants) -> Quantity:
    on_card = either(gpu.is_hbm, c["hbm_share"], c["vram_share"])
    return gpu.bandwidth * either(gpu.is_integrated, c["integrated_share"], on_card)


def reading_seconds(weights: WeightWork, gpu: GpuRates, c: Constants) -> Quantity:
    """weight bytes / (share x peak bandwidth)."""
    return weights.read_bytes / stream_rate(gpu, c)


def arithmetic_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Unpacking each weight once, the products, the activations, and recurrent state.

    A batch multiplies each touched expert by a whole tile of tokens, however few chose it.
    """
    weights, costs = work.weights, [c.get(name, 0.0) for name in _UNPACK_BY_FAMILY]
    unpacking: Quantity = sum(map(mul, weights.unpacked, costs))
    products: Quantity = sum(weights.products)
    mean_cost: Quantity = sum(map(mul, weights.products, costs)) / (products + 1)
    tile = (tokens > SMALL_BATCH) * smaller(tokens / _WIDEST_TILE, 1) * c["tile_tokens"]
    padded = products + tile * weights.expert_weights
    rate = either(gpu.matrix > 0, gpu.matrix * c["matrix_share"], gpu.vector * c["vector_gain"])
    factor = (
        chosen(c, _PRODUCT, gpu.backend)
        * chosen(c, _PRODUCT_BY_GENERATION, gpu.generation)
        * c["engine_product"]
        * only_if(rates.fuses_experts, c["product_fused_moe"])
        * (1 + c["product_per_year"] * rates.age_years)
    )
    state = work.cache.state_updates * c["state_operations"] * recurrent_factor(rates, c)
    return (
        (unpacking * chosen(c, _UNPACK, gpu.backend) + state) / gpu.vector
        + padded * factor * (2 / rate + mean_cost * c["tile_unpack"] / gpu.vector)
        + weights.activation_bytes * c["activation_passes"] / stream_rate(gpu, c)
    )


def attention_seconds(cache: CacheWork, tokens: Quantity, gpu: GpuRates, c: Constants) -> Quantity:
    """Reading the cache and any scores, plus unpacking the cache and the attention arithmetic."""
    moved = cache.read_bytes / c["cache_share"] + cache.score_bytes * c["score_passes"]
    rate = larger(gpu.matrix * c["attention_share"], gpu.vector)
    arithmetic = cache.operations / rate * only_if(tokens <= SMALL_BATCH, c["narrow_attention"])
    unpacking = cache.quantised_values * c["cache_unpack"] / gpu.vector
    return moved / gpu.bandwidth + (arithmetic + unpacking) * chosen(c, _ATTENTION, gpu.backend)


def fixed_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Launching and draining each kernel, which no bandwidth shortens."""
    kernels, cache = work.kernels, work.cache
    microseconds = (
        kernels.matrices * c["matrix_us"]
        + kernels.expert_matrices * c["expert_matrix_us"]
        + kernels.vectors * c["vector_us"]
        + kernels.routers * c["router_us"]
        + cache.attention_layers * c["attention_us"]
        + cache.recurrent_layers * c["recurrent_us"] * recurrent_factor(rates, c)
        + (kernels.hyper_connections + cache.indexing_layers) * c["mixing_us"]
    )
    return (
        microseconds
        * MICROSECOND
        * chosen(c, _FIXED, gpu.backend)
        * chosen(c, _FIXED_BY_GENERATION, gpu.generation)
        * c["engine_fixed"]
        * only_if(gpu.is_windows, c["fixed_windows"])
        * either(rates.graphs, 1.0, c["fixed_without_graphs"])
        * (1 + c["fixed_per_year"] * rates.age_years)
        * (1 + (c["batch_fixed"] - 1) * (tokens - 1) / (tokens + _BATCH_HALF_WAY))
    )
