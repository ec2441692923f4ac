"""One question: a model on a machine, under an engine's settings and a workload."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
from simulator.domain.workload import Workload
from simulator.engines.llama_cpp.rpc import connected
from simulator.engines.settings import Settings

if TYPE_CHECKING:
    from simulator.engines.base import Engine


@dataclass(frozen=True)
class Job:
    model: Model
    machine: Machine
    engine: "Engine"
    settings: Settings
    workload: Workload
    draft: Model | None = None
    corrections: Corrections | None = None
    assumptions: tuple[AnyNote, ...] = ()
    warnings: tuple[AnyNote, ...] = ()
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
    def lacks_head(self) -> bool:
        """Whether it drafts by MTP with a block that neither its file nor that of -md holds."""
        is_mtp = self.draft is not None and self.draft.is_mtp_head
        return is_mtp and not self.model.has_mtp_head and not self.settings.draft_model

    def stating(self, **settings: object) -> "Job":
        return replace(self, settings=self.settings.stating(**settings))

    def without(self, names: Set[str]) -> "Job":
        """As if these settings had not been stated."""
        kept = self.settings.only_stating(self.settings.model_fields_set - names)
        return replace(self, settings=self.engine.apply_defaults(kept))

    def with_workload(self, **values: object) -> "Job":
        return replace(self, workload=self.workload.model_copy(update=values))
