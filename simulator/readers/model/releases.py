"""The catalogue's tables: its releases, and their files on the Hub."""

import csv
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from simulator.domain.derived import with_metadata, without_mtp_head
from simulator.domain.model import Model
from simulator.domain.model_notes import DefaultQuant
from simulator.readers.files import data_folder
from simulator.readers.model.from_spec import build_model
from simulator.readers.model.labels import canonical
from simulator.readers.model.mixes import SIZE_TOLERANCE
from simulator.readers.model.spec import MTP_VARIANT, ModelSpec
from simulator.units import GIB

FOLDER = data_folder("model_specs")
_ROUNDING_GIB = 0.06  # most of the Hub's sizes are listed to a tenth


class Release(NamedTuple):
    """This is a row of releases.csv. The README beside that table explains its columns."""

    name: str
    other_names: tuple[str, ...]
    shapes: str
    architecture: str
    params_b: float
    repository: str
    date: str
    context_length: int | None
    checkpoint_format: str
    has_projector: bool
    keeps_mtp_head: bool | None

    def renamed(self, name: str) -> "Release":
        """A relative keeps the figures, but the weights and the files are not its own."""
        return self._replace(name=name, other_names=(), repository="", date="")


class HubFile(NamedTuple):
    release: str
    reference: str  # owner/repo:QUANT
    label: str  # as its publisher spells it
    size_gib: float

    def has_size(self, size_gib: float) -> bool:
        return abs(size_gib - self.size_gib) <= max(SIZE_TOLERANCE * self.size_gib, _ROUNDING_GIB)


@cache
def releases() -> dict[str, Release]:
    listed = {}
    for row in _rows("releases.csv"):
        listed[row["name"]] = Release(
            row["name"],
            tuple(row["other_names"].split()),
            row["shapes"],
            row["architecture"],
            float(row["params_b"]),
            row["repository"],
            row["date"],
            int(row["context_length"]) if row["context_length"] else None,
            row["checkpoint_format"],
            row["has_projector"] == "yes",
            {"yes": True, "no": False, "": None}[row["keeps_mtp_head"]],
        )
    return listed


@cache
def hub_files_of(release: str) -> dict[str, HubFile]:
    """Give the release's files by their canonical labels."""
    files = {}
    for row in _hub_rows("name").get(release, []):
        for pair in row["sizes_gib"].split():
            label, size = pair.split("=")
            reference = f"{row['repository']}:{label}"
            files[canonical(label)] = HubFile(release, reference, label, float(size))
    return files


def hub_file_at(reference: str) -> HubFile | None:
    """Find the listed file that 'owner/repo:QUANT' names, in any case."""
    rows = _hub_rows("repository").get(reference.partition(":")[0].lower())
    files = hub_files_of(rows[0]["name"]).values() if rows else ()
    return next((file for file in files if file.reference.lower() == reference.lower()), None)


def build_release(
    spec: ModelSpec, release: Release, quant: str | None, file_gib: float | None
) -> Model:
    """Build the release as the file that its command names would be."""
    file = _hub_file_of(release, quant or spec.default_quant, file_gib)
    is_head_optional = MTP_VARIANT in spec.variants
    variant = None
    if is_head_optional and release.keeps_mtp_head:
        variant = MTP_VARIANT
    elif is_head_optional and file:
        variant = ""

    model = build_model(spec, file.label if file and file_gib else quant, file_gib, variant)
    if file and not file_gib and not file.has_size(model.file_bytes / GIB):
        model = build_model(spec, file.label, file.size_gib, variant)
        model = replace(model, has_default_quant=not quant, stated_gib=None)
        if not quant:
            model = model.assuming(DefaultQuant(spec.default_quant))
    is_head_unproven = is_head_optional and not release.keeps_mtp_head and not file_gib
    if is_head_unproven or release.keeps_mtp_head is False:
        model = without_mtp_head(model)
    if release.context_length and release.context_length != model.training_context:
        model = with_metadata(model, context_length=release.context_length)
    return replace(
        model,
        entry=spec.name,
        published=file.reference if file else "",
        has_projector=release.has_projector,
        checkpoint_format=release.checkpoint_format,
        checkpoint_repository=release.repository if release.checkpoint_format else "",
        is_context_known=bool(release.context_length),
    )


def _hub_file_of(release: Release, quant: str, file_gib: float | None) -> HubFile | None:
    """Only a file of this very release and size will do. A related release's never stands in."""
    file = hub_files_of(release.name).get(canonical(quant))
    return file if file and (not file_gib or file.has_size(file_gib)) else None


@cache
def _rows(table: str) -> list[dict[str, str]]:
    return list(csv.DictReader((FOLDER / table).read_text("utf-8").splitlines()))


@cache
def _hub_rows(column: str) -> dict[str, list[dict[str, str]]]:
    grouped = defaultdict(list)
    for row in _rows("hub_files.csv"):
        grouped[row[column].lower()].append(row)
    return grouped
