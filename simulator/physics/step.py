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
from simulator.physics.traffic.records import Batch, Traffic
from simulator.physics.traffic.step import batch_traffic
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
        kinds = tuple(map(type, self.rates.devices))
        return kinds, len(self.traffic.together), not self.last, self.draft and self.draft.shape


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
    """Count one decode step, or the mean micro-batch of the prompt, after `depth` tokens."""
    rates = rates_of(machine, schedule.runtime, phase)
    if corrections:
        rates = corrected(rates, machine, corrections, phase)
    draft = None
    if schedule.draft and footprint.draft:
        draft = count_step(
            schedule.draft, machine, footprint.draft, workload, phase, depth, corrections
        )
    if phase == "decode":
        # Each sequence decodes one token, and verifies the drafted ones with it.
        sequences, drafted = workload.parallel, schedule.draft_tokens
        tokens = sequences * (1 + drafted)
        traffic = batch_traffic(schedule, footprint, Batch(tokens, sequences, tokens), depth)
        accepted = sequences * tokens_per_step(workload.acceptance, drafted)
        return Counted(traffic, rates, accepted, draft, drafted)

    # A prompt is full micro-batches, which are counted at their mean depth, and a shorter rest.
    prompt, ubatch = workload.prompt, schedule.context.ubatch
    waiting = prompt * workload.parallel if schedule.runtime.mixes_prompts else prompt
    n_full, rest = divmod(waiting, ubatch)
    start = workload.cached if workload.prefill_from_empty else depth
    queued = max(waiting / ubatch, 1)
    parts = []
    if n_full:
        before = max(min(n_full * ubatch, prompt) - ubatch, 0) / 2
        parts.append(
            batch_traffic(schedule, footprint, Batch(ubatch, 1, 1), start + before, queued)
        )
    if rest:
        before = max(prompt - rest, 0)
        parts.append(batch_traffic(schedule, footprint, Batch(rest, 1, 1), start + before, queued))
    if len(parts) == 1:
        return Counted(parts[0], rates, parts[0].tokens, draft, 1)
    return Counted(parts[0], rates, waiting / (n_full + 1), draft, 1, parts[1], 1 / (n_full + 1))


def time_step(counted: Counted, constants: Constants) -> Step:
    """Give the seconds of each term, with the draft model's steps as one more."""
    rates = counted.rates
    seconds = step_seconds(counted.traffic, rates, constants)
    disk_bytes = drive_bytes(counted.traffic, rates, constants)
    if counted.last:
        share, last = counted.last_share, step_seconds(counted.last, rates, constants)
        seconds = {term: (1 - share) * seconds[term] + share * last[term] for term in seconds}
        disk_bytes = (1 - share) * disk_bytes + share * drive_bytes(counted.last, rates, constants)
    if counted.draft:
        own = time_step(counted.draft, constants)
        seconds["draft"] = counted.draft_steps * (own.total - own.seconds["sampling"])
    return Step(seconds, sum(seconds.values()), counted.tokens, disk_bytes)
