"""What sweeps and what-ifs assume, as facts."""

from simulator.domain.notes import Note


class HeldContext(Note):
    tokens: int


class FixedPlacement(Note):
    pass
