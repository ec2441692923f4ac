"""The plain roofline that moesim is compared with: peak rates, and a few fitted efficiencies."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares

from simulator.domain.arrays import larger
from simulator.fitting.points import Point, counted_for, equal_weights
from simulator.physics.timing.rates import GpuRates, HostRates
from simulator.physics.traffic.records import Work
from simulator.units import Floats

_CPU_OPERATIONS_PER_CYCLE = 32


@lru_cache(maxsize=8192)
def ideal_seconds(point: Point) -> Floats:
    """Seconds a token at peak rates: GPU, host and link. Bytes in decode, arithmetic in prefill."""
    traffic, rates = counted_for(point.loaded, point.phase)[:2]

    def seconds_of(work: Work, device: GpuRates | HostRates) -> Floats:
        read = work.weights.read_bytes + work.cache.read_bytes
        operations = 2 * sum(work.weights.products) * (point.phase == "prefill")
        if isinstance(device, HostRates):
            by_cores = operations / (device.cores * device.hertz * _CPU_OPERATIONS_PER_CYCLE)
            return np.array([0, 0, larger(read / device.peak, by_cores), 0])
        uploaded = work.fetches.uploaded_bytes + work.cache.uploaded_bytes
        arithmetic = operations / larger(device.matrix, device.vector)
        return np.array([read / device.bandwidth, arithmetic, 0, uploaded / device.link])

    devices: list[GpuRates | HostRates] = [*rates.gpus, *rates.hosts]
    reading, arithmetic, on_hosts, on_links = np.sum(
        list(map(seconds_of, traffic.in_turn, devices)), axis=0
    ) + np.max(list(map(seconds_of, traffic.together, devices)), axis=0, initial=0)
    seconds: Floats = np.array([max(reading, arithmetic), on_hosts, on_links]) / traffic.tokens
    return seconds


def fit_efficiencies(points: Sequence[Point]) -> list[float]:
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
