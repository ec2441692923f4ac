"""Settle which cards have NVLink, and at what rate."""

import re
from dataclasses import replace

from simulator.domain.machine import MAX_GPUS, Gpu, Machine, NvLink
from simulator.errors import InputError
from simulator.readers.machine import catalogue, notes
from simulator.readers.machine.description import GpuDescription
from simulator.readers.machine.draft import Draft
from simulator.units import Quantity


def nvlink_row(name: str) -> catalogue.Row | None:
    return next((row for row in catalogue.rows("nvlink") if re.fullmatch(row["cards"], name)), None)


def linked_at(gpu: Gpu, bandwidth_gbs: Quantity, listed_as: str = "") -> Gpu:
    """A card that is sold without NVLink is imagined with one that joins any number."""
    if gpu.nvlink:
        return replace(gpu, nvlink=gpu.nvlink._replace(bandwidth_gbs=bandwidth_gbs))
    row = nvlink_row(listed_as or gpu.name)
    most_cards = int(row["most_cards"]) if row else MAX_GPUS
    return replace(gpu, nvlink=NvLink(bandwidth_gbs, most_cards))


def with_nvlink(draft: Draft, stated: GpuDescription, gpu: Gpu, listed_as: str = "") -> Gpu:
    """A bridge must be stated. Modules that are sold on a board with NVLink have it by default."""
    row = nvlink_row(listed_as)
    is_wanted = draft.stated.nvlink if stated.nvlink is None else stated.nvlink
    if is_wanted is False:
        return gpu
    if stated.nvlink_gbs:
        return linked_at(gpu, stated.nvlink_gbs, listed_as)
    if row is None:
        if stated.nvlink:
            raise InputError(_lacking(gpu.name))
        return gpu
    if is_wanted is None and row["built_in"] != "yes":
        return gpu
    if is_wanted is None and sum(card.count for card in draft.stated.gpu) > 1:
        draft.assumed["nvlink"] = notes.NvLinkAssumed(float(row["bandwidth_gbs"]))
    return linked_at(gpu, float(row["bandwidth_gbs"]), listed_as)


def _lacking(cards: str) -> str:
    return f"no NVLink is listed for {cards}; leave it out, or state its rate as nvlink_gbs"


def checked_nvlink(draft: Draft, machine: Machine) -> Machine:
    """NVLink that was asked for is never dropped in silence."""
    cards = draft.stated.gpu
    is_stated = draft.stated.nvlink or any(card.nvlink or card.nvlink_gbs for card in cards)
    if draft.stated.nvlink and not any(gpu.nvlink for gpu in machine.gpus):
        raise InputError(_lacking(machine.gpus[0].name if machine.gpus else "a machine of no GPU"))
    if machine.nvlinked:
        return machine
    assumed = dict(machine.assumed)
    assumed.pop("nvlink", None)
    unused = [notes.NvLinkUnused(is_for_software=not machine.has_nccl)] if is_stated else []
    return replace(machine, assumed=assumed, warnings=(*machine.warnings, *unused))
