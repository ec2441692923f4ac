"""An engine's schedule, the physics and the fitted constants, wired together for every study."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from simulator.domain.devices import GROUP
from simulator.domain.memo import memoised
from simulator.domain.schedule import Layout, Schedule
from simulator.domain.workload import Phase
from simulator.engines.job import Job
from simulator.engines.llama_cpp.fit import stands_down
from simulator.engines.scheduling import capacity_for, schedule_of, settle
from simulator.engines.settings import Settings
from simulator.fitting.fitted import fingerprint, fitted_for, for_engine
from simulator.physics.memory.footprint import Footprint, footprint_of
from simulator.physics.step import Counted, Step, count_step, time_step
from simulator.physics.timing.constants import Constants
from simulator.units import Quantity

# The kinds of placement, by which errors are reported and ranges are set.
Kind: TypeAlias = Literal["gpu", "unified", "offloaded", "cpu", "overflowing"]
KINDS: tuple[Kind, ...] = ("gpu", "unified", "offloaded", "cpu", "overflowing")


@dataclass(eq=False, slots=True)
class Loaded:
    """A job after placement and memory: all that depends on neither depth nor speeds."""

    job: Job
    settings: Settings  # with nothing left for the engine to choose
    schedule: Schedule
    footprint: Footprint
    is_self_placed: bool = False  # by the engine, from the memory that it finds free

    @property
    def kind(self) -> Kind:
        if self.footprint.outcome in ("spill", "paging"):
            return "overflowing"
        kind, gpus = _kind_of(self.schedule.layout), self.job.machine.all_gpus
        is_unified = kind == "gpu" and all(gpus[gpu].integrated for gpu in self.gpus)
        return "unified" if is_unified else kind

    @property
    def uses_host(self) -> bool:
        return self.kind not in ("gpu", "unified")

    @property
    def gpus(self) -> list[int]:
        """Those that blocks are dealt to."""
        layout = self.schedule.layout
        return [device for device in layout.group if device < layout.devices.n_gpus]

    @property
    def guesses_link(self) -> bool:
        cards = self.job.machine.all_gpus
        return any(cards[gpu].link_is_unknown for gpu in self.gpus)

    @property
    def vram_bytes(self) -> float:
        return float(sum(self.footprint.total.tolist()[: self.job.machine.devices.n_gpus]))

    def counted(self, phase: Phase, depth: Quantity | None = None) -> Counted:
        job = self.job
        depth = job.workload.depth if depth is None else depth
        return count_step(
            self.schedule, job.machine, self.footprint, job.workload, phase, depth, job.corrections
        )

    def step(
        self, phase: Phase, depth: Quantity | None = None, constants: Constants | None = None
    ) -> Step:
        """One decode step, or the mean micro-batch of the prompt."""
        family = self.job.engine.speed_family
        own = for_engine(constants, family) if constants else fitted_for(family)
        return time_step(self.counted(phase, depth), own)


@memoised
def _kind_of(layout: Layout) -> Kind:
    is_matrix, devices = layout.model.table.is_matrix, layout.devices
    stored, computed = (
        {
            max(layout.group) if device == GROUP else device
            for device in set(where.tensors[is_matrix].tolist())
        }
        for where in (layout.stored, layout.computed)
    )
    if devices.drive in stored or devices.drive in layout.stored.caches:
        return "overflowing"
    if all(device < devices.n_gpus for device in stored):
        return "gpu"
    return "cpu" if min(computed) >= devices.n_gpus else "offloaded"


def load(job: Job) -> Loaded:
    """Let the engine choose what was left open, and size the memory."""
    loaded = load_settled(job, settle(job))
    loaded.is_self_placed = _places_itself(job)
    return loaded


def _places_itself(job: Job) -> bool:
    settings = job.settings
    is_open = not settings.by_hand and not stands_down(settings, len(job.machine.all_gpus))
    return is_open and job.engine.can_fit(settings)


def load_settled(job: Job, settings: Settings) -> Loaded:
    if job.corrections and job.corrections.measured and job.corrections.constants != fingerprint():
        from simulator.fitting.calibration import refitted

        job = replace(job, corrections=refitted(job.corrections))
    schedule = schedule_of(job, settings)
    if len(job.machine.gpus) > 1:
        machine = job.machine.using(schedule.layout.group)
        job = job if machine is job.machine else replace(job, machine=machine)
    return Loaded(job, settings, schedule, footprint_of(schedule, job.machine, capacity_for(job)))
