"""LM Studio."""

from simulator.domain.validation import Share
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.flags import Flag, Syntax, spellings, value_text
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.engines.task import Task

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

    @property
    def leaves_layers_open(self) -> bool:
        return super().leaves_layers_open and not self.states("gpu_ratio")


def _ratio(text: str) -> dict[str, str]:
    return {"gpu_ratio": {"max": "1", "off": "0"}.get(text.lower(), text)}


class LmStudio(Family):
    about = About(
        "lmstudio",
        "LM Studio",
        aliases=("lms",),
        started_as=("lms",),
        speed_family="wrapper",
        basis=notes.Basis("three runs"),
    )
    own_takes = USUAL._replace(split=False, fit=True)
    own_syntax = Syntax(
        flags=(
            Flag("--gpu", "gpu_ratio", read=_ratio),
            Flag("--gpu-offload", "n_gpu_layers"),
            Flag("--context-length", "ctx"),
            Flag("--experts-on-cpu", "cpu_moe", "", True),
            Flag("--cpu-expert-layers", "n_cpu_moe"),
            Flag("--speculative-draft-model", "draft_model"),
            Flag("--speculative-draft-max-tokens", "draft_tokens"),
        ),
        settings_type=LmStudioSettings,
        harmless=spellings("--ttl --identifier"),
        model_flag=None,
    )
    defaults = {"ctx": 4096}

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        assert isinstance(settings, LmStudioSettings)
        ratio = settings.gpu_ratio
        if ratio is None:
            return settings
        layers = ALL_LAYERS if ratio == 1 else round(ratio * task.model.n_blocks)
        return settings.stating(n_gpu_layers=layers)

    def dialog(self, task: Task) -> dict[str, str]:
        settings, blocks = task.settings, task.model.n_blocks
        named = {
            name: value_text(getattr(settings, setting))
            for setting, name in _NAMES.items()
            if settings.states(setting)
        }
        if settings.n_gpu_layers > blocks:
            named[_NAMES["n_gpu_layers"]] = f"{blocks} (all)"
        for rule in settings.overrides:
            if rule.flag in ("-cmoe", "-ncmoe"):
                named[_EXPERTS_ON_CPU] = str(blocks if rule.end_block is None else rule.end_block)
        if settings.states("load_mode"):
            named["Try mmap()"] = value_text(settings.mmap)
        return named
