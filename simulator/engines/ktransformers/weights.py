"""KTransformers' two sets of weights: a checkpoint for the GPU, and the experts for the CPU."""

import re
from collections.abc import Iterator
from dataclasses import replace

from simulator.domain.derived import routed_like
from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.store import cached
from simulator.domain.tensors import Role
from simulator.engines.ktransformers.settings import KTransformersSettings
from simulator.engines.locations import local_name
from simulator.engines.servers import notes
from simulator.engines.servers.checkpoints import (
    FORMATS,
    as_published,
    checkpoint_name,
    names_gguf,
    released_format,
)

FROM_GGUF, _USUAL_METHOD = "LLAMAFILE", "AMXINT4"
# The format of the CPU's experts for each --kt-method. Q8_0 stands in for 8 bits with scales.
_CONVERTED = {"AMXINT4": "INT4", "AMXINT8": "Q8_0", "MOE_INT4": "INT4", "MOE_INT8": "Q8_0"}
_NATIVE = {
    "BF16": "BF16", "FP8": "FP8", "FP8_PERCHANNEL": "FP8", "MXFP8": "FP8", "RAWINT4": "INT4",
    "GPTQ_INT4": "INT4", "SYCL_GPTQ_INT4": "INT4", "MXFP4": "MXFP4", "NVFP4": "NVFP4",
}  # fmt: skip
METHODS = (*_CONVERTED, *_NATIVE, FROM_GGUF)
_METHOD_FOR = {"F16": "BF16", "INT4": "RAWINT4"}  # the others are named after their format
_FOUR_BITS = ("INT4", "MXFP4", "NVFP4")
_ONLY_FP8 = "glm5-next"
_GGUF_BLOCK = 256


def method_of(model: Model, settings: KTransformersSettings) -> str:
    """A command that has the experts' folder gets the engine's default. Else the model decides."""
    if settings.expert_method:
        return settings.expert_method
    if names_gguf(model):
        return FROM_GGUF
    if settings.expert_path:
        return _USUAL_METHOD
    quant = released_format(model) if model.has_default_quant else model.quant
    converts = model.has_default_quant and quant not in _FOUR_BITS
    if converts and model.architecture != _ONLY_FP8:
        return _USUAL_METHOD
    return _METHOD_FOR.get(quant, quant)


def method_on(machine: Machine, model: Model, settings: KTransformersSettings) -> str:
    """Where the choice is open and the CPU cannot run the usual one, take one of the same size."""
    method, is_open = (
        method_of(model, settings),
        not settings.states("expert_method", "expert_path"),
    )
    return "GPTQ_INT4" if is_open and _is_beyond(machine, method) else method


def _is_beyond(machine: Machine, method: str) -> bool:
    lacks_avx512 = machine.cpu.isa not in ("avx512", "amx") and "cpu" not in machine.assumed
    return method.startswith("AMX") and lacks_avx512


def as_held(model: Model, settings: KTransformersSettings) -> Model:
    """Give the model the CPU's experts and the checkpoint's other weights."""
    method, gpu_format = method_of(model, settings), checkpoint_format(model, settings)
    if method == FROM_GGUF:
        named = experts = model
    else:
        named, experts = as_published(model), _in_format(model, (_CONVERTED | _NATIVE)[method])
    checkpoint = named if named.quant == gpu_format else _in_format(model, gpu_format)
    if experts.quant != checkpoint.quant or named.quant != checkpoint.quant:
        in_ram = {tensor.name: tensor for tensor in experts.tensors if tensor.role == Role.EXPERT}
        tensors = tuple(in_ram.get(tensor.name, tensor) for tensor in checkpoint.tensors)
        said = [notes.ExpertFormat(experts.quant, gpu_format)] if model.n_experts else []
        named = replace(named, tensors=tensors, assumptions=(*named.assumptions, *said))
    return replace(named, has_default_quant=model.has_default_quant)


def checkpoint_format(model: Model, settings: KTransformersSettings) -> str:
    """A model that is named after its GGUF file does not tell the format of the checkpoint."""
    reads_gguf = settings.expert_method == FROM_GGUF
    if not names_gguf(model) and not model.has_default_quant and not reads_gguf:
        return model.quant
    folder = re.split(r"[/\\]", settings.checkpoint_path.rstrip("/\\"))[-1].upper()
    in_name = (name for name in re.split(r"[^A-Z\d]", folder) if name in FORMATS)
    return next(in_name, released_format(model))


@cached
def _in_format(model: Model, quant: str) -> Model:
    if model.requantise:
        return routed_like(model.requantise(quant), model)
    tensors = tuple(t.as_type(quant) if len(t.shape) > 1 else t for t in model.tensors)
    return replace(model, quant=quant, tensors=tensors)


def gpu_expert_bytes(model: Model, settings: KTransformersSettings) -> float:
    """Size all the experts as the checkpoint has them, since the GPU's come from there."""
    table = _in_format(model, checkpoint_format(model, settings)).table
    return float(table.n_bytes[table.is_expert].sum())


def paths_of(model: Model, settings: KTransformersSettings) -> dict[str, str]:
    """Name the checkpoint and the folder of the CPU's experts, as far as the user has not."""
    method, quant = method_of(model, settings), checkpoint_format(model, settings)
    is_checkpoint = method != FROM_GGUF and not names_gguf(model)
    own_folder = model.location.removeprefix("hf://") if is_checkpoint else ""
    if method == FROM_GGUF:
        experts = local_name(model)
    elif method in _CONVERTED or "GPTQ" in method:
        experts = f"<path to {model.name} converted to {method}>"
    else:
        experts = f"<path to {model.name}:{_NATIVE[method]}>"
    return {
        "checkpoint_path": settings.checkpoint_path or own_folder or checkpoint_name(model, quant),
        "expert_path": settings.expert_path or experts,
    }


def method_refusals(model: Model, machine: Machine, method: str) -> Iterator[str]:
    cpu, table = machine.cpu, model.table
    if _is_beyond(machine, method):
        native = _METHOD_FOR.get(released_format(model), released_format(model))
        yield (
            f"--kt-method {method} needs AVX-512, which the {cpu.name} lacks; give --kt-method "
            f"{native}, or name a GGUF quantisation such as {model.name}:Q4_K_M"
        )
    if model.architecture == _ONLY_FP8 and method != "FP8":
        yield f"KTransformers runs {model.name} only with --kt-method FP8"
    rows = table.row[table.is_expert & table.is_matrix & table.named("down")]
    if method == FROM_GGUF and (rows % _GGUF_BLOCK).any():
        yield (
            f"KTransformers reads a GGUF file only if its experts' width divides by {_GGUF_BLOCK}, "
            f"and that of {model.name} is {rows[0]:.0f}; name the model without a quantisation"
        )
