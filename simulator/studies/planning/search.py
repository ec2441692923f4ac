"""Time the ways to run one job: for each choice of batching, the placements and their options."""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import cached_property

import numpy as np

from simulator.engines.job import Job
from simulator.engines.limits import inexpressible
from simulator.engines.scheduling import capacity_for, settle
from simulator.engines.settings import AUTO, Override, Settings
from simulator.errors import InputError
from simulator.fitting.features import EXPERT_CACHE
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.studies.planning import notes
from simulator.studies.planning.candidate import Candidate, best_of
from simulator.studies.planning.goal import Goal, with_context
from simulator.studies.planning.layouts import Layouts
from simulator.studies.planning.written import with_split_stated
from simulator.studies.stages import load_settled
from simulator.units import MIB

_NEARLY_LEVEL = 1.05  # a gap that one more block on the GPU could close
_LARGER_UBATCHES, SMALLER_UBATCHES = (1024, 2048, 4096), (256, 128)
_UBATCH_FOR_LONG_PROMPTS = 2048
_WORTH_SMALLER_UBATCH = 1.05  # since every long prompt pays for it
_FEW_CORES = 16
DRAFT_LENGTHS = (1, 2, 3, 4, 6, 8)


class Search:
    """A base is the settings without a placement. Each has its own, since buffers differ."""

    def __init__(self, job: Job, goal: Goal, asked: Set[str] | None = None):
        if job.settings.by_hand:
            raise InputError(
                "this study chooses the placement; `place` goes with predict and sweep"
            )
        self.asked = job.settings.model_fields_set if asked is None else asked
        job = with_context(_as_plans_state_it(job), goal)
        self.job, self.goal, self.capacity = job, goal, capacity_for(job)
        self.base = settle(
            replace(job, settings=job.settings.with_open_layers_on_gpus(job.machine))
        )
        self._placed: dict[Settings, Candidate] = {}

    def timed(self, settings: Settings) -> Candidate:
        return Candidate(load_settled(self.job, settings), self.goal, self.asked)

    def layouts(self, base: Settings | None = None) -> Layouts:
        margin_bytes = self.goal.margin_mib * MIB
        return Layouts(self.job, base or self.base, self.capacity, margin_bytes)

    def placed(self, base: Settings) -> Candidate:
        """Find the best of the few placements among which the best nearly always is."""
        if base not in self._placed:
            layouts = self.layouts(base)
            likely = list(layouts.likely())
            trials = [settings for settings in likely if layouts.fits(settings)]
            if not trials or not self.job.model.n_experts:
                trials += [*layouts.layer_splits(), likely[-1]]
            self._placed[base] = self._pinned(best_of(map(self.timed, dict.fromkeys(trials))))
        return self._placed[base]

    def rough(self) -> list[Candidate]:
        """Try only the micro-batch that suits the prompt, with uploads and without."""
        sizes, prompt = self._micro_batches(), self.job.workload.prompt
        base = self.with_ubatch(next((size for size in sizes if size >= prompt), sizes[-1]))
        if not self.placed(base).fits_memory:
            base = self.base
        bases = self._with_and_without_uploads(base) if self._counts_prefill else [base]
        found = [self.placed(one) for one in bases]
        if EXPERT_CACHE in self.goal.trusted:
            found += self._with_expert_cache()
        return found

    def thorough(self) -> list[Candidate]:
        """Try every base, and every placement of the best with uploads and the best without."""
        bases = self._bases()
        leader = best_of(map(self.placed, bases))
        found = [self.placed(base) for base in bases]
        for uploads in (True, False):
            alike = {self.placed(base): base for base in bases if base.op_offload == uploads}
            for placed, base in alike.items():
                if placed is best_of(alike):
                    found += self._every_placement(self._tuned(base))
                elif not leader.beats(placed, _NEARLY_LEVEL):
                    found += self._topped_up(self._tuned(base))
        if self.engines_choice:
            found.append(self.engines_choice)
        return found + self._with_expert_cache()

    @property
    def _counts_prefill(self) -> bool:
        return self.job.workload.conversation is not None or self.goal.objective != "decode"

    @property
    def _may_set_ubatch(self) -> bool:
        is_stated = self.job.settings.states("ubatch")
        return not is_stated and self.job.engine.has_option_for("ubatch", self.base)

    def _micro_batches(self) -> list[int]:
        """List the engine's own, and the larger ones that the longest prompt would half fill."""
        if not self._may_set_ubatch:
            return [self.base.ubatch]
        workload, talk = self.job.workload, self.job.workload.conversation
        longest = talk.opening + talk.prompt if talk else workload.prompt
        larger = [size for size in _LARGER_UBATCHES if self.base.ubatch < size < 2 * longest]
        return [self.base.ubatch, *larger]

    def with_ubatch(self, ubatch: int) -> Settings:
        if ubatch == self.base.ubatch:
            return self.base
        if ubatch > self.base.batch and not self.job.settings.states("batch"):
            return self.base.stating(ubatch=ubatch, batch=ubatch)
        return self.base.stating(ubatch=ubatch)

    def _with_and_without_uploads(self, base: Settings) -> list[Settings]:
        """Without uploads the CPU reads the prompt, and their buffer is free for weights."""
        engine, loaded = self.job.engine, self.placed(base).loaded
        is_open = engine.takes.patterns and not self.job.settings.states("op_offload")
        without = base.stating(op_offload=False)
        if is_open and loaded.gpus and loaded.uses_host and not inexpressible(engine, without):
            return [base, without]
        return [base]

    def _bases(self) -> list[Settings]:
        bases = []
        for size in self._micro_batches():
            bases += self._with_and_without_uploads(self.with_ubatch(size))
        if not self._may_set_ubatch:
            return bases
        leading = best_of(map(self.placed, bases))
        if leading.loaded.kind == "offloaded" and self.base.ubatch < _UBATCH_FOR_LONG_PROMPTS:
            bases.append(self.with_ubatch(_UBATCH_FOR_LONG_PROMPTS))
        if leading.loaded.gpus and (leading.loaded.uses_host or not leading.fits_memory):
            for size in SMALLER_UBATCHES:
                smaller = self.with_ubatch(size)
                if leading.settings.op_offload != smaller.op_offload:
                    smaller = smaller.stating(op_offload=False)
                if self.placed(smaller).beats(leading, _WORTH_SMALLER_UBATCH):
                    bases.append(smaller)
                    leading = self.placed(smaller)
        return list(dict.fromkeys(bases))

    def _tuned(self, base: Settings) -> Settings:
        """Give the base the threads and the draft length that suit it."""
        for option in self.options_for(self.placed(base)):
            if self.placed(base.stating(**option)).beats(self.placed(base)):
                base = base.stating(**option)
        return base

    def _topped_up(self, base: Settings) -> list[Candidate]:
        likeliest = self.placed(base)
        fuller = self.layouts(base).topped_up(likeliest.settings)
        return [likeliest, *map(self.timed, fuller)]

    def _every_placement(self, base: Settings) -> list[Candidate]:
        layouts, found = self.layouts(base), self._topped_up(base)
        for settings in dict.fromkeys(layouts.corners()):
            if layouts.fits(settings):
                found.append(self._pinned(self.timed(settings)))
        for settings in layouts.layers_traded_for_experts():
            found.append(self._pinned(self.timed(settings)))
            if found[0].beats(found[-1], _NEARLY_LEVEL):  # and the rest are slower still
                break
        return found

    def options_for(self, placed: Candidate) -> Iterator[dict[str, int]]:
        """Yield the best thread count and draft length for this placement, where they are open."""
        job, stated = self.job, self.job.settings
        trials: dict[str, list[int]] = {}
        if not stated.threads and placed.loaded.uses_host and "cpu" not in job.machine.assumed:
            trials["threads"] = self._thread_counts(placed.loaded.schedule.runtime.threads[0])
        if job.draft and not stated.states("draft_tokens") and self.goal.objective != "prefill":
            trials["draft_tokens"] = list(DRAFT_LENGTHS)
        for name, values in trials.items():
            if values and job.engine.has_option_for(name, self.base):
                speeds = {value: placed.stating(**{name: value}).speed for value in values}
                value = max(speeds, key=speeds.__getitem__)
                if speeds[value] > placed.speed:
                    yield {name: value}

    def _pinned(self, found: Candidate) -> Candidate:
        """Pinned weights upload faster, but cannot page, so they need RAM to spare."""
        is_open = self.job.engine.takes.load_mode and not self.job.settings.states("load_mode")
        uploads = found.settings.op_offload and found.loaded.kind == "offloaded"
        if not (is_open and uploads and found.settings.mmap and found.fits_memory):
            return found
        pinned = found.stating(load_mode="none")
        has_room = pinned.loaded.footprint.ram_left >= COMFORTABLE_RAM
        return pinned if has_room and pinned.fits_memory else found

    @cached_property
    def engines_choice(self) -> Candidate | None:
        """Time what --fit does at the same margin, if the user left the placement to it."""
        engine, stated = self.job.engine, self.job.settings
        is_placed = stated.n_gpu_layers != AUTO or stated.has_overrides or stated.splits_tensors
        is_placed = is_placed or stated.states_hot_options
        if not engine.about.is_reference or not engine.takes.fit or is_placed:
            return None
        settings = stated.stating(fit=True, fit_target=(self.goal.margin_mib,))
        chosen = settle(replace(self.job, settings=settings))
        placing = {
            name: getattr(chosen, name)
            for name in ("n_gpu_layers", "overrides", "tensor_split")
            if chosen.states(name)
        }
        return self.timed(self.base.stating(**placing))

    def _with_expert_cache(self) -> list[Candidate]:
        """Try all experts on the host, with all the VRAM that this frees as their cache."""
        job, stated = self.job, self.job.settings
        leading = best_of(self.placed(self.with_ubatch(size)) for size in self._micro_batches())
        is_placed = stated.states("moe_cache_mib") or stated.has_overrides or stated.splits_tensors
        is_placed = is_placed or stated.states_hot_options
        has_it = job.engine.takes.expert_cache and job.model.n_experts
        has_it = has_it and job.engine.has_option_for("moe_cache_mib", self.base)
        if is_placed or not has_it or leading.loaded.kind != "offloaded":
            return []
        base = self.with_ubatch(leading.settings.ubatch)
        layouts = self.layouts(base)
        # The cache is divided as the layers are, so the split must be known first.
        lean = with_split_stated(self.timed(base.stating(overrides=(Override.cpu_moe(),))))
        shares = np.zeros(len(layouts.group))
        split = lean.settings.tensor_split or np.maximum(self.capacity.free[layouts.group], 1)
        shares[: len(split)] = split[: len(shares)]
        room = layouts.room(lean.settings)[layouts.group]
        budget = min(room[shares > 0] / shares[shares > 0], default=0) * shares.sum() / MIB
        if not 1 <= budget < np.inf:
            return []
        return [self._pinned(lean.stating(moe_cache_mib=int(budget)))]

    def _thread_counts(self, usual: int) -> list[int]:
        """Fewer threads than cores can win only where there are many, or slow ones among them."""
        cpu = self.job.machine.cpu
        cores = int(min(cpu.cores * cpu.sockets, cpu.quota or np.inf))
        counts = {cores, min(cpu.performance_cores * cpu.sockets, cores)}
        if cores > _FEW_CORES:
            counts |= {cores * 3 // 4, cores // 2, cores // 4}
        return sorted(counts - {0, usual})


def _as_plans_state_it(job: Job) -> Job:
    """State what every plan for this engine should, and drop what would make it ignore one."""
    if forcing := job.engine.forcing_fit(job.settings):
        flags = tuple(job.spelled.get(name, name) for name in sorted(forcing))
        warnings = (*job.warnings, notes.FitLeftOut(flags, job.engine.label))
        job = replace(job.without(forcing), warnings=warnings)
    wanted = dict(job.engine.takes.stated_in_plans)
    if not any(cache.window for cache in job.model.caches):
        wanted.pop("swa_full", None)
    return job.stating(**{k: v for k, v in wanted.items() if not job.settings.states(k)})
