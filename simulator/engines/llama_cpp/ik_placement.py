"""Where ik_llama.cpp puts blocks and experts, from llm_load_tensors in its src/llama.cpp."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from simulator.domain.schedule import Context, Layout
from simulator.engines.placements import experts_on_host, largest
from simulator.engines.settings import Override, Settings
from simulator.physics.memory.context import block_bytes
from simulator.units import Floats

_FLOAT_BYTES = 4


def layers_by_bytes(layout: Layout, context: Context, shares: Sequence[float]) -> list[int]:
    """Count each card's layers, where the shares are of bytes and a cut takes the nearest block."""
    sizes, work = _layer_bytes(layout, context)
    offloaded = sizes[layout.home != layout.devices.host]
    before = np.concatenate(([0], offloaded.cumsum()))  # the bytes before each possible cut
    total = before[-1] + work * len(shares)
    ends, end = [], 0
    for cards, share in enumerate(np.cumsum(shares)[:-1] / sum(shares), start=1):
        end += int(np.abs(before[end:] + cards * work - share * total).argmin())
        ends.append(end)
    layers: list[int] = np.diff([0, *ends, len(offloaded)]).tolist()
    return layers


def _layer_bytes(layout: Layout, context: Context) -> tuple[Floats, float]:
    """Size each layer with its cache, before any override, and a card's work buffer."""
    model, table = layout.model, layout.model.table
    is_placed = table.layer >= 0
    sizes = np.zeros(model.n_blocks + 1)
    np.add.at(sizes, table.layer[is_placed], table.n_bytes[is_placed])
    cache_bytes = block_bytes(model, context, 1, False)
    for blocks, n_bytes in zip(model.caches.values(), cache_bytes, strict=True):
        sizes[list(blocks)] += n_bytes
    sizes[model.n_running_blocks : -1] = 0
    embedding = next(tensor for tensor in model.tensors if tensor.name == "token_embd.weight")
    if model.tied_output:
        sizes[-1] += embedding.n_bytes
    last_block = f"blk.{model.n_running_blocks - 1}."
    rows = sum(
        tensor.shape[1]
        for tensor in model.tensors
        if tensor.name.startswith(last_block) and tensor.name.endswith("_exps.weight")
    )
    work = (rows * model.experts_used + 2 * model.width) * context.ubatch * _FLOAT_BYTES
    logits = embedding.shape[1] * context.ubatch * _FLOAT_BYTES
    sizes[-1] += max(logits - work, 0)
    return sizes, work


def last_blocks(layout: Layout, count: int) -> list[Override]:
    """-ncmoe is shared out by the cards' blocks, and takes each one's last that have experts."""
    by_card = _expert_blocks(layout)
    total = sum(map(len, by_card.values()))
    count, rules, before = min(count, total), [], 0
    for own in by_card.values():
        taken = round(count * (before + len(own)) / total) - round(count * before / total)
        rules += _without_last(own, taken)
        before += len(own)
    return rules


def fitted_overrides(
    layout: Layout, settings: Settings, room: Callable[[Settings], Floats]
) -> tuple[Override, ...]:
    """--fit sends the experts of each card's last blocks to RAM until the rest fits.

    With tensors split, it takes the first blocks until every card has room.
    """
    if layout.cut:
        count = layout.model.n_running_blocks

        def all_fit(kept: int) -> bool:
            trial = settings.stating(overrides=tuple(experts_on_host(0, count - kept)))
            return bool((room(trial)[list(layout.group)] >= 0).all())

        return tuple(experts_on_host(0, count - largest(0, count, all_fit)))
    rules: list[Override] = []

    def fits(card: int, own: list[int], kept: int) -> bool:
        trial = (*rules, *_without_last(own, len(own) - kept))
        return bool(room(settings.stating(overrides=trial))[card] >= 0)

    for card, own in _expert_blocks(layout).items():
        kept = largest(0, len(own), partial(fits, card, own))
        rules += _without_last(own, len(own) - kept)
    return tuple(rules)


def _expert_blocks(layout: Layout) -> dict[int, list[int]]:
    table = layout.model.table
    by_card: dict[int, list[int]] = {}
    for block in sorted(set(table.layer[table.is_expert].tolist())):
        if layout.home[block] != layout.devices.host:
            by_card.setdefault(int(layout.home[block]), []).append(block)
    return by_card


def _without_last(blocks: list[int], count: int) -> list[Override]:
    return experts_on_host(blocks[-min(count, len(blocks))], blocks[-1] + 1) if count else []
