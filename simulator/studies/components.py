"""A step's time by the component that a calibration can correct."""

from dataclasses import replace
from typing import NamedTuple

from simulator.inputs.calibration import Corrections, GpuCorrection
from simulator.studies.pipeline import Loaded, Step
from simulator.timing.constants import Constants
from simulator.timing.step import HOST_TERMS
from simulator.units import Quantity


class Component(NamedTuple):
    factor: str  # its name in a calibration file
    gpu: str = ""


_SHARED_TERMS = {
    "link": ("pcie",),
    "overhead": ("handover", "sampling"),
    "overflow": ("shared_memory", "nvme"),
}
_GPU_TERMS = {
    "decode": ("vram", "gpu_compute", "gpu_overhead", "draft"),
    "attention": ("gpu_attention",),
}
_IN_PREFILL = {"decode": "prefill", "attention": "prefill_attention", "host_memory": "host_prefill"}


def terms_by_factor(phase: str) -> dict[str, tuple[str, ...]]:
    named = _GPU_TERMS | {"host_memory": HOST_TERMS} | _SHARED_TERMS
    return {
        _IN_PREFILL.get(name, name) if phase == "prefill" else name: terms
        for name, terms in named.items()
    }


def component_seconds(
    loaded: Loaded, phase: str, constants: Constants | None = None
) -> tuple[dict[Component, float], Step]:
    """The uncorrected step, split. Unlike cards are told apart by doubling each one's time."""
    plain = replace(loaded, job=replace(loaded.job, corrections=None))
    step = plain.step(phase, constants=constants)
    cards = sorted({gpu.name for gpu in loaded.job.machine.gpus})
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
                slower = replace(plain, job=replace(plain.job, corrections=doubled))
                split[Component(factor, card)] = float(
                    slower.step(phase, constants=constants).total - step.total
                )
    return split, step


def learnt_share(loaded: Loaded, phase: str, step: Step) -> Quantity:
    """The share of the step that falls to components which the calibration has learnt."""
    if loaded.job.corrections is None:
        return 0.0
    learnt = loaded.job.corrections.on(loaded.job.machine)
    cards = [learnt.gpus.get(gpu.name) for gpu in loaded.job.machine.gpus]

    def is_learnt(factor: str) -> bool:
        holders = cards if factor in GpuCorrection.model_fields else [learnt]
        return all(getattr(holder, factor, None) for holder in holders)

    known = (terms for factor, terms in terms_by_factor(phase).items() if is_learnt(factor))
    return sum(step.seconds[term] for terms in known for term in terms) / step.total
