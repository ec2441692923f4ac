"""The sentences about measured runs."""

from simulator.presentation.wording.phrase import Wording
from simulator.readers.runs import notes

_LEFT_OUT_FOR = {
    "no speed": "it has no speed",
    "unknown test": "its test is not one such as pp512 or tg128 @ d4096",
    "mixed with prompts": "its requests spent much of the time waiting for each other's prompts",
    "no TPOT": "it has no mean TPOT, and its throughput counts the prompts' time too",
    "no sizes": "its line 'Timing with prompt_tokens=...' is missing",
    "no batch size": "it does not say how large its batch was",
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


SENTENCES: Wording = {
    notes.RamTypeGuessed: "RAM type {typed!r} is taken as {type}.",
    notes.LinkGuessed: "The link {typed} is taken as {link}.",
    notes.UnnamedGpu: "A GPU has no name: an {stand_in} stands in.",
    notes.CommandBesideFlags: "The record has flags, so its command is not read.",
    notes.RowCutOff: "{origin}, line {line}: the row is cut off, and left out.",
    notes.RowEndsEarly: "{origin}, line {line}: the row ends early, and may be cut off.",
    notes.ResultLeftOut: lambda note: (
        f"{note.origin}, line {note.line}: the result is left out, since {_LEFT_OUT_FOR[note.why]}."
    ),
    notes.TableLeftOut: (
        "{origin}, line {line}: the table is left out. To have it read, save it alone, with a "
        "column tg or pp."
    ),
    notes.ColumnLeftOut: "{origin}: the column {column} is not read, and may matter.",
    notes.FlagsOnlyMentioned: (
        "Line {line} mentions {flags}, but does not plainly say that the runs used that, so it is "
        "left out. If they did, give it after `--`."
    ),
    notes.FlagOverruled: "The file shows another value than {flag}; the file's is used.",
    notes.CommandOfOtherModel: (
        "The command in line {line} is also applied to results of another model. If their flags "
        "differed, paste their command above them."
    ),
    notes.CommandEnded: (
        "Line {line} seems to take back the placement above it, so the results below are read "
        "without it. To be sure, paste their command there."
    ),
    notes.SeveralValuesHidden: (
        "The command in line {line} has several values of {flag}, and the table has no column for "
        "it; the first is used for every row."
    ),
    notes.BackendHidden: lambda note: (
        f"The build has {' and '.join(note.backends)}, and the output does not say which ran; "
        f"{note.assumed} is assumed. State it with --backend."
    ),
    notes.SequencesEstimated: (
        "The benchmark's requests overlapped, and are taken as {count} decoded at once. Their time "
        "includes each other's prompts; --max-concurrency 1 gives a surer figure."
    ),
    notes.CombinedTestsLeftOut: "Tests of a prompt and a reply together (-pg) are left out.",
    notes.OnlyLastRequests: "Only the last {count:,} requests are read.",
    notes.OnlyFirstStarts: "Only the first {count:,} starts of the server are read.",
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
}
BRIEFS: Wording = {}
