"""Seconds spent on links: weights and activations that cross them, and their latencies."""

import numpy as np

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.gpu import vram_rate
from simulator.physics.timing.rates import REFERENCE_HERTZ, DriveRates, GpuRates, Rates
from simulator.physics.traffic.records import Traffic, Work
from simulator.units import GB, MIB, MICROSECOND, Quantity

# Judgements, of the size that driver and network benchmarks show. Too few runs inform them.
_UPLOAD_US = 7  # to start one copy
_REDUCE_US = 15  # a round of an all-reduce between running kernels
_REMOTE_US = 500  # an RPC server's handling of one transfer


def upload_seconds(
    work: Work, gpu: GpuRates, ram_rate: Quantity, rates: Rates, c: Constants
) -> Quantity:
    """Seconds = bytes / the lesser of the link's rate and the RAM's + 7 us for each upload.

    Memory that is not pinned is first copied aside, which adds bytes / staging_gbs.
    """
    unused = either(rates.runtime.has_random_tokens, 1 - c["random_prompt_share"], 0.0)
    n_bytes = work.fetches.uploaded_bytes + work.cache.uploaded_bytes
    n_bytes = n_bytes - work.fetches.routed_bytes * unused
    sending = n_bytes / smaller(gpu.link * c["link_share"], ram_rate)
    staging = either(rates.runtime.pinned, 0.0, n_bytes / (c["staging_gbs"] * GB))
    starting = work.fetches.uploads * _UPLOAD_US * MICROSECOND
    system = only_if(gpu.is_windows, c["link_windows"]) * only_if(rates.is_vulkan, c["link_vulkan"])
    return (sending + staging + starting) * system


def shared_seconds(work: Work, gpu: GpuRates, ram_rate: Quantity, c: Constants) -> Quantity:
    """Seconds = (bytes read in place + the bytes that spill costs) / the link's or RAM's rate.

    Spill costs knee x (1 - exp(-spilled / knee)) + reads x its active bytes. That describes drivers
    that page whole allocations, and rests on a handful of Windows machines.
    """
    n_bytes, spill = work.fetches.in_place_bytes + work.cache.in_place_bytes, work.spill
    if isinstance(spill.n_bytes, np.ndarray) or spill.n_bytes:
        knee = c["spill_knee_mib"] * MIB
        n_bytes = n_bytes - knee * np.expm1(-spill.n_bytes / knee)
        n_bytes = n_bytes + smaller(c["spill_reads"] * spill.read_bytes, spill.n_bytes)
    over_link = smaller(gpu.shared * c["link_share"], ram_rate)
    return n_bytes / either(gpu.is_integrated, vram_rate(gpu, c), over_link)


def crossing_seconds(traffic: Traffic, rates: Rates, c: Constants) -> dict[str, Quantity]:
    """Give the terms of the crossings that no single device pays for.

    handover = visits x visit_us + hops x hop_us. It is the driver's work, and follows the clock.
    all_reduce = bytes / the slowest member's link + a latency for each round or exchange. Cards
    are taken to meet over PCIe, so a bridge between them is not counted.
    network = messages x (half a round trip + the server's handling) + bytes / its rate.
    """
    crossings, host = traffic.crossings, rates.host
    driver_factor = REFERENCE_HERTZ / host.hertz * only_if(host.is_windows, c["host_windows"])
    visit = either(rates.is_vulkan, c["visit_vulkan_us"], c["visit_us"]) * driver_factor
    hop = c["hop_us"] * driver_factor
    handover_us = crossings.host_visits * visit + crossings.gpu_hops * hop

    summing: Quantity = 0.0
    for work, device in zip(traffic.together, rates.devices, strict=False):
        if isinstance(device, GpuRates):
            summing = larger(summing, work.reduced_bytes / (device.link * c["link_share"]))
    exchanges_us = crossings.driver_exchanges * visit + crossings.direct_rounds * _REDUCE_US

    messages = crossings.network_messages * (rates.network_latency + _REMOTE_US * MICROSECOND)
    return {
        "handover": handover_us * MICROSECOND,
        "all_reduce": summing + exchanges_us * MICROSECOND,
        "network": messages + crossings.network_bytes / (rates.network * c["link_share"]),
    }


def drive_seconds(work: Work, drive: DriveRates, rates: Rates, c: Constants) -> Quantity:
    """Seconds = bytes x (1 / the drive's rate + 1 / fault_gbs) + reads x its latency.

    A page fault waits for the system and then for the drive, so their times add.
    """
    faulting = only_if(rates.host.is_windows, c["fault_windows"]) / (c["fault_gbs"] * GB)
    per_byte = 1 / drive.bandwidth + faulting
    return _delivered_bytes(work, c) * per_byte + work.n_reads * drive.latency


def drive_bytes(traffic: Traffic, rates: Rates, c: Constants) -> Quantity:
    """Add up the bytes that all drives deliver in a step."""
    n_bytes: Quantity = 0.0
    for work, device in zip(traffic.in_turn, rates.devices, strict=True):
        if isinstance(device, DriveRates):
            n_bytes = n_bytes + _delivered_bytes(work, c)
    return n_bytes


def _delivered_bytes(work: Work, c: Constants) -> Quantity:
    """The page cache never settles: loading leaves any pages in it, and subjects change."""
    settled, cold = work.paged
    paged = settled + c["cold_share"] * (cold - settled)
    return work.weights.read_bytes + work.cache.read_bytes + paged
