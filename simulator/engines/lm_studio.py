"""LM Studio."""

from simulator.domain.validation import Share
from simulator.engines.base import Wrapper
from simulator.engines.flags import Flag, spellings
from simulator.engines.job import Job
from simulator.engines.settings import ALL_LAYERS, Settings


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
