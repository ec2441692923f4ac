"""What the reader of measured runs assumes, or warns of."""

from typing import Literal, TypeAlias

from simulator.domain.notes import Note

# What a record leaves half said.


class RamTypeGuessed(Note):
    typed: str
    type: str


class LinkGuessed(Note):
    typed: str
    link: str


class UnnamedGpu(Note):
    stand_in: str


class CommandBesideFlags(Note):
    pass


# What a file holds that is not read.


class RowCutOff(Note):
    origin: str
    line: int


class RowEndsEarly(Note):
    origin: str
    line: int


LeftOutFor: TypeAlias = Literal[
    "no speed", "unknown test", "mixed with prompts", "no TPOT", "no sizes", "no batch size"
]


class ResultLeftOut(Note):
    origin: str
    line: int
    why: LeftOutFor


class TableLeftOut(Note):
    origin: str
    line: int


class ColumnLeftOut(Note):
    origin: str
    column: str


class CombinedTestsLeftOut(Note):
    pass


class OnlyLastRequests(Note):
    count: int


class OnlyFirstStarts(Note):
    count: int


class CommandLeftOut(Note):
    line: int
    error: str


class RunSkipped(Note):
    where: str
    error: str


class MoreWarnings(Note):
    count: int


class MoreRunsSkipped(Note):
    count: int


# Where what is stated about a run is in doubt.


class FlagsOnlyMentioned(Note):
    line: int
    flags: str


class FlagOverruled(Note):
    flag: str


class CommandOfOtherModel(Note):
    line: int


class CommandEnded(Note):
    line: int


class SeveralValuesHidden(Note):
    line: int
    flag: str


class BackendHidden(Note):
    backends: tuple[str, ...]
    assumed: str


class SequencesEstimated(Note):
    count: int


# What an engine's output does not show of the placement.


class PlacementHidden(Note):
    is_llama_cpp: bool


class CpuExpertsHidden(Note):
    pass


class CpuExpertsInferred(Note):
    n_cpu_moe: int


class RpcServersAssumed(Note):
    count: int  # which may be 0
