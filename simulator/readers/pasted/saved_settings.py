"""Files that hold an engine's settings by name: models.ini, .kcpps and LM Studio's."""

import configparser
import json
import re
from typing import Any

from simulator.engines.llama_cpp.kobold_flags import saved_arguments
from simulator.engines.parser import known_flags
from simulator.engines.registry import find_engine
from simulator.errors import InputError
from simulator.readers.pasted.notes import MODELS_MAX, Together
from simulator.readers.pasted.scope import Statement
from simulator.readers.pasted.words import holds_command

_OF_THE_ROUTER = ("load-on-startup", "stop-timeout")
# The last part of each key in lmstudio-js (packages/lms-kv-config/src/schema.ts).
_LM_STUDIO_FLAGS = {
    "contextLength": "--context-length",
    "offloadRatio": "--gpu",
    "numCpuExpertLayersRatio": "--cpu-expert-ratio",
    "cpuThreadPoolSize": "-t",
    "evalBatchSize": "-b",
    "physicalBatchSize": "-ub",
    "numParallelSessions": "-np",
    "flashAttention": "-fa",
    "kCacheQuantizationType": "-ctk",
    "vCacheQuantizationType": "-ctv",
    "draftModel": "--speculative-draft-model",
    "draftMaxTokens": "--speculative-draft-max-tokens",
}
_LM_STUDIO_WORDS = {
    ("numCpuExpertLayersRatio", "1"): ["--experts-on-cpu"],
    ("numCpuExpertLayersRatio", "max"): ["--experts-on-cpu"],
    ("offloadKVCacheToGpu", "false"): ["-nkvo"],
    ("tryMmap", "false"): ["--no-mmap"],
    ("draftMtp", "true"): ["--spec-type", "draft-mtp"],
    ("useUnifiedKvCache", "false"): ["--no-kv-unified"],
    ("flashAttention", "false"): ["-fa", "off"],
}
_LM_STUDIO_HARMLESS = re.compile(
    r"seed|promptTemplate|rope|reasoning|keepModel|useFp16|useUnified|try|offloadKV|autoFit$"
    r"|draft(Min|Simple)|contextCheckpoints|gpuStrict"
)


def from_kobold(text: str) -> Statement:
    try:
        saved, _ = json.JSONDecoder().raw_decode(text, text.find("{"))
    except ValueError as error:
        raise InputError(f"the .kcpps file is not JSON: {error}") from None
    return Statement(["koboldcpp", *saved_arguments(saved)], {})


def from_lm_studio(model: str, fields: list[tuple[str, Any]]) -> Statement:
    """Spell its load settings as `lms load` would take them. An unknown one gets a warning."""
    words = ["lms", "load", *filter(None, [model])]
    for key, saved in fields:
        name = key.rpartition(".")[2]
        if isinstance(saved, dict) and "checked" in saved:
            saved = saved.get("value", "") if saved["checked"] == "true" else ""
        if isinstance(saved, dict):  # the split between cards, which matters once it is changed
            saved = (
                "custom" if saved.get("disabledGpus") or saved.get("strategy") != "evenly" else ""
            )
        value = saved.removesuffix(".0") if isinstance(saved, str) else ""
        is_off = value in ("", "0", "off", "false", "null") and name != "offloadRatio"
        if (name, value) in _LM_STUDIO_WORDS:
            words += _LM_STUDIO_WORDS[name, value]
        elif not (is_off or _LM_STUDIO_HARMLESS.match(name) or ".mlx." in key):
            words += [_LM_STUDIO_FLAGS.get(name, f"--{name}"), value]
    return Statement(words, {})


def as_flag(key: str, value: str) -> list[str]:
    """Write a flag with a dash that stands for one or two. A switch takes no value."""
    name = key.lower() if len(key) > 2 else key
    is_modelled = not known_flags(find_engine()).keys().isdisjoint((f"-{name}", f"--{name}"))
    if not is_modelled and value.lower() == "false":
        opposite = name.removeprefix("no-") if name.startswith("no-") else f"no-{name}"
        return [f"--{opposite}"] if find_engine().syntax.passes_on(f"--{opposite}") else []
    if not value or (not is_modelled and value.lower() == "true"):
        return [f"\u2013{name}"]
    return [f"\u2013{name}", value]


def from_ini(text: str) -> tuple[list[Statement], Together]:
    parser = configparser.ConfigParser(
        default_section="*",
        interpolation=None,
        strict=False,
        delimiters=("=",),
        allow_no_value=True,
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    lines = [re.sub(r"\s[;#].*|;(?![^\s=]*=).*", "", line).strip() for line in text.split("\n")]
    start = next(number for number, line in enumerate(lines) if line.startswith("["))
    try:
        parser.read_string("\n".join(lines[start:]))
    except configparser.Error as error:
        raise InputError(
            f"the pasted INI file cannot be read: {' '.join(str(error).split())[:200]}"
        ) from None
    entries = []
    for name in parser.sections() or ["*"]:
        entry = Statement(["llama-server"], {}, name=name)
        for key, value in parser[name].items():
            if holds_command(value or ""):  # as supervisord's file has
                raise InputError(f"[{name}] holds a whole command as {key!r}; paste that alone")
            if key.isupper() and "_" in key:
                entry.variables[key] = value or ""
            elif key not in _OF_THE_ROUTER:
                entry.words.extend(as_flag(key, (value or "").strip("\"'")))
        keys = {key.lower() for key in parser[name]}
        if name != "*" and keys.isdisjoint(("model", "m", "hf", "hf-repo", "llama_arg_model")):
            entry.words.extend(["-m", name])  # The router goes by the name.
        entries.append(entry)
    names = tuple(entry.name for entry in entries)
    at_start = tuple(name for name in names if _is_on(parser[name].get("load-on-startup", "off")))
    return entries, Together("router", names, MODELS_MAX, is_router=True, at_start=at_start)


def _is_on(value: str | None) -> bool:
    return (value or "on").strip("\"'").lower() in ("on", "enabled", "true", "1")
