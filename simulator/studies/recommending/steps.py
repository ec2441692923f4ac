"""What would it take to run a better model?"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.progress import Progress
from simulator.readers.machine import catalogue
from simulator.readers.machine.figures import with_card_named, with_figures, with_gpus
from simulator.studies.buying.purchases import is_laptop, ram_upgrades
from simulator.studies.recommending import notes
from simulator.studies.recommending.search import Finder, Found

WORTH_A_STEP = 1.0  # points
_MOST_RAM = 4  # times what it has
_ADDED_VRAM_GIB = (4, 8, 16, 24)
_FIRST_CARDS = ("RTX 5060 Ti 16GB", "RTX 3090")
_SLOWER = 0.5


def steps_up(
    finder: Finder, tok_s: float, pick: Found | None, progress: Progress
) -> list[tuple[Note, Found]]:
    """Find the least of each kind of change that gives a clearly better model."""
    above = pick.way.points + WORTH_A_STEP if pick else -math.inf
    steps = []
    for changes in progress((_more_ram, _more_vram), "Trying larger machines"):
        for change, machine in changes(finder.machine):
            if found := Finder(finder.shelf, machine, finder.goal).best(tok_s, above):
                steps.append((change, found))
                break
    if pick and (found := finder.best(tok_s * _SLOWER, above, progress)):
        steps.append((notes.LessSpeed(tok_s * _SLOWER), found))
    return steps


def _more_ram(machine: Machine) -> Iterator[tuple[Note, Machine]]:
    size = machine.ram.size_gib or math.inf
    if machine.has_integrated_gpu:
        for gib in _sizes_sold(machine):
            if size < gib <= _MOST_RAM * size:
                yield notes.LargerMachine(gib), with_figures(machine, {"ram_gib": gib})
        return
    kits = {}  # The first of each size is the one at the present speed.
    for kit in ram_upgrades(machine):
        if kit.kind == "more ram" and not kit.is_addition:
            kits.setdefault(kit.machine.ram.size_gib or 0, kit)
    for gib, kit in kits.items():
        if gib <= _MOST_RAM * size:
            yield notes.MoreRam(gib - size, kit.name), kit.machine


def _sizes_sold(machine: Machine) -> Iterable[float]:
    chip = next(gpu for gpu in machine.gpus if gpu.integrated)
    row = catalogue.index("unified").get(chip.name)
    return map(float, row["memory_options_gib"].split("|")) if row else ()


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
