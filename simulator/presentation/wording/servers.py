"""The sentences about vLLM and KTransformers."""

from simulator.engines.servers import notes
from simulator.presentation.wording.phrase import Wording


def _released_format(note: notes.ReleasedFormat) -> str:
    source = "as released" if note.is_known else "as most checkpoints are"
    return f"No format was named: the weights are {note.quant}, {source}."


SENTENCES: Wording = {
    notes.ReleasedFormat: _released_format,
    notes.PipelineAsTensorSplit: "-tp with -pp is predicted as -tp {cards}.",
    notes.FirstCardOnly: "{engine} uses only the first card unless {flags} gives it more.",
    notes.NeedsLinux: "{engine} does not run on Windows itself; use WSL (--os wsl) or Linux.",
    notes.UsersQueue: (
        "{flag} {sequences} makes some of the {users} users wait, but all are predicted at once."
    ),
    notes.NeedsGgufPlugin: "vLLM reads a GGUF file only with the package vllm-gguf-plugin.",
    notes.IdleOffloadFilter: (
        "--cpu-offload-params filters only --cpu-offload-gb, and --offload-params only "
        "--offload-group-size; the other one offloads whole layers."
    ),
    notes.UnpinnedInWsl: (
        "Under WSL, vLLM copies all offloaded weights on every step, as predicted; "
        "set VLLM_WSL2_ENABLE_PIN_MEMORY=1."
    ),
    notes.StatesFillCache: (
        "vLLM starts only if its cache holds a state for each of {sequences} sequences, which "
        "takes {mib:,.0f} MiB; lower --max-num-seqs."
    ),
    notes.ExpertFormat: (
        "The CPU's experts are {experts} (--kt-method), and the GPU's weights {others}."
    ),
    notes.NoExpertProfile: (
        "--kt-expert-placement-strategy frequency picks experts blindly unless "
        "--init-expert-location names a .pt file of counts."
    ),
    notes.NoExpertCount: (
        "Without --kt-num-gpu-experts or --kt-gpu-experts-ratio, every expert would be loaded "
        "onto the GPU. This predicts --kt-num-gpu-experts 0; add that."
    ),
    notes.CacheShortensContext: (
        "The cache cannot hold the context of {asked:,} tokens; {tokens:,} fit. Its size is set by "
        "--mem-fraction-static and --max-total-tokens."
    ),
    notes.ExpertBiases: (
        "{model} may not run: its experts have biases, which kt-kernel 0.7.2 does not load."
    ),
    notes.NeedsGpu: "KTransformers needs a GPU. This predicts all of its work on the CPU.",
    notes.OlderProgram: (
        "This is KTransformers' older program, which is archived. Its prediction rests on "
        "measured runs, with all experts on the CPU; the current one has the flags --kt-*."
    ),
}
BRIEFS: Wording = {}
