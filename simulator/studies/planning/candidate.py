"""What a plan aims for, and how two placements compare."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from simulator.domain.validation import LOWER_CASE, Mebibytes, PositiveCount, Validated
from simulator.engines.scheduling import capacity_for
from simulator.engines.settings import Settings
from simulator.fitting.pipeline import Loaded
from simulator.studies.waiting import total_seconds, turn_seconds
from simulator.units import MIB

TIE = 1 + 1e-6
WORTH_COMPLEXITY = 1.01  # the gain for which a pattern or a further option is taken


class Goal(Validated):
    """A job's workload, if it has one, replaces the objective."""

    objective: Annotated[Literal["decode", "prefill", "request"], LOWER_CASE] = "decode"
    margin_mib: Mebibytes = 1024
    reply: PositiveCount = 256
    validated_only: bool = False


@dataclass(frozen=True, eq=False)
class Candidate:
    loaded: Loaded
    goal: Goal

    @property
    def settings(self) -> Settings:
        return self.loaded.settings

    @cached_property
    def vram_short(self) -> float:
        """Bytes by which the cards miss the margin."""
        held, gpus = self.loaded.footprint, list(self.loaded.schedule.layout.group)
        if self.loaded.schedule.runtime.claimed_share:  # what it leaves is its margin
            return float(held.short[gpus].sum())
        over = held.buffers.total - capacity_for(self.loaded.job).free + self.goal.margin_mib * MIB
        return float(np.maximum(over, held.short)[gpus].sum())

    @property
    def ram_short(self) -> float:
        return float(self.loaded.footprint.short[self.loaded.job.machine.devices.host])

    @property
    def rank(self) -> int:
        """3 fits with the margin, 2 pages to disk, 1 only misses the margin, 0 is no use."""
        outcome = self.loaded.footprint.outcome
        if outcome in ("oom", "spill"):
            return 0
        return 1 if self.vram_short > 0 else 2 if outcome == "paging" else 3

    @property
    def fits(self) -> bool:
        return self.rank == 3

    @cached_property
    def speed(self) -> float:
        """Tokens, requests or workloads a second."""
        loaded, workload = self.loaded, self.loaded.job.workload
        if workload.conversation:
            return 1 / total_seconds(loaded, workload.conversation)
        if self.goal.objective == "request":
            return 1 / turn_seconds(loaded, workload.depth, workload.prompt, self.goal.reply)
        return self.prefill if self.goal.objective == "prefill" else self.decode

    @cached_property
    def decode(self) -> float:
        return float(self.loaded.step("decode").tok_s)

    @cached_property
    def prefill(self) -> float:
        return float(self.loaded.step("prefill").tok_s)

    def beats(self, other: "Candidate", by: float = TIE) -> bool:
        if self.rank != other.rank:
            return self.rank > other.rank
        if self.rank < 2:
            return self._missing < other._missing
        return self.speed > other.speed * by

    @property
    def _missing(self) -> float:
        return self.vram_short + self.ram_short * (self.rank == 0) / 1000


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    """Of equals the first, so simpler flags should come first."""
    best, *others = candidates
    for candidate in others:
        best = candidate if candidate.beats(best) else best
    return best
