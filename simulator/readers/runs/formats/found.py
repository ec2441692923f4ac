"""What a reader finds in a file, before it is joined with what the user states."""

from typing import Any, NamedTuple

from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named


class Found(NamedTuple):
    where: str
    record: Any
    # Both are None in a run record, which describes its model and its machine in full.
    model: Named | None = None
    machine: Seen | None = None
    hides_placement: bool = False
    has_rpc: bool = False  # the build has it, which does not say that it was used
    may_hide_n: bool = False  # some builds' Markdown has no column for -ncmoe
