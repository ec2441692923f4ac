"""Seconds spent on links: weights and activations that cross them, and their latencies."""

import math

import numpy as np

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.gpu import vram_rate
from simulator.physics.timing.host import ram_rate, slower_of
from simulator.physics.timing.rates import (
    REFERENCE_HERTZ,
    DeviceRates,
    DriveRates,
    GpuRates,
    Rates,
    TierRates,
)
from simulator.physics.traffic.hot import SMALL_BATCH
from simulator.physics.traffic.records import Traffic, Work
from simulator.units import GB, MIB, MICROSECOND, Quantity

# Judgements, of the size that driver and network benchmarks show. Too few runs inform them.
_UPLOAD_US = 7  # to start one copy
_REDUCE_US = 15  # a round of an all-reduce between running kernels
_REMOTE_US = 500  # an RPC server's handling of one transfer
_DIRECT_READ_US = 100  # until a drive starts to deliver a matrix's experts, all asked for at once
_NVLINK_ROUND_SHARE = 0.6  # of a round over PCIe, as in the latencies of NCCL's src/graph/tuning.cc


def upload_seconds(
    work: Work, tokens: Quantity, gpu: GpuRates, ram: Quantity, rates: Rates, c: Constants
) -> Quantity:
    """Seconds = bytes / the lesser of the link's rate and the RAM's + 7 us for each upload.

    Memory that is not pinned is first copied aside, in bytes / staging_gbs. A driver sends one
    piece while it copies the next, but a small batch's experts are about one piece each, and ggml's
    Vulkan backend copies all before it sends any.
    """
    n_bytes = _uploaded_weights(work, rates, c) + work.cache.uploaded_bytes
    sending = n_bytes / smaller(gpu.link * c["link_share"], ram)
    staging = either(rates.runtime.pinned, 0.0, n_bytes / (c["staging_gbs"] * GB))
    in_turn = rates.is_vulkan | (tokens <= SMALL_BATCH)
    moving = either(in_turn, sending + staging, slower_of(sending, staging))
    starting = work.fetches.uploads * _UPLOAD_US * MICROSECOND
    system = only_if(gpu.is_windows, c["link_windows"]) * only_if(rates.is_vulkan, c["link_vulkan"])
    return (moving + starting) * system


def _uploaded_weights(work: Work, rates: Rates, c: Constants) -> Quantity:
    unused = either(rates.runtime.has_random_tokens, 1 - c["random_prompt_share"], 0.0)
    return work.fetches.uploaded_bytes - work.fetches.routed_bytes * unused


def tier_upload_seconds(traffic: Traffic, rates: Rates, c: Constants) -> tuple[Quantity, Quantity]:
    """Uploads from a tier go at the lesser of its rate and the link's, after its latency.

    Give what that adds to `upload_seconds`, which timed them as if from RAM, and the seconds for
    which a tier is what holds them back.
    """
    added: Quantity = 0.0
    held_back: Quantity = 0.0
    pairs = list(zip(traffic.in_turn, rates.devices, strict=True))
    for work, tier in pairs:
        if isinstance(tier, TierRates):
            link = _uploading_link(pairs) * c["link_share"]
            n_bytes = _uploaded_weights(work, rates, c)
            as_from_ram = n_bytes / smaller(link, ram_rate(rates.host, c))
            sending = n_bytes / smaller(link, tier.bandwidth)
            waiting = either(n_bytes > 0, work.n_reads * tier.latency, 0.0)
            added = added + waiting + sending - as_from_ram
            held_back = held_back + waiting + either(tier.bandwidth < link, sending, 0.0)
    return added * rates.link_slowdown, held_back * rates.link_slowdown


def _uploading_link(pairs: list[tuple[Work, DeviceRates]]) -> Quantity:
    """Give the link of the GPU that is sent the most weights."""
    link: Quantity = math.inf
    most: Quantity = 0.0
    for work, device in pairs:
        if isinstance(device, GpuRates):
            link = either(work.fetches.uploaded_bytes > most, device.link, link)
            most = larger(work.fetches.uploaded_bytes, most)
    return link


