"""Seconds that the CPU works in a step."""

import numpy as np

from simulator.inputs.model.ggml_types import Family
from simulator.timing.constants import Constants, chosen, either, only_if
from simulator.timing.gpu import SMALL_BATCH, recurrent_factor
from simulator.timing.rates import ISAS, REFERENCE_HERTZ, SPEED_FAMILIES, HostRates, Rates
from simulator.traffic.records import Work
from simulator.units import GB, MICROSECOND, Quantity

_OPERATIONS_PER_STATE_UPDATE = 4


def ram_rate(host: HostRates, c: Constants) -> Quantity:
    """Bytes a second that all cores read: the DIMMs' share, or the CCD links' if that is less."""
    across = either(host.is_distributed, c["numa_distributed_share"], c["numa_share"])
    numa = only_if(host.reads_remotely, across)
    dimms = host.peak * either(host.is_server, c["server_ram_share"], c["ram_share"]) * numa
    specified = np.minimum(dimms, host.read_cap * c["cap_share"])
    return either(host.measured > 0, host.measured * c["measured_share"] * numa, specified)


def host_seconds(work: Work, tokens: Quantity, rates: Rates, c: Constants) -> dict[str, Quantity]:
    """Reading, arithmetic and barriers add: cross-validation prefers that to their maximum."""
    host = rates.host
    cores = host.fast_cores + c["efficiency_core_share"] * (host.cores - host.fast_cores)
    by_cores = cores * either(host.is_mesh, c["mesh_core_gbs"], c["core_gbs"]) * GB
    per_byte = (ram_rate(host, c) ** -4 + by_cores**-4) ** 0.25  # a smooth minimum of two rates
    per_byte = per_byte * chosen(c, "host", SPEED_FAMILIES, rates.speed_family)
    per_byte = np.maximum(per_byte, 1 / either(host.measured > 0, host.measured, host.peak))
    per_cycle = (
        chosen(c, "cpu", ISAS, host.isa)
        * chosen(c, "arithmetic", SPEED_FAMILIES, rates.speed_family)
        * only_if(rates.repacked, c["arithmetic_repacked"])
        / (cores * host.hertz)
    )
    cycles = sum(n * c[f"cpu_{f.name.lower()}"] for n, f in zip(work.products, Family, strict=True))
    cycles = cycles * only_if(tokens > SMALL_BATCH, c["cpu_batch"])
    barriers = (
        (work.matrices + work.expert_matrices)
        * (c["cpu_matrix_us"] + c["cpu_thread_us"] * host.threads)
        + work.recurrent_layers * c["cpu_recurrent_us"] * recurrent_factor(rates, c)
    ) * (
        MICROSECOND
        * (REFERENCE_HERTZ / host.hertz)
        * only_if(host.has_dies, c["cpu_across_dies"])
        * (1 + c["cpu_per_year"] * rates.age_years)
    )
    operations = work.attention_operations + _OPERATIONS_PER_STATE_UPDATE * work.state_updates
    attention = work.cache_bytes * per_byte + operations * c["cpu_attention"] * per_cycle
    slowdown = host.slowdown * _crowding(host, c)
    return {
        "ram": work.weight_bytes * per_byte * slowdown,
        "cpu_compute": (cycles * per_cycle + barriers) * slowdown,
        "cpu_attention": attention * slowdown,
    }


def _crowding(host: HostRates, c: Constants) -> Quantity:
    """Threads beyond the cores share them; beyond the logical CPUs, each barrier waits its turn."""
    sharing = np.minimum(host.threads / host.cores - 1, 1)
    return (1 + c["cpu_smt"] * sharing) * np.maximum(host.threads / host.logical_cpus, 1) ** 2
