"""One step of a schedule on a machine: counted first, and then timed."""

from typing import NamedTuple

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.schedule import Schedule
from simulator.domain.workload import Phase, Workload
from simulator.physics.memory.footprint import Footprint
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.rates import Rates, corrected, rates_of
from simulator.physics.timing.step import step_seconds
from simulator.physics.traffic.records import Traffic
from simulator.physics.traffic.step import decode_traffic, prefill_traffic
from simulator.units import Quantity


class Counted(NamedTuple):
    """All that timing needs. Records of one `shape` can be stacked and timed together."""

    traffic: Traffic
    rates: Rates
    tokens: Quantity  # that the step yields
    draft: "Counted | None" = None
    draft_steps: Quantity = 0

    @property
    def shape(self) -> tuple[object, ...]:
        rates, draft = self.rates, self.draft and self.draft.shape
        return len(rates.gpus), len(rates.hosts), len(self.traffic.together), draft


class Step(NamedTuple):
    seconds: dict[str, Quantity]
    total: Quantity
    tokens: Quantity  # that it yields
    disk_bytes: Quantity

    @property
    def tok_s(self) -> Quantity:
        return self.tokens / self.total


def count_step(
    schedule: Schedule,
    machine: Machine,
    footprint: Footprint,
    workload: Workload,
    phase: Phase,
    depth: Quantity,
    corrections: Corrections | None = None,
) -> Counted:
    """One decode step, or the mean micro-batch of the prompt, after `depth` tokens."""
    count = prefill_traffic if phase == "prefill" else decode_traffic
    traffic = count(schedule, footprint, workload, depth)
    rates = rates_of(machine, schedule.runtime, phase)
    if corrections:
        rates = corrected(rates, machine, corrections, phase)
    if schedule.draft is None or footprint.draft is None:
        return Counted(traffic, rates, traffic.tokens)
    own = count_step(schedule.draft, machine, footprint.draft, workload, phase, depth, corrections)
    if phase == "prefill":
        return Counted(traffic, rates, traffic.tokens, own, 1)
    # The main model always yields one token, and a drafted one only after all before it.
    accepted = sum(workload.acceptance**position for position in range(schedule.draft_tokens + 1))
    return Counted(traffic, rates, accepted * workload.parallel, own, schedule.draft_tokens)


def time_step(counted: Counted, constants: Constants) -> Step:
    seconds = step_seconds(counted.traffic, counted.rates, constants)
    if counted.draft:
        own = time_step(counted.draft, constants)
        seconds["draft"] = counted.draft_steps * (own.total - own.seconds["sampling"])
    return Step(seconds, sum(seconds.values()), counted.tokens, counted.traffic.disk_bytes)
