"""The sentences about measuring, calibrating and scoring."""

from simulator.presentation.wording.phrase import Wording
from simulator.studies.measuring import notes

SENTENCES: Wording = {
    notes.AlreadyStored: "{entry} already holds {runs} of these runs.",
    notes.RunsDisagree: "Some runs disagree with the others and count for little; `diagnose` looks "
    "for the cause.",
    notes.EntryTaken: "The entry {rig} is another machine's, so this one's is {entry}.",
    notes.EntrySetAside: "The earlier entry {entry} has no runs to add to, and is kept as "
    "{kept_as}.",
    notes.OutputKeepsEntry: "{output} keeps its own entry {entry}, not that of {other}.",
    notes.MachineFileUsed: "The machine is that of {path}; delete it to detect afresh.",
    notes.MachineFileWritten: "Wrote {path}.",
    notes.BenchmarksPlanned: "To run, as far as the time allows:",
    notes.StandInsPlanned: lambda note: (
        f"Measuring {', '.join(note.models)} by stand-ins, with nothing to download. This takes "
        f"at most {note.minutes:g} min, and {note.gib:.1f} GiB in {note.folder} until it ends."
    ),
    notes.StandIn: "A stand-in for {model}, with {blocks} of its {whole_blocks} blocks "
    "({gib:.1f} GiB):",
    notes.NextRun: "About {seconds:.0f} s, of the {seconds_left:.0f} s that are left:",
    notes.ShortPrompt: "The time allowed only a prompt of {tokens} tokens for {model}, so its "
    "prefill of longer ones is less sure. More --minutes would help.",
    notes.PrefillNotMeasured: "The time allowed no prompt for {model}, so its prefill is only "
    "predicted. More --minutes would help.",
    notes.WholeDoesNotFit: "The whole of {model} is unlikely to fit in this machine's memory. The "
    "measurement still calibrates the machine; Ctrl-C stops it.",
    notes.FewerExperts: "To stay within the disk allowed, a stand-in has {experts} of the "
    "{whole_experts} experts of a block, so prefill is less sure. A larger --disk-gib avoids that.",
    notes.DepthNotMeasured: "The time or the memory did not allow a run of {model} with a long "
    "context, so its slowing with depth is only predicted. More --minutes may allow one.",
    notes.BenchmarkAdded: "Also:",
    notes.BenchmarkCommand: "  {line}",
    notes.BenchmarkFailed: "A benchmark failed. {message}.",
    notes.Interrupted: "Interrupted; the benchmarks that finished are kept.",
    notes.BenchFoundNoGpu: "This llama-bench found no GPU, so only the CPU is measured. Check its "
    "build and the driver.",
    notes.BenchUsesBackend: "This llama-bench uses {backend}; give that as --backend.",
    notes.RigsInSample: "{rigs} of these rigs are among those that the constants were fitted to, "
    "so their errors are in-sample and no measure of accuracy.",
    notes.CalibrationInSample: "Runs that the calibration was fitted to are in-sample, and no "
    "measure of accuracy.",
}
BRIEFS: Wording = {}
