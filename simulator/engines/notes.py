"""What is assumed or warned of about engines, their flags and the jobs made from them."""

from typing import Literal

from simulator.domain.notes import Note

# What an engine's figures rest on


class Basis(Note):
    kind: Literal["three runs", "one machine"]


# Flags and variables as they were read


class Unknown(Note):
    """A flag or a variable, and the known ones that it may be a slip for."""

    name: str
    known: tuple[str, ...]


class NotModelled(Note):
    flag: str
    value: str = ""


class NoSuchOption(Note):
    flag: str
    engine: str


class AnotherProgramsFlag(Note):
    flag: str
    engine: str


class UnresolvedValue(Note):
    flag: str
    value: str


class SkippedWords(Note):
    flag: str
    words: str


class NotPrinted(Note):
    """A flag or a variable whose value is secret or unknown."""

    name: str


class IgnoredVariable(Note):
    name: str
    instead: str


class VariableInBench(Note):
    name: str


class RefusedSpelling(Note):
    """Without a `program`, it is current builds that refuse it."""

    flag: str
    instead: tuple[str, ...] = ()
    program: str = ""


class BareFlashAttention(Note):
    pass


class NewerSpelling(Note):
    flag: str
    first_build: int
    instead: tuple[str, ...] = ()


class NowTheDefault(Note):
    flag: str


class FirstValuesOnly(Note):
    flags: tuple[str, ...]


class ContextInBench(Note):
    pass


class Inexpressible(Note):
    engine: str
    flags: tuple[str, ...]


class IdleOverrideKv(Note):
    text: str
    architecture: str


class Arguments(Note):
    """An engine's arguments, for a sentence that tells someone to run with them."""

    words: tuple[str, ...]
    shell: str
    has_parameters: bool


# Placement


class IdleOverride(Note):
    flag: str
    pattern: str
    is_shadowed: bool  # or else it matches nothing


class IdleHandRule(Note):
    rule: str
    is_shadowed: bool


class DeviceNames(Note):
    cards: tuple[tuple[str, str], ...]  # the engine's name for each, and the card's own
    doubt: Literal["bus order", "number left out", "integrated gpu", "other order"]


class CardsStandIn(Note):
    highest_named: int
    count: int
    used: int


class OtherSplitMode(Note):
    mode: str
    engine: str
    own_mode: str


class DiscardedByFit(Note):
    engine: str
    fit_flags: tuple[str, ...]
    flags: tuple[str, ...]


class LayersGuessed(Note):
    pass


class CpuUnlessTold(Note):
    engine: str
    flag: str


class SplitForSomeModels(Note):
    pass


class PartedGate(Note):
    engine: str
    blocks: tuple[int, ...]


class LikeRemotes(Note):
    pass


class TypicalNetwork(Note):
    name: str


class UnusedRemotes(Note):
    count: int


# Running


class WouldRefuse(Note):
    error: str


class NoLoader(Note):
    engine: str
    architecture: str
    date: str


class SlowCache(Note):
    key_type: str
    value_type: str


class OneSequenceOnly(Note):
    model: str


# Models and drafts


class CatalogueStandsIn(Note):
    model: str
    path: str
    error: str


class FetchedProjector(Note):
    mib: float


class TypicalProjector(Note):
    mib: float


class NoMtpBlock(Note):
    model: str


class UnknownDrafter(Note):
    name: str


class DraftNeedsType(Note):
    pass


class DraftLeftOut(Note):
    error: str
