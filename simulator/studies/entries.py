"""Every entry of a configuration file, checked at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from simulator.domain.notes import AnyNote
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.studies.predict import Prediction, predict_job
from simulator.studies.result import Warned


@dataclass(frozen=True)
class CheckedEntry:
    name: str
    prediction: Prediction | None
    error: str | None


@dataclass(frozen=True, repr=False)
class Entries(Warned):
    entries: list[CheckedEntry]
    _warnings: list[AnyNote]


def check_entries(jobs: Mapping[str, Callable[[], Job]]) -> Entries:
    """An entry that cannot be answered gives its error, and the others still run."""
    entries, warnings = [], []
    for name, job in jobs.items():
        try:
            entries.append(CheckedEntry(name, result := predict_job(job()), None))
            warnings += [f"{name}: {warning}" for warning in result.warnings]
        except InputError as error:
            entries.append(CheckedEntry(name, None, str(error)))
    return Entries(entries, warnings)
