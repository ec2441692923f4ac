"""One question: a task, the engine that runs it, and what is known of both."""

from collections.abc import Set
from dataclasses import dataclass, replace

from simulator.domain.conversation import Conversation
from simulator.domain.corrections import Corrections
from simulator.domain.notes import Note
from simulator.engines.base import Engine
from simulator.engines.task import Task


@dataclass(frozen=True, kw_only=True)
class Job(Task):
    engine: Engine
    corrections: Corrections | None = None
    assumptions: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()
    is_engine_open: bool = False  # nobody named it, so a study may try another

    def __post_init__(self) -> None:
        """Whatever replaces the engine or its settings, the users take the slots that there are."""
        super().__post_init__()
        if users := self.workload.users:
            served = min(users, self.workload.slots or users, self.engine.most_sequences(self))
            if served != self.workload.parallel:
                workload = self.workload.model_copy(update={"parallel": int(served)})
                object.__setattr__(self, "workload", workload)

    def for_users(self, users: int) -> "Job":
        """They chat, unless it has a workload. A stated `parallel` limits how many are served."""
        workload = self.workload
        if not workload.conversation:
            chat = Conversation.read("chat").within(self.model.training_context)
            workload = workload.having(chat)
        if not workload.users and "parallel" in workload.model_fields_set:
            workload = workload.model_copy(update={"slots": workload.parallel})
        return replace(self, workload=workload.model_copy(update={"users": users}))

    @property
    def may_set_layers(self) -> bool:
        """Tell whether the engine takes a number of GPU layers, and the user gave none."""
        return self.engine.takes.layers and self.settings.leaves_layers_open

    def without(self, names: Set[str]) -> "Job":
        """Return the job as if these settings had not been stated."""
        return replace(self, settings=self.engine.apply_defaults(self.settings.without(names)))
