"""The larger tensors of one micro-batch, in the order in which llama.cpp computes them."""

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from simulator.domain.caches import Cache
from simulator.physics.memory.allocator import Graph, Node
from simulator.physics.memory.block_shapes import PARTS, BlockShape

_PIPELINE_COPIES = 4


Unit: TypeAlias = Literal[
    "values", "weight", "logits", "mask", "cells", "scores", "cache", "attended", "choices",
    "pooled",
]  # fmt: skip


class Size(NamedTuple):
    """So many of a unit whose bytes depend on the context."""

    unit: Unit
    number: int = 1  # of a weight, its position among the blocks' parts
    cache: Cache | None = None


class Block(NamedTuple):
    shape: BlockShape
    devices: tuple[int, ...]  # of each part, and last of its caches
    copied: tuple[bool, ...]  # the same: whether it is stored elsewhere


class Plan(NamedTuple):
    """All that the graph's form depends on."""

    blocks: tuple[Block, ...]
    width: int
    streams: int  # of the residual
    experts: int
    experts_used: int
    host: int
    output_device: int
    output_copied: bool
    flash_attn: bool
    half_masks: bool
    pipelined: bool
    biases_scores: bool
    takes_embeddings: bool  # it has a second input for them
    gates_streams: bool
    mask_pool: int  # cells that share a value of the mask


class Events(NamedTuple):
    sizes: tuple[Size, ...]
    by_device: dict[int, list[tuple[Node, int]]]


@lru_cache(maxsize=1024)
def events_of(plan: Plan) -> Events:
    builder = _Builder(plan)
    builder.build()
    return Events(tuple(builder.sizes), builder.graph.events())


