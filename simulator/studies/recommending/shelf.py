"""The ways to store each rated model: a file and a cache. They are made only when looked at."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.quality import Quality, Task
from simulator.engines.base import Engine
from simulator.engines.job import Job
from simulator.engines.registry import find_engine
from simulator.errors import RefusedError
from simulator.readers.jobs import Flags, Options, make_job
from simulator.readers.machine.figures import with_figures
from simulator.readers.model.catalogue import catalogue_model, model_names, release_of
from simulator.readers.model.releases import Release
from simulator.studies.commands import names_download
from simulator.studies.planning.least_loss import QUANTISED_CACHES, may_quantise_cache
from simulator.studies.quality import checked_task, quality_with, rating_named
from simulator.studies.recommending import notes
from simulator.studies.recommending.files import FEWEST_BITS, files_of
from simulator.units import Floats

_ANY_MODEL = "qwen3-30b-a3b"
_USUAL_RAM_GIB = 32


@dataclass(frozen=True, eq=False)
class Way:
    job: Job
    quality: Quality

    @property
    def points(self) -> float:
        assert self.quality.points is not None
        return self.quality.points.value


@dataclass(frozen=True, eq=False)
class Rated:
    release: Release
    rating: float  # which none of its ways passes
    shelf: "Shelf"
    _with_rival: dict[Engine, list[Way]] = field(default_factory=dict)

    @cached_property
    def smallest(self) -> Job | None:
        return next(self._jobs(self.shelf.engine), None)

    @cached_property
    def fewest_bytes(self) -> Floats:
        """None of its files has smaller tensors."""
        assert self.smallest is not None
        table = self.smallest.model.table
        return np.minimum(table.n_bytes, table.params * FEWEST_BITS / 8)

    @cached_property
    def ways(self) -> list[Way]:
        """The best comes first."""
        return self._ways_of(self._jobs(self.shelf.engine))

    def ways_with(self, rival: Engine | None) -> list[Way]:
        """Add a second engine's. One without a known download gives way to files that have one."""
        if rival is None:
            return self.ways
        if rival not in self._with_rival:
            is_listed = any(way.job.model.published for way in self.ways)
            jobs = [job for job in self._jobs(rival) if names_download(job) or not is_listed]
            ways = self.ways + self._ways_of(jobs)
            self._with_rival[rival] = sorted(ways, key=lambda way: -way.points)
        return self._with_rival[rival]

    def _ways_of(self, files: Iterable[Job]) -> list[Way]:
        jobs = []
        for job in files:
            caches = QUANTISED_CACHES if may_quantise_cache(job) else ()
            jobs += [job, *(job.stating(cache_type_k=one, cache_type_v=one) for one in caches)]
        ways = [Way(job, quality_with(job.model, job.settings, self.shelf.task)) for job in jobs]
        return sorted(ways, key=lambda way: -way.points)

    def _jobs(self, engine: Engine) -> Iterator[Job]:
        for model in files_of(self.release, engine):
            try:
                yield self.shelf.job_for(model, engine)
            except RefusedError as refusal:
                self.shelf.refusals.append(refusal)


class Shelf:
    """Nothing on it depends on the machine, so a larger one never has fewer ways to choose from."""

    def __init__(
        self,
        names: Sequence[str] | None,
        task: str,
        machine: Machine,
        flags: Flags,
        options: Options,
    ):
        self.task, self.flags = checked_task(task), flags
        self.options = _with_workload_for(self.task, options)
        self.engine = find_engine(options.get("engine"), options.get("build"))
        self.machine = machine
        self.example = self.job_for(catalogue_model(_ANY_MODEL))  # which refuses bad input
        self.machine = self.example.machine  # The flags may tell more of it.
        self.refusals: list[RefusedError] = []
        self.rated: list[Rated] = []  # the best first
        self.unrated: list[str] = []
        for name in model_names() if names is None else names:
            release = release_of(name)
            if rating := rating_named(release.repository or release.name, self.task):
                self.rated.append(Rated(release, rating.value, self))
            else:
                self.unrated.append(release.name)
        self.rated.sort(key=lambda model: -model.rating)

    def job_for(self, model: Model, engine: Engine | None = None) -> Job:
        options = self.options.copy()
        if engine and engine != self.engine:
            options["engine"] = engine.label
        if not model.n_experts:  # A dense model has nothing to route.
            options["routing"] = None
        return make_job(model, self.machine, self.flags, **options)


def _with_workload_for(task: Task, options: Options) -> Options:
    is_open = all(options.get(name) is None for name in ("workload", "depth", "prompt"))
    return {**options, "workload": "agent"} if task == "agent" and is_open else options


def with_ram_stated(machine: Machine) -> Machine:
    """Elsewhere an unstated size is enough for the model. Here any model would then fit."""
    if machine.ram.size_gib:
        return machine
    sized = with_figures(machine, {"ram_gib": _USUAL_RAM_GIB})
    return sized.assuming("ram_size", notes.UsualRam(_USUAL_RAM_GIB))
