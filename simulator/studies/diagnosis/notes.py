"""What a diagnosis finds. A fault's `flags` are those that mend it."""

from simulator.domain.machine import Pcie
from simulator.domain.notes import Note
from simulator.domain.workload import Phase
from simulator.engines.notes import Arguments


class Fault(Note):
    """A cause of a slow run. Its sentence is its name."""


class Evidence(Note):
    """If the fault was simulated, these say at what severity, and with which speed."""

    fault: Fault
    amount: float | Pcie | None = None  # what it changed, in the fault's own unit
    factor: float = 1  # by which it slowed the terms that it touches
    phase: Phase = "decode"
    tok_s: float | None = None


class Check(Note):
    fault: Fault
    os: str


class Fix(Note):
    fault: Fault
    os: str


class Slowness(Note):
    """Why a run counts as slow. A share is a measured speed over its prediction."""

    phase: Phase
    share: float


class BelowPrediction(Slowness):
    pass


class SlowerThanNoDraft(Slowness):
    pass


class BehindLikeMachines(Slowness):
    their_share: float
    rigs: int


class BehindOtherRuns(Slowness):
    their_share: float


class BehindOtherPhase(Slowness):
    its_share: float


class FarTooFast(Note):
    pass


class ShouldNotFit(Note):
    pass


# Memory


class OutOfMemory(Fault):
    device: str
    asked_mib: float | None
    card_gib: float | None
    is_predicted: bool
    flags: Arguments | None


class Spill(Fault):
    spare_mib: float
    flags: Arguments | None


class Paging(Fault):
    short_gib: float
    needed_gib: int


class TightRam(Fault):
    spare_gib: float | None


class ColdStart(Fault):
    pass


class OneChannel(Fault):
    channels: float


class SlowModules(Fault):
    mts: float
    usual_mts: float | None = None  # given if the stated speed is far below it


# The CPU


class TooManyThreads(Fault):
    threads: int
    cores: int
    fewer_flags: Arguments
    flags: Arguments


class CpuQuota(Fault):
    flags: Arguments


class EfficiencyCores(Fault):
    fast: int
    cores: int
    flags: Arguments


class Numa(Fault):
    sockets: int


# GPUs and links


class NarrowLink(Fault):
    link: Pcie
    vendor: str


class Throttled(Fault):
    vendor: str
    is_mobile: bool


class UnsuitableBackend(Fault):
    backend: str
    native: str


class GpuNotInUse(Fault):
    native: str


class LayersLeft(Fault):
    engine: str
    status_command: str
    flags: Arguments


class SlowNetwork(Fault):
    network: str
    latency_us: float


class SlowExchanges(Fault):
    pass


# The engine and the request


class DeepContext(Fault):
    pass


class Reprocessing(Fault):
    is_logged: bool


class OldBuild(Fault):
    engine: str
    months: float | None


class WholeLayers(Fault):
    engine: str
    flags: Arguments


class CacheOffGpu(Fault):
    pass


class CacheWithoutKernel(Fault):
    keys: str
    values: str
    flags: Arguments


class PoorSpeculation(Fault):
    accepted: float
    is_measured: bool


class MappedUploads(Fault):
    flags: Arguments


class SmallMicroBatch(Fault):
    ubatch: int
    flags: Arguments
    short_prompt_flags: Arguments | None
