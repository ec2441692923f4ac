"""How much slower than predicted each component of one machine is."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from simulator.domain.machine import Machine
from simulator.domain.names import words
from simulator.domain.validation import Count, Positive, Validated

LEAST_FACTOR, MOST_FACTOR = 0.01, 100
Factor = Annotated[Positive, Field(ge=LEAST_FACTOR, le=MOST_FACTOR)]
Covariance = Annotated[float, Field(ge=-100, le=100)]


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
    # Attention on the CPU takes those two, and these besides.
    host_attention: Factor | None = None
    host_prefill_attention: Factor | None = None
    link: Factor | None = None
    overhead: Factor | None = None
    overflow: Factor | None = None
    # Further factors, each for one model, quantisation, backend or engine on this machine
    effects: dict[str, Factor] = Field(default_factory=dict)
    # Of the logs of all that the runs touched: each effect's row, up to the diagonal
    covariance: dict[str, list[Covariance]] = Field(default_factory=dict)
    # What they were learnt from
    constants: str = ""  # a fingerprint; empty in a file written by hand
    machines: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    measured: tuple[dict[str, Any], ...] = ()  # run records, to refit for other constants

    @model_validator(mode="after")
    def _is_a_triangle(self) -> Self:
        if sorted(map(len, self.covariance.values())) != list(range(1, len(self.covariance) + 1)):
            raise ValueError("covariance lacks a row or a number; delete it, or calibrate again")
        return self

    def is_of_host(self, machine: Machine) -> bool:
        is_unknown = not self.cpu or "cpu" in machine.assumed
        return is_unknown or words(self.cpu) == words(machine.cpu.name)

    def on(self, machine: Machine) -> "Corrections":
        """Keep what carries over: a card's factors follow it, and the others stay with the CPU."""
        return self if self.is_of_host(machine) else Corrections(runs=self.runs, gpus=self.gpus)

    def factors(self) -> dict[str, float]:
        """List the machine's own factors, each card's under its name."""
        shared = {"host_memory", "host_prefill", "link", "overhead", "overflow"}
        shared |= {"host_attention", "host_prefill_attention"}
        factors = self.model_dump(include=shared, exclude_none=True)
        for name, card in self.gpus.items():
            factors |= {f"{name} {work}": factor for work, factor in card if factor}
        return factors
