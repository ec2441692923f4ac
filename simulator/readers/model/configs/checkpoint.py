"""A maker's checkpoint, known from its config.json alone. Nothing else of it is read or run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from simulator.domain.model import Model
from simulator.domain.model_notes import FromConfig
from simulator.engines.mlx import quantisations as mlx
from simulator.errors import InputError
from simulator.readers.files import decode, read_text, tidied
from simulator.readers.model.configs.config import Config, parse_json
from simulator.readers.model.configs.derive import derive
from simulator.readers.model.from_spec import build_model
from simulator.readers.model.spec import ModelSpec, untyped_spec_text

CONFIG_FILE = "config.json"
_GENERATES_TEXT = re.compile(r"(CausalLM|ConditionalGeneration|LMHeadModel)$|Omni|Chat|VL")


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    format: str  # of its weights, such as BF16, FP8 or 4BIT; empty if no engine's format is like it
    quantization: Mapping[str, Any]  # the config's own block, MLX's or transformers'
    has_projector: bool
    repository: str = ""  # the folder, or owner/name on the Hub, that has the weights

    def model(self, quant: str | None = None, file_gib: float | None = None) -> Model:
        model = build_model(self.spec, quant, file_gib)
        if model.quant == self.format and mlx.is_own_label(self.format) and not file_gib:
            model = replace(model, tensors=mlx.with_exceptions(model.tensors, self.quantization))
        _ = model.table, model.caches  # so that bad sizes fail on loading, not on first use
        return replace(
            model,
            assumptions=(*model.assumptions, FromConfig(self.format, self.has_projector)),
            checkpoint_format=self.format,
            checkpoint_repository=self.repository,
            derived_spec=untyped_spec_text(self.spec, quant),
            requantise=self.model,
        )


def parse_config(content: bytes | str, name: str = "", origin: str = CONFIG_FILE) -> Checkpoint:
    """Read a config's bytes or text. Without a `name`, the model goes by its model_type."""
    text = decode(content, origin) if isinstance(content, bytes) else tidied(content, origin)
    document = parse_json(text, origin)
    config = Config(document)
    try:
        _check_is_language_model(document, config)
        spec = derive(config, _plain(name) or _plain("".join(config.model_types[:1])) or "model")
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    blocks = (document.get("quantization"), config.get("quantization_config"))
    quantization = next((block for block in blocks if isinstance(block, dict)), {})
    weights = _format_of(quantization, str(config.get("dtype")))
    return Checkpoint(spec, weights, quantization, bool(document.get("vision_config")))


def read_config(path: Path) -> Checkpoint:
    """Read a config, or the one in a folder."""
    file = path / CONFIG_FILE if path.is_dir() else path
    name = name_in(file.parent.resolve() / file.name)
    checkpoint = parse_config(read_text(file), name, str(file))
    has_weights = file.name == CONFIG_FILE and any(file.parent.glob("*.safetensors"))
    return replace(checkpoint, repository=str(file.parent) if has_weights else "")


def name_in(file: PurePath) -> str:
    """Take the folder's name for a config.json, and leave out an owner's, as in 'owner--name'."""
    stem = re.sub(r"[-_.]?config( ?\(\d+\))?$", "", file.stem, flags=re.IGNORECASE)
    folder = file.parent
    if not stem and folder.parent.name == "snapshots":  # the Hub's cache
        folder = folder.parent.parent
    return (stem or folder.name).rpartition("--")[2]


def _plain(name: str) -> str:
    """Commands and placeholders hold the name, and a colon there would start a quantisation."""
    return re.sub(r"[^\w.+-]+", "-", name).strip("-.")[:100]


def _check_is_language_model(document: Mapping[str, Any], config: Config) -> None:
    if "peft_type" in document:
        base = document.get("base_model_name_or_path") or "its base model"
        raise InputError(f"it is an adapter's; give the config.json of {base!s:.100}")
    if not config.model_types and not config.has("hidden_size"):
        raise InputError("it has no model_type or hidden_size, so it is not a model's config.json")
    if config.flag("is_encoder_decoder"):
        raise InputError("is_encoder_decoder is true, and only decoders are modelled")
    classes = document.get("architectures")
    if isinstance(classes, list) and classes and not _GENERATES_TEXT.search(str(classes[0])):
        raise InputError(f"architectures names {classes[0]!s:.60}, which does not generate text")


def _format_of(quantization: Mapping[str, Any], dtype: str) -> str:
    if not quantization:
        return "F16" if dtype == "float16" else "BF16"
    if "quant_method" not in quantization:
        return mlx.label_of_config(quantization)
    groups = quantization.get("config_groups")
    group: object = next(iter(groups.values()), {}) if isinstance(groups, dict) else {}
    weights = group.get("weights") if isinstance(group, dict) else None
    weights = weights if isinstance(weights, dict) else {}
    words = " ".join(str(quantization.get(key)) for key in ("quant_method", "quant_algo", "format"))
    for name in ("MXFP4", "NVFP4", "FP8"):
        if name in words.upper():
            return name
    bits = weights.get("num_bits") or quantization.get("bits")
    if bits == 4 or quantization.get("load_in_4bit"):
        return "NVFP4" if weights.get("type") == "float" else "INT4"
    return "FP8" if bits == 8 or quantization.get("load_in_8bit") else ""
