"""Seconds that one GPU works in a step."""

from operator import mul

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.domain.ggml_types import Family
from simulator.physics.timing.constants import Constants, chosen
from simulator.physics.timing.rates import STACKS, GpuRates, Rates
from simulator.physics.traffic.records import Work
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


def recurrent_factor(rates: Rates, c: Constants) -> Quantity:
    """A recurrent layer costs more in builds that have no single kernel for it."""
    return either(rates.runtime.fuses_recurrent, 1.0, c["unfused_recurrent"])


def age_factor(rates: Rates, c: Constants) -> Quantity:
    """An old build is slower by 1 + per_year x its age in years."""
    return 1 + c["per_year"] * rates.runtime.age_years


def vram_rate(gpu: GpuRates, c: Constants) -> Quantity:
    """Bytes a second = peak bandwidth x the share that its kind of memory reaches."""
    on_card = either(gpu.is_hbm, c["hbm_share"], c["vram_share"])
    return gpu.bandwidth * either(gpu.is_integrated, c["integrated_share"], on_card)


def gpu_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> dict[str, Quantity]:
    """Give the GPU's own four terms. Reading takes bytes / `vram_rate` seconds."""
    weights, cache, vram = work.weights, work.cache, vram_rate(gpu, c)
    activations = weights.activation_bytes * _ACTIVATION_PASSES / vram
    emulation = only_if(gpu.lacks_bf16, c["engine_bf16"])
    arithmetic = _arithmetic_seconds(work, tokens, gpu, rates, c) * c["engine_products"] * emulation

    # Attention reads the cache and any scores, unpacks the cache, and multiplies.
    moving = (cache.read_bytes + cache.score_bytes * _SCORE_PASSES) / vram
    unpacking = cache.quantised_values * _CACHE_UNPACK_OPERATIONS / gpu.vector
    multiplying = cache.operations / larger(gpu.matrix * c["attention_share"], gpu.vector)
    multiplying = multiplying * only_if(tokens <= SMALL_BATCH, c["narrow_attention"])
    backend = either(gpu.is_cuda, 1.0, c["attention_outside_cuda"]) * c["engine_attending"]
    backend = backend * emulation
    return {
        "vram": weights.read_bytes / vram * c["engine_reading"] * gpu.slowdown,
        "gpu_compute": (arithmetic + activations) * gpu.slowdown,
        "gpu_attention": (moving + (multiplying + unpacking) * backend) * gpu.attention_slowdown,
        "gpu_overhead": _fixed_seconds(work, tokens, gpu, rates, c) * gpu.slowdown,
    }


def _arithmetic_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Seconds = (operations to unpack and to update state) / vector rate + products x their cost.

    A product is 2 operations at the matrix rate, and repeats a share of its weight's unpacking.
    A batch multiplies each touched expert by a whole tile of tokens, however few chose it.
    """
    weights, has_matrix_units = work.weights, gpu.matrix > 0
    steps: Quantity = sum(map(mul, weights.unpacked, _UNPACK_STEPS))
    unpacking = steps * c["unpack"] * chosen(c, "unpack", STACKS, gpu.stack)
    state = work.cache.state_updates * c["state_operations"] * recurrent_factor(rates, c)

    products: Quantity = sum(weights.products)
    tile = either(tokens > SMALL_BATCH, smaller(tokens / _WIDEST_TILE, 1) * c["tile_tokens"], 0.0)
    padded = products + tile * weights.expert_weights
    mean_steps: Quantity = sum(map(mul, weights.products, _UNPACK_STEPS)) / (products + 1)
    rate = either(has_matrix_units, gpu.matrix * c["matrix_share"], gpu.vector * c["vector_gain"])
    each = 2 / rate + mean_steps * c["unpack"] * c["tile_unpack"] / gpu.vector
    # The stack's factor is for its matrix kernels, which a card without such units does not use.
    stack = only_if(has_matrix_units, chosen(c, "product", STACKS, gpu.stack))
    return (unpacking + state) / gpu.vector + padded * each * stack * age_factor(rates, c)


def _fixed_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Seconds = kernels x kernel_us x factors. No bandwidth shortens a kernel's launch."""
    kernels, cache = work.kernels, work.cache
    loops_over_experts = (gpu.stack == STACKS.index("sycl")) & (rates.runtime.fuses_experts == 0)
    per_expert_product = _PER_EXPERT_PRODUCT * only_if(loops_over_experts, c["unfused_experts"])
    count = (
        kernels.matrices
        + kernels.expert_matrices * per_expert_product
        + kernels.vectors * _PER_VECTOR
        + kernels.routers * _PER_ROUTER
        + cache.attention_layers * _PER_ATTENTION
        + (kernels.hyper_connections + cache.indexing_layers) * _PER_MIXING
        + cache.recurrent_layers * _PER_RECURRENT * recurrent_factor(rates, c)
    )
    each = c["kernel_us"] * MICROSECOND * chosen(c, "fixed", STACKS, gpu.stack)
    each = each * only_if(gpu.has_two_dies, c["engine_dies"])
    graphs = either(rates.runtime.graphs, 1.0, _WITHOUT_GRAPHS)
    batch = 1 + (c["batch_fixed"] - 1) * (tokens - 1) / (tokens + _BATCH_HALF_WAY)
    return count * each * graphs * batch * c["engine_slowdown"] * age_factor(rates, c)
