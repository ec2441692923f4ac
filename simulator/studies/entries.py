"""Check every entry of a configuration file at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.studies.buying.notes import AboutEntry
from simulator.studies.predict import predict_job
from simulator.studies.prediction.record import Prediction
from simulator.studies.result import Warned


@dataclass(frozen=True)
class CheckedEntry:
    name: str
    prediction: Prediction | None
    error: str | None


@dataclass(frozen=True, repr=False)
class Entries(Warned):
    entries: list[CheckedEntry]
    _warnings: list[Note]


def check_entries(jobs: Mapping[str, Callable[[], Job]]) -> Entries:
    """An entry that cannot be answered gives its error, and the others still run."""
    entries = []
    warnings: list[Note] = []
    for name, job in jobs.items():
        try:
            prediction = predict_job(job())
        except InputError as error:
            entries.append(CheckedEntry(name, None, str(error)))
        else:
            entries.append(CheckedEntry(name, prediction, None))
            warnings += [AboutEntry(name, warning) for warning in prediction._warnings]
    return Entries(entries, warnings)
