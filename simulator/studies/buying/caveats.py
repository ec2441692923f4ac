"""Find what a buyer must know of a part beside its speed, and what would not work at all."""

import re
from collections.abc import Iterator, Sequence

from simulator.domain.machine import Cpu, Gpu, Machine
from simulator.domain.notes import Note
from simulator.readers.machine import catalogue
from simulator.studies.buying.notes import Caveat, Drawback, FixedMemory, OtherBackend, SeveralCards

# All but the cards, under load. Judgements, since the tables have no figure for CPUs.
_HOST_WATTS = {"desktop": 200, "mobile": 100, "workstation": 300, "server": 300}
_UNIFIED_WATTS, _LARGE_UNIFIED_WATTS, _UNRATED_CARD_WATTS = 200, 350, 300
_AROUND_A_CHIP_WATTS = 50
_NOTABLE_WATTS = 75
_LEGACY = ("Maxwell", "Pascal", "Volta")


def watts_of(machine: Machine) -> float:
    watts = 0.0
    for computer in machine.computers:
        chips = [gpu for gpu in computer.gpus if gpu.integrated]
        if chips:
            watts += _unified_watts(chips[0])
        else:
            watts += _HOST_WATTS.get(computer.cpu.kind, _HOST_WATTS["server"])
        watts += sum(g.watts or _UNRATED_CARD_WATTS for g in computer.gpus if not g.integrated)
    return watts


def _unified_watts(chip: Gpu) -> float:
    row = catalogue.index("unified").entries.get(chip.name)
    if row and row["chip_w"]:
        return float(row["chip_w"]) + _AROUND_A_CHIP_WATTS
    return _LARGE_UNIFIED_WATTS if "Ultra" in chip.name else _UNIFIED_WATTS


def is_headless(card: Gpu) -> bool:
    return card.kind == "datacenter"


def is_modded(card: Gpu) -> bool:
    row = catalogue.index("gpus").entries.get(card.name)
    return bool(row and "memory mod" in row["note"])


def is_unusual(card: Gpu) -> bool:
    return is_headless(card) or is_modded(card)


def has_graphics(cpu: Cpu) -> bool:
    """This goes by the makers' naming. A server's board has a console; an unknown CPU may not."""
    if cpu.kind != "desktop" or not cpu.vendor:
        return cpu.kind in ("server", "mobile")
    row = catalogue.index("cpus").entries.get(cpu.name)
    if row and any(alias.endswith("F") for alias in row["aliases"].split("|")):
        return False  # the row stands for its version without graphics too
    ending = "".join(re.findall(r"\d{3}([A-Z]\w*)", cpu.name))
    if cpu.vendor == "AMD" and cpu.architecture not in ("Zen 4", "Zen 5"):
        return ending.startswith("G")
    return "F" not in ending and (cpu.vendor == "AMD" or "X" not in ending)


def would_work(machine: Machine, bought: Sequence[Gpu]) -> bool:
    lacks_display = all(map(is_headless, machine.gpus)) and not has_graphics(machine.cpu)
    lacks_driver = machine.os != "linux" and any(c.name.startswith("Instinct") for c in bought)
    architectures = {gpu.architecture for gpu in machine.gpus}
    # Blackwell needs NVIDIA's open driver, which the old cards cannot use.
    clashes = "Blackwell" in architectures and not architectures.isdisjoint(_LEGACY)
    return not (bought and (lacks_display or lacks_driver or clashes))


def caveats_of(machine: Machine, bought: Sequence[Gpu], before: Machine | None) -> Iterator[Note]:
    for card in bought:
        yield from _of_card(card, machine.os)
    if bought and before and before.gpus and machine.backend != before.backend:
        yield OtherBackend(machine.backend)
    cards = [gpu for gpu in machine.gpus if not gpu.integrated]
    if bought and len(cards) > 1:
        yield SeveralCards(len(cards))
    if bought and before and watts_of(machine) > watts_of(before) + _NOTABLE_WATTS:
        yield Caveat(Drawback.MORE_POWER)
    if machine.cpu.kind == "server" and not before:
        yield Caveat(Drawback.SERVER_BOARD)
    if machine.has_integrated_gpu:
        yield FixedMemory(machine.gpus[0].vendor)


def _of_card(card: Gpu, os: str) -> Iterator[Note]:
    if is_headless(card):
        yield Caveat(Drawback.HEADLESS, card.name)
        if os != "linux":
            yield Caveat(Drawback.DATA_CENTRE_DRIVER, card.name)
    if is_modded(card):
        yield Caveat(Drawback.MODDED, card.name)
    if card.architecture in _LEGACY:
        yield Caveat(Drawback.OLD_CUDA, card.name)
    if card.architecture == "GCN 5.1":
        yield Caveat(Drawback.OLD_ROCM, card.name)
    if card.vendor == "Intel":
        yield Caveat(Drawback.INTEL)
