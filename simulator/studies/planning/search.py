"""Time the candidates and keep the best: first the placement, then the options around it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from simulator.engines.job import Job
from simulator.engines.parser import option_name
from simulator.engines.scheduling import capacity_for, least_context, settle
from simulator.engines.settings import ALL_LAYERS, AUTO, Override, Settings
from simulator.errors import InputError
from simulator.fitting.pipeline import load_settled
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.studies.planning.candidate import TIE, WORTH_COMPLEXITY, Candidate, Goal, best_of
from simulator.studies.planning.layouts import Layouts, Sizes
from simulator.studies.server_limits import limits_for_ram
from simulator.units import MIB

_LARGER_UBATCHES, _SMALLER_UBATCHES = (1024, 2048, 4096), (256, 128)
_WORTH_SLOWER_PREFILL = 1.05  # the gain in decode for which a smaller micro-batch is taken
_FEW_CORES, _NARROW_LINK_GBS = 16, 8
_DRAFT_LENGTHS = (1, 2, 3, 4, 6, 8)


def _as_expressible(job: Job) -> Job:
    """Without the settings that the engine's command could not give."""
    engine, settings = job.engine, job.settings
    if not engine.has_command or not (lacking := engine.inexpressible(settings)):
        return job
    names = ", ".join(map(option_name, lacking))
    others = [warning for warning in job.warnings if "has no option for" not in warning]
    return replace(
        job.without({*lacking}),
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
        talk = job.workload.conversation
        self.counts_prefill = bool(talk) or goal.objective != "decode"
        self.longest_prompt = talk.opening + talk.prompt if talk else job.workload.prompt
        self._finished: dict[int, Candidate] = {}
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

    def _simplest_best(self, found: list[Candidate]) -> Candidate:
        def is_plain(candidate: Candidate) -> bool:
            added = [r for r in candidate.settings.overrides if r not in self.base.overrides]
            return len(added) < 2 and all(r.device == "CPU" and not r.first_block for r in added)

        best = best_of(found)
        plain = best_of([c for c in found if is_plain(c)] or [best])
        return best if best.beats(plain, WORTH_COMPLEXITY) else plain

    def rough(self) -> Candidate:
        """To screen many machines: the micro-batch that suits the prompt, if that fits."""
        sizes, prompt = self._micro_batches(), self.job.workload.prompt
        wide = self.finished_at(next((size for size in sizes if size >= prompt), sizes[-1]))
        machine = self.job.machine
        is_narrow = any(machine.link_gbs(gpu) < _NARROW_LINK_GBS for gpu in machine.gpus[:1])
        found = [wide] if wide.fits else [self.finished_at(sizes[0]), wide]
        return best_of(found + (self._without_uploads() if is_narrow else []))

    def tuned(self) -> Candidate:
        """The likely placements, with every option around them."""
        found = map(self.finished_at, self._micro_batches())
        return self._polished(best_of([*found, *self._without_uploads()]))

    def thorough(self) -> Candidate:
        """Also every plain placement, the engine's own, and smaller micro-batches."""
        layouts = self.layouts()
        plain = (*layouts.layer_splits(), *layouts.all_plain())
        others = [self.timed(settings) for settings in plain if layouts.fits(settings)]
        found = [self.finished_at(size) for size in self._micro_batches()]
        lean = best_of([*others, *self.seen])
        fuller = [*map(self.timed, layouts.topped_up(lean.settings))]
        others += filter(None, [self.engines_choice])
        self.seen += others + fuller
        found += [self._uploading_best(self._simplest_best(one)) for one in (others, fuller) if one]
        best = self._simplest_best(found + self._without_uploads())
        return self._polished(best if self.job.settings.states("ubatch") else self._narrower(best))

    def _micro_batches(self) -> list[int]:
        is_open = self.counts_prefill and not self.job.settings.states("ubatch")
        return [self.base.ubatch, *(self._larger_micro_batches() * is_open)]

    def _larger_micro_batches(self) -> list[int]:
        if not self.job.engine.has_option_for("ubatch", self.base):
            return []
        return [n for n in _LARGER_UBATCHES if self.base.ubatch < n < 2 * self.longest_prompt]

    def finished_at(self, ubatch: int) -> Candidate:
        if ubatch not in self._finished:
            base = self.base if ubatch == self.base.ubatch else self.with_ubatch(ubatch)
            best = self._uploading_best(self.quick(base))
            if cached := self._with_expert_cache(base, best):
                cached = self._uploading_best(cached)
                best = cached if cached.beats(best, WORTH_COMPLEXITY) else best
            self._finished[ubatch] = best
        return self._finished[ubatch]

    def _uploading_best(self, best: Candidate) -> Candidate:
        """Pinned weights upload faster, but cannot page, so they need RAM to spare."""
        engine, stated, loaded = self.job.engine, self.job.settings, best.loaded
        may_pin = engine.takes_load_mode and not stated.states("load_mode") and best.settings.mmap
        if may_pin and best.fits and loaded.kind == "offloaded":
            pinned = self.timed(best.settings.stating(load_mode="none"))
            has_room = pinned.loaded.footprint.ram_left >= COMFORTABLE_RAM
            best = pinned if has_room and pinned.fits else best
        return best

    def _without_uploads(self) -> list[Candidate]:
        """Over a slow link, the CPU reads a prompt sooner than the GPU gets the weights."""
        is_open = self.job.engine.takes_patterns and not self.job.settings.states("op_offload")
        best = self.finished_at(self.base.ubatch)
        if not (is_open and self.counts_prefill and best.loaded.gpus and best.loaded.uses_host):
            return []
        kept = self.timed(best.settings.stating(op_offload=False))
        return [kept] * kept.beats(best, WORTH_COMPLEXITY)

    def _polished(self, best: Candidate) -> Candidate:
        job = self.job
        if (
            job.draft
            and not job.settings.states("draft_tokens")
            and self.goal.objective != "prefill"
        ):
            lengths = _DRAFT_LENGTHS * job.engine.has_option_for("draft_tokens", self.base)
            best = best_of(
                [best, *(self.timed(best.settings.stating(draft_tokens=n)) for n in lengths)]
            )
        best = self.with_best_threads(best)
        return best if self.counts_prefill else self._with_free_prefill(best)

    def _with_free_prefill(self, best: Candidate) -> Candidate:
        """Whatever speeds up the prompt and costs decode nothing."""
        stated, trials = self.job.settings, []
        if not stated.states("ubatch"):
            trials += [self.with_ubatch(n, best.settings) for n in self._larger_micro_batches()]
        if self.job.engine.takes_patterns and not stated.states("op_offload") and best.loaded.gpus:
            trials += [best.settings.stating(op_offload=False)] * best.loaded.uses_host
        for other in map(self.timed, trials):
            if not best.beats(other) and other.prefill > best.prefill * _WORTH_SLOWER_PREFILL:
                best = other
        return best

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

    def with_ubatch(self, ubatch: int, settings: Settings | None = None) -> Settings:
        is_capped = ubatch > self.base.batch and not self.job.settings.states("batch")
        return (settings or self.base).stating(
            ubatch=ubatch, **{"batch": ubatch} if is_capped else {}
        )

    def _narrower(self, best: Candidate) -> Candidate:
        needed = TIE if self.counts_prefill else _WORTH_SLOWER_PREFILL
        for size in _SMALLER_UBATCHES if best.loaded.uses_host or not best.fits else ():
            count = len(self.seen)
            smaller = self.finished_at(size)
            if smaller.beats(best, needed) and smaller.rank > 0:
                best = smaller
            else:
                del self.seen[count:]
        return best

    def _with_expert_cache(self, base: Settings, best: Candidate) -> Candidate | None:
        """All experts on the host, and all the VRAM that this frees as their cache."""
        job, layouts = self.job, self.layouts(base)
        is_open = not (
            self.goal.validated_only
            or job.settings.states("moe_cache_mib")
            or job.settings.has_overrides
            or job.settings.splits_tensors
        )
        has_it = job.engine.is_reference and job.engine.has("expert_cache") and job.model.n_experts
        has_it = has_it and job.engine.has_option_for("moe_cache_mib", base)
        if not (is_open and has_it and best.loaded.kind == "offloaded"):
            return None
        lean = base.stating(overrides=(Override.cpu_moe(),))
        free = np.maximum(self.capacity.free[layouts.group], 1)
        if layouts.may_split:  # the cache is divided by -ts, which the command will state
            lean = self._with_split_stated(self.timed(lean)).settings
        shares = np.array(
            [*lean.tensor_split, *[0] * len(free)][: len(free)] if lean.tensor_split else free
        )
        room = layouts.room(lean)[layouts.group]
        budget = min(room[shares > 0] / shares[shares > 0], default=0) * shares.sum() / MIB
        return self.timed(lean.stating(moe_cache_mib=int(budget))) if 1 <= budget < np.inf else None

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
