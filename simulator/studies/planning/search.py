"""Time the candidates and keep the best: first the placement, then the options around it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from simulator.domain.validation import LOWER_CASE, Mebibytes, PositiveCount, Validated
from simulator.engines.job import Job
from simulator.engines.parser import option_name
from simulator.engines.scheduling import capacity_for, least_context, settle
from simulator.engines.settings import ALL_LAYERS, AUTO, Override, Settings
from simulator.errors import InputError
from simulator.fitting.pipeline import Loaded, load_settled
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.studies.planning.layouts import Layouts, Sizes
from simulator.studies.server_limits import limits_for_ram
from simulator.units import MIB

_LARGER_UBATCHES, _SMALLER_UBATCHES = (1024, 2048, 4096), (256, 128)
_WORTH_SLOWER_PREFILL = 1.05  # the gain in decode for which a smaller micro-batch is taken
_FEW_CORES = 16
_TIE = 1e-6


class Goal(Validated):
    objective: Annotated[Literal["decode", "prefill", "request"], LOWER_CASE] = "decode"
    margin_mib: Mebibytes = 1024
    reply: PositiveCount = 256


@dataclass(frozen=True, eq=False)
class Candidate:
    loaded: Loaded
    goal: Goal

    @property
    def settings(self) -> Settings:
        return self.loaded.settings

    @cached_property
    def vram_short(self) -> float:
        """Bytes by which the cards miss the margin."""
        held, gpus = self.loaded.footprint, list(self.loaded.schedule.layout.group)
        if self.loaded.schedule.runtime.claimed_share:  # what it leaves is its margin
            return float(held.short[gpus].sum())
        over = held.buffers.total - capacity_for(self.loaded.job).free + self.goal.margin_mib * MIB
        return float(np.maximum(over, held.short)[gpus].sum())

    @property
    def ram_short(self) -> float:
        return float(self.loaded.footprint.short[self.loaded.job.machine.devices.host])

    @property
    def rank(self) -> int:
        """3 fits with the margin, 2 pages to disk, 1 only misses the margin, 0 is no use."""
        outcome = self.loaded.footprint.outcome
        if outcome in ("oom", "spill"):
            return 0
        return 1 if self.vram_short > 0 else 2 if outcome == "paging" else 3

    @property
    def fits(self) -> bool:
        return self.rank == 3

    @cached_property
    def speed(self) -> float:
        """Tokens a second, or requests a second."""
        loaded, workload = self.loaded, self.loaded.job.workload
        if self.goal.objective != "request":
            return float(loaded.step(self.goal.objective).tok_s)
        middle = workload.depth + workload.prompt + self.goal.reply // 2
        decoding = self.goal.reply * workload.parallel / loaded.step("decode", middle).tok_s
        return float(
            1 / (workload.prompt * workload.parallel / loaded.step("prefill").tok_s + decoding)
        )

    def beats(self, other: "Candidate", by: float = 1 + _TIE) -> bool:
        if self.rank != other.rank:
            return self.rank > other.rank
        if self.rank < 2:
            return self._missing < other._missing
        return self.speed > other.speed * by

    @property
    def _missing(self) -> float:
        return self.vram_short + self.ram_short * (self.rank == 0) / 1000


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    """Of equals the first, so simpler flags should come first."""
    best, *others = candidates
    for candidate in others:
        best = candidate if candidate.beats(best) else best
    return best


def _as_expressible(job: Job) -> Job:
    """Without the settings that the engine's command could not give."""
    engine, settings = job.engine, job.settings
    if not engine.has_command or not (lacking := engine.inexpressible(settings)):
        return job
    names = ", ".join(map(option_name, lacking))
    others = [warning for warning in job.warnings if "has no option for" not in warning]
    return replace(
        job,
        settings=engine.apply_defaults(
            settings.only_stating(settings.model_fields_set - {*lacking})
        ),
        draft=None if {"spec_type", "draft_model"} & {*lacking} else job.draft,
        warnings=(*others, f"{engine.label} has no option for {names}, which is left out."),
    )


