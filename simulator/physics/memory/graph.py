"""The larger tensors of one micro-batch, in the order in which llama.cpp computes them."""

from typing import Literal, NamedTuple, TypeAlias

from simulator.domain.caches import Cache
from simulator.domain.store import cached
from simulator.physics.memory.allocator import Graph, Node
from simulator.physics.memory.block_shapes import PARTS, BlockShape

_PIPELINE_COPIES = 4


Unit: TypeAlias = Literal[
    "values", "weight", "logits", "mask", "cells", "scores", "cache", "attended", "choices",
    "pooled",
]  # fmt: skip


class Size(NamedTuple):
    """A tensor takes so many of a unit, whose bytes depend on the context."""

    unit: Unit
    number: int = 1  # of a weight, its position among the blocks' parts
    cache: Cache | None = None


class Block(NamedTuple):
    shape: BlockShape
    devices: tuple[int, ...]  # of each part, and last of its caches
    copied: tuple[bool, ...]  # the same: whether it is stored elsewhere


class Form(NamedTuple):
    """The graph's nodes and their order depend on this alone."""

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


@cached
def events_of(form: Form) -> Events:
    """Tell when each device's tensors take and give back their room."""
    builder = _Builder(form)
    builder.build()
    return Events(tuple(builder.sizes), builder.graph.events())


