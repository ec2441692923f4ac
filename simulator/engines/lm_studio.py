"""LM Studio."""

from simulator.domain.validation import Share
from simulator.engines.base import Wrapper
from simulator.engines.flags import Flag, spellings
from simulator.engines.job import Job
from simulator.engines.llama_cpp.spelling import value_text
from simulator.engines.settings import ALL_LAYERS, Settings

_NAMES = {
    "ctx": "Context Length",
    "n_gpu_layers": "GPU Offload",
    "threads": "CPU Thread Pool Size",
    "batch": "Evaluation Batch Size",
    "ubatch": "Physical Batch Size",
    "parallel": "Max Concurrent Predictions",
    "kv_offload": "Offload KV Cache to GPU Memory",
    "flash_attn": "Flash Attention",
    "cache_type_k": "K Cache Quantization Type",
    "cache_type_v": "V Cache Quantization Type",
    "experts_used": "Number of Experts",
    "draft_model": "Draft Model",
}
_EXPERTS_ON_CPU = "Number of layers for which to force MoE weights onto CPU"


class LmStudioSettings(Settings):
    gpu_ratio: Share | None = None  # of the layers


def _ratio(text: str) -> dict[str, str]:
    return {"gpu_ratio": {"max": "1", "off": "0"}.get(text.lower(), text)}


class LmStudio(Wrapper):
    name, title = "lmstudio", "LM Studio"
    aliases = ("lms",)
    program = "lms load"
    settings_type = LmStudioSettings
    own_flags = (
        Flag("--gpu", "gpu_ratio", read=_ratio),
        Flag("--gpu-offload", "n_gpu_layers"),
        Flag("--context-length", "ctx"),
        Flag("--experts-on-cpu", "cpu_moe", "", True),
        Flag("--cpu-expert-layers", "n_cpu_moe"),
        Flag("--speculative-draft-model", "draft_model"),
        Flag("--speculative-draft-max-tokens", "draft_tokens"),
    )
    harmless_flags = spellings("--ttl --identifier")
    model_flag = None
    has_command = takes_split = False
    defaults = {"ctx": 4096}
    basis = "llama.cpp's placement; only three measured runs check it"

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        assert isinstance(settings, LmStudioSettings)
        if (ratio := settings.gpu_ratio) is None:
            return settings
        layers = ALL_LAYERS if ratio == 1 else round(ratio * job.model.n_blocks)
        return settings.stating(n_gpu_layers=layers)

    def leaves_layers_open(self, stated: Settings) -> bool:
        return super().leaves_layers_open(stated) and not stated.states("gpu_ratio")

    def dialog(self, job: Job, settings: Settings) -> dict[str, str]:
        blocks = job.model.n_blocks
        named = {
            n: value_text(getattr(settings, s)) for s, n in _NAMES.items() if settings.states(s)
        }
        if settings.n_gpu_layers > blocks:
            named[_NAMES["n_gpu_layers"]] = f"{blocks} (all)"
        for rule in settings.overrides:
            if rule.flag in ("-cmoe", "-ncmoe"):
                named[_EXPERTS_ON_CPU] = str(blocks if rule.end_block is None else rule.end_block)
        if settings.states("load_mode"):
            named["Try mmap()"] = value_text(settings.mmap)
        return named
