"""Seconds until a model's weights are in place. No measured load checks these."""

from typing import NamedTuple

from simulator.domain.machine import Machine
from simulator.domain.schedule import Schedule
from simulator.physics.memory.footprint import Footprint
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.host import ram_rate
from simulator.physics.timing.rates import DriveRates, GpuRates, TierRates, rates_of
from simulator.units import GB


class Loading(NamedTuple):
    from_drive_s: float
    from_cache_s: float | None  # None if RAM cannot keep the file


def loading_of(schedule: Schedule, machine: Machine, held: Footprint, c: Constants) -> Loading:
    """From the page cache, seconds = each device's weights / the slowest rate on their way there.

    One thread copies them, at staging_gbs, unless the CPU uses them where they are mapped. From the
    drive, bytes / its rate come first. What stays on the drive is not read.
    """
    rates, devices = rates_of(machine, schedule.runtime, "decode"), machine.devices
    ram, copying = ram_rate(rates.host, c), c["staging_gbs"] * GB
    is_mapped = schedule.runtime.pages and not schedule.layout.repacked
    n_bytes = placing = 0.0
    drive = ram
    for device, own in zip(devices, rates.devices, strict=True):
        if isinstance(own, DriveRates):
            drive = min(drive, own.bandwidth)
            continue
        limits = [ram] if device.index == devices.host and is_mapped else [ram, copying]
        if isinstance(own, GpuRates):
            limits.append(own.link * c["link_share"])
        elif isinstance(own, TierRates):
            limits.append(own.bandwidth)
        if device.computer:
            limits.append(rates.network * c["link_share"])
        weights = held.buffers.weights[device.index]
        n_bytes += weights
        placing += weights / min(limits)
    is_kept = machine.ram.size_gib is None or n_bytes <= _cache_bytes(machine, held)
    return Loading(float(n_bytes / drive + placing), float(placing) if is_kept else None)


def _cache_bytes(machine: Machine, held: Footprint) -> float:
    """Give the RAM that is left once the model is unloaded."""
    pooled = [n for n, gpu in enumerate(machine.gpus) if gpu.integrated]
    return held.ram_left + float(held.total[[machine.devices.host, *pooled]].sum())
