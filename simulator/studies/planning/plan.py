"""Which flags should I use?"""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from simulator.domain.machine import Machine
from simulator.domain.validation import checked_speed
from simulator.engines.job import Job
from simulator.engines.shells import SHELLS, quote, usual_shell
from simulator.errors import InputError
from simulator.physics.memory.footprint import COMFORTABLE_RAM
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.studies.commands import command_of, flags_of
from simulator.studies.help_text import with_options_help
from simulator.studies.planning.advice import (
    alternatives,
    better_when_full,
    largest_reaching,
    ways_to_fit,
)
from simulator.studies.planning.best import best_plan
from simulator.studies.planning.candidate import Candidate, Goal
from simulator.studies.planning.search import Search
from simulator.studies.predict import Prediction, prediction_of
from simulator.studies.result import Result
from simulator.units import GIB, MIB

_RUNNERS_UP = 3
_SHARED_OPTIONS = ("load_mode", "op_offload", "threads", "draft_tokens", "ubatch", "batch")


@dataclass(frozen=True)
class Choice:
    note: str
    flags: str
    decode_tok_s: float
    prefill_tok_s: float
    vram_mib: float


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """The result of `plan`.

    Attributes:
        best: A `Prediction`. When nothing fits, the attempt that comes closest.
        fits: Whether it keeps the margin without paging.
        flags, command: Its flags, and the whole command if the engine has one and it would run.
        settings: For LM Studio, the values by the names in its window.
        backend: The build to run it with.
        objective, request_s: What was made fastest, and a whole request's seconds if it was that.
        gain_over_fit, gain_over_layer_split: 0.1 is 10% faster. None where they do not apply.
        runners_up, alternatives: Each with a `note`, `flags`, `decode_tok_s`, `prefill_tok_s`
            and `vram_mib`.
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
    runners_up: list[Choice]
    alternatives: list[Choice]
    advice: list[str]
    _after_launch: tuple[str, str] | None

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
    objective: str = "decode",
    margin_mib: float | None = None,
    reply: int = 256,
    shell: str | None = None,
    min_tok_s: float | None = None,
    **options: Unpack[Options],
) -> Plan:
    """The fastest flags that fit with a margin.

    Args:
        model: A name such as "gpt-oss-120b:Q4_K_M", a GGUF path, or a result of `load_model`.
        machine: A result of `machine` or `load_machine`.
        flags: The engine's own. Whatever they state is kept.
        objective: What to make fastest: "decode", "prefill", or a whole "request".
        margin_mib: Free MiB to leave on each card. 1024, unless --fit-target gives another.
        reply: The tokens of a request's reply.
        shell: "posix", "powershell" or "cmd", for the command. By default the machine's usual one.
        min_tok_s: Take the largest quantisation that decodes so many tokens a second.

    Returns:
        A `Plan`, with a `command` to paste and its prediction in tok/s and MiB.
    """
    goal = Goal.parse({"objective": objective, "margin_mib": margin_mib, "reply": reply})
    return plan_job(make_job(model, machine, flags, **options), goal, shell, min_tok_s)


def plan_job(
    job: Job, goal: Goal, shell: str | None = None, min_tok_s: float | None = None
) -> Plan:
    shell = shell or usual_shell(job.machine.os)
    if shell not in SHELLS:
        raise InputError(f"unknown shell {shell!r}; use one of {', '.join(SHELLS)}")
    if job.settings.states("fit_target") and not goal.model_fields_set & {"margin_mib"}:
        goal = goal.model_copy(update={"margin_mib": job.settings.fit_target[0]})
    advice = []
    if min_tok_s is not None:
        job, sentence = largest_reaching(job, goal, checked_speed(min_tok_s))
        advice.append(sentence)
    planned = best_plan(job, goal, "thorough")
    search, plain = planned.search, planned.plain
    best = search.as_command(planned.best)
    if best.loaded.job.machine.backend != job.machine.backend:
        advice.append(f"Use a {best.loaded.job.machine.backend} build.")
    prediction, layouts = prediction_of(best.loaded), plain.layouts()
    warnings = list(prediction.warnings)
    left = best.loaded.footprint.ram_left
    if 0 <= left < COMFORTABLE_RAM and job.machine.ram.size_gib:
        warnings.append(f"Only {left / GIB:.1f} GiB of RAM is left for other programs.")
    if best.fits and better_when_full(search, best):
        warnings.append(
            "This is fastest at the stated depth, but keeps caches on the host; "
            "pass --depth to plan for long contexts."
        )
    margin = f"{goal.margin_mib:g} MiB of each card's free memory is left as a margin (--margin)."

    def gain_over(other: Candidate | None) -> float | None:
        return (
            best.speed / other.speed - 1 if other and other.rank >= 2 and best.rank >= 2 else None
        )

    def choice(note: str, candidate: Candidate) -> Choice:
        loaded = candidate.loaded
        decode, prefill = (float(loaded.step(phase).tok_s) for phase in ("decode", "prefill"))
        return Choice(
            note,
            quote(flags_of(loaded), shell),
            decode,
            prefill,
            float(loaded.vram_bytes / MIB),
        )

    objective = "workload" if job.workload.conversation else goal.objective
    has_layers = bool(layouts.group) and layouts.may_set_layers
    return Plan(
        best=replace(prediction, warnings=warnings, assumptions=[*prediction.assumptions, margin]),
        fits=best.fits,
        command=command_of(best.loaded, shell) if best.rank else None,
        settings=job.engine.dialog(job, best.settings),
        objective=objective,
        backend=best.loaded.job.machine.backend,
        request_s=1 / best.speed if objective == "request" else None,
        gain_over_fit=gain_over(plain.engines_choice),
        gain_over_layer_split=gain_over(
            plain.timed(layouts.whole_layers()) if has_layers else None
        ),
        runners_up=[
            choice(f"{c.speed / best.speed - 1:+.1%}", search.as_command(c))
            for c in _runners_up(search, best)
        ],
        alternatives=[choice(*found) for found in alternatives(planned._replace(best=best))]
        if best.fits
        else [],
        advice=advice if best.fits else [*advice, *ways_to_fit(plain, best)],
        _after_launch=job.engine.after_launch(flags_of(best.loaded)),
    )


def _runners_up(search: Search, best: Candidate) -> list[Candidate]:
    """The next best that place something differently, with the plan's other options."""
    options = {n: getattr(best.settings, n) for n in _SHARED_OPTIONS if best.settings.states(n)}
    by_placement = {best.loaded.schedule.layout.stored.tensors.tobytes(): best}
    for candidate in sorted((c for c in search.seen if c.fits), key=lambda c: -c.decode):
        key = candidate.loaded.schedule.layout.stored.tensors.tobytes()
        if key not in by_placement and len(by_placement) <= _RUNNERS_UP:
            alike = search.timed(candidate.settings.stating(**options))
            by_placement |= {key: alike} if alike.fits else {}
    return sorted(list(by_placement.values())[1:], key=lambda c: -c.speed)
