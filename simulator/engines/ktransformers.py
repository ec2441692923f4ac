"""KTransformers."""

from collections.abc import Sequence

from simulator.domain.derived import with_latent_cache
from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.engines.flags import Flag, spellings
from simulator.engines.job import Job
from simulator.engines.settings import ALL_LAYERS, Override, Settings


class KTransformers(Engine):
    name, title = "ktransformers", "KTransformers"
    aliases = ("kt",)
    program = "ktransformers"
    own_flags = (
        Flag("--cpu_infer --kt-cpuinfer", "threads"),
        Flag("--cache_lens --context-length", "ctx"),
        Flag("--chunk_size --chunked-prefill-size", "batch_and_ubatch"),
        Flag("--gguf_path --kt-weight-path", "model"),
        Flag("--model_path --model", "checkpoint"),
    )
    warned_flags = spellings("--kt-num-gpu-experts --kt-gpu-prefill-token-threshold")
    harmless_flags = spellings("""
        --kt-method --kt-threadpool-count --max-new-tokens --optimize-config-path --force-think
        --optimize-rule-path --prompt-file --backend-type --max-batch-size --trust-remote-code
        --served-model-name --mem-fraction-static --attention-backend --model-name --web
    """)
    has_command = takes_layers = False
    defaults = {
        "n_gpu_layers": ALL_LAYERS,
        "load_mode": "none",
        "numa": "mirror",
        "op_offload": False,
        "ctx": 8192,
        "ubatch": 2048,
    }
    speed_family = "tuned"
    basis = "all experts on the CPU with NUMA-local reads, and factors fitted to a few runs"

    @classmethod
    def is_started_by(
        cls, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        return program.startswith("ktransformers") or any(w.startswith("--kt-") for w in words)

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return with_latent_cache(model) if settings.mla else model

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        return (
            settings
            if settings.has_overrides
            else settings.stating(overrides=(Override.cpu_moe(),))
        )
