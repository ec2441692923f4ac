"""What a plan assumes, warns of and advises."""

from typing import Literal

from simulator.domain.notes import Note
from simulator.domain.quality import Quality


class PlannedContext(Note):
    tokens: int


class Margin(Note):
    mib: float


class FastestBackend(Note):
    backend: str


class CardsUnused(Note):
    names: tuple[str, ...]


class LittleRamLeft(Note):
    gib: float


class PlannedWithoutMtp(Note):
    model: str


class FitLeftOut(Note):
    flags: tuple[str, ...]
    engine: str


# Advice


class OtherEngine(Note):
    name: str
    title: str
    quant: str
    decode_tok_s: float
    gain: float | None  # over the plan, if that fits
    more_points_lost: float


class UseBackend(Note):
    backend: str


class LeastLoss(Note):
    quant: str
    cache: str  # its type, if the plan chose one
    tok_s: float
    is_reached: bool  # or else this one comes closest


class QualityLost(Note):
    quality: Quality


class NothingFits(Note):
    vram_short_mib: float
    ram_short_gib: float


class WorkloadBeyondModel(Note):
    tokens: int
    model: str
    training_context: int


class WorkloadBeyondContext(Note):
    tokens: int


class OtherContext(Note):
    tokens: int
    fits: bool


class SmallerQuant(Note):
    quant: str
    gib: float


class NothingSmallerFits(Note):
    pass


# Other choices. A gain of 0.1 is 10% faster than the first choice.


class RunnerUp(Note):
    gain: float


class Untried(Note):
    gain: float
    features: tuple[str, ...]
    is_used: bool  # by the alternative; or else by the first choice
    chance: float  # that the alternative is the faster


class FasterPrefill(Note):
    gain: float
    prefill_gain: float
    prompt: int


class FasterWhenFull(Note):
    gain: float
    decode_gain: float


class Sacrifice(Note):
    gain: float
    cost: Literal["cache", "context"]
    points_lost: float
