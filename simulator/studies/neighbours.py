"""Models that llama-swap or a router keeps loaded together share the machine's memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from simulator.domain.machine import Machine
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.scheduling import capacity_for
from simulator.errors import InputError
from simulator.physics.memory.capacity import Held, capacity_of, ram_reserve_bytes
from simulator.readers.pasted.notes import (
    Beside,
    LoadedWithOthers,
    NotCounted,
    RouterOverflows,
    Together,
)
from simulator.studies.stages import load, step_of
from simulator.units import MIB, Floats


@dataclass(frozen=True)
class CheckedSet:
    """Entries that stay loaded together, each as it would load alone, on their fullest device."""

    name: str
    entries: list[str]
    not_counted: list[str]  # its other entries, which have no prediction
    device: str
    total_mib: float
    capacity_mib: float
    fits: bool


class Use(NamedTuple):
    """The arrays are bytes on each of this computer's cards, and last in its RAM."""

    own: Floats
    taken: Floats  # by the desktop and other programs, once for all models
    capacity: Floats
    loaded: Loaded


class Neighbours:
    """The entries of one file. Each is read and sized when it is first needed."""

    def __init__(self, jobs: Mapping[str, Callable[[], Job]]):
        self.jobs = jobs
        self._uses: dict[str, Use | None] = {}

    def use_of(self, name: str) -> Use | None:
        if name not in self._uses:
            try:
                self._uses[name] = _use_of(load(self.jobs[name]())) if name in self.jobs else None
            except InputError:
                self._uses[name] = None
        return self._uses[name]

    def job_beside(
        self, job: Job, name: str, sets: Sequence[Together], has_full_router: bool = False
    ) -> Job:
        """Give the job the memory that is left at worst: when it is the last to be loaded.

        Unless the router is taken to be full, it holds only what it loads at its start.
        """
        warnings = [note for note in job.warnings if not isinstance(note, LoadedWithOthers)]
        alone = self.use_of(name)
        if alone is None or not sets:
            return replace(job, warnings=tuple(warnings))
        checked = [(self.checked(one, alone, name), one) for one in sets]
        worst, together = max(checked, key=lambda pair: _share(pair[0]))
        names = [*worst.entries, *worst.not_counted]
        if together.is_router and not has_full_router:
            if not worst.fits:
                warnings.insert(0, RouterOverflows(tuple(worst.entries), worst.device))
            names = list(together.at_start)
        held, loaded = self._loaded_first([other for other in names if other != name], alone)
        if unknown := tuple(other for other in names if not self.use_of(other)):
            warnings.insert(0, NotCounted(unknown))
        if loaded:
            tok_s = float(step_of(alone.loaded, "decode").tok_s)
            loads = alone.loaded.footprint.outcome != "oom"
            sizes = sum(held.cards_mib), held.ram_mib
            warnings.insert(0, Beside(tuple(loaded), *sizes, tok_s if loads else None))
        return replace(job, neighbours=held, warnings=tuple(warnings))

    def _loaded_first(self, names: Iterable[str], last: Use) -> tuple[Held, list[str]]:
        """One that places itself moves to RAM what the cards lack. Any other then fails to load."""
        held, loaded = np.zeros(len(last.own)), []
        pooled = _pooled(last.loaded.job.machine)
        uses = {name: use for name in names if (use := self.use_of(name))}
        for name, use in sorted(uses.items(), key=lambda item: item[1].loaded.is_self_placed):
            own, left = use.own.copy(), last.capacity - last.taken - held
            if use.loaded.is_self_placed:
                margin = use.loaded.settings.fit_target[0] * MIB
                own[:-1] = np.minimum(own[:-1], (left[:-1] - margin).clip(0))
                own[-1] += np.delete(use.own - own, pooled).sum()
            if (own <= left).all():
                held += own
                loaded.append(name)
        *cards, ram = (held / MIB).tolist()
        return Held(tuple(cards), ram - sum(cards[gpu] for gpu in pooled)), loaded

    def checked(self, together: Together, any_use: Use, including: str = "") -> CheckedSet:
        cards = any_use.loaded.job.machine.gpus
        devices = [*(f"GPU {number} ({gpu.name})" for number, gpu in enumerate(cards)), "RAM"]
        found = []
        for row, device in enumerate(devices):
            names = self._fullest(together, row, including)
            uses = {name: use for name in names if (use := self.use_of(name))}
            total = float(any_use.taken[row] + sum(use.own[row] for use in uses.values())) / MIB
            capacity = float(any_use.capacity[row]) / MIB
            others = [name for name in names if name not in uses]
            sizes = (total, capacity, total <= capacity)
            found.append(CheckedSet(together.name, list(uses), others, device, *sizes))
        return max(found, key=_share)

    def _fullest(self, together: Together, row: int, including: str) -> tuple[str, ...]:
        """Of alternatives, take those that need the most of this device."""

        def need(names: Sequence[str]) -> tuple[bool, float]:
            uses = filter(None, map(self.use_of, names))
            return including in names, sum(use.own[row] for use in uses)

        @cache
        def fullest(member: Together | str) -> tuple[str, ...]:
            if isinstance(member, str):
                return (member,)
            inner = list(map(fullest, member.members))
            if member.most:
                inner = sorted(inner, key=need, reverse=True)[: member.most]
            return tuple(dict.fromkeys(name for names in inner for name in names))

        return fullest(together)


def _share(checked: CheckedSet) -> float:
    return checked.total_mib / max(checked.capacity_mib, 1)


def _pooled(machine: Machine) -> list[int]:
    """List the GPUs whose memory is RAM."""
    return [number for number, gpu in enumerate(machine.gpus) if gpu.integrated]


def _use_of(loaded: Loaded) -> Use:
    job, machine, held = loaded.job, loaded.job.machine, loaded.footprint
    idle = tuple(replace(gpu, desktop_mib=0, free_mib=None) for gpu in machine.gpus)
    bare = capacity_of(replace(machine, gpus=idle), job.engine.about.overhead_mib, 0)
    rows = [*range(len(machine.gpus)), machine.devices.host]
    taken = (capacity_for(job).overhead - bare.overhead)[rows]
    own = (held.total[rows] - taken).clip(0)
    own[-1] += own[_pooled(machine)].sum()
    taken[-1] = ram_reserve_bytes(machine)
    capacity = held.capacity[rows]
    if machine.ram.size_gib is None:
        capacity[-1] = np.inf
    return Use(own, taken, capacity, loaded)
