"""Derive what would run: the plan or the user's own flags, and then what the sliders change."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simulator.domain.store import cached
from simulator.engines.job import Job
from simulator.engines.patterns import matched_by
from simulator.engines.settings import ALL_LAYERS
from simulator.presentation.web import uploads
from simulator.presentation.web.filling import run_fields
from simulator.presentation.web.reading import job_of, shell_of
from simulator.presentation.web.schema import PageSetup, Slider, Tuned
from simulator.readers.machine.figures import with_figures
from simulator.readers.routing.sources import with_routing_in
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.plan import Plan, plan_job
from simulator.studies.predict import predict_job
from simulator.studies.prediction.record import Prediction
from simulator.studies.sweeping.axes import with_value
from simulator.units import MIB

Moves = Mapping[Slider, int]
_SPEEDS = {"DDR3": (800, 2401), "DDR4": (1600, 4801), "DDR5": (3200, 9601)}  # MT/s
_CONTEXTS = [n * 2**power for power in range(10, 20) for n in (2, 3)]
_HOT_PERCENTS = [*range(10), *range(10, 101, 2)]
_MOST_STOPS, _DEPTH_STOPS, _MTS_STEP, _LONGEST_CONTEXT = 128, 32, 200, 2**20


class Position(NamedTuple):
    home: int  # where it changes nothing
    stops: list[int]


@dataclass(frozen=True, eq=False)
class Start:
    """What runs while no slider has moved."""

    setup: PageSetup  # with a plan written into it, as its user would type that
    job: Job
    prediction: Prediction
    plan: Plan | None = None
    blocks: Prediction | None = None  # with whole blocks in VRAM, if this has single experts there

    @property
    def is_hot(self) -> bool:
        return self.blocks is not None

    @property
    def moves_experts(self) -> bool:
        """Otherwise the placement's slider moves whole layers."""
        return bool(self.job.model.n_experts and self.job.engine.takes.overrides)

    @property
    def can_be_hot(self) -> bool:
        return self.moves_experts and any(not gpu.integrated for gpu in self.job.machine.gpus)

    @cached_property
    def positions(self) -> dict[Slider, Position]:
        """Only the sliders that would change something are listed."""
        job, loaded = self.job, self.prediction._loaded
        machine, found = job.machine, dict[Slider, Position]()
        if self.is_hot:
            found["hot"] = Position(round(100 * job.settings.hot_experts), _HOT_PERCENTS)
        elif machine.gpus and (self.moves_experts or job.engine.takes.layers):
            found["placement"] = self._placement()
        longest = min(max(job.model.training_context, loaded.ctx), _LONGEST_CONTEXT)
        found["ctx"] = Position(loaded.ctx, [*(n for n in _CONTEXTS if n < longest), longest])
        depths = (
            np.linspace(0, loaded.cells_for_each_user, _DEPTH_STOPS + 1)
            .round()
            .astype(int)
            .tolist()
        )
        found["depth"] = Position(job.workload.depth, depths)
        if machine.ram.type in _SPEEDS:  # Other kinds are soldered on.
            speeds = range(*_SPEEDS[machine.ram.type], _MTS_STEP)
            found["ram_mts"] = Position(round(float(machine.ram.mts)), list(speeds))
        return found

    def _placement(self) -> Position:
        loaded, table = self.prediction._loaded, self.job.model.table
        most = self.job.model.n_running_blocks
        if self.moves_experts:
            on_host = loaded.schedule.layout.host_experts
            first = int(table.layer[table.is_expert].min()) if on_host.any() else 0
            placed = min(first + len(set(table.layer[on_host].tolist())), most)
        else:
            most += 1  # the output
            placed = min(max(loaded.settings.n_gpu_layers, 0), most)
        return Position(placed, [*range(0, most, math.ceil(most / _MOST_STOPS)), most])

    def real(self, moves: Moves) -> dict[Slider, int]:
        """Keep the moves of sliders that exist, and that are away from home."""
        own = self.positions if moves else {}
        return {name: n for name, n in moves.items() if name in own and n != own[name].home}

    def after(self, moves: Moves) -> Job:
        moves, job = self.real(moves), self.job
        if not moves:
            return job
        # Unless the context is stated, --fit would undo a move by choosing another.
        job = job.stating(ctx=max(moves.get("ctx", self.positions["ctx"].home), 1))
        if "depth" in moves:
            job = job.with_workload(depth=moves["depth"])
        if "hot" in moves:
            job = job.stating(hot_experts=min(moves["hot"], 100) / 100)
        if "placement" in moves and self.moves_experts:
            job = _with_blocks_in_ram(job, moves["placement"], self.positions["placement"].home)
        elif "placement" in moves:
            job = with_value(job, "n_gpu_layers", moves["placement"])
        if "ram_mts" in moves:
            job = replace(job, machine=with_figures(job.machine, ram_figures(job, moves)))
        return job

    def predicted(self, moves: Moves) -> Prediction:
        return predict_job(self.after(moves)) if self.real(moves) else self.prediction


