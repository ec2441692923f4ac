"""The sentences of a recommendation."""

from simulator.presentation.blocks import figure
from simulator.presentation.wording.phrase import Wording
from simulator.presentation.wording.quality import USES
from simulator.studies.recommending import notes


def _download(note: notes.Download) -> str:
    return (
        f"Download {note.model} ({figure(note.gib)} GiB): it is the best for {USES[note.task]} "
        f"at {note.least_tok_s:g} tok/s or more, and decodes at {figure(note.tok_s)} tok/s."
    )


def _nothing_reaches(note: notes.NothingReaches) -> str:
    return (
        f"No rated model reaches {note.least_tok_s:g} tok/s. "
        f"The nearest is {note.nearest}, at {figure(note.tok_s)} tok/s."
    )


SENTENCES: Wording = {
    notes.Download: _download,
    notes.NothingReaches: _nothing_reaches,
    notes.NothingFits: "No rated model fits this machine with the context that this use needs.",
    notes.MoreRam: "With {added_gib:g} GB more RAM, as {kit}",
    notes.LargerMachine: "With {gib:g} GB of memory",
    notes.MoreVram: "With {added_gib:g} GB more VRAM",
    notes.FirstCard: "With an {name}",
    notes.LessSpeed: "With --min-speed {tok_s:g}",
    notes.UsualRam: "RAM size was not given: {gib:g} GiB. It decides what fits; give --ram.",
    notes.Detected: (
        "This computer was detected. `moesim detect -o pc.toml` also measures its RAM, and writes "
        "a file to correct and pass as --machine."
    ),
}
BRIEFS: Wording = {}
