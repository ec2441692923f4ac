"""Models for the engines that load a maker's checkpoint rather than a GGUF file."""

from dataclasses import replace

from simulator.domain.model import Model
from simulator.engines import notes

FORMATS = ("BF16", "F16", "FP8", "INT4", "MXFP4", "NVFP4")
_USUAL_FORMAT = "BF16"


def released_format(model: Model) -> str:
    return model.checkpoint_format or _USUAL_FORMAT


def as_published(model: Model) -> Model:
    """A name without a format means the weights as their maker released them."""
    is_gguf = model.location.lower().endswith(".gguf")
    if not model.has_default_quant or model.requantise is None or is_gguf:
        return model
    published = model.requantise(released_format(model))
    note = notes.ReleasedFormat(published.quant, is_known=bool(model.checkpoint_format))
    return replace(published, location=model.location, assumptions=(note, *published.assumptions))
