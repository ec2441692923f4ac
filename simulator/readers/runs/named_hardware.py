"""This name has moved to `formats`."""

from simulator.readers.runs.formats.named_hardware import card_of

__all__ = ["card_of"]
