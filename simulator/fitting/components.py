"""A step's time by the component that effects act on."""

from typing import NamedTuple

from simulator.domain.corrections import Corrections, GpuCorrection
from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.fitting.fitted import fitted
from simulator.fitting.points import step_on_trial
from simulator.physics.step import Step
from simulator.physics.timing.constants import Constants

PARTS = {
    "card": ("vram", "gpu_compute", "gpu_overhead", "draft"),
    "attention": ("gpu_attention",),
    "host": ("ram", "tier", "cpu_compute"),
    "host attention": ("cpu_attention",),
    "link": ("pcie", "activations"),
    "overhead": ("handover", "all_reduce", "network", "sampling"),
    "overflow": ("shared_memory", "nvme"),
}
ON_A_CARD = ("card", "attention")
_FACTORS = {
    "decode": {"card": "decode", "host": "host_memory", "host attention": "host_attention"},
    "prefill": {
        "card": "prefill",
        "attention": "prefill_attention",
        "host": "host_prefill",
        "host attention": "host_prefill_attention",
    },
}


class Component(NamedTuple):
    """One part of the work in one phase, and the card that does it, if one does."""

    part: str
    factor: str  # its name in a calibration file
    gpu: str = ""

    @classmethod
    def of(cls, part: str, phase: Phase, gpu: str = "") -> "Component":
        return cls(part, _FACTORS[phase].get(part, part), gpu)


def component_seconds(
    loaded: Loaded, phase: Phase, constants: Constants | None = None
) -> tuple[dict[Component, float], Step]:
    """Split the uncorrected step. Unlike cards are told apart by doubling each one's time."""
    constants = constants or fitted()["constants"]
    step = step_on_trial(loaded, phase, constants)
    cards = sorted({gpu.name for gpu in loaded.job.machine.all_gpus})
    split: dict[Component, float] = {}
    for part, terms in PARTS.items():
        for card in cards if part in ON_A_CARD else [""]:
            component = Component.of(part, phase, card)
            if card and len(cards) > 1:
                doubled = Corrections(gpus={card: GpuCorrection.parse({component.factor: 2})})
                slower = step_on_trial(loaded, phase, constants, doubled)
                split[component] = float(slower.total - step.total)
            else:
                split[component] = float(sum(step.seconds[term] for term in terms))
    return split, step
