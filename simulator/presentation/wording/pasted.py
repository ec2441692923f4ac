"""The sentences about pasted commands."""

from collections.abc import Sequence

from simulator.presentation.blocks import figure
from simulator.presentation.wording.phrase import Wording
from simulator.readers.pasted import notes

_IN_PLACE_OF_A_WRAPPER = {
    "cpus": "give the CPUs that it leaves as the machine's quota",
    "memory": "give that limit as the machine's RAM",
    "variables": "paste any LLAMA_ARG_* variables of that file too",
    "cards": "describe only the cards that it passes on",
}


def _several_commands(note: notes.SeveralCommands) -> str:
    names = listed(note.entries)
    return (
        f"The text holds {len(note.entries)} commands ({names}); {note.used} is used. "
        "--entry picks another, or all."
    )


def _unknown_value(note: notes.UnknownValue) -> str:
    if note.flag:
        return (
            f"The text does not give {note.source}, so {note.flag} is left unset; paste the "
            "number in its place."
        )
    return f"The text does not give {note.source}; if it holds flags, paste them in its place."


def _loaded_with_others(note: notes.LoadedWithOthers) -> str:
    names = ", ".join(together.name for together in note.sets[: notes.LISTED_ENTRIES])
    return (
        f"Other models can stay loaded beside this one ({names}), and they are not counted here. "
        "`moesim predict --command-file` counts them."
    )


def _beside(note: notes.Beside) -> str:
    alone = f"decodes at {figure(note.alone_tok_s)} tok/s" if note.alone_tok_s else "does not fit"
    return (
        f"{note.vram_mib:,.0f} MiB of VRAM and {note.ram_mib:,.0f} of RAM go to what stays loaded: "
        f"{listed(note.entries)}. Alone, this model {alone}."
    )


def _router_overflows(note: notes.RouterOverflows) -> str:
    return (
        f"The router keeps up to {notes.MODELS_MAX} models loaded, and {note.device} cannot hold "
        f"{listed(note.entries)} together. Start it with --models-max 1."
    )


def listed(entries: Sequence[str]) -> str:
    more = "..." if len(entries) > notes.LISTED_ENTRIES else ""
    return ", ".join(entries[: notes.LISTED_ENTRIES]) + more


SENTENCES: Wording = {
    notes.WrapperNotModelled: lambda note: (
        f"{note.option} is not modelled; {_IN_PLACE_OF_A_WRAPPER[note.sets]}."
    ),
    notes.ModelfileLineDropped: (
        "A printed command keeps the Modelfile's parameters, not its {keyword}."
    ),
    notes.CommandEndsEarly: (
        "PowerShell ends the command after '{last_words}', so the lines below that are left out. "
        "To go on, a line must end in a backtick, with no space after it."
    ),
    notes.UnreadableWord: (
        "{word} holds a character that could not be read, so a printed command would be wrong "
        "there; save the file as UTF-8."
    ),
    notes.SeveralCommands: _several_commands,
    notes.UnknownValue: _unknown_value,
    notes.LoadedWithOthers: _loaded_with_others,
    notes.Beside: _beside,
    notes.NotCounted: lambda note: (
        f"{listed(note.entries)} can stay loaded too, but could not be sized."
    ),
    notes.RouterOverflows: _router_overflows,
    notes.SetOverflows: (
        "The set {name} does not fit: with {entries} loaded together, {device} is "
        "{short_mib:,.0f} MiB short."
    ),
}
BRIEFS: Wording = {}
