"""The sentences about predictions."""

from simulator.physics.timing.step import TERMS
from simulator.presentation.wording.phrase import Wording
from simulator.studies.prediction import notes
from simulator.units import GIB

_PAGE_BYTES = 4096


def _engine(note: notes.EngineUsed) -> str:
    build = "a current build" if note.build is None else f"as of build b{note.build}"
    return f"The engine is {note.engine}, {build}."


def _engine_briefly(note: notes.EngineUsed) -> str:
    return f"a current {note.engine}" if note.build is None else f"{note.engine} b{note.build}"


def _lengths(note: notes.Lengths) -> str:
    held = note.depth or "no"
    return f"The cache holds {held} tokens (--depth) and the prompt has {note.prompt} (--prompt)."


def _lengths_briefly(note: notes.Lengths) -> str:
    cache = f"a depth of {note.depth}" if note.depth else "an empty cache"
    return f"{cache} and a {note.prompt}-token prompt"


def _turns(note: notes.WorkloadUsed) -> str:
    talk = note.talk
    turns = "1 turn" if talk.turns == 1 else f"{talk.turns} turns"
    return f"{turns} of {talk.prompt:,} in and {talk.reply:,} out"


def _workload(note: notes.WorkloadUsed) -> str:
    name, opening = note.talk.name, note.talk.opening
    return f"The {name} workload opens with {opening:,} tokens, and has {_turns(note)}."


def _workload_briefly(note: notes.WorkloadUsed) -> str:
    return f"a {note.talk.name} of {note.talk.opening:,} tokens and {_turns(note)}"


def _drafting(note: notes.Drafting) -> str:
    drafted = "1 token is" if note.tokens == 1 else f"{note.tokens} tokens are"
    share = f"{note.acceptance:.0%}"
    return f"{drafted} drafted, and each is accepted {share} of the time (--acceptance)."


def _calibration(note: notes.CalibrationUsed) -> str:
    start = f"Calibrated on {note.runs} run(s) of this machine"
    if note.is_of_other_model:
        return f"{start}, with another model, so the range stays wide."
    return f"{start}."


def _vram_short(note: notes.VramShort) -> str:
    short = f"GPU {note.number} ({note.gpu}) is {note.mib:,.0f} MiB short."
    if note.is_integrated:
        return f"{short} Its share of the memory can be raised (gpu_share)."
    return short


def _limit_to_raise(note: notes.LimitToRaise) -> str:
    how = "in the graphics driver's settings or the BIOS"
    if note.os == "linux":
        how = f"with the kernel parameter ttm.pages_limit={note.needed_gib * GIB // _PAGE_BYTES}"
    return (
        f"GPU {note.number} ({note.gpu}) may take {note.default_gib:g} GiB by default. "
        f"Raise that to {note.needed_gib} GiB first, {how}."
    )


def _hot_set_unused(note: notes.HotSetUnused) -> str:
    if not note.has_experts:
        return "--hot-experts does nothing, since the model is dense."
    if not note.has_gpu:
        return "--hot-experts does nothing, since no GPU of this computer is in use."
    return "--hot-experts does nothing, since every expert is already on a GPU."


def _ram_short(note: notes.RamShort) -> str:
    short = f"RAM is {note.gib:,.1f} GiB short"
    if not note.is_mapped:
        return f"{short}: without mmap it cannot load."
    if note.outcome != "oom":
        return f"{short}: weights page in from the drive."
    return f"{short}."


