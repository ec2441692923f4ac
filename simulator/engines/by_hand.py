"""Lay the rules of --place over an engine's layout."""

from dataclasses import replace

import numpy as np

from simulator.domain.machine import PLACES
from simulator.domain.schedule import Layout, Where
from simulator.domain.store import cached
from simulator.engines.hand_rules import taken_by
from simulator.engines.settings import HandRule
from simulator.errors import InputError
from simulator.units import Ints


def placed_by_hand(layout: Layout, rules: tuple[HandRule, ...]) -> Layout:
    return _placed(layout, rules) if rules else layout


@cached
def _placed(layout: Layout, rules: tuple[HandRule, ...]) -> Layout:
    table, drive = layout.model.table, layout.devices.drive
    (tensors, caches), (products, attention) = layout.stored, layout.computed
    tensors_in_place, caches_in_place = layout.tensors_in_place, layout.caches_in_place
    pipelined = layout.pipelined
    for rule, own, blocks in taken_by(rules, layout.model):
        # As -ot does, a rule ends the pipeline, unless it takes only the tables ahead of it.
        pipelined = pipelined and not (blocks.any() or (table.layer[own] >= 0).any())
        stored, computed = _devices(rule, layout)
        tensors = np.where(own, stored[table.layer], tensors)
        products = np.where(own, computed[table.layer], products)
        tensors_in_place = np.where(own, rule.tier == "shared", tensors_in_place)
        # With the rest of its block, a cache goes to the memory of whichever device computes.
        is_alone = rule.part == "cache"
        caches = np.where(blocks, (stored if is_alone else computed)[:-1], caches)
        attention = np.where(blocks, computed[:-1], attention)
        caches_in_place = np.where(blocks, is_alone and rule.tier == "shared", caches_in_place)
    return replace(
        layout,
        stored=Where(tensors, caches),
        computed=Where(products, attention),
        tensors_in_place=tensors_in_place,
        caches_in_place=caches_in_place,
        lazy=layout.lazy & (tensors == drive),
        pipelined=pipelined,
    )


def _devices(rule: HandRule, layout: Layout) -> tuple[Ints, Ints]:
    """Return, by layer, where the rule's tier stores and where it computes."""
    devices = layout.devices
    host, card = np.full_like(layout.home, devices.host), np.full_like(layout.home, rule.gpu)
    if rule.tier == "gpu":
        return card, card
    if rule.tier == "ram":
        return host, host
    if rule.tier == "nvme":
        return np.full_like(host, devices.drive), host
    if rule.tier not in PLACES:
        return np.full_like(host, devices.tiers[rule.gpu]), host
    first = next((device for device in layout.group if devices.is_local_gpu(device)), None)
    if first is None:
        raise InputError(f"--place {rule.text}: {rule.tier} needs a GPU of this computer in use")
    return host, layout.nearest_gpu(first)


def unmet_rules(layout: Layout, rules: tuple[HandRule, ...]) -> list[HandRule]:
    """List the rules that this layout does not already follow."""
    wanted = placed_by_hand(layout, rules)
    tensors = layout.tensors_in_place != wanted.tensors_in_place
    blocks = layout.caches_in_place != wanted.caches_in_place
    for now, then in ((layout.stored, wanted.stored), (layout.computed, wanted.computed)):
        tensors |= now.tensors != then.tensors
        blocks |= now.caches != then.caches
    return [
        taken.rule
        for taken in taken_by(rules, layout.model)
        if (taken.tensors & tensors).any() or (taken.blocks & blocks).any()
    ]
