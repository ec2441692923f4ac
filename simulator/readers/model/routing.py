"""Each model's shipped routing, from the figures in measurements/routing_fits.csv."""

import csv
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from simulator.domain.metadata import Metadata
from simulator.domain.model_notes import FittedRouting, TypicalRouting
from simulator.domain.routing import Analytical, Locality
from simulator.domain.tensors import Tensor
from simulator.readers.files import data_folder

FIGURES = ("skew", "repeat", "drift")


class Kind(NamedTuple):
    """This is the same for every quantisation and fine-tune of a model."""

    architecture: str
    blocks: int
    experts: int
    has_shared_expert: bool


Fits = Mapping[Kind, Mapping[str, float]]  # each has the figures that there is evidence for


@cache
def shipped_fits() -> Fits:
    fits = {}
    path = data_folder("measurements") / "routing_fits.csv"
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            has_shared = row["has_shared_expert"] == "yes"
            kind = Kind(row["architecture"], int(row["blocks"]), int(row["experts"]), has_shared)
            fits[kind] = {name: float(row[name]) for name in FIGURES if row[name]}
    return fits


def routing_of(architecture: str, metadata: Metadata, tensors: Sequence[Tensor]) -> Analytical:
    n_experts = metadata.largest("expert_count")
    if not n_experts:
        return Analytical()
    blocks = metadata.largest("block_count") - metadata.largest("nextn_predict_layers")
    has_shared = any("_shexp" in tensor.name for tensor in tensors)
    return routing_from(shipped_fits(), Kind(architecture, blocks, n_experts, has_shared))


def routing_from(fits: Fits, kind: Kind) -> Analytical:
    own = fits.get(kind, {})
    skew, repeat, drift = (own.get(name, typical(fits, kind, name)) for name in FIGURES)
    note = FittedRouting() if "repeat" in own else TypicalRouting()
    return Analytical(skew, Locality(repeat, drift), note)


def typical(fits: Fits, kind: Kind, name: str) -> float:
    """Average a figure over the models with a shared expert, or those without.

    One with twice or half the experts counts a sixteenth.
    """
    total = weights = 0.0
    for other, figures in fits.items():
        if name in figures and other.has_shared_expert == kind.has_shared_expert:
            weight = min(other.experts / kind.experts, kind.experts / other.experts) ** 4
            total += weight * figures[name]
            weights += weight
    return total / weights
