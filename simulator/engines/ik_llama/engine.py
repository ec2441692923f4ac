"""ik_llama.cpp's rules."""

from collections.abc import Sequence
from itertools import pairwise

from simulator.domain.derived import with_latent_cache
from simulator.domain.model import Model
from simulator.domain.schedule import Runtime
from simulator.engines.base import Engine
from simulator.engines.ik_llama.flag_table import FLAGS
from simulator.engines.job import Job
from simulator.engines.llama_cpp.builds import Build, build_on
from simulator.engines.settings import ALL_LAYERS, Settings

_SPELLINGS = {spelling for flag in FLAGS for spelling in flag.spellings.split()}
_OWN_SPLIT_MODES = {(flag, mode) for flag in ("-sm", "--split-mode") for mode in ("graph", "attn")}


class IkLlama(Engine):
    name = title = "ik_llama.cpp"
    aliases = ("ik", "ikllama", "ik_llama")
    program = "llama-server"
    model_flag = "-m"
    bench_lists_overrides = False
    defaults = {"fit": False, "n_gpu_layers": ALL_LAYERS}
    rules_build = 6400
    speed_family = "ik"
    basis = "llama.cpp's placement with factors fitted to measured runs"
    tensor_split_mode = "graph"
    has_rpc = takes_patterns = takes_load_mode = True

    @classmethod
    def is_started_by(
        cls, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        has_own_split = any(pair in _OWN_SPLIT_MODES for pair in pairwise(words))
        return "ik_llama" in text or has_own_split or not _SPELLINGS.isdisjoint(words)

    def recognise_build(self, text: str, date: str = "") -> Build | None:
        """Its build numbers are its own."""
        return build_on(text) or build_on(date)

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return with_latent_cache(model) if settings.mla else model

    def runtime(self, job: Job, settings: Settings) -> Runtime:
        return (
            super()
            .runtime(job, settings)
            ._replace(
                fuses_recurrent=True,
                fuses_experts=settings.fused_moe,
                repacks=settings.run_time_repack,
            )
        )
