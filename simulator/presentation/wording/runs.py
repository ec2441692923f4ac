"""The sentences about measured runs and pasted commands."""

from simulator.presentation.wording.phrase import Wording
from simulator.readers.pasted import notes as pasted
from simulator.readers.runs import notes

_IN_PLACE_OF_A_WRAPPER = {
    "cpus": "give the CPUs that it leaves as the machine's quota",
    "memory": "give that limit as the machine's RAM",
    "variables": "paste any LLAMA_ARG_* variables of that file too",
    "cards": "describe only the cards that it passes on",
}


def _placement_hidden(note: notes.PlacementHidden) -> str:
    if note.is_llama_cpp:
        return (
            "The log does not show the placement, so --fit's choice stands in. Give the server's "
            "flags after `--`, or start it with -lv 4."
        )
    return (
        "The output does not show the placement, so the engine's usual choice stands in. Give "
        "its options after `--`, or its server's log."
    )


def _rpc_servers(note: notes.RpcServersAssumed) -> str:
    if note.count:
        return (
            f"The backend includes RPC, and the model needs it: {note.count} more computer(s) like "
            "this one are assumed. Describe them, and give --rpc after `--`."
        )
    return (
        "The backend includes RPC, and no server is assumed. If any was used, give --rpc "
        "after `--`."
    )


def _several_commands(note: pasted.SeveralCommands) -> str:
    names = ", ".join(note.entries[: pasted.LISTED_ENTRIES])
    if len(note.entries) > pasted.LISTED_ENTRIES:
        names += "..."
    return (
        f"The text holds {len(note.entries)} commands ({names}); {note.used} is used. "
        "--entry picks another, or all."
    )


SENTENCES: Wording = {
    notes.RamTypeGuessed: "RAM type {typed!r} is taken as {type}.",
    notes.LinkGuessed: "The link {typed} is taken as {link}.",
    notes.UnnamedGpu: "A GPU has no name: an {stand_in} stands in.",
    notes.CommandBesideFlags: "The record has flags, so its command is not read.",
    notes.RowCutOff: "{origin}, line {line}: the row is cut off, and left out.",
    notes.RowEndsEarly: "{origin}, line {line}: the row ends early, and may be cut off.",
    notes.CombinedTestsLeftOut: "Tests of a prompt and a reply together (-pg) are left out.",
    notes.OnlyLastRequests: "Only the last {count:,} requests are read.",
    notes.CommandLeftOut: "The command in line {line} is left out: {error}.",
    notes.RunSkipped: "Skipped {where}: {error}",
    notes.MoreWarnings: "{count} more warnings.",
    notes.MoreRunsSkipped: "{count} more runs were skipped.",
    notes.PlacementHidden: _placement_hidden,
    notes.CpuExpertsHidden: (
        "The table shows no -ncmoe, and the model is larger than the VRAM. Some builds do not "
        "print it: if it was used, paste the command above the table, or give it after `--`."
    ),
    notes.CpuExpertsInferred: "The log's buffer sizes amount to --n-cpu-moe {n_cpu_moe}.",
    notes.RpcServersAssumed: _rpc_servers,
    pasted.WrapperNotModelled: lambda note: (
        f"{note.option} is not modelled; {_IN_PLACE_OF_A_WRAPPER[note.sets]}."
    ),
    pasted.ModelfileLineDropped: (
        "A printed command keeps the Modelfile's parameters, not its {keyword}."
    ),
    pasted.UnreadableWord: (
        "{word} holds a character that could not be read, so a printed command would be wrong "
        "there; save the file as UTF-8."
    ),
    pasted.SeveralCommands: _several_commands,
}
BRIEFS: Wording = {}