class _Builder:
    def __init__(self, form: Form):
        self.form, self.graph = form, Graph(_PIPELINE_COPIES if form.pipelined else 1)
        self.sizes: dict[Size, int] = {}
        self.masks: dict[tuple[int, int, bool], Node] = {}
        self.masked: dict[tuple[Node, int], None] = {}  # with each device that uses it
        self.held: list[Node] = []  # until the residual is joined again
        self.number, self.block = 0, form.blocks[0]

    def size(self, size: int | Size) -> int:
        size = size if isinstance(size, Size) else Size("values", size)
        return self.sizes.setdefault(size, len(self.sizes))

    def add(self, device: int, size: int | Size, *sources: Node, in_place: bool = False) -> Node:
        return self.graph.add(device, self.size(size), *sources, in_place=in_place)

    def width(self, part: str) -> int:
        return self.block.shape.widths[PARTS[part]]

    def device(self, part: str) -> int:
        return self.block.devices[PARTS[part]]

    def product(
        self, part: str, size: int, *sources: Node, is_small: bool = False, in_place: bool = False
    ) -> Node:
        """Multiply by the part's weight, or by a small one that lies beside it."""
        index = PARTS[part]
        own = 0 if is_small else Size("weight", self.number * len(PARTS) + index)
        weights = (self.size(own),) if self.block.copied[index] else ()
        device = self.block.devices[index]
        return self.graph.add(device, self.size(size), *sources, weights=weights, in_place=in_place)

    def build(self) -> None:
        form, graph, host = self.form, self.graph, self.form.host
        graph.input(host, self.size(form.width))
        embeddings = graph.input(host, self.size(form.width)) if form.takes_embeddings else None
        state = self.add(host, form.width)
        first = self.device(next(part for part in PARTS if self.width(part)))
        if embeddings is not None:  # The branch for embeddings in place of tokens is never freed.
            self.add(first, form.width, embeddings, self.add(host, form.width))
        if form.streams > 1:
            state = self.add(first, form.streams * form.width, state)
        for number, block in enumerate(form.blocks):
            self.number, self.block = number, block
            if any(device != block.devices[-1] for _, device in self.masked):
                self.keep_masks()
            if self.width("mixer_in") or self.width("mixer_out"):
                part = "mixer_out" if self.width("mixer_out") else "mixer_in"
                state = self.joined(state, part, self.mixer(self.normed(state, part), part))
            if self.width("router") or self.width("dense_up"):
                part = "router" if self.width("router") else "dense_up"
                state = self.joined(state, part, self.feed_forward(self.normed(state, part), part))
        self.keep_masks()
        state = self.add(form.output_device, form.width, state)
        weights = (self.size(Size("weight", -1)),) if form.output_copied else ()
        graph.add(form.output_device, self.size(Size("logits")), state, weights=weights)

    def keep_masks(self) -> None:
        """Blocks that were left out use them too, up to their device's last."""
        for mask, device in self.masked:
            self.add(device, 0, mask)
        self.masked.clear()

    def normed(self, state: Node, part: str) -> Node:
        form, device = self.form, self.device(part)
        if form.streams > 1:
            wide = self.add(device, form.streams * form.width, state)
            if form.gates_streams:
                self.held = [wide]
                wide = self.add(device, form.streams * form.width, wide)
            return self.product(part, form.width, wide, is_small=True)
        normed = self.add(device, form.width, state)
        return self.product(part, form.width, normed, is_small=True, in_place=True)

    def joined(self, state: Node, part: str, result: Node) -> Node:
        device, streams = self.device(part), self.form.streams
        size = streams * self.form.width
        return self.add(device, size, result, state, *self.held, in_place=streams == 1)

    def mask(self, cache: Cache, device: int) -> Node:
        """The host makes it. Older builds send F32, and convert it where it is first used."""
        key = cache.window, cache.ratio, cache.kind == "indexer" and cache.ratio > 1
        if key not in self.masks:
            cache = cache._replace(ratio=cache.ratio * self.form.mask_pool)
            self.masks[key] = self.graph.input(self.form.host, self.size(Size("mask", 1, cache)))
            if self.form.flash_attn and not self.form.half_masks:
                self.masks[key] = self.add(device, Size("cells", 2, cache), self.masks[key])
        self.masked[self.masks[key], device] = None
        return self.masks[key]

    def mixer(self, state: Node, last: str) -> Node:
        caches = self.block.shape.caches
        first = "mixer_in" if self.width("mixer_in") else last
        attended = [cache for cache in caches if cache.heads and cache.kind != "indexer"]
        if attended:
            result = self.attention(state, first, attended)
        else:
            result = self.recurrence(state, first)
        return self.product(last, self.form.width, result)

    def recurrence(self, state: Node, part: str) -> Node:
        device, inner, wide = self.block.devices[-1], self.block.shape.mixer_inner, self.width(part)
        is_mamba = wide > 2 * inner  # its gate is part of the first product
        n_products = 3 if wide == inner else 1  # queries, keys and values apart
        without_gate = wide - inner if is_mamba else wide
        projected, convolved = [], []
        for _ in range(n_products):
            projected.append(self.product(part, wide, state))
            convolved.append(self.add(device, without_gate, projected[-1]))
        activated = [self.add(device, without_gate, one) for one in convolved]
        normed = self.add(device, inner, *activated)
        scanned = self.add(device, inner + inner // 8, normed, *activated)
        normed = self.add(device, inner, scanned)
        gate_sources = projected if is_mamba else [state]
        gate = self.product(part, inner, *gate_sources, is_small=True)
        return self.add(device, inner, normed, gate)

    def attention(self, state: Node, part: str, caches: list[Cache]) -> Node:
        form, shape, cache = self.form, self.block.shape, caches[-1]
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
        for other in shape.caches:
            if other.kind == "indexer":
                needed = [self.selection(state, other, needed)]
        stored: tuple[int, ...] = ()
        if self.block.copied[-1]:
            keys, values = cache._replace(value_values=0), cache._replace(key_values=0)
            stored = self.size(Size("cache", 1, keys)), self.size(Size("cache", 1, values))
        if len(caches) > 1:  # the window and the compressed cells are joined
            needed.append(self.add(device, Size("cache", 1, cache)))
        if form.biases_scores:
            bias = self.add(device, Size("scores", 4, cache), *needed)
            gathered = self.add(device, Size("scores", 4, cache), bias)
            needed = [self.add(device, Size("scores", 2, cache), gathered, bias)]
        if form.flash_attn:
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
        """Make the mask that leaves only the cells that an indexer chose."""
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
        form, results = self.form, []
        if self.width("down") and self.width("up"):
            used, device = form.experts_used, self.device(part)
            chosen = self.add(device, form.experts, self.product(part, form.experts, state))
            inner = used * self.block.shape.expert_inner
            halves = self.halves("gate", "up", used, state, chosen)
            is_gated = len(halves) == 2 or self.width("up") * used > inner
            activated = self.add(self.device("up"), inner, *halves, in_place=not is_gated)
            out = used * self.width("down")
            result = self.product("down", out, activated, chosen)
            if self.width("after_down"):
                result = self.product("after_down", out, result, in_place=True)
            summing = device if self.device("down") == form.host else self.device("down")
            results.append(self.add(summing, form.width, result))
        if self.width("dense_up") and self.width("dense_down"):
            halves = self.halves("dense_gate", "dense_up", 1, state)
            device = self.device("dense_up")
            activated = self.add(device, self.width("dense_up"), *halves, in_place=len(halves) == 1)
            results.append(self.product("dense_down", form.width, activated))
        summed = results or [state]
        return self.add(self.device(part), form.width, *summed, in_place=True)

    def halves(self, gate: str, up: str, copies: int, *sources: Node) -> list[Node]:
        parts = [gate, up] if self.width(gate) else [up]
        return [self.product(part, copies * self.width(part), *sources) for part in parts]
