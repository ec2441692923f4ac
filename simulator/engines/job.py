"""One question: a task, the engine that runs it, and what is known of both."""

from collections.abc import Set
from dataclasses import dataclass, replace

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

    @property
    def may_set_layers(self) -> bool:
        """Tell whether the engine takes a number of GPU layers, and the user gave none."""
        return self.engine.takes.layers and self.settings.leaves_layers_open

    def without(self, names: Set[str]) -> "Job":
        """Return the job as if these settings had not been stated."""
        return replace(self, settings=self.engine.apply_defaults(self.settings.without(names)))
