"""What a reader finds in a file, before it is joined with what the user states."""

from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from simulator.readers.machine.completion import Seen
from simulator.readers.model.named import Named

# The kind of program that ran the model. A table that was typed by hand may be of any.
Program: TypeAlias = Literal["bench", "sweep", "server", "any"]


class Found(NamedTuple):
    where: str
    record: Any
    # Both are None in a run record, which describes its model and its machine in full.
    model: Named | None = None
    machine: Seen | None = None
    # The text around it may say more of it, unless it is a run record, which has no program.
    program: Program | None = None
    line: int = 0  # its own, or that of its table's header
    row_line: int = 0  # in a typed table, whose cells may hold flags
    unset: str = ""  # the flags that the output shows at their defaults
    guessed: str = ""  # the flags that it only hints at
    is_model_hinted: bool = False  # by the name that a client asked for, which may be any alias
    backends: tuple[str, ...] = ()  # those of the build, which does not say which was used
    hides_placement: bool = False
    has_rpc: bool = False  # the build has it, which does not say that it was used
    may_hide_n: bool = False  # some builds' Markdown has no column for -ncmoe
    folder: Path | None = None  # of its file
