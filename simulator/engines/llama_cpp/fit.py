"""llama.cpp's --fit: give up context first, then experts, then whole blocks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from simulator.engines.devices import buffer_name, group_of
from simulator.engines.placements import (
    experts_on_host,
    filled,
    largest,
    part_of_block,
    with_layers,
)
from simulator.engines.settings import Override, Settings
from simulator.engines.task import Task
from simulator.units import MIB, Floats

# What --fit moves off a device to keep part of a block there, from least moved to most.
_PART_PATTERNS = (r"\.ffn_down", r"\.ffn_(gate|gate_up|down)", r"\.ffn_(gate|up|gate_up|down)")
# Bytes that some settings would take on each device.
Measure = Callable[[Settings], Floats]


def fit(task: Task, settings: Settings, free_bytes: Floats, measure: Measure) -> Settings:
    if settings.ctx is not None and settings.is_placed(1):  # nothing is left to choose
        return settings
    return _Fitter(task, settings, free_bytes, measure).run()


class _Fitter:
    def __init__(self, task: Task, settings: Settings, free_bytes: Floats, measure: Measure):
        self.task, self.model, self.settings, self.measure = task, task.model, settings, measure
        self.gpus = group_of(task.machine, settings)
        self.devices = list(self.gpus) or [task.machine.devices.host]
        margins = np.resize(settings.fit_target, len(self.devices)) * MIB
        self.target = free_bytes[self.devices] - margins

    def room(self, settings: Settings) -> Floats:
        left: Floats = self.target - self.measure(settings)[self.devices]
        return left

    def run(self) -> Settings:
        streams = self.settings.streams
        is_open = self.settings.ctx is None
        if is_open:
            self.settings = self.settings.stating(ctx=self.model.training_context * streams)
        room = self.room(self.settings)
        if (room >= 0).all():
            return self.settings
        if is_open and room.sum() < 0 and self._shrink_context(room.sum(), streams):
            return self.settings
        if not self.gpus or self.settings.is_placed(len(self.gpus)):
            return self.settings
        layers = self._fill_with_dense_parts()
        first = self.model.n_blocks + 1 - sum(layers)
        all_on_host = self.settings.stating(overrides=(Override.cpu_moe(),))
        if not self.model.n_experts or self.room(all_on_host).sum() <= 0 or first > 0:
            return self._dense_layout(layers)
        return self._bring_experts_back(layers)

    def _shrink_context(self, shortfall: float, streams: int) -> bool:
        """Interpolate between the least and the full context, and tell if that settles it."""
        most, least = self.model.training_context * streams, self.settings.fit_ctx * streams
        if most <= least:
            return False
        self.settings = self.settings.stating(ctx=least)
        room = gain = self.room(self.settings).sum()
        count, table = len(self.gpus), self.model.table
        if count > 1:  # some is lost where devices meet
            per_block = table.n_bytes[table.layer >= 0].sum() / self.model.n_blocks
            room -= (count + 1) * per_block / (6 if self.model.n_experts else 2)
        if room <= 0:
            return False
        ctx = int(least + (most - least) * room / (gain - shortfall))
        self.settings = self.settings.stating(ctx=max(ctx - ctx % (256 * streams), least))
        return count <= 1

    def _dense_layout(self, layers: list[int]) -> Settings:
        end = self.model.n_running_blocks if self.model.n_experts else 0
        return with_layers(
            self.settings, layers, experts_on_host(self.model.n_blocks + 1 - sum(layers), end)
        )

    def _fill_with_dense_parts(self) -> list[int]:
        """With every expert on the host, fill the devices from the last one backwards."""

        def fits(layers: list[int], device: int) -> bool:
            return bool(self.room(self._dense_layout(layers))[device] >= 0)

        return filled(range(len(self.gpus))[::-1], self.model.n_blocks + 1, fits)

    def _bring_experts_back(self, layers: list[int]) -> Settings:
        """From block 0 and the first device on, turn lean blocks into whole ones."""
        n_blocks, count = self.model.n_blocks, len(layers)
        ends: list[int] = np.cumsum(layers).tolist()  # each device's layers end here
        rules: list[Override] = []
        start = 0  # the first block that is not settled

        def layout(device: int, lean_from: int, extra: list[Override]) -> Settings:
            moved = [*ends[:device], *(max(end, lean_from) for end in ends[device:])]
            lean = experts_on_host(lean_from, self.model.n_running_blocks)
            return with_layers(
                self.settings, np.diff([0, *moved]).tolist(), [*rules, *extra, *lean]
            )

        def whole_fits(device: int, end: int) -> bool:
            return bool(self.room(layout(device, end, []))[device] >= 0)

        for device in range(count):
            start = largest(start, n_blocks, partial(whole_fits, device))
            overflow = "CPU"
            if device + 1 < count:
                overflow = buffer_name(self.task.machine, self.settings, self.gpus[device + 1])
            for pattern in _PART_PATTERNS if start < self.model.n_running_blocks else ():
                part = part_of_block(start, pattern, overflow)
                if (self.room(layout(device, start + 1, [part]))[device : device + 2] > 0).all():
                    rules.append(part)
                    start += 1
                    break
            ends[device:] = [max(end, start) for end in ends[device:]]
            if ends[device] > start:  # it still holds lean blocks, so later devices stay lean
                break
        return layout(count, start, [])
