"""What work done for a stranger may touch, and for how long. Other work has no such limits."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from simulator.domain.model import Model
from simulator.errors import TooMuchWorkError


@dataclass
class Visit:
    """During one, readers open no path, fetch no address and start no program."""

    seconds: float
    models: Mapping[str, Model] = field(default_factory=dict)  # that the host offers, by name
    allows_hub: bool = False
    started: float = field(default_factory=time.monotonic)


_CURRENT: ContextVar[Visit | None] = ContextVar("visit", default=None)
current_visit = _CURRENT.get


@contextmanager
def during(visit: Visit) -> Iterator[None]:
    token = _CURRENT.set(visit)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def check_time() -> None:
    if (visit := _CURRENT.get()) and time.monotonic() - visit.started > visit.seconds:
        raise TooMuchWorkError(
            f"this takes over the {visit.seconds:g} seconds that the server allows; "
            "ask for less, or use the command line"
        )
