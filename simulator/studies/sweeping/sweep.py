"""How does speed change with N, context or RAM speed?"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from simulator.errors import InputError
from simulator.inputs.engine.spelling import quote
from simulator.inputs.files import PathLike
from simulator.inputs.job import Flags, Job, ModelLike, Options, make_job
from simulator.inputs.machine.figures import with_figures
from simulator.inputs.machine.parts import Machine
from simulator.placement.resolve import context_needed, least_context
from simulator.studies.notes import assumptions_of, general_warnings
from simulator.studies.pipeline import PHASES, Loaded, load
from simulator.studies.predict import flags_of, gpu_busy
from simulator.studies.progress import Progress, silently
from simulator.studies.ranges import speed_range
from simulator.studies.result import Result
from simulator.studies.sweeping import axes as sweep_axes
from simulator.timing.step import TERMS, TIERS
from simulator.units import MIB

Column: TypeAlias = np.ndarray[Any, Any]
_TERM_NAMES = np.array(list(TERMS), dtype=object)


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """Columns of one length, the last axis varying fastest. `pandas.DataFrame(sweep.columns)`."""

    model: str
    machine: str
    axes: dict[str, Column]
    columns: dict[str, Column]
    assumptions: list[str]
    warnings: list[str]
    _measured: Sequence[tuple[Any, float]] = ()

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["outcome"])

    def keys(self) -> list[str]:
        return list(self.columns)

    def with_measured(self, points: Mapping[Any, float]) -> "Sweep":
        """A copy whose plot also shows measured decode speeds, by the value of the first axis."""
        return replace(self, _measured=list(points.items()))

    def to_csv(self, path: PathLike) -> None:
        from simulator.presentation.csv_files import save_columns

        save_columns(self.columns, path)

    def to_dict(self) -> dict[str, Any]:
        columns = {name: column.tolist() for name, column in self.columns.items()}
        return Result.to_dict(replace(self, columns={})) | {"columns": columns}


def sweep(model: ModelLike, machine: Machine, flags: Flags = "", **arguments: Any) -> Sweep:
    """Predict over a grid, such as `n_cpu_moe=range(41), ram_mts=[4800, 6000]`.

    Other keyword arguments are the options of `predict`. `depth`, `prompt` and `parallel` are
    axes when they have several values.
    """

    def is_option(name: str, value: Any) -> bool:
        is_single = isinstance(value, int) or (
            isinstance(value, str) and not set(value) & set(":,")
        )
        return name in Options.__annotations__ and (name not in sweep_axes.AXES or is_single)

    options: Any = {name: value for name, value in arguments.items() if is_option(name, value)}
    varied = {name: value for name, value in arguments.items() if name not in options}
    return sweep_job(make_job(model, machine, flags, **options), varied)


def sweep_job(job: Job, varied: Mapping[str, Any], progress: Progress = silently) -> Sweep:
    names = [sweep_axes.axis_name(name) for name in varied]
    if not names:
        raise InputError(f"nothing to vary; the names are {', '.join(sweep_axes.AXES)}")
    axes = {n: sweep_axes.checked_values(n, v) for n, v in zip(names, varied.values(), strict=True)}
    looped = [
        name for name in sweep_axes.AXES if name in axes and name not in sweep_axes.ARRAY_AXES
    ]
    shape = tuple(len(values) for values in axes.values())
    sweep_axes.check_size(math.prod(shape), math.prod(len(axes[name]) for name in looped))
    deepest = int(axes["depth"].max()) if "depth" in axes else job.workload.depth
    job = sweep_axes.held_still(job, axes, least_context(job.with_workload(depth=deepest)))

    grids = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij", sparse=True), strict=True))
    columns = {name: np.array(np.broadcast_to(grid, shape)) for name, grid in grids.items()}
    rates = {name: grid for name, grid in grids.items() if name in sweep_axes.ARRAY_AXES[1:]}
    notes: list[set[str]] = []
    first: Loaded | None = None
    warnings: dict[str, None] = {}
    positions = list(itertools.product(*(range(len(axes[name])) for name in looped)))
    for position in progress(positions, "Sweeping"):
        one, where = job, dict(zip(looped, position, strict=True))
        for name, index in where.items():
            one = sweep_axes.with_value(one, name, axes[name].tolist()[index])
        for depth_rows, placed_depth in _depth_groups(one, axes.get("depth")):
            loaded = load(one.with_workload(depth=placed_depth))
            cut = {n: slice(i, i + 1) for n, i in where.items()} | {"depth": depth_rows}
            block = tuple(cut.get(name, slice(None)) for name in axes)
            depth = one.workload.depth
            if "depth" in axes:
                depth = np.take(
                    grids["depth"], np.arange(len(axes["depth"]))[depth_rows], names.index("depth")
                )
            timed = replace(
                loaded, job=replace(loaded.job, machine=with_figures(one.machine, rates))
            )
            for name, value in _cells(timed, depth):
                if name not in columns:
                    is_text = isinstance(value, str) or name.endswith("bottleneck")
                    columns[name] = np.empty(shape, dtype=object if is_text else float)
                columns[name][block] = value
            first = first or timed
            notes.append(set(assumptions_of(timed)))
            warnings |= dict.fromkeys(general_warnings(loaded))
    assert first is not None
    shared = set.intersection(*notes)
    return Sweep(
        model=job.model.name if "quant" in axes else job.model.label,
        machine=job.machine.label,
        axes=axes,
        columns={name: column.ravel() for name, column in columns.items()},
        assumptions=[
            note
            for note in assumptions_of(first)
            if note in shared and not ("depth" in axes and "--depth" in note)
        ],
        warnings=list(warnings),
    )


def _depth_groups(job: Job, depths: Column | None) -> Iterator[tuple[Any, int]]:
    """Rows of the depth axis that share a placement: all of them, unless depth sets the context."""
    if depths is None:
        yield slice(None), job.workload.depth
    elif job.settings.states("ctx"):
        yield slice(None), int(depths.max())
    else:
        needs = np.minimum(
            context_needed(job, depths), np.maximum(job.model.training_context, depths)
        )
        sweep_axes.check_size(1, len(np.unique(needs)))
        for need in np.unique(needs):
            rows = np.flatnonzero(needs == need)
            yield rows, int(depths[rows].max())


def _cells(loaded: Loaded, depth: Any) -> Iterator[tuple[str, Any]]:
    footprint = loaded.footprint
    steps = {phase: loaded.step(phase, depth) for phase in PHASES}
    yield "outcome", footprint.outcome
    for phase, step in steps.items():
        low, high = speed_range(loaded, phase, step)
        yield from ((f"{phase}_tok_s", step.tok_s), (f"{phase}_low", low), (f"{phase}_high", high))
        yield (
            f"{phase}_bottleneck",
            _TERM_NAMES[np.argmax(np.broadcast_arrays(*step.seconds.values()), axis=0)],
        )
    yield "vram_mib", footprint.total[:-1].sum() / MIB
    yield "vram_capacity_mib", footprint.capacity[:-1].sum() / MIB
    yield "spilled_mib", footprint.spilled.sum() / MIB
    yield "ram_mib", footprint.total[-1] / MIB
    yield "gpu_busy", gpu_busy(steps["decode"])
    for tier, terms in TIERS.items():
        yield (
            f"{tier}_ms",
            sum(steps["decode"].seconds[term] for term in terms) * 1000 / steps["decode"].tokens,
        )
    yield "flags", quote(flags_of(loaded))
