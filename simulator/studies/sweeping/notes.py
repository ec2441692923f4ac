"""These facts are what sweeps and what-ifs assume."""

from simulator.domain.notes import Note


class HeldContext(Note):
    tokens: int


class FixedPlacement(Note):
    pass
