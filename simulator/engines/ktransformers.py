"""KTransformers."""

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
        Flag("--kt-cpuinfer --cpu_infer", "threads"),
        Flag("--context-length --cache_lens", "ctx"),
        Flag("--chunked-prefill-size --chunk_size", "batch_and_ubatch"),
    )
    warned_flags = spellings("--kt-num-gpu-experts --kt-gpu-prefill-token-threshold")
    harmless_flags = spellings("--kt-method --kt-weight-path --kt-threadpool-count")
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

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return with_latent_cache(model) if settings.mla else model

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        return (
            settings
            if settings.has_overrides
            else settings.stating(overrides=(Override.cpu_moe(),))
        )
