"""How much slower than predicted each component of one machine is."""

from typing import Annotated, Any

from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.names import words
from simulator.domain.validation import Count, Positive, Validated

Factor = Annotated[Positive, Field(ge=0.01, le=100)]


class GpuCorrection(Validated):
    decode: Factor | None = None
    attention: Factor | None = None
    prefill: Factor | None = None
    prefill_attention: Factor | None = None


class Corrections(Validated):
    """Factors on time: 2 is half the speed. One that is absent was not learnt, and counts as 1."""

    runs: Count = 0
    gpus: dict[str, GpuCorrection] = Field(default_factory=dict)  # by card
    cpu: str = ""  # the host that the other factors belong to; empty if it was not named
    host_memory: Factor | None = None
    host_prefill: Factor | None = None
    link: Factor | None = None
    overhead: Factor | None = None
    overflow: Factor | None = None
    # What they were learnt from
    constants: str = ""  # a fingerprint; empty in a file written by hand
    machines: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    measured: tuple[dict[str, Any], ...] = ()  # run records, to refit for other constants

    def on(self, machine: Machine) -> "Corrections":
        """Keep what carries over: a card's factors follow it, and the others stay with the CPU."""
        if not self.cpu or "cpu" in machine.assumed or words(self.cpu) == words(machine.cpu.name):
            return self
        return Corrections(runs=self.runs, gpus=self.gpus)
