"""Which flags should I use?"""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from simulator.domain.machine import Machine, tallied
from simulator.domain.notes import Note
from simulator.domain.quality import Quality
from simulator.domain.validation import checked_speed
from simulator.engines.job import Job
from simulator.engines.settings import PLACING
from simulator.engines.shells import checked_shell, quote
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.commands import command_of, flags_of
from simulator.studies.help_text import with_options_help
from simulator.studies.planning import notes
from simulator.studies.planning.advice import alternatives, ways_to_fit
from simulator.studies.planning.best import best_plan
from simulator.studies.planning.candidate import Candidate, Fit
from simulator.studies.planning.choice import runners_up
from simulator.studies.planning.engines import chosen_engine
from simulator.studies.planning.goal import Goal, holds_workload, objective_of
from simulator.studies.planning.least_loss import least_loss_reaching
from simulator.studies.planning.search import Search
from simulator.studies.planning.written import written_down
from simulator.studies.predict import predict_job
from simulator.studies.prediction.record import Prediction
from simulator.studies.quality import QualityBasis, quality_with
from simulator.studies.result import Result, all_worded, worded
from simulator.units import GIB, MIB

_RUNNERS_UP = 3


@dataclass(frozen=True)
class Choice:
    _note: Note
    flags: str
    decode_tok_s: float
    prefill_tok_s: float
    vram_mib: float
    gain: float  # on the objective, over the first choice
    gain_low: float
    gain_high: float
    settings: dict[str, str]  # by their names in the engine's window, if it has one

    @property
    def note(self) -> str:
        return worded(self._note)


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """The result of `plan`.

    Attributes:
        best: A `Prediction`. When nothing fits, the attempt that comes closest.
        fits: Whether it keeps the margin without paging, in a context that holds the workload.
        flags, command: Its flags, and the whole command if the engine has one and it would run.
        settings: For LM Studio, the values by the names in its window.
        backend: The build to run it with.
        objective, request_s: What was made fastest, and a whole request's seconds if it was that.
        gain_over_fit, gain_over_layer_split: 0.1 is 10% faster. None where they do not apply.
        pick_chance: The chance that it is really faster than --fit, if it differs from that.
        runners_up, alternatives: Each with a `note`, `flags`, `decode_tok_s`, `prefill_tok_s`,
            `vram_mib`, `settings`, and its `gain` on the objective, from `gain_low` to `gain_high`.
        quality, kld, quality_parts: Its points for general use, or None if the model is unrated;
            the KL divergence of its weights and cache; and the ranges and evidence of both.
        advice: Sentences on the quantisation or build chosen; and when nothing fits, what would.
    """

    best: Prediction
    fits: bool
    command: str | None
    settings: dict[str, str]
    backend: str
    objective: str
    request_s: float | None
    gain_over_fit: float | None
    gain_over_layer_split: float | None
    pick_chance: float | None
    runners_up: list[Choice]
    alternatives: list[Choice]
    quality: float | None
    kld: float
    quality_parts: Quality
    _advice: list[Note]

    @property
    def advice(self) -> list[str]:
        return all_worded(self._advice)

    @property
    def flags(self) -> str:
        return self.best.flags

    def to_dict(self) -> dict[str, Any]:
        own = super().to_dict()
        return {**own.pop("best"), **own}


@with_options_help
def plan(
    model: ModelLike,
    machine: Machine,
    flags: Flags = "",
    *,
    objective: str | None = None,
    margin_mib: float | None = None,
    reply: int | None = None,
    shell: str | None = None,
    min_tok_s: float | None = None,
    **options: Unpack[Options],
) -> Plan:
    """Find the fastest flags that fit with a margin.

    Args:
        model: A name such as "gpt-oss-120b:Q4_K_M", a GGUF path, or a result of `load_model`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own. Whatever they state is kept.
        objective: What to make fastest: "decode", "prefill", or a whole "request". With no
            objective, workload, depth or prompt, it is the time of the "chat" workload.
        margin_mib: Free MiB to leave on each card. 1024, unless --fit-target gives another.
        reply: The tokens of a request's reply. 256 by default.
        shell: "posix", "powershell" or "cmd", for the command. By default the machine's usual one.
        min_tok_s: Take the quantisation and cache that lose the least quality, of those that give
            each user so many tokens a second.

    Returns:
        A `Plan`, with a `command` to paste and its prediction in tok/s and MiB.
    """
    goal = Goal.asked(objective, reply, margin_mib)
    return plan_job(make_job(model, machine, flags, **options), goal, shell, min_tok_s)


