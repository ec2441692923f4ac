"""Judge each measured speed: against its prediction, the rig's other runs, and like machines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from simulator.domain.notes import Note
from simulator.engines.loaded import Loaded
from simulator.fitting.points import Point
from simulator.fitting.predictive import speed_range
from simulator.studies.diagnosis import notes
from simulator.studies.diagnosis.engine_suspects import without_draft
from simulator.studies.diagnosis.like_machines import share_of_prediction, shares_on_like_machines
from simulator.studies.result import worded
from simulator.studies.stages import step_of

# A share is a measured speed over its prediction. These limits are judgements, and together they
# call fewer than one in ten of the healthy shipped runs slow.
_SLOW_SHARE = {"decode": 0.66, "prefill": 0.375}  # however wide the range is
_FAR_BELOW_RANGE = {"decode": 0.92, "prefill": 0.75}  # of a calibrated range's low end
_BEHIND_OTHER_PHASE = {"decode": 0.4, "prefill": 0.35}
_BEHIND_OTHER_RUNS = {"decode": 0.65, "prefill": 0.4}
_GOOD_SHARE = 0.85  # a run that reaches this is not slow, however fast the others are
_LEAST_OTHER_RUNS, _LEAST_LIKE_RIGS = 2, 2


@dataclass(frozen=True)
class Verdict:
    flags: str
    phase: str
    measured_tok_s: float
    predicted_tok_s: float
    low: float
    high: float
    verdict: str  # normal, fast, slow, or overflowing: as slow as its spill or paging predicts
    _reason: Note | None  # why it is slow
    is_within_spread: bool  # of healthy machines, which a slow run can still be
    _should_not_fit: bool

    @property
    def reason(self) -> str | None:
        return worded(self._reason) if self._reason else None

    @property
    def is_normal(self) -> bool:
        return self.verdict in ("normal", "fast")

    @property
    def is_unexplained(self) -> bool:
        """Tell whether it is slower than its own description accounts for."""
        return self._reason is not None and not isinstance(self._reason, notes.SlowerThanNoDraft)


def verdicts_on(points: Sequence[Point]) -> dict[Point, Verdict]:
    """Judge the points of one rig."""
    shares = {point: share_of_prediction(point) for point in points}
    groups: dict[tuple[str, str], list[float]] = {}
    for point, share in shares.items():
        groups.setdefault((point.loaded.job.model.label, point.phase), []).append(share)
    usual = {key: median(own) for key, own in groups.items()}
    found = {}
    for point, share in shares.items():
        model = point.loaded.job.model.label
        is_in_sweep = len(groups[model, point.phase]) > _LEAST_OTHER_RUNS
        in_sweep = usual[model, point.phase] if is_in_sweep else None
        in_other_phase = usual.get((model, "decode" if point.phase == "prefill" else "prefill"))
        found[point] = _verdict(point, share, in_sweep, in_other_phase)
    return found


def _verdict(
    point: Point, share: float, in_sweep: float | None, in_other_phase: float | None
) -> Verdict:
    loaded, phase = point.loaded, point.phase
    step = step_of(loaded, phase)
    low, high = map(float, speed_range(loaded, phase, step))
    like = shares_on_like_machines(point) if share < _GOOD_SHARE else []
    reason = _why_slow(point, share, like, in_sweep, in_other_phase)
    if reason is None and loaded.job.corrections and point.tok_s < low * _FAR_BELOW_RANGE[phase]:
        reason = notes.BelowPrediction(phase, share)
    if reason is None and loaded.job.draft:
        reason = _against_no_draft(point, without_draft(loaded))
    if reason:
        verdict = "slow"
    elif point.tok_s > high:
        verdict = "fast"
    elif loaded.kind == "overflowing":
        verdict = "overflowing"
    else:
        verdict = "normal"
    return Verdict(
        flags=point.run.flags_text,
        phase=phase,
        measured_tok_s=point.tok_s,
        predicted_tok_s=float(step.tok_s),
        low=low,
        high=high,
        verdict=verdict,
        _reason=reason,
        is_within_spread=point.tok_s >= low or share >= min(like, default=1),
        _should_not_fit=loaded.footprint.outcome == "oom",
    )


def _why_slow(
    point: Point,
    share: float,
    like: Sequence[float],
    in_sweep: float | None,
    in_other_phase: float | None,
) -> Note | None:
    """Each comparison cancels another part of the prediction's own error."""
    phase = point.phase
    if share >= _GOOD_SHARE:
        return None
    if len(like) >= _LEAST_LIKE_RIGS and not point.loaded.job.corrections:
        if share < _SLOW_SHARE[phase] * min(median(like), 1):
            return notes.BehindLikeMachines(phase, share, median(like), len(like))
    elif share < _SLOW_SHARE[phase]:
        return notes.BelowPrediction(phase, share)
    if in_sweep and share < _BEHIND_OTHER_RUNS[phase] * in_sweep:
        return notes.BehindOtherRuns(phase, share, in_sweep)
    if in_other_phase and share < _BEHIND_OTHER_PHASE[phase] * in_other_phase:
        return notes.BehindOtherPhase(phase, share, in_other_phase)
    return None


def _against_no_draft(point: Point, plain: Loaded) -> Note | None:
    """A draft that slows the run is a fault, however well that is predicted."""
    share = share_of_prediction(replace(point, loaded=plain))
    return notes.SlowerThanNoDraft(point.phase, share) if share < _SLOW_SHARE[point.phase] else None
