"""Seconds spent on links: weights and activations that cross them, and their latencies."""

import numpy as np

from simulator.domain.arrays import either, larger, smaller
from simulator.physics.timing.constants import Constants, chosen, named
from simulator.physics.timing.gpu import stream_rate
from simulator.physics.timing.rates import GPU_BACKENDS, REFERENCE_HERTZ, GpuRates, Rates
from simulator.physics.traffic.records import Crossings, Traffic, Work
from simulator.units import GB, MIB, MICROSECOND, Quantity

_LINK, _VISIT = named("link", GPU_BACKENDS), named("visit", GPU_BACKENDS)


def upload_seconds(
    work: Work, gpu: GpuRates, ram_rate: Quantity, rates: Rates, c: Constants
) -> Quantity:
    """Bytes over the link, which RAM must also deliver. Pageable ones are first copied aside."""
    n_bytes = work.fetches.uploaded_bytes + work.cache.uploaded_bytes
    per_byte = 1 / smaller(gpu.link * c["link_share"], ram_rate)
    per_byte = per_byte + either(rates.pinned, 0.0, 1 / (c["staging_gbs"] * GB))
    seconds = n_bytes * per_byte + work.fetches.uploads * c["copy_us"] * MICROSECOND
    return larger(seconds * chosen(c, _LINK, gpu.backend) * c["engine_link"], n_bytes / gpu.link)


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
    microseconds = crossings.host_visits * c["visit_us"] + crossings.gpu_hops * c["hop_us"]
    return _driver_seconds(microseconds, rates, c)


def all_reduce_seconds(traffic: Traffic, rates: Rates, c: Constants) -> Quantity:
    """Bytes over the slowest member's link, plus a latency for each round or exchange.

    Cards are taken to meet over PCIe, so a bridge between them is not counted.
    """
    seconds: Quantity = 0.0
    for work, gpu in zip(traffic.together, rates.gpus, strict=False):
        seconds = larger(seconds, work.reduced_bytes / (gpu.link * c["link_share"]))
    copying = _driver_seconds(traffic.crossings.driver_exchanges * c["visit_us"], rates, c)
    return seconds + copying + traffic.crossings.direct_rounds * c["reduce_us"] * MICROSECOND


def network_seconds(crossings: Crossings, rates: Rates, c: Constants) -> Quantity:
    """Messages x (half a round trip + the server's handling), plus bytes / (rate x its share)."""
    each = rates.network_latency + c["remote_us"] * MICROSECOND
    return crossings.network_messages * each + crossings.network_bytes / (
        rates.network * c["link_share"]
    )


def _driver_seconds(microseconds: Quantity, rates: Rates, c: Constants) -> Quantity:
    """Work on one core. Slow-clocked CPUs also do less per cycle, hence the square."""
    clock = (REFERENCE_HERTZ / rates.hosts[0].hertz) ** 2
    return microseconds * MICROSECOND * clock * chosen(c, _VISIT, rates.backend)
