"""KoboldCpp."""

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.locations import is_url, local_name, on_hub
from simulator.engines.runtime import logical_cpus
from simulator.engines.settings import AUTO, Settings
from simulator.engines.task import Task
from simulator.engines.values import own_threads

_BACKEND_FLAGS = {"cuda": "--usecuda", "rocm": "--usecuda", "vulkan": "--usevulkan"}
_CACHE_TYPES = ("f16", "q8_0", "q4_0")  # by their number in --quantkv
_BATCHES = [2**power for power in range(4, 13)]
_MOST_INTEL_THREADS = 8
_SWITCHES = {
    ("flash_attn", "on"): ["--flashattention"],
    ("flash_attn", "auto"): ["--flashattention"],
    ("flash_attn", "off"): ["--noflashattention"],
    ("devices", ()): ["--usecpu"],
    ("swa_full", True): ["--noswa"],
    ("kv_offload", False): ["--lowvram"],
    ("swa_full", False): ["--useswa"],
    ("mmproj_offload", False): ["--mmprojcpu"],
    ("load_mode", "auto"): ["--usemmap"],
    ("load_mode", "mmap"): ["--usemmap"],
    ("load_mode", "mmap+mlock"): ["--usemmap", "--usemlock"],
    ("load_mode", "mlock"): ["--usemlock"],
}
_SWITCHED = {setting for setting, _ in _SWITCHES}
_GIVEN_OTHERWISE = ("spec_type", "by_hand", "visible_devices", "managed_memory", "graphs")


class KoboldCpp(Family):
    about = About(
        "koboldcpp",
        "KoboldCpp",
        "koboldcpp",
        aliases=("kobold",),
        started_as=("koboldcpp",),
        speed_family="wrapper",
        basis=notes.Basis("three runs"),
    )
    # Its releases differ in the two defaults that plans state, and neither costs quality.
    own_takes = USUAL._replace(
        patterns=True, fit=True, stated_in_plans={"flash_attn": "on", "swa_full": False}
    )
    own_syntax = Syntax(
        flags=(
            Flag("--gpulayers", "n_gpu_layers"),
            Flag("--moecpu", "n_cpu_moe", bare="all"),
            Flag("--overridetensors", "overrides"),
            Flag("--tensor_split", "tensor_split", takes_words=True),
            Flag("--contextsize", "ctx"),
            Flag("--batchsize --blasbatchsize -b", "batch_and_ubatch"),
            Flag("--ubatchsize", "ubatch"),
            Flag("--threads", "threads", read=own_threads("threads")),
            Flag("--blasthreads", "threads_batch", read=own_threads("threads_batch")),
            Flag("--useswa", "swa_full", "", False),
            Flag("--noswa", "swa_full", "", True),
            Flag("--draftmodel", "draft_model"),
            Flag("--draftamount", "draft_tokens"),
            Flag("--mmproj", "mmproj"),
            Flag("--mmprojcpu", "mmproj_offload", "", False),
            Flag("--flashattention", "flash_attn", "", "on"),
            Flag("--noflashattention", "flash_attn", "", "off"),
            Flag("--quantkv", "cache_types"),
            Flag("--usecpu", "use_cpu", read=lambda _: {"devices": ()}, bare="1"),
            Flag("--lowvram", "kv_offload", "", False),
            Flag("--usemmap", "mmap", "", True),
            Flag("--usemlock", "mlock", "", True),
            Flag("--moeexperts", "experts_used"),
        ),
        harmless=spellings("""
            --usecublas --usecuda --usevulkan --host --port --jinja --password --adminpassword
        """),
    )
    defaults = {"ctx": 8192, "load_mode": "none", "swa_full": True}

    def default_threads(self, machine: Machine) -> int:
        half = max(logical_cpus(machine) // 2 - 1, 1)
        return min(half, _MOST_INTEL_THREADS) if machine.cpu.vendor == "Intel" else half

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in ("cache_type_k", "cache_type_v"):
            return settings.cache_type in _CACHE_TYPES
        if setting in ("batch", "ubatch"):
            return min(settings.batch, settings.ubatch) in _BATCHES
        if setting == "devices":
            return settings.devices == ()
        if setting == "load_mode":
            return settings.load_mode != "dio"
        if setting == "spec_type":
            return "draft-mtp" not in settings.spec_type
        return (
            self.own_syntax.has_flag_for(setting)
            or setting in _SWITCHED
            or setting in _GIVEN_OTHERWISE
        )

    def arguments(self, settings: Settings) -> list[str]:
        words = self.dialect.override_words(settings.overrides, self.own_syntax.flags)
        for flag in self.own_syntax.flags:
            is_plain = flag.sets is None and flag.setting not in ("overrides", "ubatch")
            is_stated = settings.states(flag.setting)
            if is_plain and is_stated and getattr(settings, flag.setting) != AUTO:
                words += self.spell(flag, settings)
        if settings.states("ubatch", "batch") and self.has_option_for("ubatch", settings):
            words += ["--batchsize", str(min(settings.batch, settings.ubatch))]
        if settings.states("cache_type_k") and settings.cache_type in _CACHE_TYPES:
            words += ["--quantkv", str(_CACHE_TYPES.index(settings.cache_type))]
        for setting in sorted(_SWITCHED & settings.model_fields_set):
            words += _SWITCHES.get((setting, getattr(settings, setting)), [])
        return words

    def other_words(self, task: Task) -> list[str]:
        is_given = {"--usecublas", *_BACKEND_FLAGS.values()} & set(task.other_flags)
        if is_given or task.settings.devices == () or task.machine.backend not in _BACKEND_FLAGS:
            return []
        return [_BACKEND_FLAGS[task.machine.backend]]

    def model_words(self, model: Model) -> list[str]:
        """It downloads a URL, but cannot look a quantisation up in a repository."""
        hub = on_hub(model)
        if hub and hub.file:
            return ["--model", f"https://huggingface.co/{hub.repository}/resolve/main/{hub.file}"]
        return ["--model", model.location if is_url(model.location) else local_name(model)]
