"""Stages 2 to 5 wired together. Every study goes through here."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from simulator.inputs.engine.settings import Settings
from simulator.inputs.job import Job
from simulator.inputs.runs.shipped import fitted
from simulator.memory.buffers import buffers_of, place_draft
from simulator.memory.capacity import Capacity, capacity_of
from simulator.memory.footprint import Footprint, footprint_of
from simulator.placement.assign import Placement
from simulator.placement.resolve import place, resolve
from simulator.timing.constants import Constants
from simulator.timing.rates import Rates, rates_of
from simulator.timing.step import step_seconds
from simulator.traffic.records import Traffic
from simulator.traffic.step import decode_traffic, prefill_traffic
from simulator.units import Floats, Quantity

PHASES = ("decode", "prefill")
KINDS = ("gpu", "unified", "offloaded", "cpu", "overflowing")


class Step(NamedTuple):
    seconds: dict[str, Quantity]
    tokens: float  # that it yields
    traffic: Traffic

    @property
    def total(self) -> Quantity:
        return sum(self.seconds.values())

    @property
    def tok_s(self) -> Quantity:
        return self.tokens / self.total


@dataclass(frozen=True, eq=False)
class Loaded:
    """A job after placement and memory: all that depends on neither depth nor speeds."""

    job: Job
    placement: Placement
    footprint: Footprint
    capacity: Capacity

    @cached_property
    def kind(self) -> str:
        """The kind of placement, by which errors are reported and ranges are set."""
        placement, model = self.placement, self.job.model
        on_host = (placement.tensor_device == placement.host)[model.table.is_matrix]
        if self.footprint.outcome in ("spill", "paging"):
            return "overflowing"
        if on_host.any():
            return "cpu" if on_host.all() else "offloaded"
        return (
            "unified" if all(self.job.machine.gpus[i].integrated for i in placement.gpus) else "gpu"
        )

    def counted(self, phase: str, depth: Quantity = None) -> tuple[Traffic, Rates]:
        count = prefill_traffic if phase == "prefill" else decode_traffic
        depth = self.job.workload.depth if depth is None else depth
        traffic = count(self.job, self.placement, self.footprint, depth)
        return traffic, rates_of(self.job, self.placement, phase == "prefill")

    def step(self, phase: str, depth: Quantity = None, constants: Constants | None = None) -> Step:
        """One decode step, or the mean micro-batch of the prompt."""
        traffic, rates = self.counted(phase, depth)
        seconds = step_seconds(traffic, rates, constants or fitted()["constants"])
        draft = place_draft(self.job, self.placement, self.capacity.free)
        if draft is None:
            return Step(seconds, traffic.tokens, traffic)
        own = _loaded(*draft, self.capacity).step(phase, depth, constants)
        drafting = own.total - own.seconds["sampling"]
        if phase == "prefill":
            return Step(seconds | {"draft": drafting}, traffic.tokens, traffic)
        # The main model always yields one token, and a drafted one only after all before it.
        length, workload = self.placement.settings.draft_tokens, self.job.workload
        accepted = sum(workload.acceptance**position for position in range(length + 1))
        return Step(seconds | {"draft": length * drafting}, accepted * workload.parallel, traffic)


def measure(job: Job, capacity: Capacity, settings: Settings) -> Floats:
    """The bytes that settled settings take on each device."""
    return buffers_of(job, place(job, settings, capacity.free), capacity.free).total


def load(job: Job) -> Loaded:
    """Let the engine choose what was left open, and size the memory."""
    capacity = capacity_of(job)
    settings = resolve(job, capacity.free, lambda trial: measure(job, capacity, trial))
    return load_settled(job, settings, capacity)


def load_settled(job: Job, settings: Settings, capacity: Capacity) -> Loaded:
    return _loaded(job, place(job, settings, capacity.free), capacity)


def _loaded(job: Job, placement: Placement, capacity: Capacity) -> Loaded:
    buffers = buffers_of(job, placement, capacity.free)
    return Loaded(job, placement, footprint_of(job, placement, buffers, capacity), capacity)
