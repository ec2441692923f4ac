"""Settle the figures of each card."""

import re
from dataclasses import replace

from simulator.domain.machine import Gpu, Pcie
from simulator.errors import InputError
from simulator.readers.machine import catalogue, notes
from simulator.readers.machine.chips import Chip
from simulator.readers.machine.description import GpuDescription
from simulator.readers.machine.draft import Draft
from simulator.readers.machine.gpus import Found, find_gpu, unknown_gpu
from simulator.readers.machine.nvlink import with_nvlink
from simulator.readers.machine.spellings import named_gpus, size_in, without_notes


def settle_cards(draft: Draft) -> tuple[list[Gpu], Chip | None]:
    """A GPU that shares the host's memory is returned apart, since it is settled with the host."""
    cards: list[Gpu] = []
    chip, unified = None, draft.stated.unified
    for stated in [unified, *draft.stated.gpu] if unified else draft.stated.gpu:
        name = _name_of_each(stated.like or stated.name, stated.count)
        found = find_gpu(name, stated.vram_gib, draft.stated.cpu.name)
        if stated is unified and (found is None or found.is_card):
            found = Found("unified", catalogue.index("unified").find(name))
        is_unlisted = not stated.like and (found is None or found.doubt)
        if is_unlisted and stated.vram_gib and stated.bandwidth_gbs:
            cards += [_unlisted_card(draft, stated, stated.bandwidth_gbs)] * stated.count
            continue
        if found is None:
            raise unknown_gpu(name)
        if found.is_card:
            cards += [_listed_card(draft, stated, found)] * stated.count
        elif chip is None:
            chip = Chip(stated, found)
        else:
            raise InputError(f"{name} is a second integrated GPU; a machine has at most one")
        if found.doubt and not stated.bandwidth_gbs:
            draft.warnings.append(found.doubt)
    if chip and chip.found.doubt:
        draft.assumed["gpu"] = chip.found.doubt
    return cards, chip


def _name_of_each(name: str, count: int) -> str:
    """The size beside several cards may be that of all, as in '2x RTX 3090 (48GB)'."""
    bare, size = size_in(without_notes(name).replace("total", ""))
    if count == 1 or not size:
        return name
    sized = [find_gpu(f"{bare} {gib:g}GB") for gib in (size, size / count)]
    is_of_each, is_of_all = (found and found.is_card and not found.doubt for found in sized)
    if is_of_all and (not is_of_each or "total" in name.lower()):
        return f"{bare} {size / count:g}GB"
    is_usual = sized[0] == find_gpu(bare)
    if is_of_all and not is_usual and re.search(r"\(\d+ ?gi?b( vram)?\)", name, re.IGNORECASE):
        raise InputError(
            f"{name!r} may give the memory of each card or of all {count}; "
            f"write '{bare} {size:g}GB' or '{bare} {size / count:g}GB'"
        )
    return name


def _listed_card(draft: Draft, stated: GpuDescription, found: Found) -> Gpu:
    typed = stated.like or stated.name
    gpu = replace(catalogue.gpu_of(found.row), pcie_gbs=found.link_gbs)
    sizes = {sibling["vram_gib"] for sibling in catalogue.gpu_family(found.row["family"])}
    if len(sizes) > 1 and not stated.vram_gib and "gb" not in typed.lower():
        draft.assumed["gpu_size"] = notes.CardSizeAssumed(typed, gpu.name)
    if found.doubt:
        draft.assumed["gpu"] = found.doubt
    is_another_card = found.doubt and len(named_gpus(typed)) == 1
    if is_another_card or (stated.like and stated.name):
        gpu = replace(gpu, name=stated.name or typed)
    return with_nvlink(draft, stated, stated.applied_to(gpu), found.row["name"])


def _unlisted_card(draft: Draft, stated: GpuDescription, bandwidth_gbs: float) -> Gpu:
    """Scale the catalogue's median recent desktop card to this bandwidth."""
    recent = [
        catalogue.gpu_of(row)
        for row in catalogue.rows("gpus")
        if (row["vendor"], row["kind"]) == ("NVIDIA", "desktop") and int(row["launch_year"]) >= 2022
    ]
    median = sorted(recent, key=lambda gpu: gpu.fp32_tflops / gpu.bandwidth_gbs)[len(recent) // 2]
    name, fp32 = stated.name or "unnamed GPU", stated.fp32_tflops
    if fp32 is None:
        fp32 = median.fp32_tflops * bandwidth_gbs / float(median.bandwidth_gbs)
        draft.assumed["gpu"] = notes.GpuComputeAssumed(name, fp32)
    scale = fp32 / median.fp32_tflops
    scaled = replace(
        median,
        name=name,
        fp32_tflops=fp32,
        matrix_tflops=median.matrix_tflops * scale,
        compute_units=min(round(median.compute_units * scale), 200),
        connector=Pcie(6, 16),
        launch_usd=None,
        watts=None,
        has_known_maker=False,
    )
    return with_nvlink(draft, stated, stated.applied_to(scaled))
