"""Seconds that a CPU works in a step."""

from operator import mul

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.physics.timing.constants import Constants, chosen, named
from simulator.physics.timing.gpu import FAMILIES, SMALL_BATCH, recurrent_factor
from simulator.physics.timing.rates import ISAS, REFERENCE_HERTZ, HostRates, Rates
from simulator.physics.traffic.records import Work
from simulator.units import GB, MICROSECOND, Quantity

_OPERATIONS_PER_STATE_UPDATE = 4
_CYCLES_BY_FAMILY, _CYCLES_BY_ISA = named("cpu", FAMILIES), named("cpu", ISAS)


def ram_rate(host: HostRates, c: Constants) -> Quantity:
    """Bytes a second that all cores read: the DIMMs' share, or the CCD links' if that is less."""
    across = either(host.is_distributed, c["numa_distributed_share"], c["numa_share"])
    numa = only_if(host.reads_remotely, across)
    dimms = host.peak * either(host.is_server, c["server_ram_share"], c["ram_share"]) * numa
    specified = smaller(dimms, host.read_cap * c["cap_share"])
    return either(host.measured > 0, host.measured * c["measured_share"] * numa, specified)


def host_seconds(
    work: Work, tokens: Quantity, host: HostRates, rates: Rates, c: Constants
) -> dict[str, Quantity]:
    """Reading, arithmetic and barriers add: cross-validation prefers that to their maximum."""
    weights, kernels, cache = work.weights, work.kernels, work.cache
    cores = host.fast_cores + c["efficiency_core_share"] * (host.cores - host.fast_cores)
    by_cores = cores * either(host.is_mesh, c["mesh_core_gbs"], c["core_gbs"]) * GB
    per_byte = (ram_rate(host, c) ** -4 + by_cores**-4) ** 0.25  # a smooth minimum of two rates
    per_byte = larger(
        per_byte * c["engine_host"], 1 / either(host.measured > 0, host.measured, host.peak)
    )
    per_cycle = (
        chosen(c, _CYCLES_BY_ISA, host.isa)
        * c["engine_arithmetic"]
        * only_if(rates.repacks, c["arithmetic_repacked"])
        / (cores * host.hertz)
    )
    cycles: Quantity = sum(map(mul, weights.products, [c[name] for name in _CYCLES_BY_FAMILY]))
    cycles = cycles * only_if(tokens > SMALL_BATCH, c["cpu_batch"])
    barriers = (
        (kernels.matrices + kernels.expert_matrices)
        * (c["cpu_matrix_us"] + c["cpu_thread_us"] * host.threads)
        + cache.recurrent_layers * c["cpu_recurrent_us"] * recurrent_factor(rates, c)
    ) * (
        MICROSECOND
        * (REFERENCE_HERTZ / host.hertz)
        * only_if(host.has_dies, c["cpu_across_dies"])
        * (1 + c["cpu_per_year"] * rates.age_years)
    )
    operations = cache.operations + _OPERATIONS_PER_STATE_UPDATE * cache.state_updates
    attention = cache.read_bytes * per_byte + operations * c["cpu_attention"] * per_cycle
    slowdown = host.slowdown * _crowding(host, c)
    return {
        "ram": weights.read_bytes * per_byte * slowdown,
        "cpu_compute": (cycles * per_cycle + barriers) * slowdown,
        "cpu_attention": attention * slowdown,
    }


def _crowding(host: HostRates, c: Constants) -> Quantity:
    """Threads beyond the cores share them; beyond the logical CPUs, each barrier waits its turn."""
    sharing = smaller(host.threads / host.cores - 1, 1)
    return (1 + c["cpu_smt"] * sharing) * larger(host.threads / host.logical_cpus, 1) ** 2
