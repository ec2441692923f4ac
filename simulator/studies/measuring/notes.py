"""What measuring, calibrating and scoring announce and warn of."""

from simulator.domain.notes import Note


class AlreadyStored(Note):
    entry: str
    runs: int


class RunsDisagree(Note):
    pass


class EntryTaken(Note):
    rig: str
    entry: str


class EntrySetAside(Note):
    entry: str
    kept_as: str


class OutputKeepsEntry(Note):
    output: str
    entry: str
    other: str


class MachineFileUsed(Note):
    path: str


class MachineFileWritten(Note):
    path: str


class BenchmarksPlanned(Note):
    pass


class StandInsPlanned(Note):
    models: tuple[str, ...]
    gib: float
    folder: str
    minutes: float


class StandIn(Note):
    model: str
    blocks: int
    whole_blocks: int
    gib: float


class NextRun(Note):
    seconds: float
    seconds_left: float


class ShortPrompt(Note):
    model: str
    tokens: int


class PrefillNotMeasured(Note):
    model: str


class WholeDoesNotFit(Note):
    model: str


class FewerExperts(Note):
    experts: int
    whole_experts: int


class DepthNotMeasured(Note):
    model: str


class BenchmarkAdded(Note):
    pass


class BenchmarkCommand(Note):
    line: str


class BenchmarkFailed(Note):
    message: str


class Interrupted(Note):
    pass


class BenchFoundNoGpu(Note):
    pass


class BenchUsesBackend(Note):
    backend: str


class RigsInSample(Note):
    rigs: int


class CalibrationInSample(Note):
    pass
