"""A graph of tensors, and the room that ggml's allocator needs for it on each device.

The allocator takes the smallest hole that fits and never moves a tensor. So a long-lived mask can
split a hole, and a buffer can be far larger than all that is alive at one time.
"""

import math
from typing import TypeAlias

Node: TypeAlias = int  # its position in the graph
_FREED = -1  # in place of a size

# These are plain tuples, since a search makes millions. Both end with "whether it works in place".
_Operation: TypeAlias = tuple[Node, tuple[Node, ...], tuple[Node, ...], bool]  # sources, weights
_Step: TypeAlias = tuple[Node, tuple[Node, ...], bool]  # a node and its sources


class Graph:
    """Nodes are added in the order of their computation. A size is a position in a later list."""

    def __init__(self, copies: int):
        self._copies = copies  # of whatever crosses devices, for micro-batches in flight
        self._size_of: list[int] = []
        self._device_of: list[int] = []
        self._inputs: list[Node] = []
        self._operations: list[_Operation] = []

    def _tensor(self, device: int, size: int) -> Node:
        self._size_of.append(size)
        self._device_of.append(device)
        return len(self._size_of) - 1

    def input(self, device: int, size: int) -> Node:
        self._inputs.append(self._tensor(device, size))
        return self._inputs[-1]

    def add(
        self,
        device: int,
        size: int,
        *sources: Node,
        weights: tuple[int, ...] = (),
        in_place: bool = False,
    ) -> Node:
        copies = tuple([self._tensor(device, weight) for weight in weights])
        node = self._tensor(device, size)
        self._operations.append((node, sources, copies, in_place))
        return node

    def _steps(self) -> tuple[list[_Step], list[Node]]:
        """Add the copies between devices. A split of the graph begins by making all of its own."""
        steps: list[_Step] = [(node, (), False) for node in self._inputs]
        split: list[_Step] = []
        copies: dict[tuple[Node, int], Node] = {}
        split_device = None
        for node, sources, weights, in_place in self._operations:
            device = self._device_of[node]
            if weights or device != split_device:
                steps += split + [(weight, (), False) for weight in weights]
                split, split_device = [], device
            own = list(weights)
            for source in sources:
                if self._device_of[source] != device and (source, device) not in copies:
                    copies[source, device] = self._tensor(device, self._size_of[source])
                    steps.append((copies[source, device], (source,), False))
                own.append(copies.get((source, device), source))
            split.append((node, tuple(own), in_place))
        return steps + split, list(copies.values())

    def events(self) -> dict[int, list[tuple[Node, int]]]:
        """List by device when a node takes room of its size, and when it gives the room back."""
        steps, copies = self._steps()
        size_of, device_of = self._size_of, self._device_of
        pinned = {*self._inputs, *copies} if self._copies > 1 else set()
        last_use = {source: node for node, sources, _ in steps for source in sources}
        found: dict[int, list[tuple[Node, int]]] = {device: [] for device in device_of}
        for node in sorted(pinned):
            found[device_of[node]] += [(node, size_of[node])] * self._copies
            last_use.pop(node, None)
        room_of = list(range(len(size_of)))  # the node whose room each one has
        for node, sources, in_place in steps:
            ending, donor = [], None
            for source in sources:
                if last_use.get(source) != node:
                    continue
                del last_use[source]  # It may be listed twice.
                if in_place and donor is None and size_of[source] == size_of[node]:
                    donor = source
                else:
                    ending.append(source)
            if donor is not None:
                room_of[node] = room_of[donor]
            elif node not in pinned:
                found[device_of[node]].append((node, size_of[node]))
            for source in ending:
                found[device_of[source]].append((room_of[source], _FREED))
        return found


def high_water(events: list[tuple[Node, int]], sizes: list[float]) -> float:
    """Play the events, and give the highest byte that any tensor reaches."""
    end_of: dict[float, float] = {}  # each hole by its start, and the other way round
    start_of: dict[float, float] = {}
    placed: dict[Node, tuple[float, float]] = {}
    top = highest = 0.0
    for node, index in events:
        if index == _FREED:
            start, end = placed[node]
            if start == end:
                continue
            if start in start_of:
                start = start_of.pop(start)
                del end_of[start]
            if end in end_of:
                end = end_of.pop(end)
                del start_of[end]
            if end == top:
                top = start
            else:
                end_of[start], start_of[end] = end, start
            continue
        # Take the smallest hole that fits and, of equal ones, the highest. Otherwise take the top.
        size, start, least = sizes[index], top, math.inf
        if size:
            for low, high in end_of.items():
                if size <= high - low < least or (high - low == least and low > start):
                    start, least = low, high - low
        placed[node] = start, start + size
        if start == top:
            top += size
            highest = max(highest, top)
        elif least == size:
            del start_of[end_of.pop(start)]
        else:
            end = end_of[start + size] = end_of.pop(start)
            start_of[end] = start + size
    return highest
