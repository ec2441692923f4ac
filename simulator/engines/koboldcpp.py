"""KoboldCpp."""

from simulator.engines.base import Wrapper
from simulator.engines.flags import Flag, spellings
from simulator.engines.settings import Settings

_FLASH = {"on": ["--flashattention"], "off": ["--noflashattention"], "auto": []}


class KoboldCpp(Wrapper):
    name, title = "koboldcpp", "KoboldCpp"
    aliases = ("kobold",)
    program = "koboldcpp"
    own_flags = (
        Flag("--gpulayers", "n_gpu_layers"),
        Flag("--moecpu", "n_cpu_moe", bare="all"),
        Flag("--overridetensors", "overrides"),
        Flag("--tensor_split", "tensor_split", takes_words=True),
        Flag("--contextsize", "ctx"),
        Flag("--blasbatchsize --batchsize", "batch_and_ubatch"),
        Flag("--threads", "threads"),
        Flag("--blasthreads", "threads_batch"),
        Flag("--flashattention", "flash_attn", "", "on"),
        Flag("--noflashattention", "flash_attn", "", "off"),
        Flag("--quantkv", "cache_types"),
        Flag("--lowvram", "kv_offload", "", False),
        Flag("--usemmap", "mmap", "", True),
        Flag("--usemlock", "mlock", "", True),
        Flag("--moeexperts", "experts_used"),
    )
    warned_flags = spellings("--draftmodel")
    harmless_flags = spellings("--usecublas --usecuda --usevulkan")
    defaults = {"ctx": 8192, "load_mode": "none"}
    basis = "llama.cpp's placement; only three measured runs check it"
    takes_patterns = True

    def spell(self, flag: Flag, settings: Settings) -> list[str]:
        if flag.setting == "flash_attn":
            return _FLASH[settings.flash_attn] * (flag in self.own_flags)
        return super().spell(flag, settings)
