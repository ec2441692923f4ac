"""Models for the engines that load a maker's checkpoint rather than a GGUF file."""

from dataclasses import replace

from simulator.domain.derived import routed_like
from simulator.domain.model import Model
from simulator.engines.locations import on_hub
from simulator.engines.servers import notes

FORMATS = ("BF16", "F16", "FP8", "INT4", "MXFP4", "NVFP4")
_USUAL_FORMAT = "BF16"
_BY_BITS = {"4BIT": "INT4", "8BIT": "FP8"}  # as in the names of repositories


def released_format(model: Model) -> str:
    return model.checkpoint_format if model.checkpoint_format in FORMATS else _USUAL_FORMAT


def names_gguf(model: Model) -> bool:
    """Tell whether the user named a GGUF file, or a quantisation that only such files have."""
    hub = on_hub(model) if model.location else None
    if model.location.lower().endswith(".gguf") or (hub and hub.quant):
        return True
    return not model.has_default_quant and model.quant not in FORMATS


def as_published(model: Model) -> Model:
    """A name without a format means the weights as their maker released them."""
    if model.quant in _BY_BITS and model.requantise:
        named = routed_like(model.requantise(_BY_BITS[model.quant]), model)
        return replace(named, location=model.location)
    if not model.has_default_quant or model.requantise is None or names_gguf(model):
        return model
    published = routed_like(model.requantise(released_format(model)), model)
    note = notes.ReleasedFormat(published.quant, is_known=model.checkpoint_format in FORMATS)
    return replace(published, location=model.location, assumptions=(note, *published.assumptions))


def checkpoint_name(model: Model, quant: str) -> str:
    """Name the maker's repository, or else a folder that the user must supply."""
    if quant == model.checkpoint_format and model.checkpoint_repository:
        return model.checkpoint_repository
    return model.placeholder if quant == model.quant else f"<path to {model.name}:{quant}>"
