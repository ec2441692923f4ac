"""How does speed change with N, context or RAM speed?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

import numpy as np

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.engines.job import Job
from simulator.engines.scheduling import least_context
from simulator.errors import InputError
from simulator.readers.files import PathLike
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.readers.model.load import load_model
from simulator.studies.help_text import with_options_help
from simulator.studies.prediction.assumptions import assumptions_of
from simulator.studies.prediction.notes import Lengths
from simulator.studies.prediction.warnings import context_warnings, general_warnings
from simulator.studies.result import Noted, Result, plain
from simulator.studies.sweeping import axes as sweep_axes
from simulator.studies.sweeping.axes import Column
from simulator.studies.sweeping.grid import Grid


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Noted):
    """This is the result of `sweep`. `to_pandas()` makes it a table.

    Attributes:
        axes: Each axis with its values.
        columns: Arrays of one length, the last axis varying fastest: the axes; outcome; decode_ and
            prefill_ with tok_s, low, high and bottleneck; vram_mib, vram_capacity_mib,
            spilled_mib, ram_mib, disk_mib; gpu_busy; a decoded token's gpu_ms, host_ms, link_ms,
            shared_ms, nvme_ms and sampling_ms; flags; tight and fit_chance; holds_context, which
            is false where the context is too short for the depth, prompt or workload;
            expert_cache_hit_rate, which is NaN where no single experts are in VRAM; and what_if,
            which is true where the engine has no flags that would give the figures. With users,
            also slots, user_tok_s, user_low, user_high, throughput_tok_s, wait_s, wait_p90_s and
            total_s, as in a prediction's `workload`.
    """

    model: str
    machine: str
    axes: dict[str, Column]
    columns: dict[str, Column]
    _assumptions: list[Note]
    _warnings: list[Note]
    _measured: Sequence[tuple[Any, float]] = ()

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["outcome"])

    def keys(self) -> list[str]:
        return list(self.columns)

    def with_measured(self, points: Mapping[Any, float]) -> "Sweep":
        """Make a copy whose plot also shows decode speeds, measured at values of the first axis."""
        return replace(self, _measured=list(points.items()))

    def to_csv(self, path: PathLike) -> None:
        """Write every point."""
        self.presenter.save_columns(self.presenter.columns(self), path)

    def to_dict(self) -> dict[str, Any]:
        columns = {name: column.tolist() for name, column in self.columns.items()}
        columns["expert_cache_hit_rate"] = plain(columns["expert_cache_hit_rate"])  # without NaN
        return Result.to_dict(replace(self, columns={})) | {"columns": columns}


def loadable_speeds(result: Sweep, column: str = "decode_tok_s") -> Column:
    """What does not load has no speed."""
    return np.where(result["outcome"] == "oom", 0, result[column])


def ranked_by(result: Sweep) -> str:
    return "throughput_tok_s" if "throughput_tok_s" in result.columns else "decode_tok_s"


def fastest_row(result: Sweep) -> int | None:
    """Find the fastest point that is sure to run, or else the fastest that may."""
    usable = np.where(result["holds_context"], loadable_speeds(result, ranked_by(result)), 0)
    sure = np.where(result["tight"], 0, usable)
    if sure.any():
        return int(sure.argmax())
    return int(usable.argmax()) if usable.any() else None


@with_options_help
def sweep(
    model: ModelLike | Sequence[ModelLike], machine: Machine, flags: Flags = "", **arguments: Any
) -> Sweep:
    """Predict over a grid, such as `n_cpu_moe=range(41), ram_mts=[4800, 6000]`.

    Args:
        model: A name such as "gpt-oss-120b:Q4_K_M", a GGUF path, or a result of `load_model`.
            A list of them is the axis `model`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own, for every point.
        place: Rules for a placement by hand, as in `predict`.
        arguments: Axes, each a list, a range or "first:last[:step]"; and the options below.
            Placement: n_cpu_moe, n_gpu_layers, moe_cache_mib, load_mode, split_mode, and
                tensor_split, each like "3/1".
            In tokens: ctx, ubatch, batch; and depth and prompt if they have several values.
            users, if it has several values.
            Other settings: parallel, threads, flash_attn, cache_type_k, cache_type_v.
            Speculation: acceptance and draft_tokens, if they have several values.
            Single experts: skew (Zipf's exponent); and hot_experts, expert_policy, expert_miss and
                prefetch, if they have several values.
            Parts: quant, cpu, gpu, cards (how many), drive_count, vram_gib, ram_gib, ram_mts,
                ram_channels.
            In GB/s: ram_gbs, vram_gbs, pcie_gbs, nvlink_gbs, shared_gbs, nvme_gbs, network_gbs.
            Every tier: tier_gib, tier_gbs, tier_latency_us. For one, `**{"tier_gbs:cxl": [8, 16]}`.

    Returns:
        A `Sweep`, with a row for each point: speeds in tok/s, memory in MiB, and times in ms.
    """

    def is_option(name: str, value: Any) -> bool:
        is_one_word = isinstance(value, str) and ":" not in value and "," not in value
        is_single = is_one_word or value is None or isinstance(value, Real)
        return name in Options.__annotations__ and (name not in sweep_axes.AXES or is_single)

    options: Any = {name: value for name, value in arguments.items() if is_option(name, value)}
    varied = {name: value for name, value in arguments.items() if name not in options}
    if isinstance(model, list | tuple):
        models = [load_model(one, like=options.get("like")) for one in model]
        varied = {"model": sweep_axes.checked_values("model", models), **varied}
        model = models[0]
    return sweep_job(make_job(cast(ModelLike, model), machine, flags, **options), varied)


def sweep_job(job: Job, varied: Mapping[str, Any], progress: Progress = silently) -> Sweep:
    names = [sweep_axes.axis_name(name) for name in varied]
    if not names:
        raise InputError(f"nothing to vary; the names are {', '.join(sweep_axes.AXES)}")
    axes = {n: sweep_axes.checked_values(n, v) for n, v in zip(names, varied.values(), strict=True)}
    if len(axes) < len(names):
        raise InputError("one variable is named twice")
    if "users" in axes:  # so that the context which is held still suits the most of them
        job = job.for_users(int(axes["users"].max()))
    deepest = int(axes["depth"].max()) if "depth" in axes else job.workload.depth
    job = sweep_axes.held_still(job, axes, least_context(job.with_workload(depth=deepest)))
    grid = Grid(job, axes)
    shared: list[Note] | None = None
    warnings: dict[Note, None] = {}
    for loaded in grid.fill(progress):
        own = assumptions_of(loaded)
        if own != shared:
            shared = own if shared is None else [note for note in shared if note in own]
        warnings |= dict.fromkeys(general_warnings(loaded) + context_warnings(loaded))
    assumptions = shared or []
    if "depth" in axes:
        assumptions = [note for note in assumptions if not isinstance(note, Lengths)]
    name = job.model.name if "quant" in axes else job.model.label
    if "model" in axes:
        labels = [model.name if "quant" in axes else model.label for model in axes["model"]]
        axes["model"], name = np.array(labels, dtype=object), ", ".join(labels)
    return Sweep(
        model=name,
        machine=job.machine.label,
        axes=axes,
        columns=grid.columns(),
        _assumptions=assumptions,
        _warnings=list(warnings),
    )
