"""The rules that changed between llama.cpp's builds, and the spellings that went with them."""

from simulator.domain.notes import Note
from simulator.engines import notes

# The first build of each rule. docs/engines.md says how well each is known.
FIRST_BUILD = {
    "window_cache": 5430,
    "cpu_moe_flags": 6090,
    "uploads_used_experts": 6200,
    "automatic_defaults": 6325,  # -fa auto, and all layers offloaded
    "prompt_cache": 6720,
    "server_has_four_sequences": 6930,
    "fit": 7410,
    "output_layer_first": 7470,
    "fused_recurrent": 8300,
    "fused_sycl_experts": 8900,
    "spec_types": 9100,  # a draft model needs --spec-type
    "compact_buffers": 9500,  # F16 masks, one row of logits a sequence, -fa auto in llama-bench
    "load_mode": 10500,
    "n_cpu_ffn": 10600,
    "tiled_products": 11200,  # roughly: after commit 4df29be4f, and by 0c1e57098
    "expert_cache": 11500,
    "tensor_split": 11500,  # from which a plan tries it
    "ignores_old_variables": 12300,
    "rotation_buffers": 12300,
    "refuses_row_split": 12300,
}

# Their last block computes with every token of a prompt, and not only with the sampled ones.
UNTRIMMED = (
    "deepseek4",
    "deepseek41",
    "glm5-next",
    "inkling2",
    "inkling2_loop",
    "nemotron_h",
    "nemotron_h_moe",
)

BARE_FLASH_ATTN = "-fa without a value"
# The rule with which some spellings went or came, and what to write in their place.
_REMOVED = (
    ("load_mode", "--no-mmap", ("-lm none",)),
    ("load_mode", "--mlock", ("-lm mmap+mlock",)),
    ("load_mode", "--mmap -mmp", ("-lm mmap", "-lm none")),
    ("load_mode", "-dio --direct-io", ("-lm dio",)),
    ("load_mode", "-ndio --no-direct-io -dt --defrag-thold", ()),
    ("automatic_defaults", "-no-fa --no-flash-attn", ("-fa off",)),
    ("spec_types", "--draft --draft-n --draft-max", ("--spec-draft-n-max",)),
    ("spec_types", "--draft-min --draft-n-min", ("--spec-draft-n-min",)),
    ("spec_types", "-cd --ctx-size-draft", ()),
)
_ADDED = (
    ("load_mode", "-lm --load-mode", ("--no-mmap", "--mlock")),
    ("cpu_moe_flags", "-cmoe --cpu-moe -ncmoe --n-cpu-moe", ("-ot",)),
    ("n_cpu_ffn", "-ncffn --n-cpu-ffn", ("-ot",)),
    ("fit", "--fit -fit -fitt --fit-target -fitc --fit-ctx", ()),
    ("spec_types", "--spec-draft-n-max", ("--draft-max",)),
)
IGNORED_VARIABLES = {
    name: notes.IgnoredVariable(name, instead)
    for name, instead in (
        ("LLAMA_ARG_NO_MMAP", "LLAMA_ARG_LOAD_MODE=none"),
        ("LLAMA_ARG_MMAP", "LLAMA_ARG_LOAD_MODE"),
        ("LLAMA_ARG_MLOCK", "LLAMA_ARG_LOAD_MODE=mmap+mlock"),
        ("LLAMA_ARG_DIO", "LLAMA_ARG_LOAD_MODE=dio"),
        ("LLAMA_ARG_MODEL_DRAFT", "LLAMA_ARG_SPEC_DRAFT_MODEL"),
    )
}


def refused_spellings(build: int) -> dict[str, Note]:
    """Return a warning for each spelling that this build no longer has, or has not yet."""
    refused: dict[str, Note] = {}
    for rule, spellings, instead in _REMOVED:
        if build >= FIRST_BUILD[rule]:
            refused |= {flag: notes.RefusedSpelling(flag, instead) for flag in spellings.split()}
    for rule, spellings, instead in _ADDED:
        first = FIRST_BUILD[rule]
        if build < first:
            refused |= {f: notes.NewerSpelling(f, first, instead) for f in spellings.split()}
    if build >= FIRST_BUILD["automatic_defaults"]:
        refused[BARE_FLASH_ATTN] = notes.BareFlashAttention()
    return refused
