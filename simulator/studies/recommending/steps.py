"""What would it take to run a better model?"""

import math
from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.progress import Progress
from simulator.readers.machine import catalogue
from simulator.readers.machine.figures import with_card_named, with_figures, with_gpus
from simulator.studies.buying.purchases import Purchase, is_laptop, ram_upgrades
from simulator.studies.recommending import notes
from simulator.studies.recommending.search import Finder, Found

LEVEL_POINTS = 3  # Ratings cannot tell models so close apart.
_WORTH_A_STEP = 1.0  # points
_MOST_GROWTH, _MODEST_GIB = 4, 32  # RAM grows at most so many times, or to this size
_ADDED_VRAM_GIB = (4, 8, 16, 24)
_FIRST_CARDS = ("RTX 5060 Ti 16GB", "RTX 3090")
_SLOWER = 0.5


def steps_up(
    finder: Finder, tok_s: float, pick: Found | None, progress: Progress
) -> list[tuple[Note, Found]]:
    """Find the least of each kind of change that gives a clearly better model."""
    above = points_to_beat(pick)
    steps = []
    for changes in progress((_more_ram, _more_vram), "Trying larger machines"):
        for change, machine in changes(finder.machine):
            if found := Finder(finder.shelf, machine, finder.goal).best(tok_s, above):
                steps.append((change, found))
                break
    if pick and (found := finder.best(tok_s * _SLOWER, above, progress)):
        steps.append((notes.LessSpeed(tok_s * _SLOWER), found))
    return steps


def points_to_beat(pick: Found | None) -> float:
    """A step up is another model, and not a larger file of the same one."""
    if pick is None:
        return -math.inf
    assert pick.way.quality.rating is not None
    return max(pick.way.quality.rating.value, pick.way.points + _WORTH_A_STEP)


def _more_ram(machine: Machine) -> Iterator[tuple[Note, Machine]]:
    size = machine.ram.size_gib or math.inf
    most = max(_MOST_GROWTH * size, _MODEST_GIB)
    if machine.has_integrated_gpu or machine.ram.type.startswith("LP"):
        for gib in _sizes_sold(machine) or (2 * size, 4 * size):
            if size < gib <= most:
                yield notes.LargerMachine(gib), with_figures(machine, {"ram_gib": gib})
        return
    kits: dict[float, Purchase] = {}  # The first of each size is the one at the present speed.
    for kit in ram_upgrades(machine):
        if kit.kind == "more ram" and not kit.is_addition:
            kits.setdefault(kit.machine.ram.size_gib or 0, kit)
    for gib, kit in kits.items():
        if gib <= most:
            yield notes.MoreRam(gib - size, kit.name), kit.machine


def _sizes_sold(machine: Machine) -> list[float]:
    for gpu in machine.gpus:
        if gpu.integrated and (row := catalogue.index("unified").get(gpu.name)):
            return [float(size) for size in row["memory_options_gib"].split("|") if size]
    return []


def _more_vram(machine: Machine) -> Iterator[tuple[Note, Machine]]:
    if machine.has_integrated_gpu or is_laptop(machine):
        return
    if not machine.gpus:
        for name in _FIRST_CARDS:
            yield notes.FirstCard(name), with_card_named(machine, name)
        return
    first, *others = machine.gpus
    for gib in _ADDED_VRAM_GIB:
        free_mib = first.free_mib and first.free_mib + gib * 1024
        larger = replace(first, vram_gib=first.vram_gib + gib, free_mib=free_mib)
        yield notes.MoreVram(gib), with_gpus(machine, (larger, *others))
