"""Time the purchases, the cheapest first, and skip those that a cheaper one makes pointless."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import geometric_mean, harmonic_mean
from typing import Any, NamedTuple

from simulator.domain.machine import Machine
from simulator.domain.notes import Note
from simulator.domain.tensors import Role
from simulator.engines.job import Job
from simulator.errors import RefusedError
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.studies.buying.caveats import caveats_of
from simulator.studies.buying.notes import Caveat, Drawback, Family, Unchecked
from simulator.studies.buying.option import (
    Option,
    job_on,
    mean_speed,
    option_of,
    ratio_between,
    unchecked_in,
)
from simulator.studies.buying.purchases import Purchase
from simulator.studies.planning.best import best_plan, for_long_prompts, rough_plan
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.engines import on_best_engine
from simulator.studies.planning.goal import Goal
from simulator.units import GIB

_LITTLE_RAM_GIB = 4
_KEPT_ON_A_CARD_GIB = 2  # the margin, the runtime and a compute buffer


class Screened(NamedTuple):
    purchase: Purchase
    plans: Sequence[Candidate]  # a rough one for each model

    @property
    def cost(self) -> float:
        return self.purchase.cost.extra

    @property
    def speed(self) -> float:
        return mean_speed(self.plans)

    @property
    def fits(self) -> bool:
        return all(plan.fits for plan in self.plans)


class Shop:
    def __init__(
        self, jobs: Sequence[Job], goal: Goal, owned: Purchase | None, budget: float | None
    ):
        self.jobs, self.goal, self.budget = jobs, goal, budget
        self.owned = owned.machine if owned else None
        self.current: Option | None = None
        self.speed_to_beat = 0.0  # in screening, which finds less than a whole search does
        self._by_host: dict[tuple[str, Family], list[Screened]] = {}
        self._screened: dict[str, Screened | None] = {}
        self._tuned: dict[str, Option] = {}
        tables = (job.model.table for job in jobs)
        self._needed_gib = max(t.n_bytes[t.role != Role.LOOKUP].sum() for t in tables) / GIB
        if owned:
            self._start_from(owned)

    def _start_from(self, owned: Purchase) -> None:
        """Like is compared with like: what the present plan relies on, a purchase's may too."""
        self.current = replace(self.option(owned), _caveats=())
        self.goal = self.goal.model_copy(update={"trusted": self.current._features})
        screened = self.screen(owned)
        if screened and screened.fits:
            self.speed_to_beat = screened.speed

    def is_checked(self, one: Screened) -> bool:
        return unchecked_in(one.plans) <= self.goal.trusted

    def doubting(self, option: Option, others: Sequence[Option]) -> Option:
        """What few runs check counts at the low end of its lead over the best checked rival."""
        if option._features <= self.goal.trusted:
            return option
        rivals = [*others, self.current] if self.current and self.current.fits else others
        checked = [rival for rival in rivals if rival._features <= self.goal.trusted]
        if not checked:
            return replace(option, _trust=option._speed_range[0] / option._speed)
        best = max(checked, key=lambda rival: rival._speed)
        return replace(option, _trust=ratio_between(option, best).low * best._speed / option._speed)

    def screen(self, purchase: Purchase) -> Screened | None:
        """Plan a purchase roughly, unless it cannot fit or adds nothing to an earlier one."""
        if purchase.name not in self._screened:
            self._screened[purchase.name] = self._screen(purchase)
        return self._screened[purchase.name]

    def _screen(self, purchase: Purchase) -> Screened | None:
        machine = purchase.machine
        earlier = self._by_host.setdefault((machine.cpu.name, purchase.family), [])
        if memory_gib(machine) < self._needed_gib:
            return None
        timed = purchase
        if not purchase.is_always_listed:
            if any(_makes_pointless(one, machine) for one in earlier):
                return None
            timed = purchase._replace(machine=pooled(machine))
        try:
            plans = self.rough_plans(timed)
        except RefusedError:
            return None
        found = Screened(purchase, plans)
        if found.fits and not purchase.cost.missing:
            earlier.append(found)
        return found

    def rough_plans(self, purchase: Purchase) -> list[Candidate]:
        planner = partial(rough_plan, goal=self.goal)
        return [on_best_engine(job_on(purchase, job), planner) for job in self.jobs]

    def option(self, purchase: Purchase) -> Option:
        """Describe a purchase by the plans of a whole search."""
        if purchase.name not in self._tuned:
            jobs = [job_on(purchase, job) for job in self.jobs]
            plans = [on_best_engine(job, self._best_plan) for job in jobs]
            prefill = None
            if not jobs[0].workload.conversation:
                tuned = (on_best_engine(job, self._for_long_prompts) for job in jobs)
                prefill = geometric_mean(plan.prefill for plan in tuned)
            option = self.described(purchase, plans)
            self._tuned[purchase.name] = replace(option, tuned_prefill_tok_s=prefill)
        return self._tuned[purchase.name]

    def _best_plan(self, job: Job) -> Candidate:
        return best_plan(job, self.goal).best

    def _for_long_prompts(self, job: Job) -> Candidate:
        return rough_plan(*for_long_prompts(job, self.goal))

    def described(self, purchase: Purchase, plans: Sequence[Candidate]) -> Option:
        by_model = {job.model.label: plan for job, plan in zip(self.jobs, plans, strict=True)}
        caveats = caveats_for(purchase, plans, self.owned)
        option = replace(option_of(purchase, by_model), _caveats=caveats)
        if self.budget and purchase.cost.missing:
            option = replace(option, budget_left=self.budget - purchase.cost.outlay)
        if self.current:
            low, high, _ = ratio_between(option, self.current)
            gain = option._speed / self.current._speed - 1
            option = replace(option, gain=gain, gain_low=low - 1, gain_high=high - 1)
        return option


