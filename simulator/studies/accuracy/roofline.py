"""The plain roofline that moesim is compared with: peak rates, and a few fitted efficiencies."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from simulator.studies.accuracy.points import Point, equal_weights
from simulator.units import Floats

_CPU_OPERATIONS_PER_CYCLE = 32


def ideal_seconds(point: Point) -> Floats:
    """Seconds a token at peak rates: GPU, host and link. Bytes in decode, arithmetic in prefill."""
    traffic, rates = point.loaded.counted(point.phase)
    cards, host = list(zip(traffic.gpus, rates.gpus, strict=True)), rates.host
    on_gpus = sum((work.weight_bytes + work.cache_bytes) / gpu.bandwidth for work, gpu in cards)
    on_host = (traffic.host.weight_bytes + traffic.host.cache_bytes) / host.peak
    if point.phase == "prefill":
        arithmetic = sum(
            2 * sum(work.products) / max(gpu.matrix, gpu.vector) for work, gpu in cards
        )
        by_cores = (
            2 * sum(traffic.host.products) / (host.cores * host.hertz * _CPU_OPERATIONS_PER_CYCLE)
        )
        on_gpus, on_host = max(on_gpus, arithmetic), max(on_host, by_cores)
    on_link = sum(work.link_bytes / gpu.link for work, gpu in cards)
    seconds: Floats = np.array([on_gpus, on_host, on_link]) / traffic.tokens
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