def plan_job(
    job: Job, goal: Goal, shell: str | None = None, min_tok_s: float | None = None
) -> Plan:
    shell = checked_shell(shell, job.machine.os)
    min_tok_s = None if min_tok_s is None else checked_speed(min_tok_s)
    job, other_engine = chosen_engine(job, goal, min_tok_s)
    advice: list[Note] = []
    if min_tok_s is not None:
        job, note = least_loss_reaching(job, goal, min_tok_s)
        advice.append(note)
    planned = best_plan(job, goal)
    best, plain = planned.best, planned.plain
    quality = quality_with(best.loaded.job.model, best.loaded.settings)
    if min_tok_s is not None:
        advice += [notes.QualityLost(quality), QualityBasis()]
    backend = best.loaded.job.machine.backend
    if backend != job.machine.backend:
        advice.append(notes.UseBackend(backend))
    if best.fits and (unused := _cards_unused(job, best)):
        advice.append(notes.CardsUnused(tuple(tallied(unused))))
    if not best.fits:
        advice += ways_to_fit(job, goal, best)
    advice += other_engine
    would_run = best.fit is not Fit.FAILS and holds_workload(best.loaded, goal)
    objective = objective_of(best.loaded.job, goal)
    next_best = runners_up(planned.found, best, _RUNNERS_UP)
    others = alternatives(planned) if best.fits else []
    gain_over_fit, pick_chance = _gain(best, plain.engines_choice), None
    if gain_over_fit and plain.engines_choice:
        pick_chance = best.ratio_to(plain.engines_choice).chance
    return Plan(
        best=prediction_of(best),
        fits=best.fits,
        command=command_of(best.loaded, shell) if would_run else None,
        settings=job.engine.dialog(replace(job, settings=best.settings)),
        objective=objective,
        backend=backend,
        request_s=1 / best.speed if objective == "request" else None,
        gain_over_fit=gain_over_fit,
        pick_chance=pick_chance,
        gain_over_layer_split=_gain(best, _layer_split(plain)),
        runners_up=[
            _choice(notes.RunnerUp(one.gain_over(best)), one, best, shell) for one in next_best
        ],
        alternatives=[_choice(note, one, best, shell) for note, one in others],
        quality=quality.points.value if quality.points else None,
        kld=quality.kld,
        quality_parts=quality,
        _advice=advice,
    )


def prediction_of(best: Candidate) -> Prediction:
    prediction = predict_job(best.loaded.job, best.settings)
    warnings = list(prediction._warnings)
    left = best.loaded.footprint.ram_left
    if 0 <= left < COMFORTABLE_RAM and best.loaded.job.machine.ram.size_gib:
        warnings.append(notes.LittleRamLeft(left / GIB))
    assumptions = [*prediction._assumptions, notes.Margin(best.goal.margin_mib)]
    return replace(prediction, _warnings=warnings, _assumptions=assumptions)


def _cards_unused(job: Job, best: Candidate) -> list[str]:
    """List the cards that hold nothing, unless the user's own flags chose the cards."""
    if job.settings.states("devices", "visible_devices", "split_mode", *PLACING):
        return []
    cards, held = best.loaded.job.machine.gpus, best.loaded.footprint.total
    return [card.name for n, card in enumerate(cards) if not held[n] and not card.integrated]


def _layer_split(plain: Search) -> Candidate | None:
    layouts = plain.layouts()
    return plain.timed(layouts.whole_layers()) if layouts.group and layouts.may_set_layers else None


def _gain(best: Candidate, other: Candidate | None) -> float | None:
    if other is None or other.fit is Fit.FAILS or best.fit < Fit.LACKS_RAM:
        return None
    return best.gain_over(other)


def _choice(note: Note, other: Candidate, best: Candidate, shell: str) -> Choice:
    other = written_down(other)
    job, ratio = other.loaded.job, other.ratio_to(best)
    return Choice(
        note,
        quote(flags_of(other.loaded), shell),
        other.decode,
        other.prefill,
        float(other.loaded.vram_bytes / MIB),
        other.gain_over(best),
        ratio.low - 1,
        ratio.high - 1,
        job.engine.dialog(replace(job, settings=other.settings)),
    )