class Search:
    def __init__(self, job: Job, goal: Goal, sizes: Sizes | None = None):
        if job.settings.by_hand:
            raise InputError(
                "this study chooses the placement; `place` goes with predict and sweep"
            )
        job = job.engine.planning_from(_as_expressible(job))
        if job.settings.ctx is None or not job.settings.states("ctx"):
            longest = job.workload.prompt + goal.reply * (goal.objective == "request")
            longest += job.workload.depth * (goal.objective != "decode")
            ctx = least_context(job.with_workload(prompt=longest))
            job = replace(
                job.stating(ctx=ctx),
                assumptions=(
                    *job.assumptions,
                    f"No context was given: it is planned for {ctx} tokens (-c).",
                ),
            )
        self.job, self.goal, self.capacity = job, goal, capacity_for(job)
        is_open = job.settings.n_gpu_layers == AUTO or not job.settings.states("n_gpu_layers")
        pinned = (
            job.stating(n_gpu_layers=ALL_LAYERS)
            if is_open and job.machine.has_more_than_host
            else job
        )
        self.base = settle(pinned)
        self.seen: list[Candidate] = []
        self.sizes = {} if sizes is None else sizes

    def timed(self, settings: Settings) -> Candidate:
        return Candidate(load_settled(self.job, settings), self.goal)

    def layouts(self, base: Settings | None = None) -> Layouts:
        return Layouts(
            self.job, base or self.base, self.capacity, self.goal.margin_mib * MIB, self.sizes
        )

    def quick(self, base: Settings | None = None) -> Candidate:
        layouts = self.layouts(base)
        likely = list(layouts.likely())
        fitting = [settings for settings in likely if layouts.fits(settings)]
        if not fitting or not self.job.model.n_experts:
            fitting += [*layouts.layer_splits(), likely[-1]]
        found = [self.timed(settings) for settings in fitting]
        self.seen += found
        return best_of(found)

    def thorough(self) -> Candidate:
        best = self.quick()
        layouts = self.layouts()
        plain = (*layouts.layer_splits(), *layouts.all_plain())
        others = [self.timed(settings) for settings in plain if layouts.fits(settings)]
        others += filter(None, [self.engines_choice])
        self.seen += others
        best = best_of([best, *others])
        if not self.job.settings.states("ubatch"):
            best = self._best_ubatch(best)
        if self.job.engine.build.stated and (cached := self.with_expert_cache(best)):
            best = best_of([best, cached])
        if (pinned := self.without_mmap(best)) and (
            pinned.beats(best) or self.job.engine.build.stated
        ):
            best = pinned
        return self.with_best_threads(best)

    def as_command(self, found: Candidate) -> Candidate:
        """With all written down that a command should not leave to chance."""
        found = self._with_split_stated(found)
        if found.rank and (limits := limits_for_ram(found.loaded, keep_stated=True)):
            found = self.timed(found.settings.stating(**limits))
            # Without a prompt cache, idle slots keep their checkpoints too.
            if limits := limits_for_ram(found.loaded, self.job.settings.states("checkpoints")):
                found = self.timed(
                    found.settings.stating(
                        **limits | {"cache_ram_mib": found.settings.cache_ram_mib}
                    )
                )
        return found

    def _with_split_stated(self, found: Candidate) -> Candidate:
        """Without -ts the split follows what is free at launch, so a plan writes its own down."""
        layout, layouts = found.loaded.schedule.layout, self.layouts(found.settings)
        layers = [float((layout.home == device).sum()) for device in layout.group]
        is_open = layouts.may_split and layouts.takes_patterns and not found.settings.tensor_split
        if not is_open or not any(layers):
            return found
        return self.timed(found.settings.stating(tensor_split=tuple(layers)))

    @cached_property
    def engines_choice(self) -> Candidate | None:
        """What --fit does at the same margin, where the engine has it and the user left it free."""
        engine, stated = self.job.engine, self.job.settings
        if (
            not engine.is_reference
            or not engine.has("fit")
            or stated.n_gpu_layers != AUTO
            or stated.has_overrides
            or stated.splits_tensors
        ):
            return None
        settings = stated.stating(fit=True, fit_target=(self.goal.margin_mib,))
        chosen = settle(replace(self.job, settings=settings))
        placing = {
            name: getattr(chosen, name)
            for name in ("n_gpu_layers", "overrides", "tensor_split")
            if chosen.states(name)
        }
        return self.timed(self.base.stating(**placing))

    def with_ubatch(self, ubatch: int) -> Settings:
        is_capped = ubatch > self.base.batch and not self.job.settings.states("batch")
        return self.base.stating(ubatch=ubatch, **({"batch": ubatch} if is_capped else {}))

    def _best_ubatch(self, best: Candidate) -> Candidate:
        if self.goal.objective != "decode":
            useful = [size for size in _LARGER_UBATCHES if size < 2 * self.job.workload.prompt]
            best = best_of([best, *(self.quick(self.with_ubatch(size)) for size in useful)])
        needed = _WORTH_SLOWER_PREFILL if self.goal.objective == "decode" else 1 + _TIE
        for size in _SMALLER_UBATCHES if best.loaded.uses_host or not best.fits else ():
            count = len(self.seen)
            smaller = self.quick(self.with_ubatch(size))
            if smaller.beats(best, needed) and smaller.rank > 0:
                best = smaller
            else:
                del self.seen[count:]
        return best

    def with_expert_cache(self, best: Candidate) -> Candidate | None:
        """All experts on the host, and all the VRAM that this frees as their cache."""
        job, layouts = (
            self.job,
            self.layouts(
                self.base.stating(ubatch=best.settings.ubatch, batch=best.settings.batch)
                if best.settings.states("ubatch")
                else None
            ),
        )
        is_open = (
            job.engine.is_reference
            and not job.settings.states("moe_cache_mib")
            and not job.settings.has_overrides
            and not job.settings.splits_tensors
        )
        if not (
            is_open
            and job.engine.has("expert_cache")
            and job.model.n_experts
            and best.loaded.kind == "offloaded"
        ):
            return None
        lean = layouts.base.stating(overrides=(Override.cpu_moe(),))
        free = self.capacity.free[layouts.group]
        budget = int((layouts.room(lean)[layouts.group] * free.sum() / free).min() / MIB)
        return self.timed(lean.stating(moe_cache_mib=budget)) if budget > 0 else None

    def without_mmap(self, best: Candidate) -> Candidate | None:
        """Pinned weights upload faster, but cannot page, so they need RAM to spare."""
        if (
            self.job.settings.states("load_mode")
            or not best.settings.mmap
            or not self.job.engine.takes_load_mode
        ):
            return None
        if (
            best.loaded.kind != "offloaded"
            or not best.fits
            or best.loaded.footprint.ram_left < COMFORTABLE_RAM
        ):
            return None
        return self.timed(best.settings.stating(load_mode="none"))

    def with_best_threads(self, best: Candidate) -> Candidate:
        if (
            self.job.settings.threads
            or not best.loaded.uses_host
            or "cpu" in self.job.machine.assumed
        ):
            return best
        others = (self.timed(best.settings.stating(threads=n)) for n in self._thread_counts())
        return best_of([best, *others])

    def _thread_counts(self) -> list[int]:
        """Fewer threads than cores can win only where there are many, or slow ones among them."""
        cpu = self.job.machine.cpu
        cores = int(min(cpu.cores * cpu.sockets, cpu.quota or np.inf))
        counts = {cores, min(cpu.performance_cores * cpu.sockets, cores)}
        if cores > _FEW_CORES:
            counts |= {cores * 3 // 4, cores // 2, cores // 4}
        return sorted(counts - {0, self.job.engine.default_threads(self.job.machine)})


def quick_best(job: Job, goal: Goal, sizes: Sizes | None = None) -> Candidate:
    """For studies over many machines: the likely placements and threads, at the given options."""
    search = Search(job, goal, sizes)
    return search.with_best_threads(search.quick())
