"""Check every entry of a configuration file at once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.readers.pasted.notes import LoadedWithOthers, SetOverflows, Together
from simulator.studies.buying.notes import AboutEntry
from simulator.studies.predict import predict_job
from simulator.studies.prediction.memory import GpuMemory, HostMemory, Memory
from simulator.studies.prediction.record import Prediction
from simulator.studies.result import Warned


@dataclass(frozen=True)
class CheckedEntry:
    name: str
    prediction: Prediction | None
    error: str | None


@dataclass(frozen=True)
class CheckedSet:
    """Entries that stay loaded together, on the device that they fill the most."""

    name: str
    entries: list[str]
    not_counted: list[str]  # its other entries, which have no prediction
    device: str
    total_mib: float
    capacity_mib: float
    fits: bool


@dataclass(frozen=True, repr=False)
class Entries(Warned):
    entries: list[CheckedEntry]
    sets: list[CheckedSet]
    _warnings: list[Note]


def check_entries(jobs: Mapping[str, Callable[[], Job]]) -> Entries:
    """An entry that cannot be answered gives its error, and the others still run."""
    entries = []
    warnings: list[Note] = []
    sets: dict[Together, None] = {}
    for name, job in jobs.items():
        try:
            prediction = predict_job(job())
        except InputError as error:
            entries.append(CheckedEntry(name, None, str(error)))
            continue
        entries.append(CheckedEntry(name, prediction, None))
        for warning in prediction._warnings:
            if isinstance(warning, LoadedWithOthers):
                sets |= dict.fromkeys(warning.sets)
            else:
                warnings.append(AboutEntry(name, warning))
    memories = {entry.name: entry.prediction.memory for entry in entries if entry.prediction}
    checked = _checked_sets(list(sets), memories)
    for one in checked:
        if not one.fits:
            short_mib = one.total_mib - one.capacity_mib
            warnings.append(SetOverflows(one.name, tuple(one.entries), one.device, short_mib))
    return Entries(entries, checked, warnings)


def _checked_sets(sets: list[Together], memories: Mapping[str, Memory]) -> list[CheckedSet]:
    used = {name: _by_device(memory) for name, memory in memories.items()}
    capacities = {device: own[device].capacity_mib for own in used.values() for device in own}

    def total_mib(names: Iterable[str], device: str) -> float:
        return sum(used[name][device].total_mib for name in names if device in used.get(name, ()))

    @cache
    def fullest(member: Together | str, device: str) -> tuple[str, ...]:
        """Of alternatives, take those that need the most of this device."""
        if isinstance(member, str):
            return (member,)
        inner = [fullest(one, device) for one in member.members]
        if member.is_choice:
            return max(inner, key=lambda names: total_mib(names, device), default=())
        return tuple(dict.fromkeys(name for names in inner for name in names))

    def on_device(together: Together, device: str) -> CheckedSet:
        names, capacity = fullest(together, device), capacities[device]
        counted, total = [name for name in names if name in used], total_mib(names, device)
        others = [name for name in names if name not in used]
        return CheckedSet(
            together.name, counted, others, device, total, capacity, total <= capacity
        )

    def share(checked: CheckedSet) -> float:
        return checked.total_mib / max(checked.capacity_mib, 1)

    return [max((on_device(one, device) for device in capacities), key=share) for one in sets]


def _by_device(memory: Memory) -> dict[str, GpuMemory | HostMemory]:
    cards = {f"GPU {number} ({gpu.name})": gpu for number, gpu in enumerate(memory.gpus)}
    return {**cards, "RAM": memory.host}
