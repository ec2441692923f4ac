"""What a buyer must know of a part beside its speed, and what would not work at all."""

import re
from collections.abc import Iterator, Sequence

from simulator.domain.machine import Cpu, Gpu, Machine
from simulator.readers.machine import catalogue

# All but the cards, under load. Judgements, since the tables have no figure for CPUs.
_HOST_WATTS = {"desktop": 200, "mobile": 100, "workstation": 300, "server": 300}
_UNIFIED_WATTS, _LARGE_UNIFIED_WATTS, _UNRATED_CARD_WATTS = 200, 350, 300
_NOTABLE_WATTS = 75
_LEGACY = ("Maxwell", "Pascal", "Volta")


def watts_of(machine: Machine) -> float:
    def own(computer: Machine) -> float:
        cards = sum(gpu.watts or _UNRATED_CARD_WATTS for gpu in computer.gpus if not gpu.integrated)
        if chip := next((gpu for gpu in computer.gpus if gpu.integrated), None):
            return cards + (_LARGE_UNIFIED_WATTS if "Ultra" in chip.name else _UNIFIED_WATTS)
        return cards + _HOST_WATTS.get(computer.cpu.kind, _HOST_WATTS["server"])

    return float(sum(map(own, machine.computers)))


def is_headless(card: Gpu) -> bool:
    return card.kind == "datacenter"


def is_modded(card: Gpu) -> bool:
    row = catalogue.index("gpus").entries.get(card.name)
    return bool(row and "memory mod" in row["note"])


def is_unusual(card: Gpu) -> bool:
    return is_headless(card) or is_modded(card)


def has_graphics(cpu: Cpu) -> bool:
    """By the makers' naming. A server's board has a console; an unknown CPU may not."""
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


def caveats_of(machine: Machine, bought: Sequence[Gpu], before: Machine | None) -> Iterator[str]:
    for card in {card.name: card for card in bought}.values():
        if is_headless(card):
            yield f"The {card.name} has no display output, and no fan: it needs forced cooling."
            if machine.os != "linux":
                yield f"On Windows the {card.name} needs a data-centre driver; Linux is easier."
        if is_modded(card):
            yield f"The {card.name} is modded: no maker's warranty, and often a loud blower."
        if card.architecture in _LEGACY:
            yield f"CUDA 13 dropped the {card.name}, so it needs a CUDA 12 build and an old driver."
        if card.architecture == "GCN 5.1":
            yield f"Current ROCm has dropped the {card.name}; it needs an old one, or Vulkan."
        if card.vendor == "Intel":
            yield "Predictions for Intel cards are rough."
    if before and bought and before.gpus and machine.backend != before.backend:
        yield f"It needs a {machine.backend} build, and that maker's driver."
    cards = [gpu for gpu in machine.gpus if not gpu.integrated]
    if bought and len(cards) > 1:
        yield (
            f"{len(cards)} cards need slots of x8 or more" + ", and risers" * (len(cards) > 2) + "."
        )
    if before and watts_of(machine) > watts_of(before) + _NOTABLE_WATTS and bought:
        yield "It draws more than now: check the power supply."
    if machine.cpu.kind == "server" and not before:
        yield "A server board has only a basic console, and needs a cooler and strong airflow."
    if machine.has_integrated_gpu:
        system = {"Apple": "It runs macOS, and its", "NVIDIA": "It runs Linux on Arm, and its"}
        yield f"{system.get(machine.gpus[0].vendor, 'Its')} memory cannot be added to."