class _Builder:
    def __init__(self, plan: Plan):
        self.plan, self.graph = plan, Graph(_PIPELINE_COPIES if plan.pipelined else 1)
        self.sizes: dict[Size, int] = {}
        self.masks: dict[tuple[int, int, bool], Node] = {}
        self.masked: dict[tuple[Node, int], None] = {}  # with each device that uses it
        self.held: list[Node] = []  # until the residual is joined again
        self.number, self.block = 0, plan.blocks[0]

    def size(self, size: int | Size) -> int:
        size = size if isinstance(size, Size) else Size("values", size)
        return self.sizes.setdefault(size, len(self.sizes))

    def add(self, device: int, size: int | Size, *sources: Node, in_place: bool = False) -> Node:
        return self.graph.add(device, self.size(size), *sources, in_place=in_place)

    def width(self, part: str) -> int:
        return self.block.shape.widths[PARTS.index(part)]

    def device(self, part: str) -> int:
        return self.block.devices[PARTS.index(part)]

    def product(
        self, part: str, size: int, *sources: Node, is_small: bool = False, in_place: bool = False
    ) -> Node:
        """With the part's weight, or with a small one that lies beside it."""
        index = PARTS.index(part)
        own = 0 if is_small else Size("weight", self.number * len(PARTS) + index)
        weights = (self.size(own),) if self.block.copied[index] else ()
        device = self.block.devices[index]
        return self.graph.add(device, self.size(size), *sources, weights=weights, in_place=in_place)

    def build(self) -> None:
        plan, graph, host = self.plan, self.graph, self.plan.host
        given = [graph.input(host, self.size(plan.width)) for _ in range(1 + plan.takes_embeddings)]
        state = self.add(host, plan.width)
        first = next(
            d for d, w in zip(self.block.devices, self.block.shape.widths, strict=False) if w
        )
        if (
            plan.takes_embeddings
        ):  # the branch for embeddings given in place of tokens is never freed
            self.add(first, plan.width, given[1], self.add(host, plan.width))
        if plan.streams > 1:
            state = self.add(first, plan.streams * plan.width, state)
        for number, block in enumerate(plan.blocks):
            self.number, self.block = number, block
            if any(device != self.block.devices[-1] for _, device in self.masked):
                self.keep_masks()
            if self.width("mixer_in") or self.width("mixer_out"):
                part = "mixer_out" if self.width("mixer_out") else "mixer_in"
                state = self.joined(state, part, self.mixer(self.normed(state, part), part))
            if part := next((p for p in ("router", "dense_up") if self.width(p)), ""):
                state = self.joined(state, part, self.feed_forward(self.normed(state, part), part))
        self.keep_masks()
        state = self.add(plan.output_device, plan.width, state)
        weights = (self.size(Size("weight", -1)),) * plan.output_copied
        graph.add(plan.output_device, self.size(Size("logits")), state, weights=weights)

    def keep_masks(self) -> None:
        """Blocks that were left out use them too, up to their device's last."""
        for mask, device in self.masked:
            self.add(device, 0, mask)
        self.masked.clear()

    def normed(self, state: Node, part: str) -> Node:
        plan, device = self.plan, self.device(part)
        if plan.streams > 1:
            wide = self.add(device, plan.streams * plan.width, state)
            if plan.gates_streams:
                self.held = [wide]
                wide = self.add(device, plan.streams * plan.width, wide)
            return self.product(part, plan.width, wide, is_small=True)
        normed = self.add(device, plan.width, state)
        return self.product(part, plan.width, normed, is_small=True, in_place=True)

    def joined(self, state: Node, part: str, result: Node) -> Node:
        plan = self.plan
        size = plan.streams * plan.width
        return self.add(
            self.device(part), size, result, state, *self.held, in_place=plan.streams == 1
        )

    def mask(self, cache: Cache, device: int) -> Node:
        """Made by the host. Older builds send F32, and convert it where it is first used."""
        key = cache.window, cache.ratio, cache.kind == "indexer" and cache.ratio > 1
        if key not in self.masks:
            cache = cache._replace(ratio=cache.ratio * max(self.plan.mask_pool, 1))
            self.masks[key] = self.graph.input(self.plan.host, self.size(Size("mask", 1, cache)))
            if self.plan.flash_attn and not self.plan.half_masks:
                self.masks[key] = self.add(device, Size("cells", 2, cache), self.masks[key])
        self.masked[self.masks[key], device] = None
        return self.masks[key]

    def mixer(self, state: Node, last: str) -> Node:
        caches = self.block.shape.caches
        first = "mixer_in" if self.width("mixer_in") else last
        if attended := [cache for cache in caches if cache.heads and cache.kind != "indexer"]:
            result = self.attention(state, first, attended)
        else:
            result = self.recurrence(state, first)
        return self.product(last, self.plan.width, result)

    def recurrence(self, state: Node, part: str) -> Node:
        device, inner, wide = self.block.devices[-1], self.block.shape.mixer_inner, self.width(part)
        is_mamba = wide > 2 * inner  # its gate is part of the first product
        count = 3 if wide == inner else 1  # queries, keys and values apart
        convolved, held = [], []
        for _ in range(count):
            projected = self.product(part, wide, state)
            convolved.append(self.add(device, wide - inner * is_mamba, projected))
            held += [projected] * is_mamba
        convolved = [self.add(device, wide - inner * is_mamba, one) for one in convolved]
        normed = self.add(device, inner, *convolved)
        scanned = self.add(device, inner + inner // 8, normed, *convolved)
        normed = self.add(device, inner, scanned)
        gate = self.product(part, inner, *held or [state], is_small=True)
        return self.add(device, inner, normed, gate)

    def attention(self, state: Node, part: str, caches: list[Cache]) -> Node:
        plan, shape, cache = self.plan, self.block.shape, caches[-1]
        device, near = self.block.devices[-1], self.device(part)
        projected = self.product(part, self.width(part), state)
        if cache.kind == "MLA":
            out = cache.operations // 2 - cache.heads * cache.key_values
            absorbed = self.product(part, out, projected, is_small=True)
            rotated = self.add(near, cache.heads * cache.key_values - out, projected)
            query = self.add(near, cache.heads * cache.key_values, absorbed, rotated)
        else:
            size = cache.heads * cache.key_values // cache.kv_heads
            out = cache.operations // 2 - size
            query = self.add(near, size, projected)
        value = self.product(part, cache.value_values, state, is_small=True)
        key = self.product(part, cache.key_values, state, is_small=True)
        self.add(device, 0, self.add(near, cache.key_values, key), value)
        needed = [self.mask(one, device) for one in caches]
        for indexer in (one for one in shape.caches if one.kind == "indexer"):
            needed = [self.selection(state, indexer, needed)]
        halves = cache._replace(value_values=0), cache._replace(key_values=0)
        stored = tuple(
            [self.size(Size("cache", 1, half)) for half in halves if self.block.copied[-1]]
        )
        if len(caches) > 1:  # the window and the compressed cells are joined
            needed.append(self.add(device, Size("cache", 1, cache)))
        if plan.biases_scores:
            bias = self.add(device, Size("scores", 4, cache), *needed)
            gathered = self.add(device, Size("scores", 4, cache), bias)
            needed = [self.add(device, Size("scores", 2, cache), gathered, bias)]
        if plan.flash_attn:
            size = self.size(Size("attended", out, cache))
            result = self.graph.add(device, size, query, *needed, weights=stored)
        else:
            size = self.size(Size("scores", 4, cache))
            scores = self.graph.add(device, size, query, *needed, weights=stored)
            result = self.add(device, out, self.add(device, out, scores))
        if cache.kind == "MLA":
            result = self.add(near, shape.mixer_inner, self.add(near, shape.mixer_inner, result))
        elif self.width(part) == 2 * out:  # half of the first product is a gate
            result = self.add(near, out, self.add(near, out, projected), result, in_place=True)
        elif out > shape.mixer_inner:
            result = self.add(near, shape.mixer_inner, self.add(near, out, result))
        return result

    def selection(self, state: Node, indexer: Cache, masks: list[Node]) -> Node:
        """The mask that leaves only the cells that an indexer chose."""
        device, mask = self.block.devices[-1], self.mask(indexer, self.block.devices[-1])
        if indexer.value_values:  # it chooses runs of cells, for each head apart
            chosen = self.add(device, Size("choices", 4, indexer), mask)
            chosen = self.add(device, Size("choices", 4, indexer), chosen)
            return self.add(device, Size("choices", 2, indexer), chosen, *masks)
        if 2 * indexer.heads * indexer.key_values > indexer.operations:  # its keys are pooled
            self.add(device, 0, self.add(device, Size("pooled", 4, indexer)))
        asking = self.add(device, indexer.operations // 2, state)
        scores = self.add(device, Size("cells", 4, indexer), asking, mask)
        return self.add(device, Size("cells", 2, indexer), scores, *masks)

    def feed_forward(self, state: Node, part: str) -> Node:
        plan, results = self.plan, []
        if self.width("down") and self.width("up"):
            used, device = plan.experts_used, self.device(part)
            chosen = self.add(device, plan.experts, self.product(part, plan.experts, state))
            inner = used * self.block.shape.expert_inner
            halves = [
                self.product(half, used * self.width(half), state, chosen)
                for half in ("gate", "up")
                if self.width(half)
            ]
            is_gated = len(halves) == 2 or self.width("up") * used > inner
            activated = self.add(self.device("up"), inner, *halves, in_place=not is_gated)
            result = self.product("down", used * self.width("down"), activated, chosen)
            if self.width("after_down"):
                result = self.product(
                    "after_down", used * self.width("down"), result, in_place=True
                )
            summing = device if self.device("down") == plan.host else self.device("down")
            results.append(self.add(summing, plan.width, result))
        if self.width("dense_up") and self.width("dense_down"):
            halves = [
                self.product(half, self.width(half), state)
                for half in ("dense_gate", "dense_up")
                if self.width(half)
            ]
            device = self.device("dense_up")
            activated = self.add(device, self.width("dense_up"), *halves, in_place=len(halves) == 1)
            results.append(self.product("dense_down", plan.width, activated))
        return self.add(self.device(part), plan.width, *results or [state], in_place=True)
