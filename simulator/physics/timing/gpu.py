"""Seconds that one GPU works in a step."""

from operator import mul

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.domain.ggml_types import Family
from simulator.physics.timing.constants import Constants, chosen, named
from simulator.physics.timing.rates import STACKS, GpuRates, Rates
from simulator.physics.traffic.records import CacheWork, WeightWork, Work
from simulator.units import MICROSECOND, Quantity

SMALL_BATCH = 8  # up to here, ggml uses matrix-vector kernels
_WIDEST_TILE = 128  # tokens in ggml's widest tile; a smaller batch gets a narrower one
_BATCH_HALF_WAY = 32  # tokens, a warp, at which fixed costs are half way to a large batch's
# Steps from stored bits to a number: a scale; a look-up too; two levels of scales; signs too.
_STEPS = {Family.FLOAT: 0, Family.LINEAR: 1, Family.TABLE: 2, Family.K_QUANT: 3, Family.CODEBOOK: 4}
_UNPACK_STEPS = [_STEPS[family] for family in Family]
_CACHE_UNPACK_OPERATIONS = 3  # mask, convert and scale
_ACTIVATION_PASSES = 2  # written, and read by the next kernel
_SCORE_PASSES = 4  # written, read and written by the softmax, and read again
_WITHOUT_GRAPHS = 1.5  # a judgement: each kernel is then launched alone
# Rough counts of kernels, from ggml's graphs. Most norms and biases are fused into a neighbour.
_PER_EXPERT_PRODUCT, _PER_VECTOR, _PER_ROUTER = 1.5, 0.25, 2
_PER_ATTENTION, _PER_RECURRENT, _PER_MIXING = 4, 7, 12
_UNPACK, _PRODUCT, _FIXED = (named(prefix, STACKS) for prefix in ("unpack", "product", "fixed"))


def recurrent_factor(rates: Rates, c: Constants) -> Quantity:
    return either(rates.fuses_recurrent, 1.0, c["unfused_recurrent"])


def age_factor(rates: Rates, c: Constants) -> Quantity:
    return 1 + c["per_year"] * rates.age_years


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
    weights = work.weights
    unpacking: Quantity = sum(map(mul, weights.unpacked, _UNPACK_STEPS)) * c["unpack"]
    products: Quantity = sum(weights.products)
    mean_cost = sum(map(mul, weights.products, _UNPACK_STEPS)) / (products + 1) * c["unpack"]
    tile = (tokens > SMALL_BATCH) * smaller(tokens / _WIDEST_TILE, 1) * c["tile_tokens"]
    padded = products + tile * weights.expert_weights
    rate = either(gpu.matrix > 0, gpu.matrix * c["matrix_share"], gpu.vector * c["vector_gain"])
    # The stack's factor is for its matrix kernels, which a card without such units does not use.
    factor = only_if(gpu.matrix > 0, chosen(c, _PRODUCT, gpu.stack)) * age_factor(rates, c)
    state = work.cache.state_updates * c["state_operations"] * recurrent_factor(rates, c)
    seconds: Quantity = (
        (unpacking * chosen(c, _UNPACK, gpu.stack) + state) / gpu.vector
        + padded * factor * (2 / rate + mean_cost * c["tile_unpack"] / gpu.vector)
        + weights.activation_bytes * _ACTIVATION_PASSES / stream_rate(gpu, c)
    )
    return seconds


def attention_seconds(cache: CacheWork, tokens: Quantity, gpu: GpuRates, c: Constants) -> Quantity:
    """Reading the cache and any scores, plus unpacking the cache and the attention arithmetic."""
    moved = cache.read_bytes + cache.score_bytes * _SCORE_PASSES
    rate = larger(gpu.matrix * c["attention_share"], gpu.vector)
    arithmetic = cache.operations / rate * only_if(tokens <= SMALL_BATCH, c["narrow_attention"])
    unpacking = cache.quantised_values * _CACHE_UNPACK_OPERATIONS / gpu.vector
    factor = either(gpu.is_cuda, 1.0, c["attention_outside_cuda"])
    return moved / stream_rate(gpu, c) + (arithmetic + unpacking) * factor


def fixed_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Launching and draining each kernel, which no bandwidth shortens."""
    kernels, cache = work.kernels, work.cache
    count = (
        kernels.matrices
        + kernels.expert_matrices * _PER_EXPERT_PRODUCT
        + kernels.vectors * _PER_VECTOR
        + kernels.routers * _PER_ROUTER
        + cache.attention_layers * _PER_ATTENTION
        + (kernels.hyper_connections + cache.indexing_layers) * _PER_MIXING
        + cache.recurrent_layers * _PER_RECURRENT * recurrent_factor(rates, c)
    )
    return (
        count
        * (c["kernel_us"] * MICROSECOND * c["engine_slowdown"])
        * chosen(c, _FIXED, gpu.stack)
        * either(rates.graphs, 1.0, _WITHOUT_GRAPHS)
        * age_factor(rates, c)
        * (1 + (c["batch_fixed"] - 1) * (tokens - 1) / (tokens + _BATCH_HALF_WAY))
    )
