"""An option is a purchase with its speeds. The difference between two has a range."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean
from typing import TypeAlias

from simulator.domain.notes import Note
from simulator.domain.workload import PHASES
from simulator.engines.job import Job
from simulator.engines.shells import quote, usual_shell
from simulator.fitting.features import unvalidated
from simulator.fitting.fitted import fitted
from simulator.fitting.ranges import speed_range
from simulator.physics.timing.step import RESOURCES
from simulator.readers.starter_prices import Quote
from simulator.studies.buying.caveats import watts_of
from simulator.studies.buying.purchases import Purchase
from simulator.studies.commands import flags_of
from simulator.studies.planning.candidate import Candidate
from simulator.studies.result import all_worded
from simulator.studies.stages import step_of

Part: TypeAlias = tuple[str, str, str]  # a phase, a kind of part, and that part's name
_Z_80 = 1.28
_SHARED_PART_DOUBT = 0.25  # of a gain that comes from the same parts, such as faster RAM
_LEAST_DOUBT, _UNVALIDATED_DOUBT = 0.01, 0.2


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
    _caveats: tuple[Note, ...] = ()
    too_close_to_next: bool = False
    is_beaten: bool = False
    parts: tuple[str, ...] = ()
    _speed: float = 0  # by which it is ranked
    _user_tok_s: float = 0  # of the slowest model, for each user
    _misfits: tuple[str, ...] = ()
    _is_addition: bool = False
    _is_unusual: bool = False
    _features: frozenset[str] = frozenset()
    _shares: Mapping[Part, float] = field(default_factory=dict)

    @property
    def caveats(self) -> tuple[str, ...]:
        return tuple(all_worded(self._caveats))


def job_on(purchase: Purchase, job: Job) -> Job:
    job = replace(job, machine=purchase.machine)
    if purchase.is_new_host:  # A calibration stays with the host that it was made on.
        job = replace(job, corrections=None)
    if remotes := len(purchase.machine.remotes):
        job = job.stating(rpc=tuple(f"box{n + 2}:50052" for n in range(remotes)))
    return job


def mean_speed(plans: Sequence[Candidate]) -> float:
    """It is rounded, so that the last bit of a sum does not decide between equal purchases."""
    return float(f"{geometric_mean(plan.speed for plan in plans):.12g}")


def option_of(purchase: Purchase, plans: Sequence[Candidate]) -> Option:
    ranges = [speed_range(p.loaded, "decode", step_of(p.loaded, "decode")) for p in plans]
    by_model = {plan.loaded.job.model.label: plan for plan in plans}
    totals = {
        name: 1 / p.speed for name, p in by_model.items() if p.loaded.job.workload.conversation
    }
    shell, cost = usual_shell(purchase.machine.os), purchase.cost
    return Option(
        kind=purchase.kind,
        name=purchase.name,
        fits=all(plan.fits for plan in plans),
        tok_s=geometric_mean(plan.decode for plan in plans),
        low=geometric_mean(float(low) for low, _ in ranges),
        high=geometric_mean(float(high) for _, high in ranges),
        prefill_tok_s=geometric_mean(plan.prefill for plan in plans),
        tok_s_by_model={name: plan.decode for name, plan in by_model.items()},
        flags_by_model={name: quote(flags_of(p.loaded), shell) for name, p in by_model.items()},
        total_s=geometric_mean(totals.values()) if totals else None,
        total_s_by_model=totals,
        price=None if cost.missing or purchase.kind == "current" else cost.known,
        prices=cost.quotes,
        unpriced_parts=cost.missing,
        launch_usd=purchase.launch_usd,
        watts=watts_of(purchase.machine),
        parts=purchase.parts,
        _speed=mean_speed(plans),
        _user_tok_s=min(plan.user_decode for plan in plans),
        _misfits=tuple(name for name, plan in by_model.items() if not plan.fits),
        _is_addition=purchase.is_addition,
        _is_unusual=purchase.is_unusual,
        _features=frozenset(name for plan in plans for name in unvalidated(plan.loaded)),
        _shares=_time_shares(plans),
    )


def _time_shares(plans: Sequence[Candidate]) -> dict[Part, float]:
    """Share out among the parts the time that the plans are ranked by."""
    shares: dict[Part, float] = defaultdict(float)
    for plan in plans:
        loaded, machine = plan.loaded, plan.loaded.job.machine
        cards = [machine.all_gpus[index].name for index in loaded.gpus]
        decoding = _decoding_share(plan)
        for phase, weight in zip(PHASES, (decoding, 1 - decoding), strict=True):
            step = step_of(loaded, phase)
            on_gpu = float(sum(step.seconds[term] for term in RESOURCES["gpu"]) / step.total)
            shares[phase, "offloaded", machine.cpu.name] += weight * (1 - on_gpu) / len(plans)
            for card in cards:
                shares[phase, "gpu", card] += weight * on_gpu / len(cards) / len(plans)
    return shares


def _decoding_share(plan: Candidate) -> float:
    if talk := plan.loaded.job.workload.conversation:
        tokens = talk.turns * talk.reply
    elif plan.goal.objective == "request":
        tokens = plan.goal.reply
    else:
        return 1 if plan.goal.objective == "decode" else 0
    return min(tokens / plan.decode * plan.speed, 1)


def ratio_range(one: Option, other: Option) -> tuple[float, float]:
    """Give the 80% range of how many times as fast `one` is.

    Each card and each CPU has an error of its own, which enters by its share of the time. What two
    options have in common cancels, so a small gain from faster RAM can still be a clear one.
    """
    gap = math.log(one._speed / other._speed)
    variance = _LEAST_DOUBT**2 + (_SHARED_PART_DOUBT * min(abs(gap), 0.5)) ** 2
    variance += _UNVALIDATED_DOUBT**2 * len(one._features ^ other._features)
    for part in {*one._shares, *other._shares}:
        phase, kind, _ = part
        low, high = fitted()["ranges"][phase][kind]
        difference = one._shares.get(part, 0) - other._shares.get(part, 0)
        variance += (difference * (high - low) / (2 * _Z_80)) ** 2
    reach = _Z_80 * math.sqrt(variance)
    return math.exp(gap - reach), math.exp(gap + reach)


def too_close(one: Option, other: Option) -> bool:
    low, high = ratio_range(one, other)
    return low < 1 < high


def working_speed(current: Option | None) -> float:
    """A purchase must beat this speed, which is 0 unless the present machine runs the models."""
    return current._speed if current and current.fits else 0
