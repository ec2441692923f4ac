"""What a prediction assumes and warns of."""

from simulator.domain.conversation import Conversation
from simulator.domain.machine import Pcie
from simulator.domain.notes import Note


class Bottleneck(Note):
    term: str
    share: float
    tiers: tuple[str, ...]  # the names of those in use


class OfRemote(Note):
    number: int
    note: Note


# Assumptions


class EngineUsed(Note):
    engine: str
    build: int | None  # None is a current one


class Lengths(Note):
    depth: int
    prompt: int


class WorkloadUsed(Note):
    talk: Conversation


class BusyUsers(Note):
    """No one pauses between turns."""


class EnginesContext(Note):
    tokens: int


class RamKept(Note):
    gib: float


class RoundTrip(Note):
    microseconds: float


class IdleSequences(Note):
    sized_for: int
    decoded: int


class Threads(Note):
    count: int


class DesktopVram(Note):
    mib: float


class FirstLink(Note):
    link: Pcie


class TableOnDisk(Note):
    gib: float


class Drafting(Note):
    tokens: int
    acceptance: float


class CalibrationUsed(Note):
    runs: int
    is_of_other_model: bool


# Warnings


class MemoryWarning(Note):
    """These hold for one placement only."""


class VramShort(MemoryWarning):
    number: int
    gpu: str
    mib: float
    is_integrated: bool


class VramSpills(MemoryWarning):
    number: int
    gpu: str
    mib: float


class LimitToRaise(MemoryWarning):
    number: int
    gpu: str
    default_gib: float
    needed_gib: int
    os: str


class RamShort(MemoryWarning):
    gib: float
    is_mapped: bool
    outcome: str


class RemoteRamShort(MemoryWarning):
    number: int
    gib: float


class TierShort(MemoryWarning):
    name: str
    gib: float


class ServerCachesTooLarge(MemoryWarning):
    left_gib: float
    flags: str


class ContextTooShort(Note):
    tokens: int
    needed: int


class ContextBeyondModel(Note):
    longest: int


class MoreFreeThanSize(Note):
    gpu: str
    free_mib: float
    vram_gib: float


class NoFlagsForRules(Note):
    engine: str
    rules: tuple[str, ...]


class RestsOnRuns(Note):
    engine: str
    basis: Note


class Unvalidated(Note):
    features: tuple[str, ...]


class UbatchCapped(Note):
    batch: int


class ThreadsWait(Note):
    threads: int
    cpus: float


class RowSplitAsLayers(Note):
    pass


class LoopedBlocksDealt(Note):
    pass


class ExpertCacheUnused(Note):
    pass


class HotSetUnused(Note):
    has_experts: bool
    has_gpu: bool


class PolicyWithoutShare(Note):
    pass


class NoFlagsForHotSet(Note):
    engine: str


class NoGpuForLayers(Note):
    pass


class CalibrationOutdated(Note):
    pass


class CalibrationOfOtherHost(Note):
    cpu: str
