"""Write Settings back as arguments that the engine and its build accept."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from simulator.inputs.engine.engines import Engine
from simulator.inputs.engine.flag_table import ENGINE_FLAGS, IK_FLAGS, LLAMA_FLAGS, Flag
from simulator.inputs.engine.patterns import block_pattern
from simulator.inputs.engine.settings import AUTO, Override, Settings
from simulator.inputs.model.model import Model

SHELLS = ("posix", "powershell", "cmd")
_KOBOLD_FLASH = {"on": ["--flashattention"], "off": ["--noflashattention"], "auto": []}
_BENCH_LACKS = (
    "ctx", "parallel", "kv_unified", "swa_full", "fit", "threads_batch", "fit_target", "fit_ctx"
)  # fmt: skip


def arguments(settings: Settings, engine: Engine) -> list[str]:
    """What was stated or resolved. Defaults are left out."""
    if engine.name == "ollama":
        return list(_ollama_options(settings, engine))
    own = {flag.setting: flag for flag in reversed(ENGINE_FLAGS.get(engine.name, ()))}
    if engine.name == "vllm":
        return [word for flag in ENGINE_FLAGS["vllm"] for word in _spell(flag, settings, engine)]
    words: list[str] = []
    for flag in (*LLAMA_FLAGS, *IK_FLAGS):
        if engine.tool == "llama-bench" and flag.setting in _BENCH_LACKS:
            continue
        if flag.setting == "overrides":
            words += _overrides(settings.overrides, engine, own)
        elif flag.setting == "flash_attn" and engine.name == "koboldcpp":
            is_stated = settings.states("flash_attn") and flag.sets is None
            words += _KOBOLD_FLASH[settings.flash_attn] * is_stated
        elif flag.setting == "load_mode" and not engine.has("load_mode"):
            words += _old_load_flags(settings, engine)
        else:
            words += _spell(
                own.get(flag.setting, flag) if flag.sets is None else flag, settings, engine
            )
    return words


def _spell(flag: Flag, settings: Settings, engine: Engine) -> list[str]:
    setting = {"cache_types": "cache_type_k", "batch_and_ubatch": "ubatch"}.get(
        flag.setting, flag.setting
    )
    if not settings.states(setting):
        return []
    name, value, is_bench = (
        flag.spellings.split()[0],
        getattr(settings, setting),
        engine.tool == "llama-bench",
    )
    if flag.sets is not None:
        if flag.sets != value or isinstance(value, str):
            return []
        return [name, "1"] if is_bench else [name]
    if setting == "flash_attn" and (is_bench or not engine.has("automatic_defaults")):
        return [name, "1"] if is_bench and value == "on" else [name] * (value == "on")
    if value is None or (setting.startswith("threads") and not value):
        return []
    if isinstance(value, tuple) and (engine.name == "vllm" or name == "--tensor_split"):
        return [name, *map(_text, value)]
    if isinstance(value, tuple):
        return [name, ("/" if is_bench else ",").join(map(_text, value)) or "none"]
    return [name, "auto" if (setting, value) == ("n_gpu_layers", AUTO) else _text(value)]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def pattern_text(rule: Override) -> str:
    blocks = "" if rule.end_block is None else block_pattern(rule.first_block, rule.end_block)
    return blocks + rule.pattern


def _overrides(rules: Sequence[Override], engine: Engine, own: dict[str, Flag]) -> list[str]:
    is_bench = engine.tool == "llama-bench"
    has_flag = {
        "-cmoe": engine.has("cpu_moe_flags") and not is_bench,
        "-ncmoe": engine.has("cpu_moe_flags"),
        "-ncffn": engine.has("n_cpu_ffn") and not is_bench,
    }
    renamed = {"-ot": "overrides", "-cmoe": "cpu_moe", "-ncmoe": "n_cpu_moe"}
    names = {
        k: own[setting].spellings.split()[0] for k, setting in renamed.items() if setting in own
    }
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


def _old_load_flags(settings: Settings, engine: Engine) -> list[str]:
    mode = settings.load_mode if settings.states("load_mode") else "auto"
    if engine.tool == "llama-bench":
        return ["-dio", "1"] if mode == "dio" else ["-mmp", "0"] * (mode in ("none", "mlock"))
    return ["--no-mmap"] * (mode in ("none", "mlock", "dio")) + ["--mlock"] * ("mlock" in mode)


def _ollama_options(settings: Settings, engine: Engine) -> Iterator[str]:
    """Ollama takes options by name, and hands LLAMA_ARG_* on to its llama-server."""
    for rule in settings.overrides:
        if rule.flag == "-cmoe":
            yield "LLAMA_ARG_CPU_MOE=1"
        elif rule.flag == "-ncmoe":
            yield f"LLAMA_ARG_N_CPU_MOE={rule.end_block}"
    patterns = [r for r in settings.overrides if r.flag not in ("-cmoe", "-ncmoe")]
    if patterns:
        yield "LLAMA_ARG_OVERRIDE_TENSOR=" + ",".join(
            f"{pattern_text(r)}={r.device}" for r in patterns
        )
    if settings.tensor_split:
        yield "LLAMA_ARG_TENSOR_SPLIT=" + ",".join(map(_text, settings.tensor_split))
    if settings.states("cache_type_k"):
        yield f"OLLAMA_KV_CACHE_TYPE={settings.cache_type_k}"
    if settings.states("flash_attn") and settings.flash_attn != "auto":
        yield f"OLLAMA_FLASH_ATTENTION={int(settings.flash_attn == 'on')}"
    if not settings.kv_offload:
        yield "LLAMA_ARG_NO_KV_OFFLOAD=1"
    if settings.parallel > 1:
        yield f"OLLAMA_NUM_PARALLEL={settings.parallel}"
    if settings.n_gpu_layers != AUTO:
        yield f"num_gpu={settings.n_gpu_layers}"
    yield f"num_ctx={(settings.ctx or 0) // settings.parallel}"
    if settings.states("ubatch"):
        yield f"num_batch={settings.ubatch}"
    if settings.threads:
        yield f"num_thread={settings.threads}"


def usual_shell(system: str) -> str:
    return "powershell" if system == "windows" or os.name == "nt" else "posix"


def command_line(
    model: Model, words: Sequence[str], settings: Settings, engine: Engine, shell: str
) -> str:
    """The whole invocation."""
    variables = {}
    if settings.visible_devices is not None:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, settings.visible_devices))
    if settings.managed_memory:
        variables["GGML_CUDA_ENABLE_UNIFIED_MEMORY"] = "1"
    program = (engine.label if engine.name == "llama.cpp" else engine.program).split()
    location = model.file_name
    if engine.name == "ollama":  # its other options are set with `/set parameter`
        variables |= dict(word.split("=", 1) for word in words if word[0].isupper())
        words = []
    elif engine.name == "vllm":
        words = [model.name, *words]
    elif location.startswith("hf://"):
        words = ["-hf", location.removeprefix("hf://"), *words]
    else:
        flag = (
            "-mu" if "://" in location else "-m" if engine.program == "llama-server" else "--model"
        )
        words = [flag, location, *words]
    setting = {"posix": "{}={} ", "powershell": "$env:{}={}; ", "cmd": "set {}& "}[shell]
    prefix = "".join(
        setting.format(quote([f"{name}={value}"], shell))
        if shell == "cmd"
        else setting.format(
            name, quote([value], shell) if shell == "posix" else _in_single_quotes(value)
        )
        for name, value in variables.items()
    )
    return prefix + quote([*program, *words], shell)


def _in_single_quotes(word: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def quote(words: Sequence[str], shell: str = "posix") -> str:
    """Join words so that the shell passes each one on unchanged."""
    if shell == "posix":
        return shlex.join(words)
    return " ".join(_quote_for_windows(word, shell) for word in words)


def _quote_for_windows(word: str, shell: str) -> str:
    if re.fullmatch(r"[\w./:\\=-]+", word, re.ASCII):
        return word
    if shell == "powershell":
        return _in_single_quotes(word)
    # cmd expands % even inside quotes, and a backslash before a quote would escape it.
    pieces = [
        re.sub(r'(\\*)("|$)', r"\1\1\2\2", piece) for piece in word.replace("\n", " ").split("%")
    ]
    return "^%".join(f'"{piece}"' for piece in pieces)
