"""Placements as people and --fit describe them, written as flags."""

from collections.abc import Callable, Sequence
from functools import partial

from simulator.domain.tensors import EXPERT_PATTERN
from simulator.engines.settings import Override, Settings


def experts_on_host(first: int, end: int) -> list[Override]:
    return [Override(EXPERT_PATTERN, "CPU", "-ot", end, first)] if first < end else []


def part_of_block(block: int, pattern: str, device: str = "CPU") -> Override:
    return Override(pattern, device, "-ot", block + 1, block)


def with_layers(
    settings: Settings, layers: Sequence[int], overrides: Sequence[Override] = ()
) -> Settings:
    """Put so many layers on each GPU in use, counted back from the output layer."""
    settings = settings.stating(n_gpu_layers=sum(layers), overrides=tuple(overrides))
    if len(layers) > 1 and any(layers):
        return settings.stating(tensor_split=tuple(map(float, layers)))
    return settings


def largest(low: int, high: int, fits: Callable[[int], bool]) -> int:
    """Find the largest count that fits, by bisection. It is `low` if none does."""
    if high <= low or fits(high):
        return max(high, low)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def filled(
    order: Sequence[int], n_layers: int, fits: Callable[[list[int], int], bool]
) -> list[int]:
    """Give each device in turn the most layers that fit. `fits` takes the counts and the device."""
    layers = [0] * len(order)

    def holds(device: int, count: int) -> bool:
        return fits([*layers[:device], count, *layers[device + 1 :]], device)

    for device in order:
        layers[device] = largest(0, n_layers - sum(layers), partial(holds, device))
    return layers
