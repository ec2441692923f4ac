"""Machines, models, quantisations or engines side by side, each at its own best placement."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.progress import Progress, silently
from simulator.engines.job import Job
from simulator.errors import InputError, RefusedError
from simulator.readers.jobs import Flags, ModelLike, Options, make_job
from simulator.readers.model.catalogue import model_names
from simulator.readers.model.load import load_model
from simulator.studies.help_text import with_options_help
from simulator.studies.planning.best import Effort, best_plan, tuned_prefill
from simulator.studies.planning.candidate import Goal
from simulator.studies.predict import Prediction, prediction_of
from simulator.studies.result import Result
from simulator.units import GIB

MAX_ENTRIES = 1000
_THOROUGH_UP_TO, _TUNED_UP_TO = 8, 100
_OF_MEMORY = re.compile("short|not fit|can outgrow")  # which the outcome or a plan says
_QUALITY = "Quality is not modelled: fewer bits per weight are faster and also worse."


@dataclass(frozen=True)
class Entry:
    engine: str
    bits_per_weight: float
    file_gib: float
    fits: bool
    prediction: Prediction
    tuned_prefill_tok_s: float | None
    _speed: float


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """The result of `compare`.

    Attributes:
        entries: Those that fit first, the fastest at the top. Each has its `engine`,
            `bits_per_weight`, `file_gib`, `fits` and `prediction`; and without a workload, the
            `tuned_prefill_tok_s` that a plan for prefill reaches on a long prompt.
        objective: What they were planned for, and are ranked by.
        depth: Tokens in the cache.
        below_target: How many were left out for not reaching `min_tok_s`.
    """

    entries: list[Entry]
    objective: str
    depth: int
    below_target: int
    assumptions: list[str]
    warnings: list[str]


@with_options_help
def compare(
    models: ModelLike | Sequence[ModelLike] | None,
    machines: Machine | Sequence[Machine],
    flags: Flags = "",
    *,
    quants: Sequence[str] = (),
    engines: Sequence[str] = (),
    min_tok_s: float | None = None,
    margin_mib: float | None = None,
    objective: str = "decode",
    reply: int = 256,
    progress: Progress = silently,
    **options: Unpack[Options],
) -> Comparison:
    """Every combination of models, machines, quantisations and engines, at its best placement.

    Args:
        models: One or several, as for `predict`. None is the whole catalogue.
        machines: One or several.
        flags: The engines' own, which are kept.
        quants: Quantisations to try for each model, such as ["Q4_K_M", "Q8_0"].
        engines: Engines to try.
        min_tok_s: Leave out what decodes fewer tokens a second.
        margin_mib: Free MiB to leave on each card. 1024 by default.
        objective: Without a workload, what to make fastest: "decode", "prefill" or "request".
        reply: The tokens of a request's reply.
        progress: Wraps the list of work, to show a progress bar.

    Returns:
        A `Comparison`, whose `entries` each have a `prediction` in tok/s and MiB.
    """
    if min_tok_s is not None and not min_tok_s > 0:
        raise InputError(f"the least speed must be above 0, not {min_tok_s}")
    goal = Goal.parse({"margin_mib": margin_mib, "objective": objective, "reply": reply})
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
    entries, refusals, count = [], [], len(combinations)
    effort: Effort = "tuned" if count <= _TUNED_UP_TO else "rough"
    for model, quant, machine, engine in progress(combinations, "Planning each"):
        own: Options = {**options, "engine": engine}
        try:
            job = make_job(
                load_model(model, quant, like=options.get("like")), machine, flags, **own
            )
            entries.append(_entry(job, goal, "thorough" if count <= _THOROUGH_UP_TO else effort))
        except RefusedError as refusal:
            refusals.append(refusal)
    if not entries:
        raise refusals[0]
    entries.sort(
        key=lambda entry: (
            not entry.fits,
            entry.prediction.outcome == "oom",
            -entry._speed,
        )
    )
    kept = [
        e
        for e in entries
        if min_tok_s is None
        or (e.prediction.outcome != "oom" and e.prediction.decode.tok_s >= min_tok_s)
    ]
    predictions = [entry.prediction for entry in entries]
    shared = [
        note
        for note in predictions[0].assumptions
        if all(note in p.assumptions for p in predictions)
    ]
    notable = (w for e in kept for w in e.prediction.warnings if not _OF_MEMORY.search(w))
    return Comparison(
        kept,
        "workload" if predictions[0].workload else goal.objective,
        predictions[0].decode.depth,
        len(entries) - len(kept),
        [_QUALITY, *shared],
        list(dict.fromkeys([*(f"Left out: {refusal}." for refusal in refusals), *notable])),
    )


def as_list(value: Any) -> list[Any]:
    return (
        [value]
        if isinstance(value, str | Model | Machine) or not hasattr(value, "__iter__")
        else list(value)
    )


def _entry(job: Job, goal: Goal, effort: Effort) -> Entry:
    best, search, _ = best_plan(job, goal, effort)
    model, is_long = job.model, job.workload.conversation
    return Entry(
        job.engine.label,
        model.bits_per_weight,
        model.file_bytes / GIB,
        best.fits,
        prediction_of(search.as_command(best).loaded),
        None if is_long else tuned_prefill(job, goal, "rough" if effort == "rough" else "tuned"),
        best.speed,
    )
