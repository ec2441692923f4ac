"""Time the purchases, the cheapest first, and skip those that a cheaper one makes pointless."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import geometric_mean, harmonic_mean
from typing import Any, NamedTuple

from simulator.domain.machine import Machine
from simulator.domain.tensors import Role
from simulator.engines.job import Job
from simulator.errors import RefusedError
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.studies.buying.caveats import caveats_of, is_unusual, watts_of
from simulator.studies.buying.option import Option, job_on, option_of
from simulator.studies.buying.pricing import Cost
from simulator.studies.buying.purchases import Purchase
from simulator.studies.planning.best import best_plan, for_long_prompts, rough_plan
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.goal import Goal
from simulator.studies.planning.layouts import Sizes
from simulator.units import GIB

_LITTLE_RAM_GIB = 4
_KEPT_ON_A_CARD_GIB = 2  # the margin, the runtime and a compute buffer


class Offer(NamedTuple):
    purchase: Purchase
    cost: Cost

    @property
    def is_always_listed(self) -> bool:
        """What the user priced or described, but not every combination of that."""
        is_simple = len(self.purchase.cards) < 2 and self.purchase.kind != "bundle"
        return self.purchase.kind == "candidate" or (self.cost.is_users and is_simple)


class Screened(NamedTuple):
    offer: Offer
    plans: Sequence[Candidate]

    @property
    def speed(self) -> float:
        return geometric_mean(plan.speed for plan in self.plans)

    @property
    def fits(self) -> bool:
        return all(plan.fits for plan in self.plans)

    @property
    def is_unusual(self) -> bool:
        return any(map(is_unusual, self.offer.purchase.cards))


class Shop:
    def __init__(self, jobs: Sequence[Job], goal: Goal, owned: Machine | None):
        self.jobs, self.goal, self.owned = jobs, goal, owned
        self.speed_to_beat = 0.0  # in screening, which finds less than a whole search does
        self._sizes: list[Sizes] = [{} for _ in jobs]
        self._by_cpu: dict[str, list[Screened]] = {}
        tables = (job.model.table for job in jobs)
        self._needed_gib = max(t.n_bytes[t.role != Role.LOOKUP].sum() for t in tables) / GIB

    def start_from(self, owned: Offer, now: Option) -> None:
        """Like is compared with like: what the present plan relies on, a purchase's may too."""
        self.goal = self.goal.model_copy(update={"trusted": now._features})
        screened = self.screen(owned)
        self.speed_to_beat = screened.speed if screened and screened.fits else 0.0

    def screen(self, offer: Offer) -> Screened | None:
        """None if it cannot fit, or adds nothing to one that was screened before."""
        machine = offer.purchase.machine
        earlier = self._by_cpu.setdefault(machine.cpu.name, [])
        is_listed = offer.is_always_listed
        if _memory_gib(machine) < self._needed_gib:
            return None
        if not is_listed and any(_makes_pointless(one, offer) for one in earlier):
            return None
        try:
            purchase = offer.purchase
            if not is_listed:
                purchase = purchase._replace(machine=_pooled(machine))
            pairs = zip(self.jobs, self._sizes, strict=True)
            plans = [rough_plan(job_on(purchase, job), self.goal, sizes) for job, sizes in pairs]
            found = Screened(offer, plans)
        except RefusedError:
            return None
        earlier += [found] * (found.fits and not offer.cost.missing)
        return found

    def _tuned(self, purchase: Purchase) -> tuple[list[Candidate], float | None]:
        plans, prefills = [], []
        for job, sizes in zip(self.jobs, self._sizes, strict=True):
            own = job_on(purchase, job)
            plans.append(best_plan(own, self.goal, sizes).best)
            if not job.workload.conversation:
                prefills.append(rough_plan(*for_long_prompts(own, self.goal), sizes).prefill)
        return plans, geometric_mean(prefills) if prefills else None

    def option(self, offer: Offer, plans: Sequence[Candidate] | None = None) -> Option:
        """Without `plans`, it is searched further."""
        (purchase, cost), prefill = offer, None
        if plans is None:
            plans, prefill = self._tuned(purchase)
        option = option_of(purchase, plans)
        left_gib = min(plan.loaded.footprint.ram_left for plan in plans) / GIB
        before = self.owned if purchase.kind not in ("build", "linked boxes", "candidate") else None
        planned = replace(purchase.machine, backend=plans[0].loaded.job.machine.backend)
        caveats = [*purchase.notes, *caveats_of(planned, purchase.cards, before)]
        if any(q.condition == "used" for q in cost.quotes) or purchase.name.startswith("Used"):
            caveats.append("Used parts may have no warranty.")
        caveats += ["It leaves little RAM for other programs."] * bool(left_gib < _LITTLE_RAM_GIB)
        if any(map(_needs_raised_limit, plans)):
            caveats.append("The GPU's share of its memory must be raised first; `plan` says how.")
        caveats += [
            f"Its plan uses {name}, which few runs check." for name in sorted(option._features)
        ]
        return replace(
            option,
            tuned_prefill_tok_s=prefill,
            price=None if cost.missing or purchase.kind == "current" else cost.known,
            prices=cost.quotes,
            unpriced_parts=cost.missing,
            watts=watts_of(purchase.machine),
            caveats=tuple(dict.fromkeys(caveats)),
            _is_unusual=any(map(is_unusual, purchase.cards)),
        )


def _needs_raised_limit(plan: Candidate) -> bool:
    totals = plan.loaded.footprint.total
    return any(
        gpu.default_limit_gib and totals[number] > gpu.default_limit_gib * GIB
        for number, gpu in enumerate(plan.loaded.job.machine.all_gpus)
    )


def _pooled(machine: Machine) -> Machine:
    """For screening, several cards as one: dealing out layers is what takes the time."""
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
        slot=machine.link(cards[0]),
        free_mib=None,
        **rates,
    )
    return replace(machine, gpus=(pool,))


def _memory_gib(machine: Machine) -> float:
    return sum(
        (one.ram.size_gib or math.inf) + sum(g.vram_gib for g in one.gpus if not g.integrated)
        for one in machine.computers
    )


def _makes_pointless(cheaper: Screened, offer: Offer) -> bool:
    old, new = cheaper.offer.purchase.machine, offer.purchase.machine
    had, has = ([gpu.name for gpu in machine.all_gpus] for machine in (old, new))
    if has[: len(had)] != had:
        return False
    if not any(plan.loaded.uses_host for plan in cheaper.plans):  # more of the same holds no more
        return set(has) == set(had)
    has_room = all(plan.loaded.footprint.ram_left > COMFORTABLE_RAM for plan in cheaper.plans)
    return has == had and has_room and bool(new.ram.peak_gbs <= old.ram.peak_gbs)


def unbeaten(found: Iterable[Screened], least_speed: float, step: float) -> list[Screened]:
    """By price: those that are `step` times as fast as anything cheaper."""
    kept = []
    for one in sorted(found, key=lambda one: (one.offer.cost.known, -one.speed)):
        if one.speed > least_speed * step:
            kept.append(one)
            least_speed = one.speed
    return kept
