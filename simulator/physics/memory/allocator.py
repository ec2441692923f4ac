"""A graph of tensors, and the room that ggml's allocator needs for it on each device.

The allocator takes the smallest hole that fits and never moves a tensor. So a long-lived mask can
split a hole, and a buffer can be far larger than all that is alive at one time.
"""

import math
from typing import TypeAlias

Node: TypeAlias = int  # its position in the graph


# Plain tuples, since a search makes millions. A device, sources, weights to copy, and in place.
_Operation: TypeAlias = tuple[int, tuple[Node, ...], tuple[Node, ...], bool]


_Step: TypeAlias = tuple[Node, tuple[Node, ...], bool]  # its sources, and whether it works in place


class Graph:
    """Nodes in the order of their computation. Sizes are positions in a list, given later."""

    def __init__(self, copies: int):
        self._copies = copies  # of whatever crosses devices, for micro-batches in flight
        self._size_of: list[int] = []
        self._device_of: list[int] = []
        self._inputs: list[Node] = []
        self._operations: dict[Node, _Operation] = {}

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
        self._operations[node] = device, sources, copies, in_place
        return node

    def _steps(self) -> tuple[list[_Step], list[Node]]:
        """With the copies between devices. A split of the graph begins by making all of its own."""
        steps: list[_Step] = [(node, (), False) for node in self._inputs]
        copied: dict[tuple[Node, int], Node] = {}
        device_of, split = self._device_of, list[_Step]()
        for node, (device, sources, weights, in_place) in self._operations.items():
            if weights or (split and device != device_of[split[-1][0]]):
                steps += split + [(weight, (), False) for weight in weights]
                split = []
            own = list(weights)
            for source in sources:
                if device_of[source] != device and (source, device) not in copied:
                    copied[source, device] = self._tensor(device, self._size_of[source])
                    steps.append((copied[source, device], (source,), False))
                own.append(copied.get((source, device), source))
            split.append((node, tuple(own), in_place))
        return steps + split, list(copied.values())

    def events(self) -> dict[int, list[tuple[Node, int]]]:
        """By device: a node with its size takes room, and with -1 gives it back."""
        steps, copies = self._steps()
        size_of, pinned = self._size_of, {*self._inputs, *copies} if self._copies > 1 else set()
        last_use = {source: node for node, sources, _ in steps for source in sources}
        found: dict[int, list[tuple[Node, int]]] = {device: [] for device in self._device_of}
        own = [found[device] for device in self._device_of]
        for node in sorted(pinned):
            own[node] += [(node, size_of[node])] * self._copies
            last_use.pop(node, None)
        room = list(range(len(size_of)))  # whose room a node has
        for node, sources, in_place in steps:
            ending = [source for source in sources if last_use.get(source) == node]
            if len(ending) > 1:
                ending = list(dict.fromkeys(ending))
            if in_place and (alike := [s for s in ending if size_of[s] == size_of[node]]):
                room[node] = room[alike[0]]
                ending.remove(alike[0])
            elif node not in pinned:
                own[node].append((node, size_of[node]))
            for source in ending:
                own[source].append((room[source], -1))
        return found


def high_water(events: list[tuple[Node, int]], sizes: list[float]) -> float:
    """The end of the highest tensor."""
    end_of: dict[float, float] = {}  # each hole by its start, and the other way round
    start_of: dict[float, float] = {}
    placed: dict[Node, tuple[float, float]] = {}
    top = highest = 0.0
    for node, index in events:
        if index < 0:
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
        size, start, least = sizes[index], top, math.inf
        for low, high in end_of.items() if size else ():
            if size <= high - low and (high - low < least or (high - low == least and low > start)):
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
