"""llama-cpp-python's server, as of 0.3.38."""

from collections.abc import Iterator
from typing import Any

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.engines.base import About
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.locations import on_hub
from simulator.engines.runtime import logical_cpus
from simulator.engines.settings import Settings
from simulator.engines.task import Task
from simulator.engines.values import read_value
from simulator.errors import InputError

# It takes ggml's numbers for these.
_CACHE_TYPES = {
    "f32": "0", "f16": "1", "q4_0": "2", "q4_1": "3", "q5_0": "6", "q5_1": "7", "q8_0": "8",
}  # fmt: skip
_SPLIT_MODES = {"none": "0", "layer": "1", "row": "2"}
_FLASH_ATTENTION = {"on": "True", "auto": "True", "off": "False"}


def _numbered(spelling: str, setting: str, numbers: dict[str, str]) -> Flag:
    def read(text: str) -> dict[str, Any]:
        names = {number: name for name, number in numbers.items()}
        if text not in names:
            raise InputError(f"{text!r} is none of {', '.join(names)}")
        return {setting: names[text]}

    return Flag(spelling, setting, choices=numbers, read=read)


def _layers(text: str) -> dict[str, Any]:
    return read_value("n_gpu_layers", "all" if text == "-1" else text)


def _model_names(names: dict[str, str], settings: Settings) -> dict[str, str]:
    """Beside a repository, --model is the file in it."""
    if "hf" in names and "model" in names:
        return {"hf": names["hf"], "hf_file": names["model"]}
    return names


class LlamaCppPython(Family):
    about = About(
        "llama-cpp-python",
        "llama-cpp-python",
        "python -m llama_cpp.server",
        started_as=("llama_cpp.server",),
        speed_family="wrapper",
    )
    own_takes = USUAL._replace(overrides=False)
    own_syntax = Syntax(
        flags=(
            Flag("--n_gpu_layers", "n_gpu_layers", read=_layers),
            Flag("--tensor_split", "tensor_split", takes_words=True),
            _numbered("--split_mode", "split_mode", _SPLIT_MODES),
            Flag("--main_gpu", "main_gpu"),
            Flag("--n_ctx", "ctx"),
            Flag("--n_batch", "batch"),
            Flag("--n_ubatch", "ubatch"),
            Flag("--n_threads", "threads"),
            Flag("--n_threads_batch", "threads_batch"),
            Flag("--flash_attn", "flash_attn", bare="on", choices=_FLASH_ATTENTION),
            _numbered("--type_k", "cache_type_k", _CACHE_TYPES),
            _numbered("--type_v", "cache_type_v", _CACHE_TYPES),
            Flag("--offload_kqv", "kv_offload", "", True, choices={True: "True", False: "False"}),
            Flag("--use_mmap", "mmap", "", True),
            Flag("--use_mlock", "mlock", "", True),
            Flag("--hf_model_repo_id", "hf"),
        ),
        harmless=spellings("""
            --chat-format --model-alias --interrupt-requests --host --port --api-key --seed
            --rope-scaling-type --rope-freq-base --rope-freq-scale --yarn-ext-factor
            --yarn-attn-factor --yarn-beta-fast --yarn-beta-slow --yarn-orig-ctx --mul-mat-q
            --last-n-tokens-size --lora-base --chat-template-kwargs --cache-type --cache-size
            --hf-tokenizer-config-path --hf-pretrained-model-name-or-path --verbose --ssl-keyfile
            --draft-model-num-pred-tokens --ssl-certfile --disable-ping-events --root-path
        """),
        warned=spellings("""
            --config-file --draft-model --clip-model-path --logits-all --vocab-only --kv-overrides
            --rpc-servers --embedding --lora-path --numa --cache
        """),
        model_names=_model_names,
    )
    defaults = {"n_gpu_layers": 0, "ctx": 2048, "batch": 512, "flash_attn": "off", "swa_full": True}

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
        for flag in self.own_syntax.flags:
            if flag.setting == setting:
                return not flag.choices or getattr(settings, setting) in flag.choices
        if setting == "load_mode":
            return settings.load_mode != "dio"
        return setting in ("visible_devices", "by_hand")

    def arguments(self, settings: Settings) -> list[str]:
        words = [word for flag in self.own_syntax.flags for word in flag.spell(settings)]
        if settings.states("load_mode"):
            words += ["--use_mmap", str(settings.mmap), "--use_mlock", str(settings.mlock)]
        return words
