"""A sandbox limits what work for a stranger may touch, and for how long."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from simulator.domain.model import Model
from simulator.errors import TooMuchWorkError


@dataclass
class Sandbox:
    """Inside one, readers open no path, fetch no address and start no program."""

    seconds: float
    models: Mapping[str, Model] = field(default_factory=dict)  # that the host offers, by name
    allows_hub: bool = False
    started: float = field(default_factory=time.monotonic)


_CURRENT: ContextVar[Sandbox | None] = ContextVar("sandbox", default=None)
current_sandbox = _CURRENT.get


@contextmanager
def during(sandbox: Sandbox) -> Iterator[None]:
    token = _CURRENT.set(sandbox)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def check_time() -> None:
    if (sandbox := _CURRENT.get()) and time.monotonic() - sandbox.started > sandbox.seconds:
        raise TooMuchWorkError(
            f"this takes over the {sandbox.seconds:g} seconds that the server allows; "
            "ask for less, or use the command line"
        )
