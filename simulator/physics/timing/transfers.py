"""Seconds spent on links: weights and activations that cross them, and their latencies."""

import numpy as np

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.gpu import stream_rate
from simulator.physics.timing.rates import REFERENCE_HERTZ, GpuRates, Rates
from simulator.physics.traffic.records import Crossings, Traffic, Work
from simulator.units import GB, MIB, MICROSECOND, Quantity

# Judgements, of the size that driver and network benchmarks show. Too few runs inform them.
_UPLOAD_US = 7  # to start one copy
_REDUCE_US = 15  # a round of an all-reduce between running kernels
_REMOTE_US = 500  # an RPC server's handling of one transfer


def upload_seconds(
    work: Work, gpu: GpuRates, ram_rate: Quantity, rates: Rates, c: Constants
) -> Quantity:
    """Bytes over the link, which RAM must also deliver. Pageable ones are first copied aside."""
    n_bytes = work.fetches.uploaded_bytes + work.cache.uploaded_bytes
    unused = either(rates.has_random_tokens, 1 - c["random_prompt_share"], 0.0)
    n_bytes = n_bytes - work.fetches.routed_bytes * unused
    per_byte = 1 / smaller(gpu.link * c["link_share"], ram_rate)
    per_byte = per_byte + either(rates.pinned, 0.0, 1 / (c["staging_gbs"] * GB))
    seconds = n_bytes * per_byte + work.fetches.uploads * _UPLOAD_US * MICROSECOND
    factor = only_if(gpu.is_windows, c["link_windows"])
    return seconds * factor * only_if(rates.is_vulkan, c["link_vulkan"])


def shared_seconds(work: Work, gpu: GpuRates, ram_rate: Quantity, c: Constants) -> Quantity:
    """What is read in place crosses the link once, and what the driver spilled more often.

    Spill costs knee x (1 - exp(-spilled / knee)) + reads x its active bytes. That describes drivers
    that page whole allocations, and rests on a handful of Windows machines.
    """
    n_bytes, spill = work.fetches.in_place_bytes + work.cache.in_place_bytes, work.spill
    if isinstance(spill.n_bytes, np.ndarray) or spill.n_bytes:
        knee = c["spill_knee_mib"] * MIB
        n_bytes = n_bytes - knee * np.expm1(-spill.n_bytes / knee)
        n_bytes = n_bytes + smaller(c["spill_reads"] * spill.read_bytes, spill.n_bytes)
    over_link = smaller(gpu.shared * c["link_share"], ram_rate)
    return n_bytes / either(gpu.is_integrated, stream_rate(gpu, c), over_link)


def activation_seconds(work: Work, gpu: GpuRates, c: Constants) -> Quantity:
    """Bytes / (link x its share). The host's buffers for them are always pinned."""
    return (work.sent_bytes + work.cache.mask_bytes) / (gpu.link * c["link_share"])


def handover_seconds(crossings: Crossings, rates: Rates, c: Constants) -> Quantity:
    """The latency of PCIe transfers, which is the driver's work and not the wire's."""
    microseconds = crossings.host_visits * _visit_us(rates, c) + crossings.gpu_hops * c["hop_us"]
    return _driver_seconds(microseconds, rates, c)


def all_reduce_seconds(traffic: Traffic, rates: Rates, c: Constants) -> Quantity:
    """Bytes over the slowest member's link, plus a latency for each round or exchange.

    Cards are taken to meet over PCIe, so a bridge between them is not counted.
    """
    seconds: Quantity = 0.0
    for work, gpu in zip(traffic.together, rates.gpus, strict=False):
        seconds = larger(seconds, work.reduced_bytes / (gpu.link * c["link_share"]))
    copying = _driver_seconds(traffic.crossings.driver_exchanges * _visit_us(rates, c), rates, c)
    return seconds + copying + traffic.crossings.direct_rounds * _REDUCE_US * MICROSECOND


def network_seconds(crossings: Crossings, rates: Rates, c: Constants) -> Quantity:
    """Messages x (half a round trip + the server's handling), plus bytes / (rate x its share)."""
    each = rates.network_latency + _REMOTE_US * MICROSECOND
    return crossings.network_messages * each + crossings.network_bytes / (
        rates.network * c["link_share"]
    )


def _visit_us(rates: Rates, c: Constants) -> Quantity:
    return either(rates.is_vulkan, c["visit_vulkan_us"], c["visit_us"])


def _driver_seconds(microseconds: Quantity, rates: Rates, c: Constants) -> Quantity:
    """Work on one core, so it follows the clock."""
    host = rates.hosts[0]
    factor = REFERENCE_HERTZ / host.hertz * only_if(host.is_windows, c["host_windows"])
    return microseconds * MICROSECOND * factor


def drive_bytes(traffic: Traffic, c: Constants) -> Quantity:
    """The page cache never settles: loading leaves any pages in it, and subjects change."""
    settled, cold = traffic.paged
    return traffic.disk_bytes + settled + c["cold_share"] * (cold - settled)


def drive_seconds(traffic: Traffic, rates: Rates, c: Constants) -> Quantity:
    """A page fault waits for the system and then for the drive, so their times add."""
    faulting = only_if(rates.hosts[0].is_windows, c["fault_windows"]) / (c["fault_gbs"] * GB)
    return drive_bytes(traffic, c) * (1 / rates.disk + faulting)
