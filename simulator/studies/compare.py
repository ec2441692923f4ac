"""Set machines, models, quantisations or engines side by side, each at its best placement."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.domain.quality import Quality, Task
from simulator.engines.job import Job
from simulator.engines.rivals import rival_of
from simulator.errors import InputError, RefusedError
from simulator.fitting.predictive import Effects, speed_ratio
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.readers.model.catalogue import model_names
from simulator.readers.model.load import load_model
from simulator.studies.buying.notes import LeftOut
from simulator.studies.help_text import with_options_help
from simulator.studies.planning.best import best_plan, for_long_prompts, rough_plan
from simulator.studies.planning.candidate import Candidate
from simulator.studies.planning.goal import Goal, holds_workload
from simulator.studies.planning.written import written_down
from simulator.studies.predict import predict_job
from simulator.studies.prediction.notes import (
    RamShort,
    RemoteRamShort,
    ServerCachesTooLarge,
    VramShort,
)
from simulator.studies.prediction.record import Prediction
from simulator.studies.quality import USABLE_TOK_S, QualityBasis, checked_task, quality_with
from simulator.studies.result import Noted
from simulator.units import GIB

MAX_ENTRIES = 1000
_THOROUGH_UP_TO = 100  # entries
_CLEARLY_FASTER = 1.1
_SAME_QUALITY = 0.3  # points, which is about what Q4_K_M loses
# An entry's outcome or its plan already says these.
_OF_FITTING = (VramShort, RamShort, RemoteRamShort, ServerCachesTooLarge)


@dataclass(frozen=True)
class Entry:
    engine: str
    bits_per_weight: float
    file_gib: float
    fits: bool
    prediction: Prediction
    tuned_prefill_tok_s: float | None
    quality: float | None
    kld: float
    quality_parts: Quality
    _speed: float
    _effects: Effects
    _user_tok_s: float  # 0 if it would not run


@dataclass(frozen=True, repr=False)
class Comparison(Noted):
    """This is the result of `compare`.

    Attributes:
        entries: Those that fit first, the fastest at the top. Each has its `engine`,
            `bits_per_weight`, `file_gib`, `fits` and `prediction`; and with no workload named,
            the `tuned_prefill_tok_s` that a plan for prefill reaches on a long prompt.
            `quality` is in points for the `task`, or None if the model is unrated. `kld` is the
            KL divergence of its weights and cache. `quality_parts` has the ranges of both.
        pick: The entry of the highest quality that is fast enough to use. Where quality does not
            tell them apart, it is the fastest. None if nothing fits.
        picked_by: "quality" or "speed".
        pick_chance: The chance that the first entry is really faster than the second, if both fit.
        too_close: Whether the 80% range of their ratio includes a tie.
        objective: What they were planned for, and are ranked by.
        depth: Tokens in the cache.
        below_target: How many were left out for not reaching `min_tok_s`.
    """

    entries: list[Entry]
    pick: Entry | None
    picked_by: Literal["quality", "speed"]
    task: Task
    pick_chance: float | None
    too_close: bool
    objective: str
    depth: int
    below_target: int
    _least_tok_s: float
    _ranked: list[Entry]  # the pick first
    _faster: Entry | None  # the best of those that are clearly faster than the pick
    _assumptions: list[Note]
    _warnings: list[Note]


@with_options_help
def compare(
    models: ModelLike | Sequence[ModelLike] | None,
    machines: Machine | Sequence[Machine],
    flags: Flags = "",
    *,
    quants: Sequence[str] = (),
    engines: Sequence[str] = (),
    min_tok_s: float | None = None,
    task: str = "general",
    margin_mib: float | None = None,
    objective: str | None = None,
    reply: int | None = None,
    progress: Progress = silently,
    **options: Unpack[Options],
) -> Comparison:
    """Plan every combination of models, machines, quantisations and engines.

    Args:
        models: One or several, as for `predict`. None is the whole catalogue.
        machines: One or several.
        flags: The engines' own, which are kept.
        quants: Quantisations to try for each model, such as ["Q4_K_M", "Q8_0"].
        engines: Engines to try. By default llama.cpp, and on a Mac also MLX.
        min_tok_s: Leave out what gives each user fewer tokens a second.
        task: What to rate the models for: "general", "coding" or "agent".
        margin_mib: Free MiB to leave on each card. 1024 by default.
        objective: As for `plan`. By default, entries are ranked for the "chat" workload.
        reply: The tokens of a request's reply.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        A `Comparison`, whose `entries` each have a `prediction` in tok/s and MiB.
    """
    if min_tok_s is not None and not min_tok_s > 0:
        raise InputError(f"the least speed must be above 0, not {min_tok_s}")
    goal, rated_for = Goal.asked(objective, reply, margin_mib), checked_task(task)
    choices = (
        as_list(model_names() if models is None else models),
        as_list(quants) or [None],
        as_list(machines),
        as_list(engines) or [options.get("engine")],
    )
    combinations = list(itertools.islice(itertools.product(*choices), MAX_ENTRIES + 1))
    if not 0 < len(combinations) <= MAX_ENTRIES:
        raise InputError(
            f"a comparison takes 1 to {MAX_ENTRIES} combinations of models and machines"
        )
    entries, refusals, seen = [], [], set()
    is_thorough = len(combinations) <= _THOROUGH_UP_TO
    for model, quant, machine, engine in progress(combinations, "Planning each"):
        own: Options = {**options, "engine": engine}
        try:
            loaded_model = load_model(model, quant, like=options.get("like"))
            if not loaded_model.n_experts:  # A dense rival has nothing to route.
                own["routing"] = None
            job = make_job(loaded_model, machine, flags, **own)
            for one in filter(None, (job, rival_of(job))):
                key = one.engine.label, one.model.label, id(machine)
                if one is job or key not in seen:  # Two files may have one counterpart.
                    entries.append(_entry(one, goal, rated_for, is_thorough))
                seen.add(key)
        except RefusedError as refusal:
            refusals.append(refusal)
    if not entries:
        raise refusals[0]
    entries.sort(key=lambda e: (not e.fits, e.prediction.outcome == "oom", -e._speed))
    kept = [e for e in entries if min_tok_s is None or e._user_tok_s >= min_tok_s]

    first = entries[0].prediction
    shared = first._assumptions
    for entry in entries:
        shared = [note for note in shared if note in entry.prediction._assumptions]
    warnings: list[Note] = [LeftOut(str(refusal)) for refusal in refusals]
    for entry in kept:
        warnings += [w for w in entry.prediction._warnings if not isinstance(w, _OF_FITTING)]
    lead = None
    if len(kept) > 1 and kept[1].fits:
        lead = speed_ratio(kept[0]._speed / kept[1]._speed, kept[0]._effects, kept[1]._effects)
    least_tok_s, by_quality = min_tok_s or USABLE_TOK_S, _differ_in_quality(kept)
    ranked = _best_first(kept, least_tok_s) if by_quality else kept
    pick = ranked[0] if ranked and ranked[0].fits else None
    faster = (e for e in ranked if pick and e.fits and e._speed > pick._speed * _CLEARLY_FASTER)
    return Comparison(
        entries=kept,
        pick=pick,
        picked_by="quality" if by_quality else "speed",
        task=rated_for,
        pick_chance=lead.chance if lead else None,
        too_close=lead is not None and lead.low <= 1,
        objective="workload" if first.workload else goal.objective,
        depth=first.decode.depth,
        below_target=len(entries) - len(kept),
        _least_tok_s=least_tok_s,
        _ranked=ranked,
        _faster=next(faster, None),
        _assumptions=[QualityBasis(), *shared] if by_quality else shared,
        _warnings=list(dict.fromkeys(warnings)),
    )


def _differ_in_quality(entries: Sequence[Entry]) -> bool:
    """Unrated models cannot be told apart, but the quantisations of one of them can."""
    labels = {entry.prediction.model for entry in entries}
    names = {label.rpartition(":")[0] for label in labels}
    return len(labels) > 1 and (len(names) == 1 or any(e.quality is not None for e in entries))


def _best_first(entries: Sequence[Entry], least_tok_s: float) -> list[Entry]:
    """Rank by quality, but lead with the fastest of those that are level with the best."""

    def standing(entry: Entry) -> tuple[bool, bool, bool]:
        return entry.fits, entry.quality is not None, entry._user_tok_s >= least_tok_s

    def points(entry: Entry) -> float:
        return -entry.quality_parts.points_lost if entry.quality is None else entry.quality

    def is_level(entry: Entry) -> bool:
        return standing(entry) == standing(best) and points(best) - points(entry) <= _SAME_QUALITY

    ranked = sorted(entries, key=lambda entry: (standing(entry), points(entry)), reverse=True)
    best = ranked[0]
    first = max(filter(is_level, ranked), key=lambda entry: entry._speed)
    return [first, *(entry for entry in ranked if entry is not first)]


def as_list(value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | Model | Machine)
    return list(value) if is_several else [value]


def _entry(job: Job, goal: Goal, task: Task, is_thorough: bool) -> Entry:
    def planned(job: Job, goal: Goal) -> Candidate:
        return best_plan(job, goal).best if is_thorough else written_down(rough_plan(job, goal))

    best = planned(job, goal)
    would_run = best.loaded.footprint.outcome != "oom" and holds_workload(best.loaded, goal)
    quality = quality_with(best.loaded.job.model, best.loaded.settings, task)
    return Entry(
        job.engine.label,
        job.model.bits_per_weight,
        job.model.file_bytes / GIB,
        best.fits,
        predict_job(best.loaded.job, best.settings),
        None if job.workload.conversation else planned(*for_long_prompts(job, goal)).prefill,
        quality.points.value if quality.points else None,
        quality.kld,
        quality,
        best.speed,
        best.effects,
        best.user_decode if would_run else 0,
    )
