"""The random effects on log time: which of them a step is subject to, and on what part of it.

A step takes the sum of its parts' seconds, each times exp(the effects on that part), times noise.
"""

from typing import NamedTuple

from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.physics.timing.step import HOST_TERMS

PARTS = {
    "gpu": ("vram", "gpu_compute", "gpu_overhead", "draft"),
    "attention": ("gpu_attention",),
    "host": HOST_TERMS,
    "link": ("pcie", "activations"),
    "overhead": ("handover", "all_reduce", "network", "sampling"),
    "overflow": ("shared_memory", "nvme"),
}
_SPREAD = {
    "gpu": 0.15,
    "attention": 0.2,
    "host": 0.2,
    "link": 0.4,
    "overhead": 0.2,
    "overflow": 0.5,
}


class Effect(NamedTuple):
    kind: str
    phase: str
    subject: str


def rough_effects(loaded: Loaded, phase: Phase) -> dict[Effect, float]:
    machine = loaded.job.machine
    cards = ", ".join(sorted({gpu.name for gpu in machine.all_gpus}))
    return {
        Effect(part, phase, cards if part in ("gpu", "attention") else machine.cpu.name): spread
        for part, spread in _SPREAD.items()
    }
