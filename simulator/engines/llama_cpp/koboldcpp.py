"""KoboldCpp: its defaults, its automatic fit and its command."""

from collections.abc import Iterator
from typing import Any

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.builds import number_on
from simulator.engines.devices import group_of
from simulator.engines.llama_cpp.family import PLACED_BY_FIT, USUAL, Family
from simulator.engines.llama_cpp.kobold_flags import BACKEND_FLAGS, SYNTAX
from simulator.engines.locations import is_url, local_name, on_hub
from simulator.engines.runtime import logical_cpus
from simulator.engines.settings import AUTO, Settings
from simulator.engines.task import Task

_SHORTENS_WINDOWS = number_on(2026, 5, 22)  # by default
_FLAG_OF_BACKEND = {"cuda": "--usecuda", "rocm": "--usecuda", "vulkan": "--usevulkan"}
# Every release takes the numbers.
_CACHE_TYPES = {"f16": "0", "q8_0": "1", "q4_0": "2", "bf16": "bf16", "q5_1": "q5_1"}
_BATCHES = {1: "-1"} | {2**power: str(2**power) for power in range(4, 13)}
_MOST_THREADS, _MOST_INTEL_THREADS = 64, 8
_USUAL_PADDING_MIB = 1024
_SWITCHES = {
    ("flash_attn", "on"): ["--flashattention"],
    ("flash_attn", "auto"): ["--flashattention"],
    ("flash_attn", "off"): ["--noflashattention"],
    ("devices", ()): ["--usecpu"],
    ("swa_full", True): ["--noswa"],
    ("kv_offload", False): ["--lowvram"],
    ("swa_full", False): ["--useswa"],
    ("mmproj_offload", False): ["--mmprojcpu"],
    ("spec_type", ("draft-mtp",)): ["--usemtp"],
    ("load_mode", "auto"): ["--usemmap"],
    ("load_mode", "mmap"): ["--usemmap"],
    ("load_mode", "mmap+mlock"): ["--usemmap", "--usemlock"],
    ("load_mode", "mlock"): ["--usemlock"],
}
_SWITCHED = {setting for setting, _ in _SWITCHES}
_GIVEN_OTHERWISE = ("by_hand", "visible_devices", "managed_memory", "graphs")
_SPELLED_OTHERWISE = ("overrides", "ubatch", "fit_target")


class KoboldCpp(Family):
    about = About(
        "koboldcpp",
        "KoboldCpp",
        "koboldcpp",
        aliases=("kobold",),
        started_as=("koboldcpp",),
        speed_family="wrapper",
    )
    # Its releases differ in the two defaults that plans state, and neither costs quality.
    own_takes = USUAL._replace(
        patterns=True, fit=True, stated_in_plans={"flash_attn": "on", "swa_full": False}
    )
    own_syntax = SYNTAX
    defaults = {"load_mode": "none", "draft_tokens": 8}

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        is_old = self.build.number < _SHORTENS_WINDOWS
        own = {"ctx": 8192 if is_old else 12288, "swa_full": is_old}
        return super().build_defaults(settings) | own

    def default_threads(self, machine: Machine) -> int:
        half = max(logical_cpus(machine) // 2, 1)
        most = _MOST_INTEL_THREADS if machine.cpu.vendor == "Intel" else _MOST_THREADS
        return min(half if half <= 3 else half - 1, most)

    def forcing_fit(self, settings: Settings) -> set[str]:
        return {"fit"} if settings.states("fit") and settings.fit else set()

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        """Its padding counts only with --autofit, and only on the first card."""
        first: float = _USUAL_PADDING_MIB
        if self.forcing_fit(settings):
            first = settings.fit_target[0]
            settings = self.apply_defaults(settings.without(PLACED_BY_FIT | {"fit"}))
        others = (_USUAL_PADDING_MIB,) * len(task.machine.gpus)
        return settings.resolving(fit_target=(first, *others))

    def choose(self, task: Task, settings: Settings) -> Settings:
        """Beside a split or an override it does not fit, and its own guess is not modelled."""
        if settings.is_placed(len(task.machine.gpus)):
            return settings
        return super().choose(task, settings)

    def own_warnings(self, task: Task, settings: Settings) -> Iterator[Note]:
        yield from self.discarded_by_fit(task)
        has_cards = task.machine.backend != "metal" and group_of(task.machine, settings)
        if settings.n_gpu_layers == AUTO and has_cards:
            yield notes.LayersGuessed()

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        match setting:
            case "cache_type_k" | "cache_type_v":
                return settings.cache_type in _CACHE_TYPES
            case "batch" | "ubatch":
                return min(settings.batch, settings.ubatch) in _BATCHES
            case "devices":  # Plans leave the cards alone, since few releases have --device.
                return settings.devices is not None
            case "split_mode":
                return settings.split_mode != "none"
            case "load_mode":
                return settings.load_mode != "dio"
            case "fit":
                return settings.fit
            case "spec_type":
                return "draft-mtp" not in settings.spec_type or (
                    len(settings.spec_type) == 1 and self.build.number >= _SHORTENS_WINDOWS
                )
        is_own = self.own_syntax.has_flag_for(setting)
        return is_own or setting in _SWITCHED or setting in _GIVEN_OTHERWISE

    def arguments(self, settings: Settings) -> list[str]:
        """The placement that --autofit found is written out, so that flag is not needed."""
        words = self.dialect.override_words(settings.overrides, self.own_syntax.flags)
        for flag in self.own_syntax.flags:
            is_plain = flag.sets is None and flag.setting not in _SPELLED_OTHERWISE
            is_stated = is_plain and settings.states(flag.setting)
            if is_stated and getattr(settings, flag.setting) not in (AUTO, ()):
                words += self.spell(flag, settings)
        if settings.states("ubatch", "batch") and self.has_option_for("ubatch", settings):
            words += ["--batchsize", _BATCHES[min(settings.batch, settings.ubatch)]]
        if settings.states("cache_type_k") and settings.cache_type in _CACHE_TYPES:
            words += ["--quantkv", _CACHE_TYPES[settings.cache_type]]
        for setting in sorted(_SWITCHED & settings.model_fields_set):
            words += _SWITCHES.get((setting, getattr(settings, setting)), [])
        return words

    def other_words(self, task: Task) -> list[str]:
        is_given = not set(BACKEND_FLAGS).isdisjoint(task.other_flags)
        if is_given or task.settings.devices == () or task.machine.backend not in _FLAG_OF_BACKEND:
            return []
        return [_FLAG_OF_BACKEND[task.machine.backend]]

    def model_words(self, model: Model) -> list[str]:
        """It downloads a URL, but cannot look a quantisation up in a repository."""
        hub = on_hub(model)
        if hub and hub.file:
            return ["--model", f"https://huggingface.co/{hub.repository}/resolve/main/{hub.file}"]
        return ["--model", model.location if is_url(model.location) else local_name(model)]
