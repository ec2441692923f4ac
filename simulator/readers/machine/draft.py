"""A machine while its parts are being settled."""

from dataclasses import dataclass, field

from simulator.domain.machine import Topic
from simulator.domain.notes import Note
from simulator.readers.machine.description import MachineDescription


@dataclass
class Draft:
    stated: MachineDescription
    strict: bool  # whether an unknown CPU or drive is an error, or gets a typical stand-in
    assumed: dict[Topic, Note] = field(default_factory=dict)
    warnings: list[Note] = field(default_factory=list)
