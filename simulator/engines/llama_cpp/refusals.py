"""What a build of llama.cpp would refuse or run badly, and what to write instead."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from simulator.domain.caches import COMPRESSING
from simulator.engines.llama_cpp.builds import FIRST_BUILD
from simulator.engines.settings import CACHE_BITS, Settings

if TYPE_CHECKING:
    from simulator.engines.base import Engine
    from simulator.engines.job import Job

BARE_FLASH_ATTN = "-fa without a value"
# Spellings that are gone: the rule from which, and their replacement.
_REMOVED = {
    spelling: (rule, instead)
    for rule, spellings, instead in (
        ("load_mode", "--no-mmap", "write -lm none"),
        ("load_mode", "--mlock", "write -lm mmap+mlock"),
        ("load_mode", "--mmap -mmp", "write -lm mmap or -lm none"),
        ("load_mode", "-dio --direct-io", "write -lm dio"),
        ("load_mode", "-ndio --no-direct-io -dt --defrag-thold", "leave it out"),
        ("automatic_defaults", "-no-fa --no-flash-attn", "write -fa off"),
        ("spec_types", "--draft --draft-n --draft-max", "write --spec-draft-n-max"),
        ("spec_types", "--draft-min --draft-n-min", "write --spec-draft-n-min"),
        ("spec_types", "-cd --ctx-size-draft", "leave it out"),
    )
    for spelling in spellings.split()
} | {BARE_FLASH_ATTN: ("automatic_defaults", "write -fa on")}
_ADDED = {
    spelling: (rule, instead)
    for rule, spellings, instead in (
        ("load_mode", "-lm --load-mode", "write --no-mmap or --mlock"),
        ("cpu_moe_flags", "-cmoe --cpu-moe -ncmoe --n-cpu-moe", "write it with -ot"),
        ("n_cpu_ffn", "-ncffn --n-cpu-ffn", "write it with -ot"),
        ("fit", "--fit -fit -fitt --fit-target -fitc --fit-ctx", "update it"),
        ("spec_types", "--spec-draft-n-max", "write --draft-max"),
    )
    for spelling in spellings.split()
}
IGNORED_VARIABLES = {
    "LLAMA_ARG_NO_MMAP": "LLAMA_ARG_LOAD_MODE=none",
    "LLAMA_ARG_MMAP": "LLAMA_ARG_LOAD_MODE",
    "LLAMA_ARG_MLOCK": "LLAMA_ARG_LOAD_MODE=mmap+mlock",
    "LLAMA_ARG_DIO": "LLAMA_ARG_LOAD_MODE=dio",
    "LLAMA_ARG_MODEL_DRAFT": "LLAMA_ARG_SPEC_DRAFT_MODEL",
}
_FAST_ON_CUDA = ("f16", "bf16", "q8_0", "q4_0", "f8_e4m3")
_WITHOUT_FP8 = (*COMPRESSING, "glm-dsa", "glm5-next", "minimax-m3", "qwen4exp")


def refused_spelling(engine: "Engine", spelling: str) -> str | None:
    if spelling in _REMOVED and engine.has(_REMOVED[spelling][0]):
        return f"Current builds refuse {spelling}; {_REMOVED[spelling][1]}."
    if spelling in _ADDED and not engine.has(_ADDED[spelling][0]):
        rule, instead = _ADDED[spelling]
        return f"{spelling} needs a build from about b{FIRST_BUILD[rule]}; {instead}."
    if engine.tool == "llama-bench" and spelling in ("--no-repack", "-nr"):
        return f"llama-bench refuses {spelling}; write --repack 0."
    return None


def refused_values(job: "Job", settings: Settings) -> Iterator[str]:
    types, engine = (settings.cache_type_k, settings.cache_type_v), job.engine
    if "q6_0" in types:
        yield "llama.cpp refuses a q6_0 cache, which is ik_llama.cpp's; write q5_1 or q8_0"
    if settings.numa == "mirror":
        yield "llama.cpp refuses --numa mirror; write --numa distribute"
    has_row_split = job.machine.backend == "sycl" or not engine.has("refuses_row_split")
    if settings.split_mode == "row" and not has_row_split:
        yield "current builds refuse -sm row on this backend; write -sm layer or -sm tensor"
    if not engine.has("compact_buffers") or types == ("f16", "f16"):
        return
    is_latent = any(cache.kind == "MLA" for cache in job.model.caches)
    if types[0] != types[1] and (is_latent or job.model.architecture in COMPRESSING):
        yield f"current builds refuse this model with unlike -ctk and -ctv; write -ctv {types[0]}"
    elif "f8_e4m3" in types and (is_latent or job.model.architecture in _WITHOUT_FP8):
        yield "current builds refuse an f8_e4m3 cache for this model; write q8_0"


def slow_values(job: "Job", settings: Settings) -> Iterator[str]:
    types = settings.cache_type_k, settings.cache_type_v
    has_cuda_kernels = job.machine.backend in ("cuda", "rocm") and settings.flash_attn != "off"
    if not has_cuda_kernels or not job.engine.has("compact_buffers"):
        return
    is_quantised = min(CACHE_BITS[name] for name in types) < 16
    if "iq4_nl" in types:
        yield "CUDA has no flash attention for an iq4_nl cache, which is slow; write q4_0."
    elif is_quantised and (types[0] != types[1] or types[0] not in _FAST_ON_CUDA):
        yield (
            f"CUDA converts a {'/'.join(types)} cache to F16 on each use, which is slower at "
            "depth than predicted; write q8_0 or q4_0 for both."
        )
