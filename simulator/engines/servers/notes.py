"""What is assumed or warned of about vLLM and KTransformers."""

from simulator.domain.notes import Note

# Both


class ReleasedFormat(Note):
    quant: str
    is_known: bool  # or else it is the usual one


class PipelineAsTensorSplit(Note):
    cards: int


class FirstCardOnly(Note):
    engine: str
    flags: str  # that give it more


class NeedsLinux(Note):
    engine: str


class UsersQueue(Note):
    flag: str
    sequences: int
    users: int


# vLLM


class NeedsGgufPlugin(Note):
    pass


class IdleOffloadFilter(Note):
    pass


class UnpinnedInWsl(Note):
    pass


class StatesFillCache(Note):
    sequences: int
    mib: float


# KTransformers


class ExpertFormat(Note):
    experts: str
    others: str


class NoExpertProfile(Note):
    pass


class NoExpertCount(Note):
    pass


class CacheShortensContext(Note):
    asked: int
    tokens: int


class ExpertBiases(Note):
    model: str


class NeedsGpu(Note):
    pass


class OlderProgram(Note):
    pass
