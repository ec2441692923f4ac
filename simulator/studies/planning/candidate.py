"""One way to run a job, and how two of them compare."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from simulator.domain.backends import usual_backend
from simulator.domain.workload import Phase
from simulator.engines.loaded import Loaded
from simulator.engines.scheduling import capacity_for
from simulator.engines.settings import HOT_SETTINGS, Settings
from simulator.fitting.evidence import unchecked_cards
from simulator.fitting.features import (
    EXPERT_CACHE,
    SOCKETS,
    TENSOR_PARALLELISM,
    UNIFIED_WITH_CARD,
    unvalidated,
)
from simulator.fitting.memory_errors import memory_errors
from simulator.fitting.predictive import Effects, Ratio, speed_ratio
from simulator.studies.planning.goal import LONG_PROMPT, Goal, holds_workload
from simulator.studies.quality import quality_with
from simulator.studies.stages import load_settled, step_of
from simulator.studies.waiting import (
    Leg,
    SharedWaiting,
    conversation_legs,
    effects_on,
    seconds_of,
    seconds_range,
    sharing_of,
    turn_legs,
)
from simulator.units import MIB, Floats

_TIE = 1 + 1e-6
# What a plan may add by itself although no run validates it, and the settings that ask for it.
_ASKED_FOR_BY = {
    EXPERT_CACHE: ("moe_cache_mib", "expert_strategy", *HOT_SETTINGS),
    TENSOR_PARALLELISM: ("split_mode",),
    SOCKETS: ("numa", "threads"),
    UNIFIED_WITH_CARD: ("devices", "tensor_split"),
}


class Fit(IntEnum):
    FAILS = 0  # it does not load, or spills
    MISSES_MARGIN = 1
    LACKS_RAM = 2  # it pages from the drive, or may have to
    FITS = 3


@dataclass(frozen=True, eq=False)
class Candidate:
    loaded: Loaded
    goal: Goal
    asked: Set[str] = frozenset()  # the settings that the user stated

    @property
    def settings(self) -> Settings:
        return self.loaded.settings

    def stating(self, **settings: object) -> "Candidate":
        changed = load_settled(self.loaded.job, self.settings.stating(**settings))
        return replace(self, loaded=changed)

    @cached_property
    def _short_of_sure(self) -> Floats:
        """Count the bytes that each device lacks in order not to be tight."""
        held = self.loaded.footprint
        return memory_errors(self.loaded.job, held.buffers).reach - held.room

    @cached_property
    def vram_short(self) -> float:
        """Count the bytes by which the cards miss the margin, or the room that makes a fit sure."""
        job, held = self.loaded.job, self.loaded.footprint
        gpus = list(self.loaded.schedule.layout.group)
        short = self._short_of_sure
        if not self.loaded.schedule.runtime.claimed_share:  # else what it leaves is its margin
            wanted = held.buffers.total + self.goal.margin_mib * MIB
            short = np.maximum(short, wanted - capacity_for(job).free)
        return float(short[gpus].clip(0).sum())

    @cached_property
    def ram_short(self) -> float:
        return float(self._short_of_sure[self.loaded.job.machine.devices.hosts].clip(0).sum())

    @cached_property
    def fit(self) -> Fit:
        if self.loaded.footprint.outcome in ("oom", "spill"):
            return Fit.FAILS
        if self.vram_short > 0:
            return Fit.MISSES_MARGIN
        return Fit.LACKS_RAM if self.ram_short > 0 else Fit.FITS

    @property
    def fits_memory(self) -> bool:
        return self.fit is Fit.FITS

    @property
    def fits(self) -> bool:
        return self.fits_memory and holds_workload(self.loaded, self.goal)

    @cached_property
    def _legs(self) -> list[Leg]:
        """List the work that it is ranked by."""
        loaded, workload = self.loaded, self.loaded.job.workload
        if workload.conversation:
            return conversation_legs(loaded, workload.conversation)
        if self.goal.objective == "request":
            return turn_legs(loaded, workload.depth, workload.prompt, self.goal.reply)
        phase: Phase = "prefill" if self.goal.objective == "prefill" else "decode"
        return [Leg(1, loaded, phase, step_of(loaded, phase))]

    @cached_property
    def speed(self) -> float:
        """Return the tokens, the requests or the workloads that it does in a second."""
        return 1 / seconds_of(self._legs)

    @property
    def speed_range(self) -> tuple[float, float]:
        least_s, most_s = seconds_range(self._legs)
        return 1 / most_s, 1 / least_s

    @cached_property
    def effects(self) -> Effects:
        return effects_on(self._legs)

    @cached_property
    def untried(self) -> tuple[str, ...]:
        """List what it uses that no run validates and the user did not ask for."""
        if not self.loaded.job.engine.about.is_validated:  # then no way to run it is better known
            return ()
        added = [
            name
            for name in unvalidated(self.loaded)
            if name in _ASKED_FOR_BY and self.asked.isdisjoint(_ASKED_FOR_BY[name])
        ]
        machine = self.loaded.job.machine
        if "backend" in machine.assumed and (unchecked := unchecked_cards(self.loaded)):
            cards = [machine.all_gpus[gpu] for gpu in self.loaded.gpus]
            if machine.backend != usual_backend(cards, machine.os):
                added += unchecked
        return tuple(name for name in added if name not in self.goal.trusted)

    @cached_property
    def decode(self) -> float:
        return float(step_of(self.loaded, "decode").tok_s)

    @cached_property
    def sharing(self) -> SharedWaiting | None:
        return sharing_of(self.loaded)

    @property
    def user_decode(self) -> float:
        if self.sharing:
            return self.sharing.served.tok_s
        return self.decode / self.loaded.job.workload.parallel

    @property
    def points_lost(self) -> float:
        return quality_with(self.loaded.job.model, self.settings).points_lost

    @cached_property
    def prefill(self) -> float:
        return float(step_of(self.loaded, "prefill").tok_s)

    @cached_property
    def when_full(self) -> Leg:
        step = step_of(self.loaded, "decode", self.loaded.schedule.context.cells)
        return Leg(1, self.loaded, "decode", step)

    @property
    def long_prompt(self) -> int:
        longest = max(self.loaded.job.workload.prompt, LONG_PROMPT)
        return min(longest, self.loaded.schedule.context.cells)

    @cached_property
    def on_long_prompt(self) -> Leg:
        loaded = replace(self.loaded, job=self.loaded.job.with_workload(prompt=self.long_prompt))
        return Leg(1, loaded, "prefill", step_of(loaded, "prefill", 0))

    def ratio_to(self, other: "Candidate") -> Ratio:
        """How many times as fast is it? The errors that the two share cancel."""
        return speed_ratio(self.speed / other.speed, self.effects, other.effects)

    def gain_over(self, other: "Candidate") -> float:
        return self.speed / other.speed - 1

    def beats(self, other: "Candidate", by: float = _TIE) -> bool:
        if self.fit != other.fit:
            return self.fit > other.fit
        if self.fit < Fit.LACKS_RAM:
            return self._missing < other._missing
        # Whichever relies on more that is untried must lead at its own poor end of the range.
        if {*self.untried} > {*other.untried} and self.speed > other.speed:
            return self.ratio_to(other).low > by
        if {*self.untried} < {*other.untried} and self.speed <= other.speed * by:
            return self.ratio_to(other).high > by
        return self.speed > other.speed * by

    @property
    def _missing(self) -> float:
        """RAM only breaks ties, since VRAM is what a placement can do something about."""
        ram_short = self.ram_short if self.fit is Fit.FAILS else 0
        return self.vram_short + ram_short / 1000


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    """Of equals, the first is taken."""
    best, *others = candidates
    for candidate in others:
        if candidate.beats(best):
            best = candidate
    return best
