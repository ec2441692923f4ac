"""KTransformers.

It is not built on llama.cpp, but no rule was read from its own source. It is modelled as llama.cpp
with every expert on the CPU, and it takes llama.cpp's flags.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from simulator.domain.derived import with_latent_cache
from simulator.domain.model import Model
from simulator.domain.tensors import Role
from simulator.engines import notes
from simulator.engines.base import About
from simulator.engines.checkpoints import as_published, released_format
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.llama_cpp.family import USUAL, Family
from simulator.engines.settings import ALL_LAYERS, Override, Settings
from simulator.engines.task import Task
from simulator.errors import InputError

_USUAL_METHOD, _FROM_GGUF = "AMXINT4", "LLAMAFILE"
# The format of the CPU's experts for each --kt-method. Q8_0 stands in for AMX's 8 bits.
_EXPERT_FORMATS = {
    "AMXINT4": "INT4", "RAWINT4": "INT4", "AMXINT8": "Q8_0", "FP8": "FP8", "FP8_PERCHANNEL": "FP8",
    "BF16": "BF16", "MXFP4": "MXFP4",
}  # fmt: skip


class KTransformersSettings(Settings):
    expert_method: str = ""
    expert_path: str = ""
    is_all_gguf: bool = False  # as in its older program, which takes --gguf_path


def _own(settings: Settings) -> KTransformersSettings:
    assert isinstance(settings, KTransformersSettings)
    return settings


def _method(text: str) -> dict[str, Any]:
    known = (*_EXPERT_FORMATS, _FROM_GGUF)
    if text.upper() not in known:
        raise InputError(f"unknown method {text!r}; use one of {', '.join(known)}")
    return {"expert_method": text.upper()}


def _model_names(names: dict[str, str], settings: KTransformersSettings) -> dict[str, str]:
    """Only a GGUF file's name tells its quantisation, so that one is the model to load."""
    if settings.expert_path and (settings.expert_method == _FROM_GGUF or "model" not in names):
        return names | {"model": settings.expert_path}
    return names


def _with_experts_of(model: Model, other: Model) -> Model:
    """The GPU's weights come from the checkpoint, and the CPU's from a file of their own."""
    if other.quant == model.quant:
        return model
    experts = {tensor.name: tensor for tensor in other.tensors if tensor.role == Role.EXPERT}
    note = notes.ExpertFormat(other.quant, model.quant)
    return replace(
        model,
        tensors=tuple(experts.get(tensor.name, tensor) for tensor in model.tensors),
        assumptions=(*model.assumptions, note),
    )


class KTransformers(Family):
    about = About(
        "ktransformers",
        "KTransformers",
        aliases=("kt",),
        speed_family="tuned",
        basis=notes.Basis("fitted factors"),
    )
    own_takes = USUAL._replace(layers=False)
    own_syntax = Syntax(
        flags=(
            Flag("--cpu_infer --kt-cpuinfer", "threads"),
            Flag("--cache_lens --context-length", "ctx"),
            Flag("--chunk_size --chunked-prefill-size", "batch_and_ubatch"),
            Flag("--gguf_path", "model", read=lambda text: {"model": text, "is_all_gguf": True}),
            Flag("--kt-weight-path", "expert_path"),
            Flag("--kt-method", "expert_method", read=_method),
            Flag("--model_path --model", "checkpoint"),
        ),
        settings_type=KTransformersSettings,
        harmless=spellings("""
            --kt-threadpool-count --max-new-tokens --optimize-config-path --force-think
            --optimize-rule-path --prompt-file --backend-type --max-batch-size --trust-remote-code
            --served-model-name --mem-fraction-static --attention-backend --model-name --web
            --host --port --api-key
        """),
        warned=spellings("--kt-num-gpu-experts --kt-gpu-prefill-token-threshold"),
        model_names=_model_names,
    )
    defaults = {
        "n_gpu_layers": ALL_LAYERS,
        "load_mode": "none",
        "numa": "mirror",
        "op_offload": False,
        "flash_attn": "on",
        "ctx": 8192,
        "ubatch": 2048,
    }

    def is_started_by(
        self, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        return program.startswith("ktransformers") or any(w.startswith("--kt-") for w in words)

    def arguments(self, settings: Settings) -> list[str]:
        words = super().arguments(settings)
        if method := _own(settings).expert_method:
            words += ["--kt-method", method]
        return words

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        own = _own(settings)
        method = own.expert_method or (_USUAL_METHOD if model.has_default_quant else "")
        requantise = model.requantise
        if requantise and method == _FROM_GGUF:
            model = _with_experts_of(requantise(released_format(model)), model)
        elif requantise and method and not own.is_all_gguf:
            mixed = _with_experts_of(as_published(model), requantise(_EXPERT_FORMATS[method]))
            model = replace(mixed, has_default_quant=model.has_default_quant)
        return with_latent_cache(model) if settings.mla else model

    def in_common_terms(self, task: Task, settings: Settings) -> Settings:
        own = _own(settings)
        if task.model.has_default_quant and not (own.expert_method or own.is_all_gguf):
            settings = settings.stating(expert_method=_USUAL_METHOD)  # so that its flags say so
        if settings.has_overrides:
            return settings
        return settings.stating(overrides=(Override.cpu_moe(),))
