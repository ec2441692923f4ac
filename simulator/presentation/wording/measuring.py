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
