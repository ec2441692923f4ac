"""llama-cpp-python's server, as of 0.3.38."""

from collections.abc import Iterator, Sequence
from typing import Any

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.engines.base import About
from simulator.engines.flags import Flag, Syntax, spellings, value_text
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.locations import on_hub
from simulator.engines.runtime import logical_cpus
from simulator.engines.settings import Settings
from simulator.engines.task import Task
from simulator.engines.values import read_value
from simulator.errors import InputError

# It takes ggml's numbers for these.
_CACHE_TYPES = {0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0"}
_NUMBERED = {
    "cache_type_k": _CACHE_TYPES,
    "cache_type_v": _CACHE_TYPES,
    "split_mode": {0: "none", 1: "layer", 2: "row"},
}


def _numbered(spelling: str, setting: str) -> Flag:
    def read(text: str) -> dict[str, Any]:
        names = {str(number): name for number, name in _NUMBERED[setting].items()}
        if text not in names:
            raise InputError(f"{text!r} is none of {', '.join(names)}")
        return {setting: names[text]}

    return Flag(spelling, setting, read=read)


def _layers(text: str) -> dict[str, Any]:
    return read_value("n_gpu_layers", "all" if text == "-1" else text)


def _model_names(names: dict[str, str], settings: Settings) -> dict[str, str]:
    """Beside a repository, --model is the file in it."""
    if "hf" in names and "model" in names:
        return {"hf": names["hf"], "hf_file": names["model"]}
    return names


class LlamaCppPython(Family):
    about = About(
        "llama-cpp-python", "llama-cpp-python", "python -m llama_cpp.server", speed_family="wrapper"
    )
    own_takes = USUAL._replace(overrides=False)
    own_syntax = Syntax(
        flags=(
            Flag("--n_gpu_layers", "n_gpu_layers", read=_layers),
            Flag("--tensor_split", "tensor_split", takes_words=True),
            _numbered("--split_mode", "split_mode"),
            Flag("--main_gpu", "main_gpu"),
            Flag("--n_ctx", "ctx"),
            Flag("--n_batch", "batch"),
            Flag("--n_ubatch", "ubatch"),
            Flag("--n_threads", "threads"),
            Flag("--n_threads_batch", "threads_batch"),
            Flag("--flash_attn", "flash_attn", bare="on"),
            _numbered("--type_k", "cache_type_k"),
            _numbered("--type_v", "cache_type_v"),
            Flag("--offload_kqv", "kv_offload", "", True),
            Flag("--use_mmap", "mmap", "", True),
            Flag("--use_mlock", "mlock", "", True),
            Flag("--hf_model_repo_id", "hf"),
        ),
        harmless=spellings("""
            --chat-format --model-alias --cache --interrupt-requests --host --port --api-key
            --seed
        """),
        warned=spellings("--config-file --draft-model --clip-model-path --logits-all"),
        model_names=_model_names,
    )
    defaults = {"n_gpu_layers": 0, "ctx": 2048, "batch": 512, "flash_attn": "off", "swa_full": True}

    def is_started_by(
        self, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        return program == "llama_cpp.server"

    def model_words(self, model: Model) -> list[str]:
        hub = on_hub(model)
        if hub and hub.file:
            return ["--hf_model_repo_id", hub.repository, "--model", hub.file]
        return super().model_words(model)

    def refusals(self, task: Task, settings: Settings) -> Iterator[str]:
        if task.workload.parallel > 1:
            yield "llama-cpp-python answers one request at a time; llama-server can do several"

    def default_threads(self, machine: Machine) -> int:
        return max(logical_cpus(machine) // 2, 1)

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        if setting in _NUMBERED:
            return getattr(settings, setting) in _NUMBERED[setting].values()
        if setting == "load_mode":
            return settings.load_mode != "dio"
        return self.own_syntax.has_flag_for(setting) or setting in ("visible_devices", "by_hand")

    def arguments(self, settings: Settings) -> list[str]:
        values = {name: getattr(settings, name) for name in settings.model_fields_set}
        if "load_mode" in values:
            values |= {"mmap": settings.mmap, "mlock": settings.mlock}
        words = []
        for flag in self.own_syntax.flags:
            value = values.get(flag.setting)
            if value is None or not self.has_option_for(flag.setting, settings):
                continue
            if flag.setting in _NUMBERED:
                value = next(n for n, name in _NUMBERED[flag.setting].items() if name == value)
            elif flag.setting == "flash_attn":
                value = value != "off"
            words.append(flag.name)
            for item in value if isinstance(value, tuple) else [value]:
                words.append(str(item) if isinstance(item, bool) else value_text(item))
        return words
