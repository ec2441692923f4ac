"""Tell what kind of routing a source is, and give it to a model."""

from dataclasses import replace

from simulator.domain import quantities
from simulator.domain.model import Model
from simulator.domain.model_notes import StatedSkew
from simulator.domain.routing import Analytical
from simulator.errors import InputError
from simulator.readers.files import PathLike

MAX_SKEW = 10


def with_routing(model: Model, source: PathLike) -> Model:
    name, _, skew = str(source).strip().lower().partition(":")
    if name == "uniform":
        return with_skew(model, 0)
    if name == "zipf":
        return with_skew(model, quantities.number(skew))
    raise InputError(f"cannot read the routing {source}")


def with_skew(model: Model, skew: float) -> Model:
    if not 0 <= skew <= MAX_SKEW:
        raise InputError(f"Zipf's exponent is {skew:g}; it goes from 0 (uniform) to {MAX_SKEW}")
    return replace(model, routing=Analytical(skew, origin=StatedSkew(skew), knows_hot_set=True))
