"""What is in a model, and in the catalogues."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from simulator.domain.blocks import block_ranges
from simulator.domain.caches import Cache
from simulator.domain.model import Model
from simulator.domain.names import words
from simulator.domain.notes import Note
from simulator.domain.tensors import Role
from simulator.engines.registry import engines
from simulator.readers.machine import catalogue
from simulator.readers.model.catalogue import catalogue_model, catalogue_spec
from simulator.readers.model.recipes import RECIPES
from simulator.readers.model.releases import Release, hub_files_of, releases
from simulator.studies.result import Noted, Result, worded
from simulator.units import GIB, MIB

_HARDWARE_COLUMNS = {
    "gpus": "name architecture vram_gib bandwidth_gbs fp32_tflops pcie_gen pcie_lanes",
    "cpus": "name architecture cores isa memory_channels memory_type max_mts ccds",
    "unified": "name memory_options_gib bandwidth_gbs gpu_fp32_tflops",
    "integrated": "name architecture fp32_tflops",
    "memory": "name typical_mts sold_mts",
    "drives": "name read_gbs measured_on",
    "hosts": "name cpu ram",
}
CATALOGUES = ("models", *_HARDWARE_COLUMNS, "quants", "engines")


@dataclass(frozen=True)
class TensorGroup:
    role: str
    tensors: int
    mib: float
    read_mib_per_token: float
    types: list[str]


@dataclass(frozen=True)
class CacheGroup:
    kind: str
    blocks: str
    f16_bytes_per_token: float
    window: int
    state_mib: float  # for each sequence


@dataclass(frozen=True, repr=False)
class Inspection(Noted):
    name: str
    quant: str
    architecture: str
    blocks: int
    experts: int
    experts_used: int
    training_context: int
    params: int
    active_params: float
    file_gib: float
    bits_per_weight: float
    tensors: list[TensorGroup]
    caches: list[CacheGroup]
    _assumptions: list[Note]
    _warnings: list[Note]


@dataclass(frozen=True, repr=False)
class Listing(Result):
    catalogue: str
    entries: list[dict[str, Any]]


def inspect(model: Model) -> Inspection:
    return Inspection(
        model.name,
        model.quant,
        model.architecture,
        model.n_blocks,
        model.n_experts,
        model.experts_used,
        model.training_context,
        model.params,
        model.active_params,
        model.file_bytes / GIB,
        model.bits_per_weight,
        _tensor_groups(model),
        [_cache_group(cache, blocks) for cache, blocks in model.caches.items()],
        list(model.assumptions),
        list(model.warnings),
    )


def _tensor_groups(model: Model) -> list[TensorGroup]:
    groups = [_group_of(model, role) for role in Role if role in model.table.role]
    unloaded = [t.n_bytes for t in model.tensors if (t.block or 0) >= model.n_running_blocks]
    if unloaded:
        groups.append(TensorGroup("MTP, not loaded", len(unloaded), sum(unloaded) / MIB, 0, []))
    return groups


def _group_of(model: Model, role: Role) -> TensorGroup:
    table, own = model.table, model.table.role == role
    type_of = {tensor.name: tensor.type for tensor in model.tensors}
    types: Counter[str] = Counter()
    for name, params in zip(table.names, table.params * own, strict=True):
        types[type_of[name]] += int(params)
    return TensorGroup(
        role=role.name.lower().replace("_", " "),
        tensors=int(own.sum()),
        mib=float(table.n_bytes[own].sum() / MIB),
        read_mib_per_token=float(table.n_bytes[own] @ model.activation_ratio[own] / MIB),
        types=[name for name, params in types.most_common(3) if params > types.total() / 100],
    )


def _cache_group(cache: Cache, blocks: tuple[int, ...]) -> CacheGroup:
    stored_values = 0 if cache.is_borrowed else cache.key_values + cache.value_values
    return CacheGroup(
        kind=cache.kind,
        blocks=block_ranges(set(blocks)),
        f16_bytes_per_token=2 * len(blocks) * stored_values / cache.ratio,
        window=cache.window,
        state_mib=4 * len(blocks) * cache.state_values / MIB,
    )


def listing(name: str, search: str = "") -> Listing:
    entries: list[dict[str, Any]]
    if name == "models":  # Only those that match are built.
        found = [one for one in releases().values() if _holds(one.name, one.other_names, search)]
        return Listing(name, [_model_entry(release) for release in found])
    if name == "quants":
        entries = [{"name": label, "base_type": recipe.base} for label, recipe in RECIPES.items()]
    elif name == "engines":
        entries = [
            {"name": about.name, "basis": worded(about.basis) if about.basis else "its source"}
            for about in (engine.about for engine in engines().values())
        ]
    else:
        rows = list(catalogue.rows(name))
        if name == "gpus":
            rows += catalogue.rows("more_gpus")
        columns = _HARDWARE_COLUMNS[name].split()
        entries = [{column: _typed(column, row[column]) for column in columns} for row in rows]
    return Listing(name, [one for one in entries if _holds(one["name"], (), search)])


def _holds(name: str, other_names: tuple[str, ...], search: str) -> bool:
    names = " ".join((name, *other_names))
    return "".join(words(search)) in "".join(words(names))


def _typed(column: str, cell: str) -> float | str | list[str] | None:
    if "|" in cell or column == "ram":
        return cell.split("|")
    return float(cell) if cell.replace(".", "", 1).isdecimal() else cell or None


def _model_entry(release: Release) -> dict[str, Any]:
    spec, model = catalogue_spec(release.name), catalogue_model(release.name)
    labels = [file.label for file in spec.files]
    labels += [file.label for file in hub_files_of(release.name).values()]
    return {
        "name": release.name,
        "params_b": round(model.params / 1e9, 1),
        "active_b": round(model.active_params / 1e9, 1),
        "quant": model.quant,
        "file_gib": round(model.file_bytes / GIB, 1),
        "context": release.context_length,
        "date": release.date or None,
        "repository": release.repository or None,
        "shapes": release.shapes,
        "aliases": list(release.other_names),
        "published": list(dict.fromkeys(labels)),
    }