def ram_figures(job: Job, moves: Moves) -> dict[str, float]:
    """A measured bandwidth changes in proportion."""
    ram, mts = job.machine.ram, max(moves["ram_mts"], 1)
    measured = {"ram_gbs": float(ram.measured_gbs * mts / ram.mts)} if ram.measured_gbs else {}
    return {"ram_mts": mts, **measured}


def _freed(job: Job) -> Job:
    """Take out whatever else places the experts."""
    is_expert = job.model.table.is_expert
    kept = tuple(r for r in job.settings.overrides if not matched_by(job.model, r)[is_expert].any())
    return job.without({"moe_cache_mib"}).stating(overrides=kept, n_gpu_layers=ALL_LAYERS)


def _with_blocks_in_ram(job: Job, blocks: int, before: int) -> Job:
    """An expert cache gives up the VRAM that whole blocks take."""
    table, moved = job.model.table, with_value(_freed(job), "n_cpu_moe", blocks)
    if not job.settings.moe_cache_mib:
        return moved
    on_gpu = [table.n_bytes[table.is_expert & (table.layer >= n)].sum() for n in (blocks, before)]
    left_mib = math.floor(job.settings.moe_cache_mib - (on_gpu[0] - on_gpu[1]) / MIB)
    return moved.stating(moe_cache_mib=left_mib) if left_mib > 0 else moved


def start_of(asked: Tuned) -> Start:
    start = _start(asked.setup)
    if not asked.hot or not start.can_be_hot:
        return start
    content = uploads.kept(asked.trace_id, asked.trace) if asked.trace else None
    return _hot_start(start, asked.trace, content)


@cached  # so that a slider's move costs one prediction
def _start(setup: PageSetup) -> Start:
    setup = setup.cleaned()
    job = job_of(setup)
    if setup.own:
        return Start(setup, job, predict_job(job))
    plan = plan_job(job, Goal(), shell_of(setup, job.machine.os))
    planned = plan.best._loaded
    fields = run_fields(planned)
    if planned.job.machine.backend != job.machine.backend:
        fields["backend"] = planned.job.machine.backend
    if planned.job.model.quant != job.model.quant:  # Another engine has its own.
        fields["quant"] = planned.job.model.quant
    setup = setup.changed(**fields)
    return Start(
        setup,
        replace(job_of(setup), program=job.program, neighbours=job.neighbours),
        plan.best,
        plan,
    )


@cached
def _hot_start(start: Start, trace: str, content: bytes | None) -> Start:
    """Put all experts in RAM, and then the largest share of them that safely fits in VRAM."""
    job = start.job.stating(ctx=start.positions["ctx"].home)
    job = with_value(_freed(job), "n_cpu_moe", job.model.n_running_blocks)
    if content is not None:
        job = replace(job, model=with_routing_in(job.model, trace, content))
    best = job.stating(hot_experts=0)
    for percent in _HOT_PERCENTS:
        own = job.stating(hot_experts=percent / 100)
        if any(
            g.capacity_mib - g.total_mib < Goal().margin_mib for g in predict_job(own).memory.gpus
        ):
            break
        best = own
    return Start(start.setup, best, predict_job(best), blocks=start.prediction)
