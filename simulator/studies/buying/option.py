"""An option is a purchase with its speeds. The difference between two has a range."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean

from simulator.domain.notes import Note
from simulator.engines.job import Job
from simulator.engines.shells import quote, usual_shell
from simulator.fitting.evidence import unchecked_cards
from simulator.fitting.features import unvalidated
from simulator.fitting.predictive import Effects, Ratio, speed_range, speed_ratio, summed
from simulator.readers.starter_prices import Quote
from simulator.studies.buying.caveats import watts_of
from simulator.studies.buying.purchases import Purchase
from simulator.studies.commands import command_of, flags_of
from simulator.studies.planning.candidate import Candidate
from simulator.studies.recommending.option import ModelOption
from simulator.studies.result import all_worded
from simulator.studies.stages import step_of
from simulator.studies.waiting import Pace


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
    total_low_s: float | None = None
    total_high_s: float | None = None
    engine_by_model: dict[str, str] = field(default_factory=dict)
    quant_by_model: dict[str, str] = field(default_factory=dict)  # Another engine has its own.
    tuned_prefill_tok_s: float | None = None
    throughput_tok_s: float | None = None  # With users, who each get `tok_s`.
    wait_s: float | None = None
    wait_p90_s: float | None = None
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    price: float | None = None
    prices: tuple[Quote, ...] = ()
    sale: float = 0
    owning_cost: float | None = None
    unpriced_parts: tuple[str, ...] = ()
    budget_left: float | None = None
    launch_usd: float | None = None
    watts: float = 0
    _caveats: tuple[Note, ...] = ()
    too_close_to_next: bool = False
    is_beaten: bool = False
    parts: tuple[str, ...] = ()
    runs: ModelOption | None = None  # the best model, where none was named
    _speed: float = 0  # by which it is ranked
    _speed_range: tuple[float, float] = (0, 0)
    _cost: float = 0  # by which it is ranked: what it costs beyond keeping the present machine
    _trust: float = 1  # the share of its speed that counts, if it relies on what few runs check
    _user_tok_s: float = 0  # of the slowest model, for each user
    _commands: dict[str, str] = field(default_factory=dict)  # of those that run without a GGUF
    _misfits: tuple[str, ...] = ()
    _is_addition: bool = False
    _is_unusual: bool = False
    _features: frozenset[str] = frozenset()
    _effects: Effects = field(kw_only=True)

    @property
    def _merit(self) -> float:
        return self._speed * self._trust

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


def _pace(plan: Candidate) -> Pace:
    if plan.sharing:
        return plan.sharing.served
    low, high = speed_range(plan.loaded, "decode", step_of(plan.loaded, "decode"))
    return Pace(plan.decode, float(low), float(high))


def option_of(purchase: Purchase, by_model: Mapping[str, Candidate]) -> Option:
    plans = list(by_model.values())
    paces = [_pace(plan) for plan in plans]
    shared = [plan.sharing for plan in plans if plan.sharing]
    slow, fast = map(geometric_mean, zip(*(plan.speed_range for plan in plans), strict=True))
    totals = {
        name: 1 / p.speed for name, p in by_model.items() if p.loaded.job.workload.conversation
    }
    shell, cost = usual_shell(purchase.machine.os), purchase.cost
    return Option(
        kind=purchase.kind,
        name=purchase.name,
        fits=all(plan.fits for plan in plans),
        tok_s=geometric_mean(pace.tok_s for pace in paces),
        low=geometric_mean(pace.low for pace in paces),
        high=geometric_mean(pace.high for pace in paces),
        prefill_tok_s=geometric_mean(plan.prefill for plan in plans),
        throughput_tok_s=geometric_mean(one.throughput_tok_s for one in shared) if shared else None,
        wait_s=geometric_mean(one.wait_s for one in shared) if shared else None,
        wait_p90_s=geometric_mean(one.wait_p90_s for one in shared) if shared else None,
        tok_s_by_model={name: pace.tok_s for name, pace in zip(by_model, paces, strict=True)},
        flags_by_model={name: quote(flags_of(p.loaded), shell) for name, p in by_model.items()},
        total_s=geometric_mean(totals.values()) if totals else None,
        total_s_by_model=totals,
        total_low_s=1 / fast if totals else None,
        total_high_s=1 / slow if totals else None,
        engine_by_model={name: p.loaded.job.engine.about.name for name, p in by_model.items()},
        quant_by_model={name: p.loaded.job.model.quant for name, p in by_model.items()},
        price=None if cost.missing or purchase.kind == "current" else cost.known,
        prices=cost.quotes,
        sale=cost.sale,
        owning_cost=cost.owning,
        unpriced_parts=cost.missing,
        launch_usd=purchase.launch_usd,
        watts=watts_of(purchase.machine),
        parts=purchase.parts,
        _speed=mean_speed(plans),
        _speed_range=(slow, fast),
        _cost=cost.extra,
        _user_tok_s=min(plan.user_decode for plan in plans),
        _commands={
            name: command_of(plan.loaded, shell) or ""
            for name, plan in by_model.items()
            if not plan.loaded.job.engine.takes.gguf
        },
        _misfits=tuple(name for name, plan in by_model.items() if not plan.fits),
        _is_addition=purchase.is_addition,
        _is_unusual=purchase.is_unusual,
        _features=unchecked_in(plans),
        _effects=summed((plan.speed, plan.effects) for plan in plans),
    )


def unchecked_in(plans: Sequence[Candidate]) -> frozenset[str]:
    """Name the features and cards that these rely on, and that few runs check."""
    loads = [plan.loaded for plan in plans]
    return frozenset(name for one in loads for name in (*unvalidated(one), *unchecked_cards(one)))


def ratio_between(one: Option, other: Option) -> Ratio:
    """How many times as fast is `one`? The errors of the parts that they share cancel."""
    return speed_ratio(one._speed / other._speed, one._effects, other._effects)


def too_close(one: Option, other: Option) -> bool:
    low, high, _ = ratio_between(one, other)
    return low <= 1 <= high


def working_speed(current: Option | None) -> float:
    """A purchase must beat this speed, which is 0 unless the present machine runs the models."""
    return current._speed if current and current.fits else 0
