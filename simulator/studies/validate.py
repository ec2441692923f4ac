"""How far can I trust it?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simulator.domain.notes import Note
from simulator.domain.progress import Progress, silently
from simulator.engines.loaded import Loaded
from simulator.errors import InputError
from simulator.fitting import cross_validation
from simulator.fitting.fitted import fitted
from simulator.fitting.folds import ASSIGNMENTS, FOLDS
from simulator.fitting.memory_fit import check_memory, vram_trial
from simulator.fitting.outcomes import Outcomes
from simulator.fitting.pairs import PairScore, pair_scores
from simulator.fitting.points import points_of
from simulator.fitting.predictive import speed_range
from simulator.fitting.roofline import roofline_tok_s
from simulator.fitting.scores import Score, Trial, scores
from simulator.readers.runs.reading import Measured
from simulator.readers.runs.record import Run, job_of, shipped_runs
from simulator.studies.measuring import notes
from simulator.studies.result import Warned
from simulator.studies.stages import load, step_of

_WORST = 8


@dataclass(frozen=True)
class Miss:
    quantity: str
    rig: str
    model: str
    flags: str
    measured: float
    predicted: float
    source: str


@dataclass(frozen=True, repr=False)
class Validation(Warned):
    method: str
    scores: list[Score]
    worst: list[Miss]
    _warnings: list[Note]
    _trials: Sequence[Trial]
    # Of the shipped runs only
    outcomes: Outcomes | None = None
    ratios: Sequence[PairScore] = ()

    def _shown(self, phase: str) -> list[Trial]:
        """Pick one prediction for each scored run."""
        own = (t for t in self._trials if t.quantity == phase and t.kind and t.run.grade != "C")
        return list({id(trial.run): trial for trial in own}.values())


def _validation(method: str, trials: Sequence[Trial], warnings: list[Note]) -> Validation:
    worst = []
    for quantity in ("decode", "prefill"):
        by_rig: dict[str, Trial] = {}
        own = (t for t in trials if t.quantity == quantity and t.run.grade != "C")
        for trial in sorted(own, key=lambda t: -t.error):
            by_rig.setdefault(trial.run.rig, trial)
        worst += list(by_rig.values())[:_WORST]
    misses = [
        Miss(
            t.quantity,
            t.run.rig,
            t.run.model.name or t.run.model.path,
            t.run.flags_text,
            t.measured,
            t.predicted,
            t.run.source.url or t.run.source.title,
        )
        for t in worst
    ]
    return Validation(method, scores(trials), misses, warnings, trials)


def load_runs(runs: Iterable[Run]) -> list[tuple[Run, Loaded | None]]:
    """Load each run's setup. None stands for one that cannot be answered."""
    loaded: list[tuple[Run, Loaded | None]] = []
    for run in runs:
        try:
            loaded.append((run, load(job_of(run))))
        except InputError:
            loaded.append((run, None))
    return loaded


def refit(progress: Progress = silently) -> tuple[Validation, dict[str, Any]]:
    """Cross-validate on the shipped runs, and fit the constants to all of them."""
    runs = load_runs(shipped_runs())
    result = cross_validation.cross_validate(runs, progress)
    constants = result.fitter.fit()
    memory = check_memory([(run, one) for run, one in runs if one])
    stored = {
        "version": 2,
        "constants": constants,
        "rigs": result.fitter.informing_rigs(constants),
        **result.scatter._asdict(),
        "memory": memory.spreads,
        "roofline": cross_validation.roofline_efficiencies(result.fitter.points),
    }
    method = f"{FOLDS}-fold cross-validation with whole sources left out, {ASSIGNMENTS} times over"
    validation = _validation(method, result.trials + memory.trials, [])
    return replace(validation, outcomes=memory.outcomes, ratios=pair_scores(result.pairs)), stored


def score(
    measured: Sequence[Measured], unanswered: Sequence[Run], warnings: list[Note]
) -> Validation:
    """Score the shipped constants on a user's runs. Grade C and failed runs are not scored."""

    def counts(run: Run) -> bool:
        return run.outcome == "ok" and run.grade != "C"

    trials = [
        trial for run in unanswered if counts(run) for trial in cross_validation.unanswered(run)
    ]
    for run, job in (one for one in measured if counts(one.run)):
        loaded = load(job)
        for point in points_of(run, loaded):
            step = step_of(loaded, point.phase)
            low, high = map(float, speed_range(loaded, point.phase, step))
            plain = roofline_tok_s(point, fitted()["roofline"][point.phase])
            trials.append(
                Trial(
                    run, point.phase, loaded.kind, point.tok_s, float(step.tok_s), low, high, plain
                )
            )
        if sum(run.vram_mib):
            trials.append(vram_trial(run, loaded))
    if not trials:
        raise InputError(
            "no run can be scored: one needs a measured tg, pp or vram_mib, "
            "and a grade other than C"
        )
    if shared := {t.run.rig for t in trials} & {run.rig for run in shipped_runs()}:
        warnings = [*warnings, notes.RigsInSample(len(shared))]
    return _validation("the shipped constants on the given runs", trials, warnings)
