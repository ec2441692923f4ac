"""Find what a GPU's name means, and settle a card's figures."""

from dataclasses import replace
from typing import Literal, NamedTuple

from simulator.domain.machine import Gpu, Pcie
from simulator.domain.names import suggestion
from simulator.domain.notes import AnyNote
from simulator.errors import InputError
from simulator.readers.machine import catalogue
from simulator.readers.machine.description import GpuDescription
from simulator.readers.machine.spellings import named_gpus, size_in, tidy_gpu

_FIGURES = {
    "vram_gib", "bandwidth_gbs", "fp32_tflops", "matrix_tflops",
    "pcie_gbs", "shared_gbs", "free_mib", "desktop_mib",
}  # fmt: skip


class Found(NamedTuple):
    table: Literal["gpus", "unified", "integrated"]
    row: catalogue.Row
    doubt: str = ""  # a warning, where the row only stands in for what was named
    link_gbs: float | None = None


def find_gpu(name: str, vram_gib: float | None = None, cpu: str = "") -> Found | None:
    """`cpu` tells which chip is meant where a driver only says 'Radeon Graphics'."""
    members = [found for one in named_gpus(name) if (found := _listed(one, vram_gib))]
    sized = [one for one in members if float(one.row.get("vram_gib", 0)) == vram_gib] or members
    if len(names := list(dict.fromkeys(one.row["name"] for one in sized))) > 1:
        doubt = f"{name!r} may be {' or '.join(names)}: the first stands in."
        return sized[0]._replace(doubt=doubt)
    return sized[0] if sized else _relative(name, cpu)


def _listed(name: str, vram_gib: float | None) -> Found | None:
    bare, size = size_in(name)
    if row := _card_row(name, bare, size, vram_gib):
        return Found("gpus", row)
    if catalogue.index("gpus").candidates(name):  # ambiguous among cards, and so no chip
        return None
    for spelling in (name, bare):  # Windows adds a chip's share of the RAM to its name
        if row := catalogue.index("unified").get(spelling):
            return Found("unified", row)
        if row := catalogue.index("integrated").get(spelling):
            return Found("integrated", row)
    return None


def _card_row(
    name: str, bare: str, size: float | None, vram_gib: float | None
) -> catalogue.Row | None:
    checked = catalogue.index("gpus")
    if vram_gib and not size and (row := checked.get(f"{bare} {vram_gib:g}GB")):
        return row
    if not checked.candidates(name) and catalogue.index("unified").candidates(name):
        return None
    if row := catalogue.card_named(name):
        return catalogue.same_family(row, vram_gib or 0)
    if size and (row := catalogue.card_named(bare)):  # 'RTX 3090 24GB' is listed without its size
        row = catalogue.same_family(row, size)
        return row if float(row["vram_gib"]) == size else None
    return None


def _relative(name: str, cpu: str) -> Found | None:
    from simulator.readers.machine import relatives

    listed = relatives.stand_in(name)
    like = relatives.nearest_integrated(name) or (listed and listed["like"])
    is_vague = tidy_gpu(name).removeprefix("amd ") in ("radeon graphics", "radeon")
    if is_vague and (own := catalogue.index("unified").get(cpu)):
        return Found("unified", own)
    return _stood_in(name, like, listed) if like else None


def _stood_in(name: str, like: str, listed: catalogue.Row | None) -> Found | None:
    found = _listed(like, None)
    return found and found._replace(
        doubt=f"GPU {name!r} is not in the catalogue: its relative {found.row['name']} stands in.",
        link_gbs=float(listed["link_gbs"]) if listed and listed["link_gbs"] else None,
    )


def settle_card(stated: GpuDescription, found: Found | None, assumed: dict[str, AnyNote]) -> Gpu:
    name = stated.like or stated.name
    is_described = stated.vram_gib and not stated.like and (found is None or found.doubt)
    if is_described and stated.bandwidth_gbs:
        return with_gpu_figures(_unlisted_card(stated, stated.bandwidth_gbs, assumed), stated)
    if found is None:
        raise unknown_gpu(name)
    row = found.row
    sizes = {sibling["vram_gib"] for sibling in catalogue.gpu_family(row["family"])}
    if len(sizes) > 1 and not stated.vram_gib and "gb" not in name.lower():
        assumed["gpu_size"] = f"{name} comes in several sizes: this is the {row['name']}."
    gpu = replace(catalogue.gpu_of(row), pcie_gbs=found.link_gbs)
    if found.doubt:
        assumed["gpu"] = found.doubt
    is_renamed = (stated.like and stated.name) or (found.doubt and len(named_gpus(name)) == 1)
    return with_gpu_figures(replace(gpu, name=stated.name or name) if is_renamed else gpu, stated)


def unknown_gpu(name: str) -> InputError:
    tables = [catalogue.index(table) for table in ("gpus", "more_gpus", "unified", "integrated")]
    for index in tables:
        if len(index.candidates(name)) > 1:
            index.find(name)
    hint = suggestion(name, [spelling for index in tables for spelling in index.entries])
    return InputError(
        f"unknown GPU {name!r}.{hint} "
        "For an unlisted GPU, state vram_gib and bandwidth_gbs in a machine file"
    )


def _unlisted_card(
    stated: GpuDescription, bandwidth_gbs: float, assumed: dict[str, AnyNote]
) -> Gpu:
    """Scaled by bandwidth from the median recent desktop card of the catalogue."""
    recent = [
        catalogue.gpu_of(row)
        for row in catalogue.rows("gpus")
        if (row["vendor"], row["kind"]) == ("NVIDIA", "desktop") and int(row["launch_year"]) >= 2022
    ]
    median = sorted(recent, key=lambda gpu: gpu.fp32_tflops / gpu.bandwidth_gbs)[len(recent) // 2]
    fp32 = stated.fp32_tflops or median.fp32_tflops * bandwidth_gbs / float(median.bandwidth_gbs)
    name = stated.name or "unnamed GPU"
    if not stated.fp32_tflops:
        assumed["gpu"] = f"{name} is not in the catalogue: {fp32:.0f} TFLOPS suits its bandwidth."
    scale = fp32 / median.fp32_tflops
    return replace(
        median,
        name=name,
        fp32_tflops=fp32,
        matrix_tflops=median.matrix_tflops * scale,
        compute_units=min(round(median.compute_units * scale), 200),
        connector=Pcie(6, 16),
        launch_usd=None,
        watts=None,
        has_known_maker=False,
    )


def with_gpu_figures(gpu: Gpu, stated: GpuDescription) -> Gpu:
    figures = stated.model_dump(include=_FIGURES, exclude_none=True)
    return replace(gpu, slot=stated.pcie, **figures)
