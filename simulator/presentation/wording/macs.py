"""The sentences about MLX."""

from simulator.engines.mlx import notes
from simulator.presentation.wording.phrase import Wording


def _nearest_own_quant(note: notes.NearestOwnQuant) -> str:
    if not note.asked:
        return f"No quantisation was named: {note.quant} is the usual one for MLX."
    return f"MLX has no {note.asked}, so this is its nearest, {note.quant}."


def _no_known_download(note: notes.NoKnownDownload) -> str:
    text = f"No download of {note.label} is known; look for one under mlx-community on the Hub"
    if not (note.repository and note.flags):
        return f"{text}."
    return f"{text}, or make it with `mlx_lm.convert --hf-path {note.repository} {note.flags}`."


def _other_program(note: notes.OtherProgram) -> str:
    lacking = f" It has no {', '.join(note.left_out)}." if note.left_out else ""
    return f"Only {note.program} has all of these flags, and it serves no clients.{lacking}"


SENTENCES: Wording = {
    notes.NearestOwnQuant: _nearest_own_quant,
    notes.NoKnownDownload: _no_known_download,
    notes.OtherProgram: _other_program,
    notes.UnknownToMlx: (
        "mlx-lm 0.32.0 is not known to load the architecture {architecture}; a later one may."
    ),
    notes.OverWiredLimit: (
        "Beyond the wired limit of {limit_gib:.0f} GiB, MLX fails or becomes many times slower. "
        "Run `sudo sysctl iogpu.wired_limit_mb={needed_mib}` after each start, "
        "and ask again with --set vram_gib={needed_gib}."
    ),
    notes.NearWiredLimit: (
        "The weights take over 90% of the wired limit of {limit_gib:.0f} GiB, so MLX warns that "
        "it may be slow; `sudo sysctl iogpu.wired_limit_mb=N` raises that."
    ),
    notes.OnlyForMlx: (
        "{quant} is a quantisation for MLX (--engine mlx, on a Mac). This takes {engine} to load "
        "a GGUF file of the same size."
    ),
    notes.MaxKvIgnored: "--max-kv-size does nothing, since {model} makes its own cache.",
    notes.DraftStopsBatching: (
        "With a draft model MLX serves one request at a time, but all are predicted at once."
    ),
}
BRIEFS: Wording = {}
