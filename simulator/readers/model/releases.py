"""What belongs to one release of a catalogue model: its context, its checkpoint and its files."""

import csv
from functools import cache
from typing import NamedTuple

from simulator.readers.files import data_folder
from simulator.readers.model.labels import canonical


class Release(NamedTuple):
    """A row of releases.csv. The README beside that table explains its columns."""

    name: str
    context_length: int | None = None
    checkpoint_format: str = ""
    checkpoint_repository: str = ""
    has_projector: bool = False
    keeps_mtp_head: bool | None = None


class HubFile(NamedTuple):
    release: str
    repository: str
    label: str  # as its publisher spells it
    size_gib: float

    @property
    def reference(self) -> str:
        return f"{self.repository}:{self.label}"


def release_named(name: str) -> Release | None:
    return _releases().get(name)


def hub_file_of(name: str, quant: str) -> HubFile | None:
    """The published file of this very release. A related release's file never stands in."""
    release = release_named(name)
    files = _hub_files().get(release.name if release else name, [])
    return next((file for file in files if canonical(file.label) == canonical(quant)), None)


def hub_file_at(reference: str) -> HubFile | None:
    """The listed file that 'owner/repo:QUANT' names, in any case."""
    listed = (file for files in _hub_files().values() for file in files)
    return next((file for file in listed if file.reference.lower() == reference.lower()), None)


def _rows(table: str) -> list[dict[str, str]]:
    text = (data_folder("model_specs") / table).read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


@cache
def _releases() -> dict[str, Release]:
    releases = {}
    for row in _rows("releases.csv"):
        release = Release(
            row["name"],
            int(row["context_length"]) if row["context_length"] else None,
            row["checkpoint_format"],
            row["checkpoint_repository"],
            row["has_projector"] == "yes",
            {"yes": True, "no": False, "": None}[row["keeps_mtp_head"]],
        )
        for name in (release.name, *row["other_names"].split()):
            releases[name] = release
    return releases


@cache
def _hub_files() -> dict[str, list[HubFile]]:
    files: dict[str, list[HubFile]] = {}
    for row in _rows("hub_files.csv"):
        for pair in row["sizes_gib"].split():
            label, size_gib = pair.split("=")
            file = HubFile(row["name"], row["repository"], label, float(size_gib))
            files.setdefault(file.release, []).append(file)
    return files
