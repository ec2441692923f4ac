"""What an engine is asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.workload import Workload
from simulator.engines.remotes import connected
from simulator.engines.settings import Settings
from simulator.physics.memory.capacity import ALONE, Capacity, Held, capacity_of


@dataclass(frozen=True, kw_only=True)
class Task:
    model: Model
    machine: Machine
    settings: Settings
    workload: Workload
    draft: Model | None = None
    neighbours: Held = ALONE
    other_flags: tuple[str, ...] = ()  # given, but of no effect on the prediction
    spelled: Mapping[str, str] = field(default_factory=dict)  # the user's flag for each setting
    other_variables: Mapping[str, str] = field(default_factory=dict)  # kept as they were typed
    program: str = ""  # the user's own path to the engine
    was_run: bool = False  # so the engine took it, whatever its rules are thought to be

    def __post_init__(self) -> None:
        """Whatever replaces the machine, it has one other computer for each RPC server."""
        if self.settings.rpc or self.machine.remotes:
            object.__setattr__(self, "machine", connected(self.machine, len(self.settings.rpc)))

    @property
    def drafts_by_mtp(self) -> bool:
        return self.draft is not None and self.draft.is_mtp_head

    @property
    def lacks_head(self) -> bool:
        """Tell whether it drafts with an MTP block that neither its file nor that of -md holds."""
        return self.drafts_by_mtp and not self.model.has_mtp_head and not self.settings.draft_model

    @property
    def has_real_file(self) -> bool:
        """Tell whether the model's own file was read, and nothing stands in for it."""
        return bool(self.model.location) and not self.model.entry and not self.model.derived_spec

    def capacity(self, overhead_mib: float = 0) -> Capacity:
        """Return the room on each device, for an engine that takes so much more of each card."""
        return capacity_of(self.machine, overhead_mib, self.workload.reserve_mib, self.neighbours)

    def stating(self, **settings: object) -> Self:
        return replace(self, settings=self.settings.stating(**settings))

    def with_workload(self, **values: object) -> Self:
        return replace(self, workload=self.workload.model_copy(update=values))
