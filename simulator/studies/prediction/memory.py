"""The memory of a loaded job, device by device, in MiB."""

from dataclasses import dataclass

from simulator.domain.machine import Gpu
from simulator.engines.loaded import Loaded
from simulator.fitting.memory_errors import vram_range_mib
from simulator.physics.memory.buffers import lazy_bytes
from simulator.physics.memory.server_caches import server_caches
from simulator.units import MIB


@dataclass(frozen=True)
class GpuMemory:
    name: str
    weights_mib: float
    context_mib: float
    compute_mib: float
    overhead_mib: float
    total_mib: float
    capacity_mib: float
    spilled_mib: float
    low_mib: float
    high_mib: float
    computer: int  # 0 is this one, and the others count in the order of --rpc
    tight: bool


@dataclass(frozen=True)
class HostMemory:
    weights_mib: float
    context_mib: float
    compute_mib: float
    total_mib: float
    capacity_mib: float
    lazy_mib: float  # the part of the weights that stays on disk, and is not in the total
    # The most that a server adds as it keeps earlier prompts. They are not in the total either.
    prompt_cache_mib: float
    checkpoints_mib: float
    tight: bool


@dataclass(frozen=True)
class TierMemory:
    name: str
    weights_mib: float
    context_mib: float
    total_mib: float
    capacity_mib: float


@dataclass(frozen=True)
class Memory:
    """Memory in MiB.

    Attributes:
        gpus: This computer's cards and then the other computers'. Each has a `name`, its
            `computer`, `weights_mib`, `context_mib`, `compute_mib` and `overhead_mib`, their sum
            `total_mib` with its range `low_mib` to `high_mib`, `capacity_mib` and `spilled_mib`.
            It is `tight` if it may or may not hold its total.
        host: This computer's RAM, likewise. Its `lazy_mib` of weights stay on the drive.
            A server can add up to `prompt_cache_mib` and `checkpoints_mib` to the total.
        disk_mib: All that stays on the drive.
        remote_hosts: The RAM of each other computer.
        tiers: The machine's own tiers, each with a `name`, `weights_mib`, `context_mib`,
            `total_mib` and `capacity_mib`.
    """

    gpus: list[GpuMemory]
    host: HostMemory
    disk_mib: float
    remote_hosts: list[HostMemory]
    tiers: list[TierMemory]


def memory_of(loaded: Loaded, tight_devices: list[int]) -> Memory:
    held, machine, devices = loaded.footprint, loaded.job.machine, loaded.job.machine.devices
    weights, context, compute = ((n_bytes / MIB).tolist() for n_bytes in held.buffers[:3])
    overhead, total = (held.overhead / MIB).tolist(), (held.total / MIB).tolist()
    capacity, spilled = (held.capacity / MIB).tolist(), (held.spilled / MIB).tolist()

    def card(n: int, gpu: Gpu) -> GpuMemory:
        low, high = vram_range_mib(loaded, n)
        sizes = (weights[n], context[n], compute[n], overhead[n], total[n], capacity[n], spilled[n])
        return GpuMemory(gpu.name, *sizes, low, high, devices[n].computer, n in tight_devices)

    def host(n: int, lazy: float = 0.0, kept: tuple[float, float] = (0.0, 0.0)) -> HostMemory:
        sizes = (weights[n] + lazy, context[n], compute[n], total[n], capacity[n])
        return HostMemory(*sizes, lazy, *kept, n in tight_devices)

    caches = server_caches(loaded.schedule)
    kept = caches.prompt_bytes / MIB, caches.checkpoints * caches.checkpoint_bytes / MIB

    return Memory(
        gpus=[card(*numbered) for numbered in enumerate(machine.all_gpus)],
        host=host(devices.host, lazy_bytes(loaded.schedule.layout) / MIB, kept),
        disk_mib=sum(total[drive] for drive in devices.drives),
        remote_hosts=[host(n) for n in devices.remote_hosts],
        tiers=[
            TierMemory(devices[n].name, weights[n], context[n], total[n], capacity[n])
            for n in devices.tiers
        ],
    )
