"""KTransformers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from simulator.domain.derived import with_latent_cache
from simulator.domain.model import Model
from simulator.domain.tensors import Role
from simulator.engines.base import Engine
from simulator.engines.checkpoints import as_published, released_format
from simulator.engines.flags import Flag, spellings
from simulator.engines.job import Job
from simulator.engines.settings import ALL_LAYERS, Override, Settings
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


def _with_experts_of(model: Model, other: Model) -> Model:
    """The GPU's weights come from the checkpoint, and the CPU's from a file of their own."""
    if other.quant == model.quant:
        return model
    experts = {tensor.name: tensor for tensor in other.tensors if tensor.role == Role.EXPERT}
    note = f"The experts are {other.quant} (--kt-method), and the other weights {model.quant}."
    return replace(
        model,
        tensors=tuple(experts.get(tensor.name, tensor) for tensor in model.tensors),
        assumptions=(*model.assumptions, note),
    )


class KTransformers(Engine):
    name, title = "ktransformers", "KTransformers"
    aliases = ("kt",)
    program = "ktransformers"
    settings_type = KTransformersSettings
    own_flags = (
        Flag("--cpu_infer --kt-cpuinfer", "threads"),
        Flag("--cache_lens --context-length", "ctx"),
        Flag("--chunk_size --chunked-prefill-size", "batch_and_ubatch"),
        Flag("--gguf_path", "model", read=lambda text: {"model": text, "is_all_gguf": True}),
        Flag("--kt-weight-path", "expert_path"),
        Flag("--kt-method", "expert_method", read=_method),
        Flag("--model_path --model", "checkpoint"),
    )
    warned_flags = spellings("--kt-num-gpu-experts --kt-gpu-prefill-token-threshold")
    harmless_flags = spellings("""
        --kt-threadpool-count --max-new-tokens --optimize-config-path --force-think
        --optimize-rule-path --prompt-file --backend-type --max-batch-size --trust-remote-code
        --served-model-name --mem-fraction-static --attention-backend --model-name --web
        --host --port --api-key
    """)
    has_command = takes_layers = False
    defaults = {
        "n_gpu_layers": ALL_LAYERS,
        "load_mode": "none",
        "numa": "mirror",
        "op_offload": False,
        "flash_attn": "on",
        "ctx": 8192,
        "ubatch": 2048,
    }
    speed_family = "tuned"
    basis = "all experts on the CPU with NUMA-local reads, and factors fitted to a few runs"

    @classmethod
    def is_started_by(
        cls, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        return program.startswith("ktransformers") or any(w.startswith("--kt-") for w in words)

    def model_extras(self, extras: dict[str, str], settings: Settings) -> dict[str, str]:
        """Only a GGUF file's name tells its quantisation, so that one is the model to load."""
        own = _own(settings)
        if own.expert_path and (own.expert_method == _FROM_GGUF or "model" not in extras):
            return extras | {"model": own.expert_path}
        return extras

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

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        own = _own(settings)
        if job.model.has_default_quant and not (own.expert_method or own.is_all_gguf):
            settings = settings.stating(expert_method=_USUAL_METHOD)  # so that its flags say so
        if settings.has_overrides:
            return settings
        return settings.stating(overrides=(Override.cpu_moe(),))
