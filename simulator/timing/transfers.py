"""Seconds spent between devices: uploads, spilled memory and hand-overs."""

import numpy as np

from simulator.timing.constants import Constants, chosen, either
from simulator.timing.host import ram_rate
from simulator.timing.rates import GPU_BACKENDS, REFERENCE_HERTZ, SPEED_FAMILIES, GpuRates, Rates
from simulator.traffic.records import Traffic, Work
from simulator.units import GB, MIB, MICROSECOND, Quantity


def upload_seconds(work: Work, gpu: GpuRates, rates: Rates, c: Constants) -> Quantity:
    """Bytes over the link, which RAM must also deliver. Pageable ones are first copied aside."""
    per_byte = 1 / np.minimum(gpu.link * c["link_share"], ram_rate(rates.host, c))
    per_byte = per_byte + either(rates.pinned, 0.0, 1 / (c["staging_gbs"] * GB))
    factor = chosen(c, "link", GPU_BACKENDS, rates.backend)
    factor = factor * chosen(c, "link", SPEED_FAMILIES, rates.speed_family)
    seconds = (work.link_bytes * per_byte + work.link_copies * c["copy_us"] * MICROSECOND) * factor
    return np.maximum(seconds, work.link_bytes / gpu.link)


def spill_seconds(work: Work, gpu: GpuRates, rates: Rates, c: Constants) -> Quantity:
    """The first spilled bytes cost as if read whole; later ones, a few times their active share.

    knee x (1 - exp(-spilled / knee)) + reads x active bytes, over the link. It describes drivers
    that page whole allocations, and rests on a handful of Windows machines.
    """
    knee = c["spill_knee_mib"] * MIB
    thrashed = -knee * np.expm1(-work.spilled_bytes / knee)
    read = np.minimum(c["spill_reads"] * work.spilled_read_bytes, work.spilled_bytes)
    return (thrashed + read) / np.minimum(gpu.shared * c["link_share"], ram_rate(rates.host, c))


def handover_seconds(traffic: Traffic, rates: Rates, c: Constants) -> Quantity:
    """Driver work on one core. Slow-clocked CPUs also do less per cycle, hence the square."""
    microseconds = traffic.host_visits * c["visit_us"] + traffic.gpu_hops * c["hop_us"]
    clock = (REFERENCE_HERTZ / rates.host.hertz) ** 2
    return microseconds * MICROSECOND * clock * chosen(c, "visit", GPU_BACKENDS, rates.backend)
