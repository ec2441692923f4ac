"""Check every entry of a configuration file at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.readers.pasted.notes import Beside, SetOverflows, Together
from simulator.studies.buying.notes import AboutEntry
from simulator.studies.neighbours import CheckedSet, Neighbours
from simulator.studies.predict import predict_job
from simulator.studies.prediction.record import Prediction
from simulator.studies.result import Warned


@dataclass(frozen=True)
class CheckedEntry:
    name: str
    prediction: Prediction | None
    error: str | None
    beside: tuple[str, ...] = ()  # the entries that the prediction takes as loaded already
    alone_tok_s: float | None = None  # without them, if it then loads


@dataclass(frozen=True, repr=False)
class Entries(Warned):
    entries: list[CheckedEntry]
    sets: list[CheckedSet]
    _warnings: list[Note]
    _has_router: bool  # whose limit was not stated


def check_entries(
    jobs: Mapping[str, Callable[[], Job]], sets: Mapping[str, Sequence[Together]]
) -> Entries:
    """An entry that cannot be answered gives its error, and the others still run."""
    entries, neighbours = [], Neighbours(jobs)
    warnings: list[Note] = []
    checked: dict[Together, CheckedSet] = {}
    for name, job in jobs.items():
        own_sets = sets.get(name, ())
        try:
            own = neighbours.job_beside(job(), name, own_sets, has_full_router=True)
            prediction = predict_job(own)
        except InputError as error:
            entries.append(CheckedEntry(name, None, str(error)))
            continue
        entry = CheckedEntry(name, prediction, None)
        for note in prediction._warnings:
            if isinstance(note, Beside):
                entry = CheckedEntry(name, prediction, None, note.entries, note.alone_tok_s)
            else:
                warnings.append(AboutEntry(name, note))
        entries.append(entry)
        for together in own_sets:
            if together not in checked and (use := neighbours.use_of(name)):
                checked[together] = neighbours.checked(together, use)
    for one in checked.values():
        if not one.fits:
            short_mib = one.total_mib - one.capacity_mib
            warnings.append(SetOverflows(one.name, tuple(one.entries), one.device, short_mib))
    has_router = any(together.is_router for together in checked)
    return Entries(entries, list(checked.values()), warnings, has_router)