def caveats_for(
    purchase: Purchase, plans: Sequence[Candidate], owned: Machine | None
) -> tuple[Note, ...]:
    unchecked = map(Unchecked, sorted(unchecked_in(plans)))
    return tuple(dict.fromkeys([*_caveats(purchase, plans, owned), *unchecked]))


def _caveats(
    purchase: Purchase, plans: Sequence[Candidate], owned: Machine | None
) -> Iterator[Note]:
    yield from purchase.caveats
    planned = replace(purchase.machine, backend=plans[0].loaded.job.machine.backend)
    yield from caveats_of(planned, purchase.cards, None if purchase.is_new_host else owned)
    has_used_part = any(quote.condition == "used" for quote in purchase.cost.quotes)
    if has_used_part or purchase.name.startswith("Used"):  # as hosts.csv names some
        yield Caveat(Drawback.USED)
    if any(plan.loaded.footprint.ram_left < _LITTLE_RAM_GIB * GIB for plan in plans):
        yield Caveat(Drawback.LITTLE_RAM)
    if any(map(_needs_raised_limit, plans)):
        yield Caveat(Drawback.RAISED_LIMIT)


def _needs_raised_limit(plan: Candidate) -> bool:
    totals = plan.loaded.footprint.total
    return any(
        gpu.default_limit_gib and totals[number] > gpu.default_limit_gib * GIB
        for number, gpu in enumerate(plan.loaded.job.machine.all_gpus)
    )


def pooled(machine: Machine) -> Machine:
    """Screening takes several cards as one, since dealing out layers is what takes the time."""
    cards = machine.gpus
    if len(cards) < 2 or machine.has_integrated_gpu:
        return machine
    sizes = [card.vram_gib for card in cards]
    rates: dict[str, Any] = {
        name: harmonic_mean([float(getattr(card, name)) for card in cards], sizes)
        for name in ("bandwidth_gbs", "fp32_tflops", "matrix_tflops")
    }
    pool = replace(
        cards[0],
        vram_gib=sum(sizes) - _KEPT_ON_A_CARD_GIB * (len(cards) - 1),
        slot=machine.pcie_of(cards[0]),
        free_mib=None,
        **rates,
    )
    return replace(machine, gpus=(pool,))


def memory_gib(machine: Machine) -> float:
    return sum(
        (one.ram.size_gib or math.inf) + sum(g.vram_gib for g in one.gpus if not g.integrated)
        for one in machine.computers
    )


def _makes_pointless(cheaper: Screened, new: Machine) -> bool:
    old = cheaper.purchase.machine
    had = [gpu.name for gpu in old.all_gpus]
    has = [gpu.name for gpu in new.all_gpus]
    if has[: len(had)] != had:
        return False
    if not any(plan.loaded.uses_host for plan in cheaper.plans):  # more of the same holds no more
        return set(has) == set(had)
    has_room = all(plan.loaded.footprint.ram_left > COMFORTABLE_RAM for plan in cheaper.plans)
    return has == had and has_room and bool(new.ram.peak_gbs <= old.ram.peak_gbs)
