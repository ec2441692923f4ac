"""Seconds that a CPU works in a step."""

from simulator.domain.arrays import either, larger, only_if, smaller
from simulator.physics.timing.constants import Constants, chosen
from simulator.physics.timing.gpu import age_factor, recurrent_factor
from simulator.physics.timing.rates import REFERENCE_HERTZ, HostRates, Rates, TierRates
from simulator.physics.traffic.cpu_kernels import ISAS
from simulator.physics.traffic.records import Work
from simulator.units import GB, MICROSECOND, Quantity

_BEST_RAM_SHARE = 0.9  # of the DIMM peak; few read loops in measurements/bandwidths.csv pass it
_OPERATIONS_PER_STATE_UPDATE = 4  # decay, add, and a product with the query
_CACHE_UNPACK_CYCLES = 3 / 8  # mask, convert and scale, on eight values at once
_BARRIERS_PER_RECURRENT = 12  # a rough count of that layer's small operations
_SHARED_CORE_COST = 0.15  # a judgement: two threads on a core add barriers and no bandwidth
# Rates that work at once limit each other smoothly. Powers from 2 to 4 fit the runs alike.
_SHARPNESS = 3
_RAM_LATENCY_US = 0.1  # a judgement: what a core's rate of reading RAM already includes


def ram_rate(host: HostRates, c: Constants) -> Quantity:
    """Bytes a second = the DIMMs' peak x a share, up to the cap of the CPU's own links.

    A measured bandwidth replaces that. No engine's factor takes it past the hardware's.
    """
    numa = only_if(host.reads_remotely, c["numa_share"])
    share = either(host.is_server, c["server_ram_share"] * c["engine_server"], c["ram_share"])
    specified = smaller(host.peak * smaller(share, _BEST_RAM_SHARE) * numa, host.read_cap)
    return either(host.measured > 0, host.measured * numa, specified)


def cores_rate(host: HostRates, c: Constants) -> Quantity:
    """Bytes a second that the cores can ask for, however fast the memory is."""
    return host.worth * GB * either(host.is_mesh, c["mesh_core_gbs"], c["core_gbs"])


def host_seconds(
    work: Work, host: HostRates, tiers: list[tuple[Work, TierRates]], rates: Rates, c: Constants
) -> dict[str, Quantity]:
    """Reading takes bytes / the lesser of the memory's rate and the cores', in RAM and each tier.

    Arithmetic takes cycles / (cores x clock). Cores compute while they wait for memory, so it
    counts only as far as it sticks out. Each product then ends in a barrier.
    """
    weights, kernels, cache = work.weights, work.kernels, work.cache
    by_cores = cores_rate(host, c)
    per_byte = slower_of(1 / ram_rate(host, c), 1 / by_cores)
    reading, cache_reading = weights.read_bytes * per_byte, cache.read_bytes * per_byte
    n_caches = cache.attention_layers + cache.recurrent_layers
    tier_reading: Quantity = 0.0
    tier_cache_reading: Quantity = 0.0
    for held, tier in tiers:
        n_bytes = larger(held.weights.read_bytes - held.fetches.uploaded_bytes, 0.0)
        tier_reading = tier_reading + _tier_seconds(n_bytes, held.n_reads, tier, by_cores, per_byte)
        tier_cache_reading = tier_cache_reading + _tier_seconds(
            held.cache.read_bytes, n_caches, tier, by_cores, per_byte
        )
    waiting = reading + tier_reading

    cycle_factor = chosen(c, "cpu", ISAS, host.isa) * c["engine_arithmetic"] * host.narrowness
    per_cycle = cycle_factor / (host.worth * host.hertz)
    products = sum([own * (host.isa == isa) for isa, own in enumerate(weights.cpu_products)])
    arithmetic = products * c["cpu_cycles"] * per_cycle
    operations = cache.operations + _OPERATIONS_PER_STATE_UPDATE * cache.state_updates
    cycles = operations * c["cpu_attention"] + cache.quantised_values * _CACHE_UNPACK_CYCLES

    recurrent = cache.recurrent_layers * _BARRIERS_PER_RECURRENT * recurrent_factor(rates, c)
    n_barriers = kernels.matrices + kernels.expert_matrices + recurrent
    barrier = c["barrier_us"] * MICROSECOND * REFERENCE_HERTZ / host.hertz * age_factor(rates, c)
    barriers = n_barriers * barrier * only_if(host.has_dies, c["barrier_across_dies"])

    # Threads beyond the cores share them; beyond the logical CPUs, each barrier waits its turn.
    sharing = 1 + _SHARED_CORE_COST * smaller(host.threads / host.cores - 1, 1)
    queueing = larger(host.threads / host.logical_cpus, 1) ** 2
    system = c["engine_slowdown"] * only_if(host.is_windows, c["host_windows"])
    drag = only_if(host.uses_weak_cores, c["weak_core_drag"])  # every barrier waits for them
    slowdown = host.slowdown * sharing * queueing * system * drag
    return {
        "ram": reading * slowdown,
        "tier": (tier_reading + tier_cache_reading) * slowdown,
        "cpu_compute": (slower_of(waiting, arithmetic) - waiting + barriers) * slowdown,
        "cpu_attention": (cache_reading + cycles * per_cycle) * slowdown * host.attention_slowdown,
    }


def _tier_seconds(
    n_bytes: Quantity, n_reads: Quantity, tier: TierRates, by_cores: Quantity, from_ram: Quantity
) -> Quantity:
    """Take the faster of reading in place and copying to RAM, where a byte takes `from_ram`.

    A core keeps only so many reads in flight, so in place its rate falls as the latency grows past
    RAM's (Little's law). A copy waits once for each matrix, but is then read a second time.
    """
    lateness = larger(tier.latency / (_RAM_LATENCY_US * MICROSECOND), 1.0)
    in_place = n_bytes * slower_of(1 / tier.bandwidth, lateness / by_cores)
    copied = n_bytes * (1 / tier.bandwidth + from_ram) + n_reads * tier.latency
    return smaller(in_place, copied)


def slower_of(one: Quantity, other: Quantity) -> Quantity:
    """Take the smooth maximum of two times: (a^3 + b^3)^(1/3)."""
    seconds: Quantity = (one**_SHARPNESS + other**_SHARPNESS) ** (1 / _SHARPNESS)
    return seconds
