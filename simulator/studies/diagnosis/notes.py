"""What a diagnosis finds. A fault's `flags` mend it, spelled as the user's engine takes them."""

from simulator.domain.machine import Pcie
from simulator.domain.notes import Note
from simulator.domain.workload import Phase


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
    flags: str | None


class Spill(Fault):
    spare_mib: float
    flags: str | None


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
    fewer_flags: str
    flags: str


class CpuQuota(Fault):
    flags: str


class EfficiencyCores(Fault):
    fast: int
    cores: int
    flags: str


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
    how_to_see: str
    flags: str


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


class CacheOffGpu(Fault):
    pass


class CacheWithoutKernel(Fault):
    keys: str
    values: str
    flags: str


class PoorSpeculation(Fault):
    accepted: float
    is_measured: bool


class MappedUploads(Fault):
    flags: str


class SmallMicroBatch(Fault):
    ubatch: int
    flags: str
    short_prompt_flags: str | None
