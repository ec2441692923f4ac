"""The plain roofline that moesim is compared with: peak rates, and a few fitted efficiencies."""

from collections.abc import Sequence

import numpy as np

from simulator.domain.arrays import larger
from simulator.domain.store import cached
from simulator.domain.workload import Phase
from simulator.fitting.points import Point, counted_for, equal_weights
from simulator.physics.timing.rates import GpuRates, HostRates
from simulator.physics.traffic.records import Work
from simulator.units import Floats, Quantity

_CPU_OPERATIONS_PER_CYCLE = 32


@cached
def ideal_seconds(point: Point) -> Floats:
    """Return a token's seconds at peak rates on the GPUs, the hosts and the links."""
    counted = counted_for(point.loaded, point.phase)
    traffic, devices = counted.traffic, counted.rates.devices

    def by_device(works: Sequence[Work]) -> Floats:
        rows = [
            _seconds(work, rates, point.phase) for work, rates in zip(works, devices, strict=False)
        ]
        return np.array(rows).reshape(-1, 4)

    total = by_device(traffic.in_turn).sum(axis=0) + by_device(traffic.together).max(
        axis=0, initial=0
    )
    reading, arithmetic, on_hosts, on_links = total
    seconds: Floats = np.array([max(reading, arithmetic), on_hosts, on_links]) / traffic.tokens
    return seconds


def _seconds(work: Work, device: object, phase: Phase) -> list[Quantity]:
    """Time a GPU's reading, its arithmetic, a host and a link. Decode counts bytes alone."""
    read = work.weights.read_bytes + work.cache.read_bytes
    operations = 2 * sum(work.weights.products) if phase == "prefill" else 0
    if isinstance(device, HostRates):
        by_cores = operations / (device.cores * device.hertz * _CPU_OPERATIONS_PER_CYCLE)
        return [0, 0, larger(read / device.peak, by_cores), 0]
    if isinstance(device, GpuRates):
        uploaded = work.fetches.uploaded_bytes + work.cache.uploaded_bytes
        arithmetic = operations / larger(device.matrix, device.vector)
        return [read / device.bandwidth, arithmetic, 0, uploaded / device.link]
    return [0, 0, 0, 0]


def fit_efficiencies(points: Sequence[Point]) -> list[float]:
    from scipy.optimize import least_squares

    ideal = np.array([ideal_seconds(point) for point in points])
    speeds = np.array([point.tok_s for point in points])
    weight = np.sqrt(equal_weights(point.run.rig for point in points))
    best = least_squares(
        lambda shares: weight * np.log(ideal @ (1 / shares) * speeds),
        [0.5] * 3,
        bounds=(0.01, 1),
        loss="soft_l1",
        f_scale=0.1,
    )
    return [round(float(share), 3) for share in best.x]


def roofline_tok_s(point: Point, efficiencies: Sequence[float]) -> float:
    return float(1 / (ideal_seconds(point) @ (1 / np.array(efficiencies))))
