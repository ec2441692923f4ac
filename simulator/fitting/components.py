"""A step's time by the component that a calibration can correct."""

from functools import cache
from typing import NamedTuple

from simulator.domain.corrections import Corrections, GpuCorrection
from simulator.domain.machine import Machine
from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.fitting.fitted import fitted
from simulator.fitting.points import step_on_trial
from simulator.physics.step import Step
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.step import HOST_TERMS


class Component(NamedTuple):
    factor: str  # its name in a calibration file
    gpu: str = ""


_SHARED_TERMS = {
    "link": ("pcie", "activations"),
    "overhead": ("handover", "all_reduce", "network", "sampling"),
    "overflow": ("shared_memory", "nvme"),
}
_GPU_TERMS = {
    "decode": ("vram", "gpu_compute", "gpu_overhead", "draft"),
    "attention": ("gpu_attention",),
}
_IN_PREFILL = {"decode": "prefill", "attention": "prefill_attention", "host_memory": "host_prefill"}


@cache
def terms_by_factor(phase: Phase) -> dict[str, tuple[str, ...]]:
    named = _GPU_TERMS | {"host_memory": HOST_TERMS} | _SHARED_TERMS
    return {
        _IN_PREFILL.get(name, name) if phase == "prefill" else name: terms
        for name, terms in named.items()
    }


def component_seconds(
    loaded: Loaded, phase: Phase, constants: Constants | None = None
) -> tuple[dict[Component, float], Step]:
    """Split the uncorrected step. Unlike cards are told apart by doubling each one's time."""
    constants = constants or fitted()["constants"]
    step = step_on_trial(loaded, phase, constants)
    cards = sorted({gpu.name for gpu in loaded.job.machine.all_gpus})
    split: dict[Component, float] = {}
    for factor, terms in terms_by_factor(phase).items():
        seconds = float(sum(step.seconds[term] for term in terms))
        if factor not in GpuCorrection.model_fields:
            split[Component(factor)] = seconds
        elif len(cards) == 1:
            split[Component(factor, cards[0])] = seconds
        else:
            for card in cards:
                doubled = Corrections(gpus={card: GpuCorrection.parse({factor: 2})})
                slower = step_on_trial(loaded, phase, constants, doubled)
                split[Component(factor, card)] = float(slower.total - step.total)
    return split, step


def learnt_factors(corrections: Corrections, machine: Machine, phase: Phase) -> list[bool]:
    """Say for each factor of `terms_by_factor` whether it was learnt for this machine."""
    learnt = corrections.on(machine)
    cards = [learnt.gpus.get(gpu.name) for gpu in machine.all_gpus]

    def is_learnt(factor: str) -> bool:
        holders = cards if factor in GpuCorrection.model_fields else [learnt]
        return all(getattr(holder, factor, None) for holder in holders)

    return list(map(is_learnt, terms_by_factor(phase)))
