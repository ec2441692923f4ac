"""Each model's routing curve, from the miss rates in measurements/routing.csv."""

import csv
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from simulator.domain.metadata import Metadata
from simulator.domain.routing import Analytical, Locality, Routing
from simulator.domain.tensors import Tensor
from simulator.readers.files import data_folder


class _Traced(NamedTuple):
    identity: tuple[str, ...]  # architecture, blocks and experts
    n_experts: int
    has_shared: bool
    # log(miss rate) = level + slope x log(the share of the other experts that is not cached)
    level: float
    slope: float


@cache
def _traced() -> tuple[_Traced, ...]:
    by_model = defaultdict(list)
    with (data_folder("measurements") / "routing.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            by_model[row["model"]].append(row)
    return tuple(map(_fitted, by_model.values()))


def _fitted(rows: list[dict[str, str]]) -> _Traced:
    first = rows[0]
    n_experts, used = int(first["experts"]), int(first["used"])
    xs = [math.log((n_experts - int(row["slots"])) / (n_experts - used)) for row in rows]
    ys = [math.log(float(row["lru_miss_rate"])) for row in rows]
    slope, level = statistics.linear_regression(xs, ys)
    identity = first["architecture"], first["blocks"], first["experts"]
    has_shared = first["has_shared_expert"] == "yes"
    return _Traced(identity, n_experts, has_shared, level, slope)


def routing_of(architecture: str, metadata: Metadata, tensors: Sequence[Tensor]) -> Routing:
    """Use its own trace, or else those of its kind, weighted by how near their expert count is."""
    n_experts = metadata.largest("expert_count")
    if not n_experts:
        return Analytical()
    blocks = metadata.largest("block_count") - metadata.largest("nextn_predict_layers")
    own = [one for one in _traced() if one.identity == (architecture, str(blocks), str(n_experts))]
    has_shared = not own and any("_shexp" in tensor.name for tensor in tensors)
    alike = own or [one for one in _traced() if one.has_shared == has_shared]
    weights = [min(one.n_experts / n_experts, n_experts / one.n_experts) ** 4 for one in alike]
    level = statistics.fmean([one.level for one in alike], weights)
    slope = statistics.fmean([one.slope for one in alike], weights)
    return Analytical(0, Locality(1 - math.exp(level), slope - 1))
