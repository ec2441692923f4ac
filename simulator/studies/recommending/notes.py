"""What a recommendation says."""

from simulator.domain.notes import Note
from simulator.domain.quality import Task


class Download(Note):
    model: str
    gib: float
    task: Task
    least_tok_s: float
    tok_s: float


class NothingReaches(Note):
    least_tok_s: float
    nearest: str
    tok_s: float


class NothingFits(Note):
    pass


class MoreRam(Note):
    added_gib: float
    kit: str


class LargerMachine(Note):
    """Its memory cannot be added to."""

    gib: float


class MoreVram(Note):
    added_gib: float


class FirstCard(Note):
    name: str


class LessSpeed(Note):
    tok_s: float


class UsualRam(Note):
    gib: float


class Detected(Note):
    pass
