"""Find what a GPU's name means: a card, a unified-memory machine, or a GPU inside a CPU."""

from typing import Literal, NamedTuple

from simulator.domain.names import suggestion
from simulator.domain.notes import Note
from simulator.errors import InputError
from simulator.readers.machine import catalogue, notes, relatives
from simulator.readers.machine.spellings import (
    named_gpus,
    noted_words,
    size_in,
    tidy_gpu,
    without_notes,
)


class Found(NamedTuple):
    table: Literal["gpus", "unified", "integrated"]
    row: catalogue.Row
    doubt: Note | None = None  # where the row only stands in for what was named
    link_gbs: float | None = None

    @property
    def is_card(self) -> bool:
        return self.table == "gpus"


def find_gpu(name: str, vram_gib: float | None = None, cpu: str = "") -> Found | None:
    """`cpu` tells which chip is meant where a driver only says 'Radeon Graphics'."""
    looked_up = [_listed(member, vram_gib) for member in named_gpus(name)]
    members = [found for found in looked_up if found]
    if not members:
        return _listed_with_notes(name, vram_gib) or _relative(name, cpu)
    members = [one for one in members if float(one.row.get("vram_gib", 0)) == vram_gib] or members
    names = tuple(dict.fromkeys(one.row["name"] for one in members))
    if len(names) > 1:
        return members[0]._replace(doubt=notes.GpuAmbiguous(name, names))
    return members[0]


def _listed(name: str, vram_gib: float | None) -> Found | None:
    if row := _card_row(name, vram_gib):
        return Found("gpus", row)
    if catalogue.index("gpus").candidates(name):  # It is ambiguous among cards, and so no chip.
        return None
    bare, _ = size_in(name)  # Windows adds a chip's share of the RAM to its name.
    for spelling in (name, bare):
        if row := catalogue.index("unified").get(spelling):
            return Found("unified", row)
        if row := catalogue.index("integrated").get(spelling):
            return Found("integrated", row)
    return None


def _listed_with_notes(name: str, vram_gib: float | None) -> Found | None:
    """A note that names a card is not dropped, since that may be a second one."""
    if any(catalogue.index("gpus").get(word) for word in noted_words(name) if len(word) > 2):
        return None
    return _listed(without_notes(name), vram_gib)


def _card_row(name: str, vram_gib: float | None) -> catalogue.Row | None:
    checked, (bare, size) = catalogue.index("gpus"), size_in(name)
    if vram_gib and not size and (row := checked.get(f"{bare} {vram_gib:g}GB")):
        return row
    if not checked.candidates(name) and catalogue.index("unified").candidates(name):
        return None
    if row := catalogue.card_named(name):
        return _version_with(row, vram_gib) or row
    if size and (row := catalogue.card_named(bare)):  # 'RTX 3090 24GB' is listed without its size.
        return _version_with(row, size)
    return None


def _version_with(row: catalogue.Row, vram_gib: float | None) -> catalogue.Row | None:
    """Find the version of a card that was sold with that much memory."""
    versions = (row, *catalogue.gpu_family(row["family"]))
    return next((other for other in versions if float(other["vram_gib"]) == vram_gib), None)


def _relative(name: str, cpu: str) -> Found | None:
    is_vague = tidy_gpu(name).removeprefix("amd ") in ("radeon graphics", "radeon")
    if is_vague and (row := catalogue.index("unified").get(cpu)):
        return Found("unified", row)
    stand_in = relatives.stand_in(name) or {}
    like = relatives.nearest_integrated(name) or stand_in.get("like")
    found = _listed(like, None) if like else None
    if found is None:
        return None
    link_gbs = catalogue.optional(stand_in.get("link_gbs"))
    return found._replace(doubt=notes.GpuRelative(name, found.row["name"]), link_gbs=link_gbs)


def unknown_gpu(name: str) -> InputError:
    tables = [catalogue.index(table) for table in ("gpus", "more_gpus", "unified", "integrated")]
    for index in tables:
        if len(index.candidates(name)) > 1:
            index.find(name)  # This raises the error that lists them.
    hint = suggestion(name, [spelling for index in tables for spelling in index.entries])
    return InputError(
        f"unknown GPU {name!r}.{hint} "
        "For an unlisted GPU, state vram_gib and bandwidth_gbs in a machine file"
    )
