"""The tables of hardware_specs/, as parts."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import MappingProxyType
from typing import TypeAlias

from simulator.domain.machine import Cpu, Gpu, Pcie
from simulator.domain.names import Index, Omissible
from simulator.readers.files import data_folder
from simulator.readers.machine.spellings import tidy_chip, tidy_cpu, tidy_gpu, without_notes

Row: TypeAlias = Mapping[str, str]
TYPICAL_GHZ = 3.0  # for the few rows without a clock
_SERIES = r"\D*\d?"  # RTX, Ryzen 9, Core i7: anything short of the model's number
_VERSION = r"\d+gb|\d+c|pcie|sxm\d?|blackwell|ada|100"
_CARD = Omissible(_SERIES, rf"{_VERSION}|pro|ai|rtx|rx|instinct", _VERSION)
_CPU = Omissible(_SERIES, r"(?!hx)\D+|[iew]?\d", r"(?!plus|max|qyfs)\D+")
_CHIP = Omissible(
    ".*", r"(?!pro|max|ultra).*", r"(?!pro|max|ultra|super|1\d0[tv]|3\d\d$|\d{4}[hu]).*"
)
_INDEXES: dict[str, tuple[str, Omissible, Callable[[str], str]]] = {
    "gpus": ("GPU", _CARD, tidy_gpu),
    "more_gpus": ("GPU", _CARD, tidy_gpu),
    "integrated": ("integrated GPU", Omissible("", "", ""), tidy_gpu),
    "unified": ("unified-memory machine", _CHIP, tidy_chip),
    "cpus": ("CPU", _CPU, tidy_cpu),
    "drives": ("drive", Omissible(), str),
}


@cache
def rows(table: str) -> tuple[Row, ...]:
    lines = (data_folder("hardware_specs") / f"{table}.csv").read_text("utf-8").splitlines()
    return tuple(map(MappingProxyType, csv.DictReader(lines)))


@cache
def index(table: str) -> Index[Row]:
    kind, omissible, tidy = _INDEXES[table]
    aliases = {a: row["name"] for row in rows(table) for a in row["aliases"].split("|") if a}
    entries = {row["name"]: row for row in rows(table)}
    return Index(kind, entries, aliases, omissible, tidy, lambda row: row.get("vendor", ""))


def card_named(name: str) -> Row | None:
    """The wider table is read only for a name that the checked one lacks."""
    table = "gpus" if index("gpus").candidates(name) else "more_gpus"
    return index(table).get(name)


def families(names: Iterable[str]) -> list[str]:
    """Compare cards by these, since a driver often leaves out the memory that tells them apart."""
    rows = [card_named(name) or {"family": name} for name in names]
    return sorted(row["family"] for row in rows)


def cpu_named(name: str) -> Cpu | None:
    bare = re.sub(r" \d{1,3}c\b", "", without_notes(name))  # Its cores are a note too.
    row = index("cpus").get(name) or index("cpus").get(bare)
    return cpu_of(row) if row else None


def unified_named(name: str) -> Row | None:
    return index("unified").get(name) or index("unified").get(without_notes(name))


def memory_kinds() -> dict[str, Row]:
    return {row["name"]: row for row in rows("memory")}


def optional(cell: str | None) -> float | None:
    return float(cell) if cell else None


def gpu_of(row: Row) -> Gpu:
    return Gpu(
        name=row["name"],
        vendor=row["vendor"],
        architecture=row["architecture"],
        kind=row["kind"],
        vram_gib=float(row["vram_gib"]),
        bandwidth_gbs=float(row["bandwidth_gbs"]),
        fp32_tflops=float(row["fp32_tflops"]),
        matrix_tflops=float(row["fp16_matrix_tflops"] or 0),
        compute_units=int(row["compute_units"]),
        connector=Pcie(int(row["pcie_gen"]), int(row["pcie_lanes"])),
        memory_type=row["memory_type"],
        launch_usd=optional(row.get("launch_usd")),
        watts=optional(row.get("tdp_w")),
    )


def gpu_family(family: str) -> list[Row]:
    listed = [row for row in rows("gpus") if row["family"] == family]
    return listed or [row for row in rows("more_gpus") if row["family"] == family]


def read_cap_gbs(architecture: str) -> float | None:
    caps = (row for row in rows("read_caps") if re.fullmatch(row["architecture"], architecture))
    return next((float(row["read_gbs"]) for row in caps), None)


def cpu_of(row: Row) -> Cpu:
    clocks = [float(row[key]) for key in ("base_ghz", "boost_ghz") if row[key]] or [TYPICAL_GHZ]
    usual = float(row["max_mts"] or memory_kinds()[row["memory_type"]]["typical_mts"])
    others = [kind.rsplit("-", 1) for kind in row["other_memory"].split("|") if kind]
    ccds = int(row["ccds"] or 1)
    cap = read_cap_gbs(row["architecture"]) if row["monolithic"] != "yes" else None
    return Cpu(
        name=row["name"],
        vendor=row["vendor"],
        architecture=row["architecture"],
        kind=row["kind"],
        cores=int(row["cores"]),
        performance_cores=int(row["performance_cores"]),
        threads=int(row["threads"]),
        ghz=sum(clocks) / len(clocks),
        isa=row["isa"],
        channels=float(row["memory_channels"]),
        memory_mts={row["memory_type"]: usual} | {kind: float(mts) for kind, mts in others},
        pcie=Pcie(int(row["pcie_gen"] or 4), int(row["pcie_lanes"] or 16)),
        read_cap_gbs=cap and cap * ccds,
        ccds=ccds,
        launch_usd=optional(row["launch_usd"]),
    )
