"""What a product of each type costs a CPU, where 1 is a Q4_K weight in decode with AVX2."""

import csv
from functools import cache
from itertools import product

import numpy as np

from simulator.domain.ggml_types import Family, family
from simulator.domain.schedule import CpuKernels, Layout
from simulator.domain.store import cached
from simulator.shipped import data_folder
from simulator.units import Floats

ISAS = ("avx2", "avx512", "neon")
_USES = ("decode", "prefill_experts", "prefill_dense")
_BATCH_TOKENS = 8  # for one matrix, from which ggml multiplies it in tiles
# Judgements, for kernels that were not measured: floats need no unpacking, and codebooks a look-up.
UNMEASURED = {Family.FLOAT: 1 / 3, Family.CODEBOOK: 1.5}


def product_costs(layout: Layout, kernels: CpuKernels, tokens: Floats) -> Floats:
    """Give the cost of one weight for one token, by tensor and instruction set.

    `tokens` is by tensor: how many its matrix is multiplied by, or each touched expert's.
    """
    table = layout.model.table
    in_batch = np.where(
        table.is_expert, _USES.index("prefill_experts"), _USES.index("prefill_dense")
    )
    use = np.where(tokens >= _BATCH_TOKENS, in_batch, _USES.index("decode"))
    costs: Floats = _costs_of(table.types, kernels, layout.repacked)[table.type, use]
    return costs


@cached
def _costs_of(types: tuple[str, ...], kernels: CpuKernels, is_repacked: bool) -> Floats:
    """Tabulate them by type, use and instruction set."""
    layout = "repacked" if is_repacked else "plain"
    cases = product(types, _USES, ISAS)
    costs = [_cost(type_name, isa, layout, use, kernels) for type_name, use, isa in cases]
    return np.reshape(costs, (len(types), len(_USES), len(ISAS)))


def _cost(type_name: str, isa: str, layout: str, use: str, kernels: CpuKernels) -> float:
    measured = _measured()
    if kernels == CpuKernels.OTHER or (type_name, isa, "plain") not in measured:
        return UNMEASURED.get(family(type_name), 1.0) * _width_factor(isa, use)
    if (type_name, isa, layout) not in measured:  # Only a few types can be repacked.
        layout = "plain"
    if kernels == CpuKernels.BY_ROW and layout == "plain" and _can_be_tiled(type_name):
        use = "decode"
    return float(measured[type_name, isa, layout][use])


def _width_factor(isa: str, use: str) -> float:
    """Other kernels are taken to gain from AVX-512 what Q4_K's do."""
    if isa != "avx512":
        return 1.0
    wide, narrow = (float(_measured()["Q4_K", own, "plain"][use]) for own in (isa, "avx2"))
    return wide / narrow


def _can_be_tiled(type_name: str) -> bool:
    return type_name.endswith("_K") or (type_name.startswith("IQ") and type_name != "IQ4_NL")


@cache
def _measured() -> dict[tuple[str, str, str], dict[str, str]]:
    lines = (data_folder("measurements") / "cpu_kernels.csv").read_text("utf-8").splitlines()
    return {(row["type"], row["isa"], row["layout"]): row for row in csv.DictReader(lines)}
