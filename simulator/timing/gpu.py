"""Seconds that one GPU works in a step."""

import numpy as np

from simulator.inputs.model.ggml_types import Family
from simulator.timing.constants import Constants, chosen, either, only_if
from simulator.timing.rates import GENERATIONS, GPU_BACKENDS, SPEED_FAMILIES, GpuRates, Rates
from simulator.traffic.records import Work
from simulator.units import MICROSECOND, Quantity

SMALL_BATCH = 8  # up to here llama.cpp uses its matrix-vector kernels
_WIDEST_TILE = 128  # a smaller batch gets a narrower tile
_BATCH_HALF_WAY = 32  # tokens at which fixed costs are half way to a large batch's


def _backend(c: Constants, prefix: str, rates: Rates) -> Quantity:
    return chosen(c, prefix, GPU_BACKENDS, rates.backend)


def recurrent_factor(rates: Rates, c: Constants) -> Quantity:
    return either(rates.fuses_recurrent, 1.0, c["unfused_recurrent"])


def _stream_rate(gpu: GpuRates, c: Constants) -> Quantity:
    on_card = either(gpu.is_hbm, c["hbm_share"], c["vram_share"])
    return gpu.bandwidth * either(gpu.is_integrated, c["integrated_share"], on_card)


def reading_seconds(work: Work, gpu: GpuRates, c: Constants) -> Quantity:
    """weight bytes / (share x peak bandwidth)."""
    return work.weight_bytes / _stream_rate(gpu, c)


def arithmetic_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Unpacking each weight once, the products, the activations, and recurrent state.

    A batch multiplies each touched expert by a whole tile of tokens, however few chose it.
    """
    costs = [c.get(f"unpack_{family.name.lower()}", 0.0) for family in Family]
    unpacking = sum(n * cost for n, cost in zip(work.unpacked, costs, strict=True))
    products = sum(work.products)
    mean_cost = sum(n * cost for n, cost in zip(work.products, costs, strict=True)) / (products + 1)
    tile = (tokens > SMALL_BATCH) * np.minimum(tokens / _WIDEST_TILE, 1) * c["tile_tokens"]
    padded = products + tile * work.expert_weights
    rate = either(gpu.matrix > 0, gpu.matrix * c["matrix_share"], gpu.vector * c["vector_gain"])
    factor = (
        _backend(c, "product", rates)
        * chosen(c, "product", GENERATIONS, gpu.generation)
        * chosen(c, "product", SPEED_FAMILIES, rates.speed_family)
        * only_if(rates.fuses_experts, c["product_fused_moe"])
        * (1 + c["product_per_year"] * rates.age_years)
    )
    state = work.state_updates * c["state_operations"] * recurrent_factor(rates, c)
    return (
        (unpacking * _backend(c, "unpack", rates) + state) / gpu.vector
        + padded * factor * (2 / rate + mean_cost * c["tile_unpack"] / gpu.vector)
        + work.activation_bytes * c["activation_passes"] / _stream_rate(gpu, c)
    )


def attention_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Reading the cache and any scores, plus unpacking the cache and the attention arithmetic."""
    moved = work.cache_bytes / c["cache_share"] + work.score_bytes * c["score_passes"]
    rate = np.maximum(gpu.matrix * c["attention_share"], gpu.vector)
    arithmetic = (
        work.attention_operations / rate * only_if(tokens <= SMALL_BATCH, c["narrow_attention"])
    )
    unpacking = work.quantised_cache_values * c["cache_unpack"] / gpu.vector
    return moved / gpu.bandwidth + (arithmetic + unpacking) * _backend(c, "attention", rates)


def fixed_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, rates: Rates, c: Constants
) -> Quantity:
    """Launching and draining each kernel, which no bandwidth shortens."""
    microseconds = (
        work.matrices * c["matrix_us"]
        + work.expert_matrices * c["expert_matrix_us"]
        + work.vectors * c["vector_us"]
        + work.routers * c["router_us"]
        + work.attention_layers * c["attention_us"]
        + work.recurrent_layers * c["recurrent_us"] * recurrent_factor(rates, c)
        + work.mixing_layers * c["mixing_us"]
    )
    return (
        microseconds
        * MICROSECOND
        * _backend(c, "fixed", rates)
        * chosen(c, "fixed", GENERATIONS, gpu.generation)
        * chosen(c, "fixed", SPEED_FAMILIES, rates.speed_family)
        * only_if(rates.is_windows, c["fixed_windows"])
        * either(rates.graphs, 1.0, c["fixed_without_graphs"])
        * (1 + c["fixed_per_year"] * rates.age_years)
        * (1 + (c["batch_fixed"] - 1) * (tokens - 1) / (tokens + _BATCH_HALF_WAY))
    )
