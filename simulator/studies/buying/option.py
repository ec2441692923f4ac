"""A purchase with its speeds, and how sure the difference between two is."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean

from simulator.domain.workload import PHASES
from simulator.engines.job import Job
from simulator.engines.shells import quote, usual_shell
from simulator.fitting.features import unvalidated
from simulator.fitting.fitted import fitted
from simulator.fitting.ranges import speed_range
from simulator.physics.timing.step import RESOURCES
from simulator.readers.starter_prices import Quote
from simulator.studies.buying.purchases import Purchase
from simulator.studies.commands import flags_of
from simulator.studies.planning.candidate import Candidate
from simulator.studies.stages import step_of

_Z_80 = 1.28
_SHARED_PART_DOUBT = 0.25  # of a gain that comes from the same parts, such as faster RAM
_LEAST_DOUBT, _UNVALIDATED_DOUBT = 0.01, 0.2
_SECOND_BOX = "box2:50052"


@dataclass(frozen=True)
class Option:
    """Speeds and times are geometric means over the models, each at its best placement."""

    kind: str
    name: str
    fits: bool
    tok_s: float
    low: float
    high: float
    prefill_tok_s: float
    tok_s_by_model: dict[str, float]
    flags_by_model: dict[str, str]
    total_s: float | None
    total_s_by_model: dict[str, float]
    tuned_prefill_tok_s: float | None = None
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    price: float | None = None
    prices: tuple[Quote, ...] = ()
    unpriced_parts: tuple[str, ...] = ()
    budget_left: float | None = None
    launch_usd: float | None = None
    watts: float = 0
    caveats: tuple[str, ...] = ()
    too_close_to_next: bool = False
    is_beaten: bool = False
    parts: tuple[str, ...] = ()
    _speed: float = 0  # by which it is ranked
    _user_tok_s: float = 0  # of the slowest model, for each user
    _misfits: tuple[str, ...] = ()
    _is_unusual: bool = False
    _features: frozenset[str] = frozenset()
    _shares: Mapping[tuple[str, str, str], float] = field(default_factory=dict)


def job_on(purchase: Purchase, job: Job) -> Job:
    """A calibration stays with the host that it was made on."""
    is_new_host = purchase.kind in ("build", "linked boxes", "candidate")
    remotes = len(purchase.machine.remotes)
    addresses = tuple(_SECOND_BOX.replace("2", str(n + 2), 1) for n in range(remotes))
    return replace(
        job,
        machine=purchase.machine,
        settings=job.settings.stating(rpc=addresses) if remotes else job.settings,
        corrections=None if is_new_host else job.corrections,
    )


def option_of(purchase: Purchase, plans: Sequence[Candidate]) -> Option:
    ranges = [speed_range(p.loaded, "decode", step_of(p.loaded, "decode")) for p in plans]
    by_model = {plan.loaded.job.model.label: plan for plan in plans}
    totals = {
        name: 1 / p.speed for name, p in by_model.items() if p.loaded.job.workload.conversation
    }
    shell = usual_shell(purchase.machine.os)
    return Option(
        purchase.kind,
        purchase.name,
        all(plan.fits for plan in plans),
        geometric_mean(plan.decode for plan in plans),
        geometric_mean(float(low) for low, _ in ranges),
        geometric_mean(float(high) for _, high in ranges),
        geometric_mean(plan.prefill for plan in plans),
        {name: plan.decode for name, plan in by_model.items()},
        {name: quote(flags_of(plan.loaded), shell) for name, plan in by_model.items()},
        geometric_mean(totals.values()) if totals else None,
        totals,
        launch_usd=purchase.launch_usd,
        parts=purchase.parts,
        _speed=geometric_mean(plan.speed for plan in plans),
        _user_tok_s=min(plan.user_decode for plan in plans),
        _misfits=tuple(name for name, plan in by_model.items() if not plan.fits),
        _features=frozenset(name for plan in plans for name in unvalidated(plan.loaded)),
        _shares=_time_shares(plans),
    )


def _time_shares(plans: Sequence[Candidate]) -> dict[tuple[str, str, str], float]:
    """Of the time that is ranked by: by phase, kind of part, and part."""
    shares: dict[tuple[str, str, str], float] = defaultdict(float)
    for plan in plans:
        loaded, job = plan.loaded, plan.loaded.job
        cards = [job.machine.all_gpus[index].name for index in loaded.gpus]
        decoding = float(plan.goal.objective == "decode")
        if talk := job.workload.conversation:
            decoding = min(talk.turns * talk.reply / plan.decode * plan.speed, 1)
        elif plan.goal.objective == "request":
            decoding = min(plan.goal.reply / plan.decode * plan.speed, 1)
        for phase, weight in zip(PHASES, (decoding, 1 - decoding), strict=True):
            step = step_of(loaded, phase)
            on_gpu = float(sum(step.seconds[term] for term in RESOURCES["gpu"]) / step.total)
            shares[phase, "offloaded", job.machine.cpu.name] += weight * (1 - on_gpu) / len(plans)
            for card in cards:
                shares[phase, "gpu", card] += weight * on_gpu / len(cards) / len(plans)
    return shares


def ratio_range(one: Option, other: Option) -> tuple[float, float]:
    """The 80% range of how many times as fast `one` is.

    Each card and each CPU has an error of its own, which enters by its share of the time. What two
    options have in common cancels, so a small gain from faster RAM can still be a clear one.
    """
    gap = math.log(one._speed / other._speed)
    variance = _LEAST_DOUBT**2 + (_SHARED_PART_DOUBT * min(abs(gap), 0.5)) ** 2
    variance += _UNVALIDATED_DOUBT**2 * len(one._features ^ other._features)
    for part in {*one._shares, *other._shares}:
        low, high = fitted()["ranges"][part[0]][part[1]]
        difference = one._shares.get(part, 0) - other._shares.get(part, 0)
        variance += (difference * (high - low) / (2 * _Z_80)) ** 2
    reach = _Z_80 * math.sqrt(variance)
    return math.exp(gap - reach), math.exp(gap + reach)


def too_close(one: Option, other: Option) -> bool:
    low, high = ratio_range(one, other)
    return low < 1 < high
