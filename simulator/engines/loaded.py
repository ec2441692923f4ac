"""A job as its engine would load it: every tensor placed, and the memory that this takes."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from simulator.domain.devices import GROUP
from simulator.domain.schedule import Layout, Schedule
from simulator.domain.store import cached
from simulator.engines.job import Job
from simulator.engines.settings import HOT_SETTINGS, Settings
from simulator.physics.memory.footprint import Footprint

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
    def cells_for_each_user(self) -> int:
        """The users share a unified cache. In any other, each has a stream to itself."""
        context = self.schedule.context
        sharing = self.job.workload.parallel if context.streams == 1 else 1
        return context.cells // sharing

    @property
    def ctx(self) -> int:
        """Give the context as the engine's user states it: for all sequences, or for one."""
        context = self.schedule.context
        if self.job.engine.takes.context_per_sequence:
            return self.job.settings.ctx or context.cells
        return context.n_ctx

    @property
    def uses_host(self) -> bool:
        return self.kind not in ("gpu", "unified")

    @property
    def gpus(self) -> list[int]:
        """List the GPUs that blocks are dealt to."""
        layout = self.schedule.layout
        return [device for device in layout.group if device in layout.devices.gpus]

    @property
    def guesses_link(self) -> bool:
        cards = self.job.machine.all_gpus
        return any(cards[gpu].link_is_unknown for gpu in self.gpus)

    @property
    def expert_hit_rate(self) -> float | None:
        """Give the share of a token's cold experts that it finds in VRAM, if there is a hot set."""
        hot, layout = self.schedule.hot, self.schedule.layout
        if hot and hot.blocks and (any(hot.shares) or self.settings.states("hot_experts")):
            return float(hot.hit_rates(layout).mean())
        is_full = self.settings.hot_experts == 1 and layout.first_gpu is not None
        return 1.0 if is_full and layout.model.n_experts else None

    @property
    def is_what_if(self) -> bool:
        """No flags give it. Settings keep the rules of --place only if their flags fall short."""
        return bool(self.settings.by_hand) or self.hot_set_lacks_flags

    @property
    def hot_set_lacks_flags(self) -> bool:
        hot = self.schedule.hot
        if not self.settings.states_hot_options or hot is None or hot.is_idle:
            return False
        return hot != self.job.engine.schedule(self.job, self.settings.unstating(HOT_SETTINGS)).hot

    @property
    def vram_bytes(self) -> float:
        return float(self.footprint.total[self.job.machine.devices.gpus].sum())


@cached
def _kind_of(layout: Layout) -> Kind:
    is_matrix, devices = layout.model.table.is_matrix, layout.devices
    stored = set(layout.stored.tensors[is_matrix].tolist())
    computed = set(layout.computed.tensors[is_matrix].tolist())
    on_gpus = set(devices.gpus)
    if on_gpus.issuperset(layout.group):
        on_gpus.add(GROUP)
    if set(devices.drives) & {*stored, *layout.stored.caches.tolist()}:
        return "overflowing"
    if stored <= on_gpus:
        return "gpu"
    return "offloaded" if computed & on_gpus else "cpu"
