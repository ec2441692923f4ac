"""LM Studio, with the options of lms at commit 07b7252 and lmstudio-js at 6ec11db1."""

from typing import Any

from simulator.domain.validation import Share
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.builds import number_on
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
    "kv_unified": "Unified KV Cache",
    "checkpoints": "Context Checkpoints",
    "kv_offload": "Offload KV Cache to GPU Memory",
    "flash_attn": "Flash Attention",
    "cache_type_k": "K Cache Quantization Type",
    "cache_type_v": "V Cache Quantization Type",
    "experts_used": "Number of Experts",
    "draft_model": "Draft Model",
    "draft_tokens": "Max Draft Tokens",
}
_SET_OTHERWISE = (
    "gpu_ratio",
    "cpu_expert_ratio",
    "load_mode",
    "mmproj",
    "visible_devices",
    "by_hand",
)
_SERVES_FOUR = number_on(2026, 2)  # approximate
_EXPERTS_ON_CPU = "Number of layers for which to force MoE weights onto CPU"


class LmStudioSettings(Settings):
    gpu_ratio: Share | None = None  # of the layers
    cpu_expert_ratio: Share | None = None  # of the blocks, as its saved settings have it

    @property
    def leaves_layers_open(self) -> bool:
        return super().leaves_layers_open and not self.states("gpu_ratio")


def _ratio(text: str) -> dict[str, str]:
    return {"gpu_ratio": {"max": "1", "off": "0"}.get(text.lower(), text)}


def _own_head(_: str) -> dict[str, Any]:
    return {"spec_type": ["draft-mtp"]}


class LmStudio(Family):
    about = About(
        "lmstudio",
        "LM Studio",
        aliases=("lms",),
        started_as=("lms",),
        speed_family="wrapper",
        basis=notes.Basis("three runs"),
    )
    own_takes = USUAL._replace(split=False, fit=True, long_context=False)
    own_syntax = Syntax(
        flags=(
            Flag("--gpu", "gpu_ratio", read=_ratio),
            Flag("--gpu-offload", "n_gpu_layers"),
            Flag("--context-length", "ctx"),
            Flag("--experts-on-cpu", "cpu_moe", "", True),
            Flag("--cpu-expert-layers", "n_cpu_moe"),
            Flag("--cpu-expert-ratio", "cpu_expert_ratio"),
            Flag("--speculative-draft-mtp", "mtp", read=_own_head, bare="1"),
            Flag("--speculative-draft-model", "draft_model"),
            Flag("--speculative-draft-max-tokens", "draft_tokens"),
        ),
        settings_type=LmStudioSettings,
        harmless=spellings("""
            --ttl --identifier --exact --local --estimate-only -y --yes --host --port --verbose
            --quiet --log-level --no-speculative-draft-mtp --speculative-draft-simple
            --speculative-draft-min-tokens --speculative-draft-min-continue-probability
        """),
        model_flag=None,
    )
    defaults = {"ctx": 4096}

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        defaults = super().build_defaults(settings)
        if self.build.number >= _SERVES_FOUR:
            defaults |= {"parallel": 4, "kv_unified": True}
        return defaults

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting == "overrides":
            return all(rule.flag in ("-cmoe", "-ncmoe") for rule in settings.overrides)
        return setting in (*_NAMES, *_SET_OTHERWISE, "spec_type")

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        assert isinstance(settings, LmStudioSettings)
        if settings.cpu_expert_ratio is not None:
            settings = settings.with_n_cpu_moe(
                round(settings.cpu_expert_ratio * task.model.n_blocks)
            )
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
        if "draft-mtp" in settings.spec_type:
            named["Draft MTP"] = "on"
        if settings.states("load_mode"):
            named["Try mmap()"] = value_text(settings.mmap)
        return named
