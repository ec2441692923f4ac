"""The ways to spend one amount of VRAM on experts, each as large as that amount allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from simulator.domain.routing import Policy
from simulator.domain.tensors import EXPERT_PATTERN
from simulator.engines.hot_experts import shares_by_use, with_experts_left_home
from simulator.engines.job import Job
from simulator.engines.patterns import matched_by
from simulator.engines.placements import largest
from simulator.engines.settings import HOT_SETTINGS, Override, Settings
from simulator.errors import InputError
from simulator.studies.planning.candidate import Candidate, best_of
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.search import Search
from simulator.studies.planning.written import with_split_stated
from simulator.units import GIB, MIB

_CPU_SHARES = (0, 0.95)  # the ends of what llama.cpp's own tuning script tries
_ROUNDING_BYTES = 1


class Contest:
    """The VRAM is what the user's whole blocks or hot set take, or else what a plan's would."""

    def __init__(self, job: Job, goal: Goal):
        self.asked, self.model = job.settings, job.model
        plain = job.without(HOT_SETTINGS | {"moe_cache_mib", "moe_cache_cpu_share"})
        self.search = Search(_without_cmoe(plain), goal)
        self.job, self.timed = self.search.job, self.search.timed
        planned = self.search.placed(self.search.base)
        self.base = with_experts_left_home(self.model, self.search.base)
        is_placed = self.base.overrides != self.search.base.overrides
        if planned.settings.states("load_mode"):  # All are then pinned alike.
            self.base = self.base.stating(load_mode=planned.settings.load_mode)
        self.lean = with_split_stated(self.timed(self._with_whole([], self.base)))
        if not self.lean.loaded.gpus:
            raise InputError("there is no GPU in use to hold experts; name one with --gpu")

        if self.asked.hot_experts or self.asked.moe_cache_mib:
            self.given = self.lean.stating(
                hot_experts=self.asked.hot_experts, moe_cache_mib=self.asked.moe_cache_mib
            )
            blocks = self.model.moe_blocks
            self.whole = self._largest(len(blocks), lambda n: self._whole(blocks[::-1][:n]))
        elif is_placed:
            own = self.base.stating(overrides=self.search.base.overrides)
            self.given = self.whole = self.timed(own)
        else:
            fuller = map(self.timed, self.search.layouts().topped_up(planned.settings))
            self.given = self.whole = best_of([planned, *fuller])

    @property
    def has_room(self) -> bool:
        return self.given.loaded.vram_bytes > self.lean.loaded.vram_bytes

    def fits(self, settings: Settings) -> bool:
        """It takes no more VRAM, and lacks no more of it, than what it is compared with."""
        trial, given = self.timed(settings), self.given
        is_within = trial.loaded.vram_bytes <= given.loaded.vram_bytes + _ROUNDING_BYTES
        return is_within and trial.vram_short <= given.vram_short + _ROUNDING_BYTES

    def _largest(self, most: int, sized: Callable[[int], Settings]) -> Candidate:
        return self.timed(sized(largest(0, most, lambda size: self.fits(sized(size)))))

    # Whole blocks

    def _with_whole(self, blocks: Sequence[int], base: Settings) -> Settings:
        """Keep the experts of all other blocks on the host."""
        lean = [block for block in self.model.moe_blocks if block not in blocks]
        if not lean:
            return base
        if not blocks:
            rule = Override.cpu_moe()
        elif lean[-1] < min(blocks) and self.job.engine.takes.counts_from_first_block:
            rule = Override.cpu_moe(lean[-1] + 1)
        else:
            rule = Override(rf"blk\.({'|'.join(map(str, lean))}){EXPERT_PATTERN}")
        return base.stating(overrides=(*base.overrides, rule))

    def _whole(self, blocks: Sequence[int]) -> Settings:
        return self._with_whole(blocks, self.lean.settings.stating(overrides=self.base.overrides))

    @cached_property
    def savings(self) -> dict[int, float]:
        """Time each block alone on the GPU: the milliseconds that it saves a token, for a GiB.

        Every block is used as often as any other, so the user's routing has no say in this.
        """
        blind = replace(self.model, routing=self.model.routing.for_other_blocks())
        search = Search(replace(self.job, model=blind), self.search.goal)
        table, before = self.model.table, search.timed(self.lean.settings).decode
        sizes = np.bincount(table.layer[table.is_expert], table.n_bytes[table.is_expert])
        savings = {}
        for block in self.model.moe_blocks:
            after = search.timed(self._whole([block])).decode
            savings[block] = float(1000 * (1 / before - 1 / after) / (sizes[block] / GIB))
        return savings

    def chosen_blocks(self) -> Iterator[Candidate]:
        """Take the blocks that save most, and of equals the last, as -ncmoe does."""
        if not self.job.engine.takes.patterns:
            return
        chosen: list[int] = []
        for block in sorted(self.savings, key=lambda b: (-round(self.savings[b], 6), -b)):
            if self.fits(self._whole([*chosen, block])):
                chosen.append(block)
        yield self.timed(self._whole(chosen))

    # Single experts

    def engine_caches(self) -> Iterator[Candidate]:
        if not self._has_cache:
            return
        most = int(self.given.loaded.vram_bytes / MIB)
        is_stated = self.asked.states("moe_cache_cpu_share")
        for share in (self.asked.moe_cache_cpu_share,) if is_stated else _CPU_SHARES:
            lean = self.lean.settings
            if share:
                lean = lean.stating(moe_cache_cpu_share=share)
            yield self._largest(most, partial(_with_cache, lean))

    @property
    def _has_cache(self) -> bool:
        engine = self.job.engine
        has_flag = engine.takes.expert_cache and engine.has_option_for("moe_cache_mib", self.base)
        return has_flag and not self.base.splits_tensors

    def hot_sets(self) -> Iterator[Candidate]:
        """Give each policy the same share of every block, and the better place for its misses."""
        asked, n_experts = self.asked, self.model.n_experts
        for policy in [asked.expert_policy] if asked.states("expert_policy") else list(Policy):
            base = self.lean.settings.stating(expert_policy=str(policy), prefetch=asked.prefetch)
            even = self._largest(n_experts, partial(_with_share, base, n_experts))
            yield self._with_best_misses(even)
            if policy == Policy.STATIC and self.model.routing.is_own:
                most = n_experts * len(self.model.moe_blocks)
                yield self._with_best_misses(self._largest(most, partial(self._by_use, base)))

    def _by_use(self, base: Settings, count: int) -> Settings:
        blocks = self.model.moe_blocks
        shares = dict(zip(blocks, shares_by_use(self.model, blocks, count), strict=True))
        by_block = (shares.get(block, 0.0) for block in range(self.model.n_blocks))
        return base.stating(hot_by_block=tuple(by_block))

    def _with_best_misses(self, hot: Candidate) -> Candidate:
        misses = [self.asked.expert_miss] if self.asked.states("expert_miss") else ["cpu", "upload"]
        is_cache = hot.settings.expert_policy == "lru" and not hot.settings.prefetch
        if is_cache and self._has_cache and len(misses) > 1:
            misses.remove("upload")  # That is the engine's own cache.
        return best_of(hot.stating(expert_miss=miss) for miss in misses)


def _without_cmoe(job: Job) -> Job:
    """Flags that keep every expert in RAM are where a user starts from, and set no amount."""
    rest = with_experts_left_home(job.model, job.settings).overrides
    in_vram = job.model.table.is_expert.copy()
    for rule in set(job.settings.overrides) - set(rest):
        in_vram &= ~matched_by(job.model, rule)
    return job if in_vram.any() else job.stating(overrides=rest)


def _with_cache(base: Settings, mib: int) -> Settings:
    return base.stating(moe_cache_mib=mib)


def _with_share(base: Settings, n_experts: int, count: int) -> Settings:
    return base.stating(hot_experts=count / n_experts)
