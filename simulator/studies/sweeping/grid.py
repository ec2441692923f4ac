"""Predict every point of a grid: place each combination, and time many placements at once."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simulator.domain.arrays import stacked
from simulator.domain.progress import Progress
from simulator.domain.workload import PHASES
from simulator.engines.job import Job
from simulator.engines.loaded import Loaded
from simulator.engines.scheduling import context_needed
from simulator.engines.shells import quote
from simulator.fitting.fit_chance import sureness_of
from simulator.fitting.fitted import fitted_for
from simulator.fitting.predictive import covariances_for, range_within
from simulator.physics.step import Counted, time_step
from simulator.physics.timing.step import RESOURCES, TERMS
from simulator.readers.machine.figures import with_figures
from simulator.studies.commands import flags_of
from simulator.studies.context_fit import context_taken
from simulator.studies.prediction.speed import gpu_busy
from simulator.studies.stages import load, traffic_of
from simulator.studies.sweeping.axes import Column, axis_of, check_size, in_order, with_value
from simulator.studies.waiting import USER_FIGURES, sharing_of
from simulator.units import MIB

_TERM_NAMES = np.array(list(TERMS), dtype=object)
# Timed at once: enough to hide NumPy's cost for each call, and few enough to stay in cache.
_MOST_POINTS, _MOST_PLACEMENTS = 20_000, 256


class _Placed(NamedTuple):
    number: int  # of its combination of the looped axes
    rows: Column  # of the depth axis, for which it holds
    loaded: Loaded
    counted: tuple[Counted, ...]  # by phase


class Grid:
    """While it is filled, a column has the shape (combinations, depths, each bandwidth...)."""

    def __init__(self, job: Job, axes: Mapping[str, Column]):
        self.job, self.axes = job, axes
        has_users = "users" in axes or job.workload.users  # A queue is not timed as an array.
        arrayed = {"depth"} if has_users else {name for name in axes if axis_of(name).of == "array"}
        self.looped = in_order(axes.keys() - arrayed)
        self.arrayed = in_order({"depth", *axes} - set(self.looped))
        values = [axes.get(name, np.array([job.workload.depth])) for name in self.arrayed]
        self.shape = (math.prod(len(axes[name]) for name in self.looped), *map(len, values))
        check_size(math.prod(self.shape), self.shape[0])
        self.depths, *rates = np.meshgrid(*values, indexing="ij", sparse=True)
        self.rates = dict(zip(self.arrayed[1:], rates, strict=True))
        self._columns: dict[str, Column] = {}

    def fill(self, progress: Progress) -> Iterator[Loaded]:
        """Yield each placement as it is made. Those of one shape wait to be timed together."""
        waiting: dict[object, list[_Placed]] = defaultdict(list)
        most = min(_MOST_PLACEMENTS, _MOST_POINTS // math.prod(self.shape[1:]))
        numbers = progress(range(self.shape[0]), "Sweeping")
        for number, job in zip(numbers, self._jobs(self.job, self.looped), strict=True):
            for rows, deepest in self._depth_groups(job):
                loaded = self._with_rates(load(deepest))
                depth = self.depths[rows] if "depth" in self.axes else None
                counted = tuple(traffic_of(loaded, phase, depth) for phase in PHASES)
                shape = (rows.tobytes(), *(one.shape for one in counted))
                waiting[shape].append(_Placed(number, rows, loaded, counted))
                if len(waiting[shape]) >= most:
                    self._store(waiting.pop(shape))
                yield loaded
        for placed in waiting.values():
            self._store(placed)

    def columns(self) -> dict[str, Column]:
        """Flatten the columns, in the order of the axes as they were given."""
        grids = np.meshgrid(*self.axes.values(), indexing="ij")
        flat = {name: grid.ravel() for name, grid in zip(self.axes, grids, strict=True)}
        order = [name for name in (*self.looped, *self.arrayed) if name in self.axes]
        for name in list(self._columns):
            column = self._columns.pop(name).reshape([len(self.axes[axis]) for axis in order])
            flat[name] = column.transpose([order.index(axis) for axis in self.axes]).ravel()
        return flat

    def _jobs(self, job: Job, names: Sequence[str]) -> Iterator[Job]:
        if not names:
            yield job
            return
        for value in self.axes[names[0]].tolist():
            yield from self._jobs(with_value(job, names[0], value), names[1:])

    def _depth_groups(self, job: Job) -> Iterator[tuple[Column, Job]]:
        """Depths share a placement, that of the deepest, unless they need different contexts."""
        if "depth" not in self.axes:
            yield np.arange(1), job
            return
        depths = self.axes["depth"]
        contexts = np.zeros(len(depths))
        if not job.settings.states("ctx"):
            longest = np.maximum(job.model.training_context, depths)
            contexts = np.minimum(context_needed(job, depths), longest)
        distinct = np.unique(contexts)
        check_size(1, len(distinct))
        for context in distinct:
            rows = np.flatnonzero(contexts == context)
            yield rows, job.with_workload(depth=int(depths[rows].max()))

    def _with_rates(self, loaded: Loaded) -> Loaded:
        if not self.rates:
            return loaded
        machine = with_figures(loaded.job.machine, self.rates)
        return replace(loaded, job=replace(loaded.job, machine=machine))

    def _store(self, placed: Sequence[_Placed]) -> None:
        rows = placed[0].rows
        block = np.ix_(np.array([one.number for one in placed]), rows)
        for name, cells in _cells(placed, self.depths[rows]):
            if name not in self._columns:
                self._columns[name] = np.empty(self.shape, dtype=np.result_type(cells))
            self._columns[name][block] = cells


def _cells(placed: Sequence[_Placed], depths: Column) -> Iterator[tuple[str, Any]]:
    dimensions = depths.ndim
    every = [one.loaded for one in placed]
    constants, steps = fitted_for(every[0].job.engine.about.speed_family), {}

    def column(values: list[Any], dtype: type = float) -> Column:
        return np.array(values, dtype=dtype).reshape(-1, *[1] * dimensions)

    yield "outcome", column([loaded.footprint.outcome for loaded in every], object)
    for index, phase in enumerate(PHASES):
        counted = stacked([one.counted[index] for one in placed], dimensions)
        step = steps[phase] = time_step(counted, constants)
        covariances = np.array([covariances_for(loaded, phase) for loaded in every])
        on_grid = np.expand_dims(covariances, tuple(range(1, dimensions + 1)))
        low, high = range_within(on_grid, phase, step)
        yield f"{phase}_tok_s", step.tok_s
        yield f"{phase}_low", low
        yield f"{phase}_high", high
        largest = np.argmax(np.broadcast_arrays(*step.seconds.values()), axis=0)
        yield f"{phase}_bottleneck", _TERM_NAMES[np.atleast_1d(largest)]

    devices, decode = every[0].job.machine.devices, steps["decode"]

    def mib_by_device(name: str) -> Column:
        sizes: Column = np.array([getattr(loaded.footprint, name) for loaded in every]) / MIB
        return sizes.T.reshape(devices.size, -1, *[1] * dimensions)

    total, capacity, spilled = map(mib_by_device, ("total", "capacity", "spilled"))
    yield "vram_mib", total[devices.gpus].sum(axis=0)
    yield "vram_capacity_mib", capacity[devices.gpus].sum(axis=0)
    yield "spilled_mib", spilled.sum(axis=0)
    yield "ram_mib", total[devices.host]
    yield "gpu_busy", gpu_busy(decode)
    for resource, terms in RESOURCES.items():
        yield f"{resource}_ms", sum(decode.seconds[term] for term in terms) * 1000 / decode.tokens
    yield "flags", column([quote(flags_of(loaded)) for loaded in every], object)
    yield "disk_mib", total[devices.drives].sum(axis=0)
    sureness = [sureness_of(loaded) for loaded in every]
    yield "tight", column([one.tight for one in sureness], bool)
    yield "fit_chance", column([one.chance for one in sureness])
    holds = [context_taken(loaded, depths) <= loaded.schedule.context.n_ctx for loaded in every]
    yield "holds_context", np.array(holds)
    hit_rates = [loaded.expert_hit_rate for loaded in every]
    yield "expert_cache_hit_rate", column(hit_rates)  # None becomes NaN.
    yield "what_if", column([loaded.is_what_if for loaded in every], bool)
    if every[0].job.workload.users:
        shared = [sharing_of(loaded) for loaded in every]
        for name in (*USER_FIGURES, "total_s"):
            yield (
                name,
                column([getattr(one, name) for one in shared], int if name == "slots" else float),
            )
