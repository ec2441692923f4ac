"""Like cards as one, so that the steps of many machines have few shapes and stack well."""

from collections.abc import Sequence
from typing import Any

from simulator.physics.step import Counted
from simulator.physics.timing.rates import DeviceRates, GpuRates
from simulator.physics.traffic.records import Work


def with_like_cards_merged(counted: Counted) -> Counted:
    """Time is linear in work, spill apart, so identical cards that take turns are timed as one."""
    traffic, rates = counted.traffic, counted.rates
    if counted.last or traffic.together or any(work.spill.n_bytes for work in traffic.in_turn):
        return counted
    devices: list[DeviceRates] = []
    works: list[Work] = []
    for work, device in zip(traffic.in_turn, rates.devices, strict=True):
        if isinstance(device, GpuRates) and device in devices:
            like = devices.index(device)
            works[like] = _summed([works[like], work])
        else:
            devices.append(device)
            works.append(work)
    return counted._replace(
        traffic=traffic._replace(in_turn=tuple(works)), rates=rates._replace(devices=tuple(devices))
    )


def _summed(records: Sequence[Any]) -> Any:
    """Add up the leaves of nested tuples that have the same shape."""
    if not isinstance(records[0], tuple):
        return sum(records)
    fields = [_summed(column) for column in zip(*records, strict=True)]
    return type(records[0])(*fields) if hasattr(records[0], "_fields") else tuple(fields)
