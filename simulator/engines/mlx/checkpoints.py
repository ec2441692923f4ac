"""The form in which MLX holds a model, and the name by which a command loads it."""

import csv
import re
from dataclasses import replace
from functools import cache

from simulator.domain.derived import routed_like, without_mtp_head
from simulator.domain.model import Model
from simulator.domain.model_notes import AbsentFile, DefaultQuant, EstimatedMix
from simulator.domain.tensors import Role
from simulator.engines.mlx import notes
from simulator.engines.mlx.quantisations import is_own_label
from simulator.errors import RefusedError
from simulator.shipped import data_folder

# Those that most models are published in, from the largest down.
QUANTS = ("8BIT", "6BIT", "5BIT", "4BIT", "3BIT")
LAST_RESORT = "2BIT"
_RELEASED_IN_MXFP4 = "MXFP4-Q8"
_FLOATS = ("BF16", "F16")
_OWN_NAMES = {"MXFP4": "MLX-MXFP4", "NVFP4": "MLX-NVFP4", "MXFP8": "MLX-MXFP8", "INT4": "4BIT"}
_SCALE_BITS = 0.5
# By the names that their GGUF files have. Each has a module in mlx_lm/models.
ARCHITECTURES = frozenset({
    "afmoe", "bailingmoe", "bailingmoe2", "cohere2", "deepseek2", "deepseek32", "dots1",
    "ernie4_5", "ernie4_5-moe", "exaone4", "exaone-moe", "falcon-h1", "gemma", "gemma2", "gemma3",
    "gemma3n", "gemma4", "glm-dsa", "glm4", "glm4moe", "gpt-oss", "granite", "granitehybrid",
    "granitemoe", "hunyuan-moe", "jamba", "kimi-linear", "laguna", "lfm2", "lfm2moe", "llama",
    "llama4", "mellum", "mimo", "mimo2", "minimax-m2", "mistral3", "nemotron_h", "nemotron_h_moe",
    "olmo2", "olmoe", "phi3", "phimoe", "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen35",
    "qwen35moe", "qwen3moe", "qwen3next", "qwen3vl", "qwen3vlmoe", "seed_oss", "smollm3", "step35",
})  # fmt: skip


def is_for_mlx(model: Model) -> bool:
    """Tell whether the user named one of its quantisations, or the config of one."""
    return is_own_label(model.checkpoint_format if model.has_default_quant else model.quant)


def as_held(model: Model) -> Model:
    """It loads no GGUF file, and drops an MTP head."""
    if not is_own_label(model.quant) and model.quant not in _FLOATS:
        model = _in_own_quant(model)
    return replace(without_mtp_head(model), published="")


def _in_own_quant(model: Model) -> Model:
    if re.search(r"(?i)gguf", model.location) or model.requantise is None:
        raise RefusedError(
            f"MLX loads no GGUF file; name the model as {model.name}:4bit, or by its MLX folder"
        )
    label = _label_of_files(model)
    if not label:
        return nearest_to(model)
    is_as_released = model.architecture == "gpt-oss" and label == "MXFP4"  # the rest in 16 bits
    own = model.requantise("BF16" if is_as_released else _OWN_NAMES.get(label, label))
    own = replace(routed_like(own, model), quant=label if is_as_released else own.quant)
    assumptions = [
        AbsentFile(note.path, own.label) if isinstance(note, AbsentFile) else note
        for note in model.assumptions
        if not isinstance(note, DefaultQuant | EstimatedMix)
    ]
    return replace(own, location=model.location, assumptions=tuple(assumptions))


def _label_of_files(model: Model) -> str:
    """Name the format of the files that the user meant, if MLX loads those."""
    label = model.quant
    if model.has_default_quant:
        is_meant = model.location or is_own_label(model.checkpoint_format)
        label = model.checkpoint_format if is_meant else ""
    return label if label in (*_OWN_NAMES, *_FLOATS) or is_own_label(label) else ""


def nearest_to(model: Model) -> Model:
    """Take the quantisation that its users would, in place of the model's."""
    if is_own_label(model.quant) or model.quant in _FLOATS:
        return as_held(model)
    assert model.requantise
    quant, asked = _nearest_quant(model), "" if model.has_default_quant else model.quant
    nearest = as_held(routed_like(model.requantise(quant), model))
    return nearest.assuming(notes.NearestOwnQuant(asked, quant))


def _nearest_quant(model: Model) -> str:
    """Go by the bits of the experts, or of the whole if it is dense."""
    if model.architecture == "gpt-oss":
        return _RELEASED_IN_MXFP4
    if model.has_default_quant:
        return "4BIT"
    bulk = [tensor for tensor in model.tensors if tensor.role == Role.EXPERT] or model.tensors
    bits = 8 * sum(tensor.n_bytes for tensor in bulk) / sum(tensor.params for tensor in bulk)
    return min((*QUANTS, LAST_RESORT), key=lambda quant: abs(int(quant[0]) + _SCALE_BITS - bits))


def known_name(model: Model) -> str:
    """Give the folder or the repository that holds these weights, if one is known."""
    if model.location and not model.location.lower().endswith((".json", ".toml")):
        return model.location.removeprefix("hf://")
    if model.quant == model.checkpoint_format and model.checkpoint_repository:
        return model.checkpoint_repository
    return _repositories().get((model.name, model.quant), "")


def convert_flags(quant: str) -> str:
    if plain := re.fullmatch(r"(\d)BIT(?:-G(\d+))?", quant):
        return f"-q --q-bits {plain[1]}" + (f" --q-group-size {plain[2]}" if plain[2] else "")
    if quant.startswith("MIXED"):
        return f"-q --quant-predicate {quant.lower()}"
    return f"-q --q-mode {quant[4:].lower()}" if quant.startswith("MLX-") else ""


@cache
def _repositories() -> dict[tuple[str, str], str]:
    lines = (data_folder("model_specs") / "mlx_repositories.csv").read_text("utf-8").splitlines()
    return {(row["release"], row["quant"]): row["repository"] for row in csv.DictReader(lines)}
