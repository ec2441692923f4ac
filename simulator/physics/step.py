"""One step of a schedule on a machine: counted first, and then timed."""

from typing import NamedTuple

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.schedule import Schedule
from simulator.domain.workload import Phase, Workload, tokens_per_step
from simulator.physics.memory.footprint import Footprint
from simulator.physics.timing.constants import Constants
from simulator.physics.timing.rates import Rates, corrected, rates_of
from simulator.physics.timing.step import step_seconds
from simulator.physics.timing.transfers import drive_bytes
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
    # A prompt's last micro-batch, where it is shorter, and its share of all of them.
    last: Traffic | None = None
    last_share: Quantity = 0

    @property
    def shape(self) -> tuple[object, ...]:
        rates, draft = self.rates, self.draft and self.draft.shape
        return len(rates.gpus), len(rates.hosts), len(self.traffic.together), not self.last, draft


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
    rates = rates_of(machine, schedule.runtime, phase)
    if corrections:
        rates = corrected(rates, machine, corrections, phase)
    draft = None
    if schedule.draft and footprint.draft:
        draft = count_step(
            schedule.draft, machine, footprint.draft, workload, phase, depth, corrections
        )
    if phase == "decode":
        # The main model always yields one token, and a drafted one only after all before it.
        tokens = tokens_per_step(workload.acceptance, schedule.draft_tokens) * workload.parallel
        traffic = decode_traffic(schedule, footprint, workload, depth)
        return Counted(traffic, rates, tokens, draft, schedule.draft_tokens)
    (count, first), *others = prefill_traffic(schedule, footprint, workload, depth)
    if not others:
        return Counted(first, rates, first.tokens, draft, 1)
    last, share = others[0][1], 1 / (count + 1)
    mean_tokens = (count * first.tokens + last.tokens) * share
    return Counted(first, rates, mean_tokens, draft, 1, last, share)


def time_step(counted: Counted, constants: Constants) -> Step:
    seconds = step_seconds(counted.traffic, counted.rates, constants)
    disk_bytes = drive_bytes(counted.traffic, constants)
    if counted.last:
        share, last = counted.last_share, step_seconds(counted.last, counted.rates, constants)
        seconds = {term: (1 - share) * seconds[term] + share * last[term] for term in seconds}
        disk_bytes = (1 - share) * disk_bytes + share * drive_bytes(counted.last, constants)
    if counted.draft:
        own = time_step(counted.draft, constants)
        seconds["draft"] = counted.draft_steps * (own.total - own.seconds["sampling"])
    return Step(seconds, sum(seconds.values()), counted.tokens, disk_bytes)
