"""Write Settings back as arguments that llama.cpp, in that build and program, accepts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from simulator.engines.flags import Flag
from simulator.engines.ik_llama import flag_table as fork_table
from simulator.engines.llama_cpp.flag_table import LLAMA_FLAGS
from simulator.engines.patterns import pattern_text
from simulator.engines.settings import AUTO, Override, Settings

if TYPE_CHECKING:
    from simulator.engines.base import Engine

_IMPLIED_IN_BENCH = ("ctx", "fit")
_STANDS_FOR = {"cache_types": "cache_type_k", "batch_and_ubatch": "ubatch"}


@lru_cache(maxsize=256)
def _flags_in_order(engine: "Engine") -> list[tuple[str, Flag]]:
    """By setting. An engine's own spelling replaces llama.cpp's where that takes a value."""
    own = {flag.setting: flag for flag in reversed(engine.own_flags)}
    return [
        (flag.setting, own.get(flag.setting, flag) if flag.sets is None else flag)
        for flag in (*LLAMA_FLAGS, *fork_table.FLAGS)
        if not (engine.tool == "llama-bench" and flag.setting in _IMPLIED_IN_BENCH)
    ]


def arguments(settings: Settings, engine: "Engine") -> list[str]:
    """What was stated or resolved. Defaults are left out."""
    words: list[str] = []
    stated = settings.model_fields_set
    for setting, flag in _flags_in_order(engine):
        if setting not in stated or not engine.has_option_for(setting, settings):
            continue
        if setting == "overrides":
            words += override_words(settings.overrides, engine)
        elif setting == "draft_overrides":
            own = override_words(settings.draft_overrides, engine)
            words += [f"{word}d" if word in ("-ot", "-cmoe", "-ncmoe") else word for word in own]
        else:
            words += engine.spell(flag, settings)
    return words


def spell(flag: Flag, settings: Settings, engine: "Engine") -> list[str]:
    setting = _STANDS_FOR.get(flag.setting, flag.setting)
    if not settings.states(setting):
        return []
    name, value, is_bench = flag.name, getattr(settings, setting), engine.tool == "llama-bench"
    if flag.sets is not None:
        if flag.sets != value or isinstance(value, str):
            return []
        if is_bench and setting == "repack":
            return ["--repack", str(int(value))]
        return [name, "1"] * (not value) if is_bench else [name]
    if setting == "load_mode" and not engine.has("load_mode"):
        return _old_load_flags(value, is_bench)
    if setting == "flash_attn" and is_bench:
        return [name, str(int(value == "on"))] * (value != "auto")
    if setting == "flash_attn" and not engine.has("automatic_defaults"):
        return [name] * (value == "on")
    if setting == "draft_tokens" and not engine.has("spec_types"):
        return ["--draft-max", str(value)]
    if setting == "spec_type" and not (value and engine.has("spec_types")):
        return []
    if setting == "draft_model" and value.startswith("hf://"):
        return ["-hfd", value.removeprefix("hf://")]
    if setting == "n_gpu_layers" and value == AUTO and (is_bench or not engine.has("fit")):
        return []
    if setting == "split_mode" and settings.splits_tensors:
        return [name, engine.tensor_split_mode]
    if value is None or (setting.startswith("threads") and not value):
        return []
    if isinstance(value, tuple) and flag.takes_words:
        return [name, *map(value_text, value)] * bool(value)
    if isinstance(value, tuple):
        return [
            name,
            ("/" if is_bench and setting != "rpc" else ",").join(map(value_text, value)) or "none",
        ]
    return [name, "auto" if setting.endswith("_layers") and value == AUTO else value_text(value)]


def value_text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def override_words(rules: Sequence[Override], engine: "Engine") -> list[str]:
    is_bench = engine.tool == "llama-bench"
    has_flag = {
        "-cmoe": engine.has("cpu_moe_flags") and not is_bench,
        "-ncmoe": engine.has("cpu_moe_flags"),
        "-ncffn": engine.has("n_cpu_ffn") and not is_bench,
    }
    renamed = {"overrides": "-ot", "cpu_moe": "-cmoe", "n_cpu_moe": "-ncmoe"}
    names = {renamed[own.setting]: own.name for own in engine.own_flags if own.setting in renamed}
    if any(own.bare == "all" for own in engine.own_flags):
        names["-cmoe"] = names["-ncmoe"]
    words: list[str] = []
    after_pattern = False
    for rule in rules:
        if has_flag.get(rule.flag):
            count = [] if rule.end_block is None else [str(rule.end_block)]
            words += [names.get(rule.flag, rule.flag), *count]
            after_pattern = False
        elif rule.end_block != 0:
            text = f"{pattern_text(rule)}={rule.device}"
            if after_pattern:
                words[-1] += (";" if is_bench else ",") + text
            else:
                words += [names.get("-ot", "-ot"), text]
            after_pattern = True
    return words


def _old_load_flags(mode: str, is_bench: bool) -> list[str]:
    if is_bench:
        return ["-dio", "1"] if mode == "dio" else ["-mmp", "0"] * (mode in ("none", "mlock"))
    return ["--no-mmap"] * (mode in ("none", "mlock", "dio")) + ["--mlock"] * ("mlock" in mode)