SENTENCES: Wording = {
    notes.Bottleneck: lambda note: (
        f"{note.share:.0%} of the time goes to "
        + (f"reading from {' and '.join(note.tiers)}" if note.term == "tier" else TERMS[note.term])
    ),
    notes.OfRemote: "Remote {number}: {note}",
    notes.EngineUsed: _engine,
    notes.Lengths: _lengths,
    notes.WorkloadUsed: _workload,
    notes.BusyUsers: "All users start together, and each sends a turn as soon as the last reply "
    "ends. People who pause to read leave room for more.",
    notes.EnginesContext: "No context was given: the engine takes {tokens} tokens.",
    notes.RamKept: "The system keeps {gib:g} GiB of RAM.",
    notes.RoundTrip: "A round trip over the network takes {microseconds:g} microseconds "
    "(latency_us).",
    notes.IdleSequences: "Memory is sized for {sized_for} sequences, and {decoded} is decoded "
    "(--parallel).",
    notes.Threads: "The CPU runs {count} threads.",
    notes.DesktopVram: "The desktop takes {mib:g} MiB of the first GPU (desktop_mib).",
    notes.FirstLink: "The first GPU's link is {link} (--pcie).",
    notes.TableOnDisk: "A look-up table of {gib:.1f} GiB stays on disk and is read by the row.",
    notes.Drafting: _drafting,
    notes.CalibrationUsed: _calibration,
    notes.VramShort: _vram_short,
    notes.VramSpills: "GPU {number} ({gpu}) spills {mib:,.0f} MiB into shared memory, which is "
    "slow.",
    notes.LimitToRaise: _limit_to_raise,
    notes.RamShort: _ram_short,
    notes.RemoteRamShort: "The RAM of remote {number} is {gib:,.1f} GiB short.",
    notes.TierShort: "The tier {name} is {gib:,.1f} GiB short.",
    notes.ServerCachesTooLarge: "The server's caches can outgrow the {left_gib:.1f} GiB of RAM "
    "that is left; add {flags}.",
    notes.ContextTooShort: "A context of {tokens:,} tokens is too short; this needs {needed:,}.",
    notes.ContextBeyondModel: "The context is beyond the {longest} tokens that the model states.",
    notes.MoreFreeThanSize: "{gpu} is said to have {free_mib:,.0f} MiB free, which is more than "
    "its {vram_gib:g} GiB; that figure is used.",
    notes.NoFlagsForRules: "This is a what-if: {engine} has no flags for --place {rules}. "
    "Those shown come nearest, and will not give these figures.",
    notes.RestsOnRuns: "{engine} rests on measured runs, not on its source. It is given {basis}.",
    notes.Unvalidated: "Unvalidated, with few or no measurements and so a wider range: {features}.",
    notes.UbatchCapped: "-ub is capped at -b, which is {batch}; raise that too.",
    notes.ThreadsWait: "{threads} threads on {cpus:g} CPUs wait for each other.",
    notes.RowSplitAsLayers: "-sm row is not modelled; this is -sm layer.",
    notes.LoopedBlocksDealt: "llama.cpp counts a looped block once for each pass when it deals out "
    "layers, which is not modelled; each device's share may differ.",
    notes.ExpertCacheUnused: "The expert cache is unused: it is too small, or no block has all its "
    "experts on the host.",
    notes.HotSetUnused: _hot_set_unused,
    notes.PolicyWithoutShare: "--expert-policy does nothing without --hot-experts.",
    notes.NoFlagsForHotSet: "This is a what-if: {engine} has no flags that treat single experts in "
    "this way. The flags shown leave that out, and will not give these figures.",
    notes.NoGpuForLayers: "The machine has no GPU, so -ngl does nothing.",
    notes.CalibrationOutdated: "The calibration was made for older constants, and holds no runs to "
    "refit; it applies as it is. `moesim measure` makes a new one.",
    notes.CalibrationOfOtherHost: "The calibration's host is {cpu}, so only its GPU corrections "
    "apply.",
}
BRIEFS: Wording = {
    notes.EngineUsed: _engine_briefly,
    notes.Lengths: _lengths_briefly,
    notes.WorkloadUsed: _workload_briefly,
    notes.EnginesContext: "a context of {tokens}",
    notes.RamKept: "{gib:g} GiB of RAM for the system",
    notes.IdleSequences: "{decoded} of {sized_for} sequences in use",
    notes.Threads: "{count} threads",
    notes.DesktopVram: "{mib:g} MiB of VRAM for the desktop",
    notes.FirstLink: "{link}",
}
