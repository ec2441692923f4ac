"""The rules of --place, WHAT[:BLOCKS]=WHERE, and what each one takes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simulator.domain.blocks import parse_blocks
from simulator.domain.machine import CARD_PLACE, PLACES, Machine
from simulator.domain.model import Model
from simulator.domain.names import suggestion
from simulator.domain.notes import Note
from simulator.domain.tensors import Role
from simulator.engines import notes
from simulator.engines.patterns import check_pattern, matched_by
from simulator.engines.settings import HandRule, Override
from simulator.errors import InputError
from simulator.units import Mask

MAX_RULES = 1000
_USUALLY_MEANT = {
    "cpu": "ram", "host": "ram", "vram": "gpu", "cuda": "gpu",
    "disk": "nvme", "drive": "nvme", "ssd": "nvme",
}  # fmt: skip
_ROLES = {
    "experts": Role.EXPERT,
    "shared_experts": Role.SHARED_EXPERT,
    "ffn": Role.DENSE_FFN,
    "attention": Role.MIXER,
    "embeddings": Role.LOOKUP,
    "output": Role.OUTPUT,
}
_PARTS = (*_ROLES, "cache", "all")
_RULE = re.compile(r"\s*(?:/(?P<pattern>.+)/|(?P<part>[^:=/]*?))\s*(?::(?P<blocks>[^=]*))?=([^=]*)")


class Taken(NamedTuple):
    """What a rule places: what it matches, less what earlier rules took."""

    rule: HandRule
    tensors: Mask
    blocks: Mask  # whose caches it takes


def read_rules(place: object, model: Model, machine: Machine) -> tuple[HandRule, ...]:
    texts = [place] if isinstance(place, str) or not isinstance(place, Iterable) else list(place)
    if len(texts) > MAX_RULES:
        raise InputError(f"{len(texts)} rules for --place is over the limit of {MAX_RULES}")
    rules = []
    for text in texts:
        try:
            rules.append(_read_rule(text, model, machine))
        except InputError as error:
            raise InputError(f"--place {str(text)[:80]}: {error}") from None
    return tuple(rules)


def _read_rule(text: object, model: Model, machine: Machine) -> HandRule:
    match = _RULE.fullmatch(text) if isinstance(text, str) and len(text) < 20_000 else None
    if not match:
        raise InputError("write a rule as WHAT[:BLOCKS]=WHERE, such as experts:0-11=nvme")
    part = re.sub(r"[\s-]", "_", (match["part"] or "").lower())
    if match["pattern"]:
        check_pattern(match["pattern"], model.table.names)
    elif part not in _PARTS:
        raise InputError(
            f"unknown part {part!r}.{suggestion(part, _PARTS, 1, 0.6)} "
            f"Use {', '.join(_PARTS)} or /pattern/"
        )
    blocks = None if match["blocks"] is None else _blocks(match["blocks"], part, model)
    tier, gpu = _where(" ".join(match[4].lower().split()), machine)
    return HandRule(match[0].strip(), part, match["pattern"] or "", blocks, tier, gpu)


def _blocks(text: str, part: str, model: Model) -> tuple[int, ...]:
    if part in ("embeddings", "output"):
        raise InputError(f"{part} belongs to no block; leave the blocks out")
    blocks, last = parse_blocks(text, most=model.n_blocks), model.n_blocks - 1
    if blocks[-1] > last:
        raise InputError(f"block {blocks[-1]} is past the end: {model.name} has blocks 0 to {last}")
    return tuple(blocks)


def _where(text: str, machine: Machine) -> tuple[str, int]:
    """Give the place's name, and its number among the cards or among the machine's own tiers."""
    if (number := machine.tier_number(text)) is not None:
        return machine.tiers[number].name, number
    card = CARD_PLACE.fullmatch(text)
    if not card and text not in PLACES:
        names = [*PLACES, *(tier.name for tier in machine.tiers)]
        hint = suggestion(_USUALLY_MEANT.get(text, text), names, 1, 0.6)
        raise InputError(
            f"unknown tier {text!r}.{hint} Use gpu, gpu1 and so on, {', '.join(names[1:])}, "
            "or add a [[tier]] to a machine file"
        )
    if not card:
        return text, 0
    number, count = int(card[1] or 0), len(machine.all_gpus)
    if number >= count:
        has = f"{count} GPU(s), numbered from gpu0" if count else "no GPU"
        raise InputError(f"there is no {text}: the machine has {has}")
    return "gpu", number


def _matches(rule: HandRule, model: Model) -> tuple[Mask, Mask]:
    table, blocks = model.table, np.zeros(model.n_blocks, dtype=bool)
    if rule.pattern:
        tensors = matched_by(model, Override(rule.pattern))
    elif rule.part == "embeddings":
        tensors = table.layer < 0
    elif rule.part in _ROLES:
        tensors = table.role == _ROLES[rule.part]
    else:
        tensors = np.full(len(table.layer), rule.part == "all")
        blocks = np.isin(np.arange(model.n_blocks), sum(model.caches.values(), ()))
    if rule.blocks is None:
        return tensors, blocks
    listed = np.isin(np.arange(model.n_blocks), rule.blocks)
    return tensors & np.isin(table.layer, rule.blocks), blocks & listed


def taken_by(rules: Sequence[HandRule], model: Model) -> Iterator[Taken]:
    """The first rule that matches wins."""
    tensors_left = np.ones(len(model.table.names), dtype=bool)
    blocks_left = np.ones(model.n_blocks, dtype=bool)
    for rule in rules:
        tensors, blocks = _matches(rule, model)
        yield Taken(rule, tensors & tensors_left, blocks & blocks_left)
        tensors_left, blocks_left = tensors_left & ~tensors, blocks_left & ~blocks


def idle_rule_warnings(rules: Sequence[HandRule], model: Model) -> Iterator[Note]:
    for rule, tensors, blocks in taken_by(rules, model):
        if not tensors.any() and not blocks.any():
            is_shadowed = any(mask.any() for mask in _matches(rule, model))
            yield notes.IdleHandRule(rule.text, is_shadowed)