def shared_seconds(work: Work, gpu: GpuRates, ram: Quantity, c: Constants) -> Quantity:
    """Seconds = (bytes read in place + the bytes that spill costs) / the link's or RAM's rate.

    Spill costs knee x (1 - exp(-spilled / knee)) + reads x its active bytes. That describes drivers
    that page whole allocations, and rests on a handful of Windows machines.
    """
    n_bytes, spill = work.fetches.in_place_bytes + work.cache.in_place_bytes, work.spill
    if isinstance(spill.n_bytes, np.ndarray) or spill.n_bytes:
        knee = c["spill_knee_mib"] * MIB
        n_bytes = n_bytes - knee * np.expm1(-spill.n_bytes / knee)
        n_bytes = n_bytes + smaller(c["spill_reads"] * spill.read_bytes, spill.n_bytes)
    over_link = smaller(gpu.shared * c["link_share"], ram)
    return n_bytes / either(gpu.is_integrated, vram_rate(gpu, c), over_link)


def pipeline_overlap(traffic: Traffic, c: Constants) -> Quantity:
    """A pipeline divides the time of the devices in it by 1 + (its depth - 1) x pipeline_share."""
    return 1 + (traffic.pipeline_depth - 1) * c["pipeline_share"]


def crossing_seconds(traffic: Traffic, rates: Rates, c: Constants) -> dict[str, Quantity]:
    """Give the terms of the crossings that no single device pays for.

    handover = visits x visit_us + hops x hop_us. It is the driver's work, and follows the clock.
    Hops over NVLink add their bytes / its rate; those over PCIe are each card's `activations`.
    all_reduce = bytes / NVLink's rate if it joins the whole group, or else the slowest member's
    link, + a latency for each round or exchange.
    network = messages x (half a round trip + the server's handling) + bytes / its rate.
    """
    crossings, host = traffic.crossings, rates.host
    driver_factor = REFERENCE_HERTZ / host.hertz * only_if(host.is_windows, c["host_windows"])
    visit = either(rates.is_vulkan, c["visit_vulkan_us"], c["visit_us"]) * driver_factor
    hop = c["hop_us"] * driver_factor
    handover_us = crossings.host_visits * visit + crossings.gpu_hops * hop

    nvlink = rates.nvlink * c["link_share"]
    hopping = crossings.nvlink_hop_bytes / nvlink / pipeline_overlap(traffic, c)
    summing = crossings.nvlink_reduced_bytes / nvlink
    for work, device in zip(traffic.together, rates.devices, strict=False):
        if isinstance(device, GpuRates):
            summing = larger(summing, work.reduced_bytes / (device.link * c["link_share"]))
    round_us = _REDUCE_US * only_if(crossings.nvlink_reduced_bytes > 0, _NVLINK_ROUND_SHARE)
    exchanges_us = crossings.driver_exchanges * visit + crossings.direct_rounds * round_us

    messages = crossings.network_messages * (rates.network_latency + _REMOTE_US * MICROSECOND)
    return {
        "handover": handover_us * MICROSECOND + hopping,
        "all_reduce": summing + exchanges_us * MICROSECOND,
        "network": messages + crossings.network_bytes / (rates.network * c["link_share"]),
    }


def drive_seconds(work: Work, drive: DriveRates, rates: Rates, c: Constants) -> Quantity:
    """Seconds = bytes / the lesser of the drives' rate and RAM's + mapped bytes / fault_gbs.

    A page fault waits for the system and then for the drive, so their times add. Matrices that are
    placed on the drive are read directly, with no faults, and wait 100 us each instead.
    """
    reading = _delivered_bytes(work, c) / smaller(drive.bandwidth, ram_rate(rates.host, c))
    mapped_bytes = _paged_bytes(work, c) + work.weights.looked_up_bytes
    faulting = only_if(rates.host.is_windows, c["fault_windows"]) / (c["fault_gbs"] * GB)
    return reading + mapped_bytes * faulting + work.n_reads * _DIRECT_READ_US * MICROSECOND


def drive_bytes(traffic: Traffic, rates: Rates, c: Constants) -> Quantity:
    """Add up the bytes that all drives deliver in a step."""
    n_bytes: Quantity = 0.0
    for work, device in zip(traffic.in_turn, rates.devices, strict=True):
        if isinstance(device, DriveRates):
            n_bytes = n_bytes + _delivered_bytes(work, c)
    return n_bytes


def _delivered_bytes(work: Work, c: Constants) -> Quantity:
    return work.weights.read_bytes + work.cache.read_bytes + _paged_bytes(work, c)


def _paged_bytes(work: Work, c: Constants) -> Quantity:
    """The page cache never settles: loading leaves any pages in it, and subjects change."""
    settled, cold = work.paged
    return settled + c["cold_share"] * (cold - settled)
