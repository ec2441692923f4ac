"""Seconds spent on links: uploads, reads of shared memory, and hand-overs."""

import numpy as np

from simulator.domain.arrays import either, larger, smaller
from simulator.physics.timing.constants import Constants, chosen, named
from simulator.physics.timing.gpu import stream_rate
from simulator.physics.timing.rates import GPU_BACKENDS, REFERENCE_HERTZ, GpuRates, Rates
from simulator.physics.traffic.records import Crossings, Work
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


def handover_seconds(crossings: Crossings, rates: Rates, c: Constants) -> Quantity:
    """Driver work on one core. Slow-clocked CPUs also do less per cycle, hence the square."""
    microseconds = crossings.host_visits * c["visit_us"] + crossings.gpu_hops * c["hop_us"]
    clock = (REFERENCE_HERTZ / rates.hosts[0].hertz) ** 2
    return microseconds * MICROSECOND * clock * chosen(c, _VISIT, rates.backend)
