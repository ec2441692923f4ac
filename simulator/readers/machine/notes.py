"""What the reader of a machine assumes, warns of, or cannot detect."""

from typing import Literal, TypeAlias

from simulator.domain.notes import Note

Software: TypeAlias = Literal["os", "backend"]
Part: TypeAlias = Literal["gpu", "cpu", "ram", "os", "backend"]

# What stands in for something that was not stated.


class SystemAssumed(Note):
    os: str


class BackendAssumed(Note):
    backend: str


class ShownByCommand(Note):
    topic: Software
    value: str


class CardSizeAssumed(Note):
    typed: str
    card: str


class GpuAmbiguous(Note):
    typed: str
    candidates: tuple[str, ...]


class GpuRelative(Note):
    typed: str
    relative: str


class GpuComputeAssumed(Note):
    gpu: str
    fp32_tflops: float


class GpuShareAssumed(Note):
    share: float
    is_raised: bool


class CpuRelative(Note):
    typed: str
    relative: str
    cores: int


class TypicalCpu(Note):
    typed: str  # empty if none was named
    cores: int
    kind: str


class EnoughRamAssumed(Note):
    pass


class SharedMemoryAssumed(Note):
    gib: float
    is_most_sold: bool


class RamSpeedAssumed(Note):
    type: str
    mts: float
    has_four_modules: bool


class ChannelsAssumed(Note):
    channels: float


class DriveAssumed(Note):
    name: str
    read_gbs: float


class NvLinkAssumed(Note):
    bandwidth_gbs: float


# Parts that do not suit each other.


class NvLinkUnused(Note):
    is_for_software: bool  # or else for want of a like card


class CardLeftOut(Note):
    backend: str
    gpu: str


class RocmUnofficial(Note):
    gpu: str


class OtherCpuLeftOut(Note):
    chip: str
    cpu: str


class OtherRamGiven(Note):
    chip: str
    own_type: str
    own_mts: float
    given_type: str
    given_mts: float


class MacRunsMacos(Note):
    chip: str


class FourModulesAboveRating(Note):
    type: str
    rated_mts: float
    mts: float


class RamFasterThanSold(Note):
    type: str
    mts: float


class RamTypeNotTaken(Note):
    cpu: str
    taken: tuple[str, ...]
    type: str


class TooManyChannels(Note):
    cpu: str
    channels_a_socket: float


class FileDisagrees(Note):
    """A file shows another part than the user describes. RAM is in GiB, and the rest are names."""

    part: Part
    in_file: str | float
    given: str | float
    is_file_used: bool


class OwnHostUsed(Note):
    pass


# What `detect` could not find.


class NotFound(Note):
    pass


class NoGpuFound(NotFound):
    pass


class GpuNotListed(NotFound):
    name: str


class CardFigureNotFound(NotFound):
    card: str
    figure: Literal["desktop_mib", "pcie"]


class CpuNotListed(NotFound):
    name: str
    relative: str | None


class ModulesNotFound(NotFound):
    pass
