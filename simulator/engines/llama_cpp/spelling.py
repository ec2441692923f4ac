"""Write settings back as the arguments that one program of one build accepts."""

from collections.abc import Sequence
from typing import NamedTuple

from simulator.engines.flags import Flag
from simulator.engines.llama_cpp.rules import FIRST_BUILD
from simulator.engines.patterns import pattern_text
from simulator.engines.settings import AUTO, Override, Settings

_OVERRIDE_FLAGS = {"overrides": "-ot", "cpu_moe": "-cmoe", "n_cpu_moe": "-ncmoe"}


class Dialect(NamedTuple):
    build: int
    is_bench: bool = False  # llama-bench, which spells much its own way
    tensor_split_mode: str = "tensor"

    def has(self, rule: str) -> bool:
        return self.build >= FIRST_BUILD[rule]

    def spell(self, flag: Flag, settings: Settings) -> list[str]:
        """Return the flag with its value, or nothing if its setting is not stated."""
        name, setting = flag.name, flag.setting
        words = flag.spell(settings, "/" if self.is_bench and setting != "rpc" else ",")
        if not words or isinstance(flag.sets, str):  # the flag that takes a value says that
            return []
        if flag.sets is not None:
            return self._bench_switch(flag) if self.is_bench else words
        value = getattr(settings, setting)
        if self._goes_without_saying(setting, value):
            return []
        match setting:
            case "load_mode" if not self.has("load_mode"):
                return self._old_load_flags(value)
            case "flash_attn" if self.is_bench:
                return [name, "1" if value == "on" else "0"]
            case "flash_attn" if not self.has("automatic_defaults"):
                return [name] if value == "on" else []
            case "draft_tokens" if not self.has("spec_types"):
                return ["--draft-max", str(value)]
            case "draft_model" if value.startswith("hf://"):
                return ["-hfd", value.removeprefix("hf://")]
            case "draft_overrides":
                words = self.override_words(value)
                return [f"{w}d" if w in _OVERRIDE_FLAGS.values() else w for w in words]
            case "split_mode" if settings.splits_tensors:
                return [name, self.tensor_split_mode]
            case "n_gpu_layers" | "draft_layers" if value == AUTO:
                return [name, "auto"]
        return words

    def _goes_without_saying(self, setting: str, value: object) -> bool:
        match setting:
            case "ctx" | "fit" if self.is_bench:
                return True
            case "flash_attn":
                return self.is_bench and value == "auto"
            case "spec_type":
                return not value or not self.has("spec_types")
            case "n_gpu_layers":
                return value == AUTO and (self.is_bench or not self.has("fit"))
            case "threads" | "threads_batch":
                return not value
        return False

    def _bench_switch(self, flag: Flag) -> list[str]:
        if flag.setting == "repack":
            return ["--repack", "1" if flag.sets else "0"]
        return [] if flag.sets else [flag.name, "1"]

    def _old_load_flags(self, mode: str) -> list[str]:
        if self.is_bench and mode == "dio":
            return ["-dio", "1"]
        if self.is_bench:
            return ["-mmp", "0"] if mode in ("none", "mlock") else []
        words = []
        if mode in ("none", "mlock", "dio"):
            words.append("--no-mmap")
        if "mlock" in mode:
            words.append("--mlock")
        return words

    def override_words(self, rules: Sequence[Override], own: Sequence[Flag] = ()) -> list[str]:
        """Spell the rules with the engine's `own` flags, where it has any for them."""
        has_flag = {
            "-cmoe": self.has("cpu_moe_flags") and not self.is_bench,
            "-ncmoe": self.has("cpu_moe_flags"),
            "-ncffn": self.has("n_cpu_ffn") and not self.is_bench,
        }
        names = {}
        for flag in own:
            if flag.setting in _OVERRIDE_FLAGS:
                names[_OVERRIDE_FLAGS[flag.setting]] = flag.name
            if flag.bare == "all":  # its -ncmoe, without a number
                names["-cmoe"] = flag.name
        words: list[str] = []
        after_pattern = False
        for rule in rules:
            if has_flag.get(rule.flag):
                words.append(names.get(rule.flag, rule.flag))
                if rule.end_block is not None:
                    words.append(str(rule.end_block))
                after_pattern = False
            elif rule.end_block != 0:
                text = f"{pattern_text(rule)}={rule.device}"
                if after_pattern:
                    words[-1] += (";" if self.is_bench else ",") + text
                else:
                    words += [names.get("-ot", "-ot"), text]
                after_pattern = True
        return words
