"""What is assumed or warned of about MLX."""

from simulator.domain.notes import Note


class NearestOwnQuant(Note):
    asked: str  # empty if no quantisation was named
    quant: str


class NoKnownDownload(Note):
    label: str
    repository: str  # its maker's, if known
    flags: str  # for mlx_lm.convert; empty if one call of that cannot make it


class UnknownToMlx(Note):
    architecture: str


class OverWiredLimit(Note):
    limit_gib: float
    needed_gib: int
    needed_mib: int


class NearWiredLimit(Note):
    limit_gib: float


class OtherProgram(Note):
    program: str
    left_out: tuple[str, ...]


class MaxKvIgnored(Note):
    model: str


class DraftStopsBatching(Note):
    pass


class OnlyForMlx(Note):
    quant: str
    engine: str
